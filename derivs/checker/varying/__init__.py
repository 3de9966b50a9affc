"""Decide varied calls, and whether a mismatch at one is a failure or an assumption."""
