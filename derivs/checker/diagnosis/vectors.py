"""Diagnose a failure that was found by comparing whole vectors in narrow precision."""

import numpy as np

from derivs.checker import tolerances
from derivs.checker.calling.layout import Leaf
from derivs.checker.deciding.failure import Failure, VectorPair
from derivs.checker.deciding.precision import compare_vectors
from derivs.checker.diagnosis.index_format import format_list, format_slice
from derivs.checker.diagnosis.patterns import Diagnosis
from derivs.verdict import Verdict

MIN_EXPLAINED_FRACTION = 0.9  # Of the squared error, for a factor or a block to be named as its cause.

_DTYPE_NAMES = {tolerances.FLOAT32_EPS: "float32", tolerances.FLOAT16_EPS: "float16", 2.0**-7: "bfloat16"}


def get_dtype_name(eps: float) -> str:
    return _DTYPE_NAMES.get(eps, "floating point")


def diagnose_vectors(failure: Failure) -> Diagnosis:
    pair, signature = failure.vectors, failure.sample.signature
    assert pair is not None
    if pair.layout is None:
        return _diagnose_integral(failure, pair)
    is_finite = np.isfinite(pair.claimed)
    faulty = [
        leaf
        for leaf in pair.layout.leaves
        if not is_finite[leaf.span].all() or _differs(pair, leaf, signature.df_eps)
    ]
    faulty = faulty or [pair.layout.find_leaf(int(np.abs(pair.claimed - pair.expected).argmax()))]
    names = [leaf.name for leaf in faulty]
    subject = "The derivative of" if pair.is_output else "The derivative for"
    dtype = get_dtype_name(signature.df_eps)
    if not is_finite.all():
        message = (
            f"{subject} {format_list(names)} is NaN or infinite in {dtype}, although f is accurate there."
        )
        return Diagnosis(
            "overflow", f"{message} Does an intermediate value overflow or underflow?", {"leaves": names}
        )
    if failure.verdict == Verdict.UNSTABLE:
        error = max(_compute_relative_error(pair, leaf) for leaf in faulty)
        message = f"{subject} {format_list(names)} is off by {100 * error:.2g}% in {dtype}"
        message += ", far more than its conditioning explains."
        return Diagnosis(
            "precision",
            f"{message} Is a sum accumulated, or a difference taken, in {dtype}?",
            {"leaves": names},
        )
    subject = "The forward value" if failure.symptom == "forward" else subject
    causes = [_find_cause(pair, leaf, signature.df_eps) for leaf in faulty]
    lines = [f"{subject} {cause.message}." for cause in causes]
    if failure.symptom == "forward":
        return Diagnosis("forward", "\n".join(["f differs from the reference.", *lines]), {"leaves": names})
    if others := [leaf.name for leaf in pair.layout.leaves if leaf not in faulty]:
        lines.append(
            f"{format_list(others)} {'agree' if len(others) > 1 else 'agrees'} within {dtype} rounding."
        )
    return Diagnosis(causes[0].kind, "\n".join(lines), causes[0].details | {"leaves": names})


def _select_leaf(pair: VectorPair, leaf: Leaf, claimed: np.ndarray | None = None) -> VectorPair:
    """The pair with every other leaf made correct."""
    only = pair.expected.copy()
    only[leaf.span] = pair.claimed[leaf.span] if claimed is None else claimed
    return VectorPair(only, pair.expected, pair.error, pair.layout)


def _differs(pair: VectorPair, leaf: Leaf, eps: float, claimed: np.ndarray | None = None) -> bool:
    assert pair.layout is not None
    comparison = compare_vectors(_select_leaf(pair, leaf, claimed), pair.layout, eps)
    return comparison.is_inaccurate or comparison.is_biased


def _compute_relative_error(pair: VectorPair, leaf: Leaf) -> float:
    return float(
        np.linalg.norm((pair.claimed - pair.expected)[leaf.span]) / np.linalg.norm(pair.expected[leaf.span])
    )


def _find_cause(pair: VectorPair, leaf: Leaf, eps: float) -> Diagnosis:
    claimed, expected = pair.claimed[leaf.span], pair.expected[leaf.span]
    if not claimed.any():
        return Diagnosis("zero", f"{leaf.name} is zero, where the true value is not")
    if leaf.shape and not leaf.is_complex and (block := _find_block(pair, leaf, eps)):
        return Diagnosis("entries", f"{leaf.name} is wrong only in {block}", {"entries": [block]})
    factor = float(claimed @ expected / (expected @ expected)) if expected.any() else 0.0
    residual = np.square(claimed - factor * expected).sum() / np.square(claimed - expected).sum()
    is_scaled = (
        not _differs(pair, leaf, eps, claimed / factor) if eps >= tolerances.FLOAT16_EPS else residual < 1e-3
    )
    if factor and leaf.size > 1 and is_scaled:
        return _describe_factor(leaf.name, factor, eps)
    return Diagnosis(
        "unknown", f"{leaf.name} is off by {100 * _compute_relative_error(pair, leaf):.2g}% of its norm"
    )


def _describe_factor(name: str, factor: float, rtol: float) -> Diagnosis:
    if abs(factor + 1) < tolerances.AGREEMENT_FACTOR * rtol:
        return Diagnosis("sign", f"{name} has the wrong sign")
    return Diagnosis("scale", f"{name} is {factor:.3g} times the true value", {"factor": factor})


def _find_block(pair: VectorPair, leaf: Leaf, eps: float) -> str | None:
    """The rows or the tile that hold every entry that is clearly wrong, if they are a part of the leaf."""
    gaps, expected = np.abs(pair.claimed - pair.expected)[leaf.span], pair.expected[leaf.span]
    errors = pair.error[leaf.span] + eps * np.abs(expected)
    is_wrong = gaps > tolerances.AGREEMENT_FACTOR * (errors + errors.mean())
    if not is_wrong.any():
        return None
    bounds = [(int(axis.min()), int(axis.max()) + 1) for axis in np.nonzero(is_wrong.reshape(leaf.shape))]
    inside = gaps.reshape(leaf.shape)[tuple(slice(*each) for each in bounds)]
    outside_mean = (np.square(gaps).sum() - np.square(inside).sum()) / max(gaps.size - inside.size, 1)
    if (
        inside.size > gaps.size * 0.75
        or outside_mean > (1 - MIN_EXPLAINED_FRACTION) ** 2 * np.square(inside).mean()
    ):
        return None
    return f"{leaf.name}[{', '.join(map(format_slice, bounds, leaf.shape))}]"


def _diagnose_integral(failure: Failure, pair: VectorPair) -> Diagnosis:
    claimed, change = float(pair.claimed[0]), float(pair.expected[0])
    evidence = f"Over a long step it integrates to {claimed:.5g}, but f changes by {change:.5g}"
    evidence += f" ± {pair.error[0]:.2g}."
    if failure.entries is None:
        return Diagnosis("unknown", f"It is wrong along a random direction: is a term missing?\n{evidence}")
    name = failure.sample.inputs.find_leaf(int(failure.entries[0])).name
    if not claimed:
        return Diagnosis("zero", f"The derivative for {name} is zero.\n{evidence}", {"leaves": [name]})
    if claimed * change < 0 and abs(claimed + change) < 2 * pair.error[0]:
        return Diagnosis(
            "sign", f"The derivative for {name} has the wrong sign.\n{evidence}", {"leaves": [name]}
        )
    message = f"The derivative for {name} is wrong, by a factor or by a term.\n{evidence}"
    return Diagnosis("unknown", message, {"leaves": [name]})
