"""Losses as pure functions of N×D embeddings."""
