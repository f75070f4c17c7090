"""Runs: an encoder's versions and the work that adds them. Start reading at run.py."""
