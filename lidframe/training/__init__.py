"""Fitting a graph of stages: shards, workers, and the cache."""
