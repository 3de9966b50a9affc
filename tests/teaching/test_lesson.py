"""The lesson's command, its optimisation problem, and its notation."""

import numpy as np
import pytest
from click.testing import CliRunner

import derivs
from derivs.cli import main
from derivs.expressions import differentiate, parse_formula, to_text
from derivs.teaching.lesson import hill
from derivs.teaching.notation import use_indicators


def test_run_descent_matches_trainer():
    setting = hill.SETTINGS[1]
    options = {"learning_rate": setting.rate, "tol": 0, "max_iter": hill.STEPS}
    fit = derivs.train(hill.x[:, None], hill.y, "batch", **options)
    assert hill.run_descent(setting, np.zeros(2)).theta == pytest.approx(fit.history.theta)


@pytest.mark.parametrize("setting", hill.SETTINGS)
def test_presets_behave_as_named(setting):
    run = hill.run_descent(setting)
    excess = run.loss[-12:] - hill.fit_optimum().loss
    assert (hill.CORNERS[0] < run.theta).all() and (run.theta < hill.CORNERS[1]).all()
    if setting.regime == "too small":
        assert excess.min() > 0.3
    elif setting.regime == "good":
        assert np.median(excess) < 0.1
    else:
        assert excess.max() > 0.2 and (np.diff(excess) > 0).sum() >= 4


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("relu(z)", "1[z > 0]"),
        ("w*relu(3*z - b)", "3*w*1[3*z > b]"),
        ("max(z, b)", "1[z > b]"),
        ("min(z, b)", "1[z < b]"),
        ("max(0, 1 - y*z)", "-y*1[y*z < 1]"),
        ("abs(z)", "sign(z)"),
    ],
)
def test_use_indicators_writes_steps_as_conditions(formula, expected):
    assert to_text(use_indicators(differentiate(parse_formula(formula), "z"))) == expected


def test_lesson_keeps_existing_page_on_error(tmp_path):
    (old := tmp_path / "lesson.html").write_text("last week")
    result = CliRunner().invoke(main, ["lesson", "y = log(x)", "--at", "x=0", "-o", str(old)])
    assert (result.exit_code, old.read_text(), len(list(tmp_path.iterdir()))) == (2, "last week", 1)
