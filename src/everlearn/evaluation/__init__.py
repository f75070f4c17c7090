"""Measures of vectors. Nothing here runs a network, so nothing here can change one."""
