"""Randomly composed functions: correct derivatives pass, and one entry off by 0.01% is detected.

`python -m benchmarks.scores` runs the same on 2,000 functions.
"""

import pytest

from benchmarks.scores import verdicts

pytestmark = pytest.mark.usefixtures("skip_repair")

# 10 oscillates faster than any step, 35 has a feature too narrow for differences, and 425 cancels.
# 804 underflows. In the rest, rounding makes ties between values that differ in exact arithmetic.
SEEDS = [*range(20), 35, 425, 713, 804, 1655, 1993, 3867]


@pytest.mark.parametrize("traceable", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_check_verifies_correct_and_rejects_perturbed(seed, traceable):
    assert verdicts(seed, traceable) == ("verified", "wrong")
