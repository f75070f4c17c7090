"""Finding, listing and decoding users' data."""
