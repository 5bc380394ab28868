"""Corpora of utterances: their formats, validation, folds and leakage."""
