"""Keys, and the results stored under them."""
