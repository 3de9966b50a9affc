"""The cost of recording: training steps inside an audit, against the same steps outside one."""

import time
from collections.abc import Callable, Iterator
from statistics import median

import jax
import jax.numpy as jnp
import torch

import derivs
from benchmarks.timing import Row

LAYER_COUNT = 4
SIZES = ((32, 64), (128, 512))  # batch size, width
ROUND_COUNT, STEP_COUNT = 3, 30
TARGET = 0.91  # under 10% more time

Step = Callable[[], object]


class Softsign(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x / (1 + x.abs())

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent / (1 + ctx.saved_tensors[0].abs()) ** 2


@jax.custom_vjp
def softsign(x):
    return x / (1 + jnp.abs(x))


softsign.defvjp(lambda x: (softsign(x), x), lambda x, cotangent: (cotangent / (1 + jnp.abs(x)) ** 2,))


def make_torch_step(batch_size: int, width: int) -> Step:
    layers = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(LAYER_COUNT))
    optimizer, batch = torch.optim.SGD(layers.parameters(), lr=1e-3), torch.randn(batch_size, width)

    def run_step():
        x = batch
        for layer in layers:
            x = Softsign.apply(layer(x))
        optimizer.zero_grad()
        x.square().mean().backward()
        optimizer.step()

    return run_step


def make_jax_step(batch_size: int, width: int) -> Step:
    weights = list(jax.random.normal(jax.random.key(0), (LAYER_COUNT, width, width)) / width**0.5)
    batch = jax.random.normal(jax.random.key(1), (batch_size, width))

    def compute_loss(weights, x):
        for weight in weights:
            x = softsign(x @ weight)
        return jnp.mean(x**2)

    @jax.jit
    def update_weights(weights, x):
        return jax.tree.map(lambda w, g: w - 1e-3 * g, weights, jax.grad(compute_loss)(weights, x))

    return lambda: jax.block_until_ready(update_weights(weights, batch))


def time_steps(run_step: Step) -> float:
    """The median CPU time of a step, without the first, which compiles."""
    run_step()
    durations = []
    for _ in range(STEP_COUNT):
        start = time.process_time()
        run_step()
        durations.append(time.process_time() - start)
    return median(durations)


def time_audited_steps(run_step: Step) -> float:
    """The audit is left by an exception, which defers its checks."""
    try:
        with derivs.audit():
            raise StopIteration(time_steps(run_step))
    except StopIteration as stop:
        return stop.value


def rows() -> Iterator[Row]:
    for framework, make_step in (("PyTorch", make_torch_step), ("JAX under jit", make_jax_step)):
        for batch_size, width in SIZES:
            run_step = make_step(batch_size, width)
            pairs = [(time_audited_steps(run_step), time_steps(run_step)) for _ in range(ROUND_COUNT)]
            audited, plain = map(median, zip(*pairs, strict=True))
            yield Row(f"{framework}, batch {batch_size}, width {width}", audited, "no audit", plain, TARGET)
