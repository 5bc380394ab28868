"""Backends: vectors to one score per language."""
