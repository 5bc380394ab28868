"""x-vectors (Snyder et al., 2018): trained with torch, and extracted with NumPy."""
