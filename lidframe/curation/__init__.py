"""Corpus curation: the `audit`, `export` and `embed` commands."""
