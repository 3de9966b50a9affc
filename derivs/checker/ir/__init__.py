"""Traced programs, and the rule tables that evaluate them in float64 or in high precision."""
