import re
import sys
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet

import derivs
from derivs import InputError, manual, plots
from derivs.plots.loss_grid import LossGrid, Plane
from derivs.trainer import Status
from derivs.trainer.objective import add_ones


def make_problem(features, rows=80):
    random = np.random.default_rng(features)
    X = random.normal(size=(rows, features)) + 0.5
    return X, 1.0 * (random.random(rows) < manual.sigmoid(X @ random.normal(size=features)))


def render_figure(figure):
    figure.savefig(BytesIO(), format="png", dpi=40)
    return figure.axes


def test_loss_curve_plots_history():
    fit = derivs.train(*make_problem(2))
    (axes,) = render_figure(plots.loss_curve(fit))
    assert axes.lines[0].get_ydata() == pytest.approx(fit.history.loss)


@pytest.mark.parametrize("features", [1, 2])
def test_descent_path_uses_parameter_axes(features):
    X, y = make_problem(features)
    fit = derivs.train(X, y, "batch", l2=0.1)
    axes = render_figure(plots.descent_path(fit, X, y))[0]
    assert axes.lines[0].get_xydata() == pytest.approx(fit.history.theta[:, -2:])
    assert axes.collections[0].levels[0] == pytest.approx(fit.loss, rel=1e-3)


def test_descent_path_ends_at_lowest_contour():
    X, y = make_problem(6)
    fit = derivs.train(X, y, l2=0.1)
    axes = render_figure(plots.descent_path(fit, X, y))[0]
    path = axes.lines[0].get_xydata()
    assert np.linalg.norm(path[0] - path[-1]) == pytest.approx(np.linalg.norm(fit.theta), rel=1e-3)
    assert axes.collections[0].levels[0] == pytest.approx(fit.loss, rel=1e-3)


def test_loss_grid_matches_training_objective():
    (X, y), random = make_problem(3), np.random.default_rng(0)
    plane = Plane(random.normal(size=4), random.normal(size=(2, 4)))
    u, v, loss = LossGrid.compute(plane, np.array([[-1, -2], [3, 1]]), add_ones(X), y, l2=0.3)
    theta = plane.origin + [u[5, 40], v[5, 40]] @ plane.directions
    assert loss[5, 40] == pytest.approx(
        manual.cost(theta, add_ones(X), y) + manual.l2_penalty(theta[1:], 0.3)
    )


def test_decision_boundary_is_at_half_probability():
    X, y = make_problem(2)
    fit = derivs.train(X, y)
    (axes,) = render_figure(plots.decision_boundary(fit, X, y))
    (line,) = (artist for artist in axes.collections if isinstance(artist, ContourSet) and not artist.filled)
    assert fit.probability(line.get_paths()[0].vertices) == pytest.approx(0.5)
    assert [len(points.get_xdata()) for points in axes.lines] == [sum(y == 0), sum(y == 1)]


def test_decision_boundary_separates_predictions_with_many_features():
    X, y = make_problem(5)
    fit = derivs.train(X, y)
    ones = render_figure(plots.decision_boundary(fit, X, y))[0].lines[1]
    assert sum(ones.get_xdata() > 0) == fit.predict(X[y == 1]).sum()


@pytest.mark.filterwarnings("ignore::derivs.trainer.ConvergenceWarning")
@pytest.mark.parametrize(
    ("features", "change", "options"),
    [
        (1, lambda X: X, {"max_iter": 0}),
        (4, lambda X: X, {"max_iter": 0}),
        (2, lambda X: X * [1, 0], {}),
        (3, lambda X: X * 0, {}),
        (2, lambda X: X * [1e-9, 1e9], {}),
        (3, lambda X: X > 0, {}),
        (100, lambda X: X, {}),
        (2, lambda X: X, {"method": "batch", "learning_rate": 1e3, "l2": 1}),
        (3, lambda X: X, {"method": "sgd", "max_iter": 70, "tol": 0}),
    ],
)
def test_fit_summary_draws_degenerate_fits(features, change, options):
    X, y = make_problem(features)
    fit = derivs.train(change(X), y, **options)
    titles = [axes.get_title() for axes in render_figure(plots.fit_summary(fit, change(X), y))]
    assert [title.split()[0].strip(":,") for title in titles if title] == ["Loss", "Path", "Decision"]


def test_fit_summary_samples_large_data():
    X, y = make_problem(2, rows=5000)
    assert "2,000 of 5,000 rows" in plots.decision_boundary(derivs.train(X, y), X, y).axes[0].get_title()


def test_labels_are_not_parsed_as_math():
    X, y = make_problem(2)
    X, y = pd.DataFrame(X, columns=[r"$\bad{$", "_" + "long" * 40]), np.where(y, "$x^$", "_no")
    axes = render_figure(plots.fit_summary(derivs.train(X, y), X, y))[2]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [r"y = \$x^\$", "y = _no"]


@pytest.mark.filterwarnings("error")
def test_labels_fall_back_to_another_font_or_number():
    X, y = make_problem(2)
    X = pd.DataFrame(X, columns=["ⓐ", "小时"])  # only the first is in a font that comes with matplotlib
    (axes,) = render_figure(plots.decision_boundary(derivs.train(X, y), X, y))
    assert axes.get_xlabel() == "ⓐ"
    assert axes.get_ylabel() in ("小时", "x2")


def test_legends_do_not_cover_data():
    X, y = make_problem(2)
    figure = plots.fit_summary(derivs.train(X, y), X, y)
    figure.draw_without_rendering()
    for axes in figure.axes[1:3]:
        box = axes.get_legend().get_window_extent()
        assert 0 <= box.y0 < box.y1 <= axes.xaxis.label.get_window_extent().y0


@pytest.mark.parametrize("status", [status for status in Status if status is not Status.CONVERGED])
def test_loss_curve_title_states_status(status):
    fit = derivs.train(*make_problem(2))
    title = plots.loss_curve(replace(fit, status=status)).axes[0].get_title()
    assert "converged" not in title and "separable at" not in title


def test_plots_reject_invalid_arguments():
    X, y = make_problem(2)
    fit = derivs.train(X, y)
    for arguments in [(None, X, y), (fit, X[:, :1], y), (fit, X, y[1:]), (fit, X, y + 5)]:
        with pytest.raises(InputError):
            plots.fit_summary(*arguments)


def test_figure_renders_without_pyplot(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)  # Importing it now raises ImportError.
    monkeypatch.delattr("matplotlib.pyplot", raising=False)
    fit = derivs.train([[0], [1], [2], [3]], [0, 1, 0, 1])
    assert plots.loss_curve(fit)._repr_png_().startswith(b"\x89PNG")
    sources = "".join(path.read_text("utf-8") for path in Path(plots.__file__).parent.glob("*.py"))
    assert not re.search(r"(?m)^(from|import) .*pyplot", sources)


def check_cubes(corrupt=lambda gradient: gradient, shape=(3, 4)):
    def f(p):
        return np.sum(np.sin(p["W"]) + p["W"] ** 3) + np.sum(p["b"] ** 2)

    def df(p):
        return {"W": corrupt(np.cos(p["W"]) + 3 * p["W"] ** 2), "b": 2 * p["b"]}

    example = {"W": np.random.default_rng(0).normal(size=shape), "b": np.array([0.5, -2.0])}
    return derivs.check(f, df, example, max_examples=1)


def test_error_against_step_distinguishes_wrong_derivative():
    (right,) = render_figure(plots.error_against_step(check_cubes()))[0].lines
    steps, gaps = right.get_data()
    assert min(gaps[steps.argmin()], gaps[steps.argmax()]) > 1e4 * gaps.min()
    report = check_cubes(lambda gradient: 1.01 * gradient)
    yours, reference = render_figure(plots.error_against_step(report))[0].lines
    assert np.median(yours.get_ydata()) == pytest.approx(0.01 * report.evidence[0].actual, rel=0.01)
    assert reference.get_ydata().min() < 1e-8


def test_wrong_entries_marks_only_wrong_entries():
    planted = np.eye(3, 4) > 0
    weights, biases = render_figure(
        plots.wrong_entries(check_cubes(lambda gradient: gradient * (1 + planted)))
    )[:2]
    assert ((weights.images[0].get_array() > 1e-3) == planted).all()
    assert "3 wrong of 12" in weights.get_title() and "0 wrong of 2" in biases.get_title()


def test_wrong_entries_shows_single_entry_of_many():
    report = check_cubes(lambda gradient: gradient * (1 + (np.arange(700) == 333)), shape=(700,))
    cells = render_figure(plots.wrong_entries(report))[0].images[0].get_array()
    assert cells.size <= 128 and np.count_nonzero(cells > 1e-3) == 1


@pytest.mark.parametrize("plot", [plots.error_against_step, plots.wrong_entries])
def test_report_plots_reject_empty_report(plot):
    for report in ("verified", check_cubes(lambda gradient: gradient[1:])):
        with pytest.raises(InputError):
            plot(report)
