"""Decoding files, commands and arrays into windows of samples."""
