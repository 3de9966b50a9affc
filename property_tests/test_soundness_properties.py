"""The resolution is a promise, and views, in-place writes and branches cause no false verdict."""

import numpy as np
import pytest

import derivs
from benchmarks.random_functions import compose

pytestmark = pytest.mark.usefixtures("skip_repair")

DISGUISES = {
    "traced": lambda f: f,
    "opaque": lambda f: lambda x: f(np.frombuffer(x.tobytes())),
    "float32": lambda f: lambda x: np.float32(f(np.frombuffer(x.tobytes()))),
    "offset": lambda f: lambda x: 1e8 + f(np.frombuffer(x.tobytes())),
    "rounded": lambda f: lambda x: np.round(f(np.frombuffer(x.tobytes())), 7),
}


@pytest.mark.parametrize("disguise", DISGUISES)
@pytest.mark.parametrize("seed", range(5))
def test_error_of_five_resolutions_is_not_verified(seed, disguise):
    plain, df, x = compose(100 + seed, kinked=seed % 2 == 1)
    f = DISGUISES[disguise](plain)
    report = derivs.check(f, df, x, max_examples=30, seed=seed)
    assert report, report
    factor = 1 + (-1) ** seed * 5 * report.resolution
    assert not derivs.check(f, lambda x: factor * df(x), x, max_examples=30, seed=seed)


SIZE = 4


def scale_view(state, index):
    view = state[index:]
    view *= 1.5


def write_chained(state, index):
    state.reshape(2, 2)[index // 2][index % 2] = np.sin(state[index - 1])


def center_rows(state, index):
    for row in state.reshape(2, 2):
        row -= 0.5 * row.sum()


def write_out(state, index):
    state += np.sin(state, out=np.empty_like(state))


def add_reversed(state, index):
    state[::-1][index] += 0.3 * state[index] ** 2


def branch_on_sign(state, index):
    if state[index].real > 0.25:
        state[index - 1] += (state[index] - 0.25) ** 2


def branch_on_type(state, index):
    if isinstance(state, np.ndarray):
        state[index] += np.cos(state[index - 1])


STATEMENTS = [scale_view, write_chained, center_rows, write_out, add_reversed, branch_on_sign, branch_on_type]


def make_function(program):
    def f(x):
        state = np.tanh(x / 3)
        for statement, index in program:
            statement(state, index)
        return (state * np.arange(1, SIZE + 1)).sum() + (state**2).sum()

    return f


def make_gradient(program):
    """By complex steps (Squire and Trapp, 1998), which involve neither a trace nor a difference."""
    f = make_function(program)
    return lambda x: np.array([f(x + 1e-30j * step).imag for step in np.eye(SIZE)]) / 1e-30


@pytest.mark.parametrize("seed", range(20))
def test_generated_numpy_program_gets_true_verdicts(seed):
    rng = np.random.default_rng(seed)
    program = [(STATEMENTS[rng.integers(len(STATEMENTS))], int(rng.integers(SIZE))) for _ in range(4)]
    f, x = make_function(program), rng.normal(size=SIZE)
    assert derivs.check(f, make_gradient(program), x, max_examples=40)
    # The gradient of the program without one statement is what a trace that missed it would give.
    omitted = rng.integers(len(program))
    faulty = make_gradient(program[:omitted] + program[omitted + 1 :])
    inputs = 3 * rng.normal(size=(20, SIZE))
    is_different = any(not np.allclose(faulty(each), make_gradient(program)(each)) for each in inputs)
    assert derivs.check(f, faulty, x, max_examples=60).verdict == ("wrong" if is_different else "verified")
