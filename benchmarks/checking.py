"""The checker beside the tools that people use today, on the same work."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import torch
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax.test_util import check_grads
from scipy.optimize import check_grad

import derivs
from benchmarks.timing import Row, beside, best, command, python
from derivs import manual, strategies

EVERY_SHAPE = tuple(product(range(1, 13), range(1, 9)))  # As when rows and columns are drawn apart.
PROBLEMS = 1000
FAULTY = 12_345  # The entry that is wrong in the large gradients.


@st.composite
def drawn_problems(draw, shapes=strategies.SHAPES):
    """The usual way to draw (θ, X, y): entry by entry."""
    m, n = draw(st.sampled_from(shapes))
    numbers, labels = st.floats(-3, 3), st.sampled_from([0.0, 1.0])
    parts = ((n, numbers), ((m, n), numbers), (m, labels))
    return tuple(draw(arrays(float, shape, elements=elements)) for shape, elements in parts)


def run_property(test: Callable, strategy) -> None:
    quiet = settings(
        max_examples=PROBLEMS, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    seed(0)(quiet(given(strategy)(test)))()


def property_with_jit(strategy) -> None:
    """Compare with `jit(grad)`, and with a central difference for each entry."""
    by_jax = jax.jit(jax.grad(lambda t, X, y: jnp.mean(jnp.logaddexp(0, X @ t) - y * (X @ t))))

    def test(problem):
        theta, X, y = problem
        claimed, steps = manual.gradient(theta, X, y), 1e-6 * np.eye(len(theta))
        central = [(manual.cost(theta + h, X, y) - manual.cost(theta - h, X, y)) / 2e-6 for h in steps]
        np.testing.assert_allclose(claimed, by_jax(theta, X, y), atol=1e-9)
        np.testing.assert_allclose(claimed, central, atol=1e-6)

    with jax.enable_x64(True):
        run_property(test, strategy)


def property_with_verify(strategy) -> None:
    def cost(theta, X, y):  # a new function, so that no trace is left from the last run
        return manual.cost(theta, X, y)

    def test(problem):
        derivs.verify(cost, manual.gradient, *problem, max_examples=1)

    run_property(test, strategy)


def cold(work: Callable[[], object]) -> float:
    """The time with tracing and compiling included."""
    return best(work, setup=jax.clear_caches)


def logistic_rows(shapes: tuple[tuple[int, int], ...]) -> Iterator[Row]:
    drawn, inputs = drawn_problems(shapes), strategies.logistic_problems(shapes)
    peer = "`@given` with `jit(grad)`", cold(lambda: property_with_jit(drawn))
    ours = cold(lambda: derivs.verify(manual.cost, manual.gradient, inputs=inputs, max_examples=PROBLEMS))
    yield Row(f"{PROBLEMS:,} (θ, X, y) in {len(shapes)} shapes", ours, *peer, 10)
    yield Row("The same, by `verify` inside `@given`", cold(lambda: property_with_verify(drawn)), *peer, 3)


def drawing_rows() -> Iterator[Row]:
    """What Hypothesis takes for a test that does nothing. No checker on its inputs can take less."""
    for name, strategy in (
        ("`logistic_problems`", strategies.logistic_problems()),
        ("`arrays`", drawn_problems()),
    ):
        seconds = best(partial(run_property, lambda problem: None, strategy))
        yield Row(f"Hypothesis alone, {PROBLEMS:,} draws from {name}", seconds)


def wave(x, xp=np):
    return xp.sum(xp.sin(x) * x)


def wave_gradient(x, xp=np):
    return xp.cos(x) * x + xp.sin(x)


def in_torch(gradient: Callable) -> Callable:
    class Wave(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return wave(x, torch)

        @staticmethod
        def backward(ctx, cotangent):
            return cotangent * gradient(*ctx.saved_tensors, torch)

    return Wave.apply


def small_function_row() -> Row:
    xs = np.random.default_rng(0).normal(size=(2000, 5))
    in_jax = jax.custom_vjp(lambda x: wave(x, jnp))
    in_jax.defvjp(lambda x: (wave(x, jnp), x), lambda x, u: (u * wave_gradient(x, jnp),))
    rule, tensors = in_torch(wave_gradient), [torch.tensor(x, requires_grad=True) for x in xs]
    with jax.enable_x64(True):
        peers = {
            "`check_grads`": best(lambda: [check_grads(in_jax, (x,), 1, ["rev"]) for x in xs], 2),
            "`gradcheck`": best(lambda: [torch.autograd.gradcheck(rule, x) for x in tensors], 2),
        }
    ours = cold(lambda: derivs.verify(wave, wave_gradient, xs[0], max_examples=len(xs)))
    return beside("2,000 inputs of one small function", ours, peers, 10)


def faulty_gradient(x, xp=np):
    gradient = wave_gradient(x, xp)
    gradient[FAULTY] *= 1.01
    return gradient


def name_the_entry(f: Callable, x: np.ndarray) -> None:
    report = derivs.check(f, faulty_gradient, x)
    assert report.diagnosis.details["entries"] == [f"x[{FAULTY}]"], report


def many_parameters_row() -> Row:
    x = np.random.default_rng(0).normal(size=20_000)
    rule, tensor = in_torch(faulty_gradient), torch.tensor(x, requires_grad=True)
    peers = {
        "`gradcheck`": best(lambda: torch.autograd.gradcheck(rule, tensor, raise_exception=False), 1),
        "`check_grad`": best(lambda: check_grad(wave, faulty_gradient, x), 1),
    }
    return beside("20,000 parameters, one entry wrong", cold(lambda: name_the_entry(wave, x)), peers, 50)


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        scale = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        ctx.save_for_backward(x * scale, scale, weight)
        return x * scale * weight

    @staticmethod
    def backward(ctx, cotangent):
        normalized, scale, weight = ctx.saved_tensors
        scaled = cotangent * weight
        projection = normalized * (scaled * normalized).mean(-1, keepdim=True)
        return scale * (scaled - projection), (cotangent * normalized).sum(0)


def rms_norm_rows() -> Iterator[Row]:
    args = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((8, 64), (64,))]
    peer = "`gradcheck` on that input", best(lambda: torch.autograd.gradcheck(RmsNorm.apply, args))
    whole = best(lambda: derivs.check_rule(RmsNorm, *args).require())
    yield Row("A default `check_rule` of an 8 × 64 RMSNorm", whole, *peer, 2)
    yield Row(
        "Its example alone",
        best(lambda: derivs.check_rule(RmsNorm, *args, max_examples=1).require()),
        *peer,
        50,
    )


def million_parameters_row() -> Row:
    x, calls = np.random.default_rng(0).normal(size=1_000_000), []

    def untraceable(x):
        calls.append(1)
        return wave(np.frombuffer(x.tobytes()))

    tracemalloc.start()
    seconds = best(lambda: name_the_entry(untraceable, x), 1)
    copies = tracemalloc.get_traced_memory()[1] / x.nbytes
    tracemalloc.stop()
    return Row(f"1,000,000 parameters, not traceable: {len(calls)} calls, {copies:.0f} copies of x", seconds)


def start_up_rows() -> Iterator[Row]:
    theirs = best(lambda: python("-c", "import jax"))
    yield Row("`import derivs`", best(lambda: python("-c", "import derivs")), "`import jax`", theirs, 2)
    yield Row("`derivs --help`", best(lambda: command("--help")), "`import jax`", theirs, 2)


def rows() -> Iterator[Row]:
    yield from logistic_rows(strategies.SHAPES)
    yield from logistic_rows(EVERY_SHAPE)
    yield from drawing_rows()
    yield small_function_row()
    yield from rms_norm_rows()
    yield many_parameters_row()
    yield million_parameters_row()
    yield from start_up_rows()
