"""Adapters that state each form of derivative, and each framework rule, as one Problem."""
