"""The named recipes, and the preparation of corpora."""
