"""Backbones: one adapter for each family of networks."""
