"""The checker: problem -> samples -> estimates -> comparisons -> verdict -> shrink -> diagnose -> Report.

docs/code.md lists the subpackages in import order. `tolerances` holds every threshold of a verdict.
"""
