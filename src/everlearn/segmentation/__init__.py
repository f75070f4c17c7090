"""Segmentation from examples: each patch takes the classes of the patches most like it."""
