"""Transforms: vectors to vectors."""
