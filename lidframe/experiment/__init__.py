"""Experiments: running and sweeping a recipe, and writing its results to a directory."""
