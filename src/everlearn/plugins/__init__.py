"""Code that users bring: how it is loaded, and how its networks are stored without it."""
