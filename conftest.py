import os

import pytest

# Triton reads this when it is first imported, which PyTorch may do at any time.
os.environ.setdefault("TRITON_INTERPRET", "1")
# The arrays in the tests are small, and pytest-xdist already occupies the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture
def skip_repair(monkeypatch):
    """For tests of verdicts and diagnoses, which the search for a suggestion does not affect."""
    from derivs.checker import explain
    from derivs.checker.repair.search import Repair

    monkeypatch.setattr(explain, "suggest_repair", lambda *args: Repair())
