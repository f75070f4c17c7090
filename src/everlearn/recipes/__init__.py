"""Settings from recipes, options and the data."""
