"""From samples to outcomes: a batched screen, then the examination of each mismatch."""
