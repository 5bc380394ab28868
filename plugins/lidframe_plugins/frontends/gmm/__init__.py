"""The GMM-UBM, and the supervectors and i-vectors derived from it."""
