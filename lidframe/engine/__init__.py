"""The graph of stages, recipes, model files, and the one path that every row takes."""
