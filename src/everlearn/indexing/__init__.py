"""Stored vectors, and what is done with them. Encoders come from above."""
