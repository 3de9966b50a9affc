"""`derivs.train` beside scikit-learn, on the same data and to the same loss.

Times are CPU time, so run it with OPENBLAS_NUM_THREADS=1 and OMP_NUM_THREADS=1.
"""

import math
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression, SGDClassifier

import derivs
from benchmarks.timing import Row, best, command
from derivs import manual
from derivs.data import BREAST_CANCER, breast_cancer
from derivs.trainer.objective import BLOCK_ENTRIES

# A run counts if its loss is this near the least. Plain stochastic descent only gets near the looser one.
LOSS_ATOL, SGD_LOSS_ATOL = 1e-8, 1e-3
# Each solver gets the loosest of these that reaches the loss. liblinear penalises the bias, which is
# another problem; sag and saga go row by row, and are far slower on dense data.
SOLVERS = ("newton-cholesky", "lbfgs", "newton-cg")
TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
# A solver is dropped once one run takes this many times the best so far.
MAX_SLOWDOWN = 1.5
# With more steps than this, lbfgs and newton-cg are far behind newton-cholesky on these problems.
PEER_STEPS = 20
# Each time is the least of several runs: at least this many, and more while they fit in this many seconds.
REPEATS, MIN_SECONDS = 2, 1.0


def make_problem(rows: int, columns: int, kind: str = "plain") -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    weights = random.normal(size=columns) * 2 / math.sqrt(columns)
    if kind == "rare":
        count = columns // 4
        X[:, :count] = random.random((rows, count)) < np.geomspace(1e-4, 1e-2, count)
        weights[:count] = random.normal(size=count)
    if kind == "correlated":
        X += 2 * random.normal(size=(rows, 1))
    y = (random.random(rows) < manual.sigmoid(X @ weights + 0.3)).astype(float)
    return X * np.geomspace(1e-3, 1e3, columns) if kind == "scaled" else X, y


def measure_seconds(run: Callable[[], object], *, once: bool = False) -> float:
    times: list[float] = []
    while not times or (not once and (len(times) < REPEATS or sum(times) < MIN_SECONDS)):
        start = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            run()
        times.append(time.process_time() - start)
    return min(times)


def compute_loss(model: LogisticRegression | SGDClassifier, X: np.ndarray, y: np.ndarray, l2: float) -> float:
    weights = model.coef_[0]
    return float(manual.propagate(weights, model.intercept_[0], X, y)[0] + manual.l2_penalty(weights, l2))


def find_fastest_solver(X: np.ndarray, y: np.ndarray, l2: float, minimum: float) -> tuple[str, float]:
    name, best_seconds = "", math.inf
    for solver in SOLVERS:
        for tol in TOLERANCES:
            model = LogisticRegression(
                C=1 / (l2 * len(y)) if l2 else math.inf, solver=solver, tol=tol, max_iter=PEER_STEPS
            )
            fit = partial(model.fit, X, y)
            if (
                measure_seconds(fit, once=True) > MAX_SLOWDOWN * best_seconds
                or model.n_iter_[0] >= PEER_STEPS
            ):
                break
            if compute_loss(model, X, y, l2) <= minimum + LOSS_ATOL:
                best_seconds, name = min(
                    (best_seconds, name), (measure_seconds(fit), f"scikit-learn {solver}")
                )
                break
    return name, best_seconds


def measure_newton(work: str, X: np.ndarray, y: np.ndarray, target: float | None, l2: float = 0.0) -> Row:
    minimum = derivs.train(X, y, l2=l2, tol=1e-7).loss
    tracemalloc.start()
    reached = derivs.train(X, y, l2=l2).loss
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    if reached > minimum + LOSS_ATOL:
        raise AssertionError(f"{work}: the default tolerance does not reach the least loss")
    if X.size > BLOCK_ENTRIES:  # Smaller data is read as one block.
        work += f" (extra memory {peak / X.nbytes:.2f} of X)"
    ours = measure_seconds(partial(derivs.train, X, y, l2=l2))
    return Row(f"train, {work}", ours, *find_fastest_solver(X, y, l2, minimum), target)


def measure_descent(rows: int, columns: int) -> Iterator[Row]:
    X, y = make_problem(rows, columns)
    l2, size = 1e-4, f"{rows:,} × {columns}"
    goal = derivs.train(X, y, l2=l2).loss + SGD_LOSS_ATOL
    # Averaged steps at a constant rate suit this data. Its default schedule takes over a hundred passes.
    model = SGDClassifier(
        "log_loss", alpha=l2, learning_rate="constant", eta0=0.01, average=True, tol=None, random_state=0
    )
    next(n for n in range(1, 50) if compute_loss(model.set_params(max_iter=n).fit(X, y), X, y, l2) <= goal)
    peer = measure_seconds(partial(model.fit, X, y))
    for method, name in (("batch", "batch descent"), ("sgd", "stochastic descent in batches of 32")):
        run = partial(derivs.train, X, y, method, l2=l2, tol=0)
        steps = int(np.flatnonzero(run(max_iter=10).history.loss <= goal)[0])
        ours = measure_seconds(partial(run, max_iter=steps))
        yield Row(f"{name} to within {SGD_LOSS_ATOL:g} of the loss, {size}", ours, "SGDClassifier", peer)
    one_pass = partial(derivs.train, X, y, "sgd", l2=l2, batch_size=1, learning_rate=0.01, max_iter=1, tol=0)
    peer = measure_seconds(partial(model.set_params(max_iter=1).fit, X, y))
    yield Row(
        f"one pass of descent by single samples, {size}", measure_seconds(one_pass), "SGDClassifier", peer
    )


def rows() -> Iterator[Row]:
    X, y, _ = breast_cancer()
    yield measure_newton("569 × 30, l2 = 1/m", X, y, target=0.8, l2=1 / len(y))
    yield measure_newton("300,000 × 64", *make_problem(300_000, 64), target=2)
    yield measure_newton("300,000 × 64, rare features", *make_problem(300_000, 64, "rare"), target=2)
    yield measure_newton("300,000 × 64, badly scaled", *make_problem(300_000, 64, "scaled"), target=2)
    for count in (10_000, 100_000):
        yield measure_newton(
            f"{count:,} × 40, correlated", *make_problem(count, 40, "correlated"), target=0.8
        )
    for count in (100, 1000):
        yield measure_newton(f"{count:,} × 1,000, l2 = 0.01", *make_problem(count, 1000), target=0.8, l2=0.01)
    for shape in ((10_000, 40), (10_000, 300), (50_000, 400), (3_000_000, 12)):
        yield measure_newton("{:,} × {}".format(*shape), *make_problem(*shape), target=0.8)
    yield from measure_descent(50_000, 30)
    yield Row("`derivs demo`, a new process", best(partial(command, "demo"), 1))
    table = str(BREAST_CANCER), "--target", "diagnosis", "--l2", "0.002"
    yield Row("`derivs train`, 569 × 30, a new process", best(partial(command, "train", *table), 1))
