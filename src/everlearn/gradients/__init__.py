"""FUNGI (Simoncini et al. 2024): features from the gradients of self-supervised losses."""
