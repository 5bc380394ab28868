"""Identification of many recordings: model resolution, workers and the result table."""
