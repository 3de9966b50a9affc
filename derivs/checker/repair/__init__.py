"""The faulty statement in the user's source, and a verified edit. `search` runs the other modules."""
