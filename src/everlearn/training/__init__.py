"""The loop, optimisers, and the run folder."""
