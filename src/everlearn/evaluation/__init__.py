"""Measures of how good vectors are: probes, retrieval, health and shift."""
