"""Phone recognisers, articulatory attributes and n-grams."""
