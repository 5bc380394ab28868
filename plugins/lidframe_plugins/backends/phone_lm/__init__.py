"""Phonotactic language models: n-grams estimated from text, scored on phone posteriors."""
