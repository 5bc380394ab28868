"""The embedding backend: compensation, LDA and cosine scoring, with classes that can be enrolled."""
