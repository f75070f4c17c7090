"""Runs: their plans, defaults, versions, experiments and sweeps."""
