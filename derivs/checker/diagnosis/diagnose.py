"""Name the cause of a failure. A cause is fitted at one input and stated only if it holds at fresh ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from derivs.checker import tolerances
from derivs.checker.calling.layout import Leaf
from derivs.checker.deciding.failure import Failure
from derivs.checker.diagnosis import failures, index_format, scans, vectors
from derivs.checker.diagnosis.patterns import Diagnosis, Mismatch, name_loose_pattern, name_pattern
from derivs.checker.diagnosis.survey import Survey
from derivs.checker.diagnosis.table import Table
from derivs.checker.types import ContractViolation

MAX_AGREEING_RTOL = 1e-3  # Leaves are said to agree only if they do so to three digits.
NO_CAUSE = Diagnosis("unknown", "No simple cause fits. The evidence is below.")


def diagnose_failure(failure: Failure, survey: Survey | None) -> Diagnosis:
    """`failure` is the shrunk one, and `survey` was made around the one that was first found."""
    if isinstance(failure.sample.error, ContractViolation):
        return failures.diagnose_violation(failure.sample)
    if failure.vectors:
        return vectors.diagnose_vectors(failure)
    if failure.symptom == "gap" and survey is None:
        return NO_CAUSE
    if failure.symptom != "gap" or survey is None:
        return failures.diagnose_instability(failure, survey)
    cause = next(_find_causes(failure, survey), NO_CAUSE)
    return replace(cause, message="\n".join([cause.message, *_describe_correct_leaves(survey)]))


def _describe_correct_leaves(survey: Survey) -> Iterator[str]:
    """A sentence on the leaves in which nothing is wrong, if there are any."""
    layout = survey.tables[0].sample.inputs
    leaf_indices = survey.columns.get_leaf_indices(layout)
    wrong = np.any([table.wrong for table in survey.tables], axis=(0, 1))
    failing = {layout.find_leaf(entry) for entry in survey.failure.entries}  # type: ignore[union-attr]
    correct = [
        i
        for i, leaf in enumerate(layout.leaves)
        if leaf not in failing and not wrong[leaf_indices == i].any()
    ]
    distances = [
        np.nanmax(table.gap[:, leaf_indices == i]) / np.nanmax(np.abs(table.actual[:, leaf_indices == i]))
        for table in survey.ordinary or survey.tables
        for i in correct
        if (leaf_indices == i).any()
    ]
    distance = max(filter(np.isfinite, distances), default=np.nan)
    if distance < MAX_AGREEING_RTOL:
        names = index_format.format_list([layout.leaves[i].name for i in correct])
        verb = "agree" if len(correct) > 1 else "agrees"
        yield f"{names} {verb} to {max(distance, tolerances.FLOAT64_EPS):.0e}."


def _find_causes(failure: Failure, survey: Survey) -> Iterator[Diagnosis]:
    tables = sorted(survey.tables, key=lambda table: -np.count_nonzero(table.wrong))
    wrong = np.any([table.wrong for table in tables], axis=0)
    always_wrong = all(table.wrong.any() for table in tables)
    region, scanned = (
        (None, []) if survey.is_large and always_wrong else scans.find_wrong_region(failure, survey)
    )
    if np.count_nonzero([table.wrong.any() for table in tables]) >= 2:
        for diagnosis in _find_patterns(survey, tables, wrong):
            if region is None or _holds_throughout(diagnosis, scanned):
                yield diagnosis
    if region:
        yield region
    involved = np.any([np.maximum(np.abs(t.claimed), np.abs(t.actual)) > t.allowed for t in tables], axis=0)
    sensitive = [
        t for t in tables if (wrong & (np.abs(t.actual) * tolerances.MAX_DECIDABLE_RTOL > t.allowed)).any()
    ]
    sometimes = any(
        not t.wrong.any() and (wrong & (t.allowed < tolerances.FORMULA_RTOL * np.abs(t.actual))).any()
        for t in sensitive
    )
    if sometimes:
        advice = "look at its branches, and at terms that are usually small"
        yield Diagnosis("region", f"It is wrong at some inputs, and agrees at others: {advice}.")
    if wrong.any() and (involved & ~wrong).any() and sum(table.wrong.any() for table in tables) >= 2:
        where, details = index_format.format_wrong_cells(tables[0], wrong)
        yield Diagnosis("entries", f"It is wrong only in {where}.", details)
    faulty = [table for table in tables if table.wrong.any()]
    everywhere = np.ones(wrong.shape, bool)
    if loose := name_loose_pattern([_make_mismatch(table, everywhere, "") for table in faulty]):
        yield replace(loose, message=_end_sentence(f"It {loose}"))
    fractions = [t.gap[t.wrong].max() / np.nanmax(np.abs(t.actual)) for t in survey.ordinary if t.wrong.any()]
    if fractions and max(fractions) < tolerances.MAX_DECIDABLE_RTOL:
        size = f"At ordinary inputs it is off by at most {100 * max(fractions):.2g}% of its largest entry"
        yield replace(
            NO_CAUSE, message=f"No simple cause fits. {size}: look at its constants and small terms."
        )


def _end_sentence(text: str) -> str:
    return text if text.endswith("?") else f"{text}."


def _holds_throughout(diagnosis: Diagnosis, scanned: Sequence[Table]) -> bool:
    """A pattern beats a region if the claim is right only where the pattern has no effect."""
    if diagnosis.kind not in ("sign", "scale", "zero", "entries"):
        return diagnosis.kind != "missing-term" or not scanned
    bad = np.any([table.wrong for table in scanned], axis=0)
    return not any(
        (bad & ~t.wrong & (np.abs(t.actual) * tolerances.FORMULA_RTOL > t.allowed)).any() for t in scanned
    )


def _find_patterns(survey: Survey, tables: Sequence[Table], wrong: np.ndarray) -> Iterator[Diagnosis]:
    """Patterns in whole leaves, and failing that, in just the wrong entries."""
    sample, columns = tables[0].sample, survey.columns
    sizes = index_format.describe_sizes(sample.bound)
    leaf_indices = columns.get_leaf_indices(sample.inputs)
    faulty = [leaf for i, leaf in enumerate(sample.inputs.leaves) if wrong[:, leaf_indices == i].any()]
    subject = index_format.format_list([leaf.name for leaf in faulty])
    details = {"leaves": [leaf.name for leaf in faulty]}
    in_faulty = np.broadcast_to(np.isin(leaf_indices, leaf_indices[wrong.any(0)]), wrong.shape)

    def complete_sentence(subject: str, found: Diagnosis, **more: object) -> Diagnosis:
        part = "term from the tangent for" if sample.signature.problem.form == "jvp" else "derivative for"
        message = _end_sentence(f"The {part} {subject} {found}")
        return Diagnosis(found.kind, message, found.details | details | more)

    for kind, message, repair in _REPAIRS:
        if all(_is_repaired(table, faulty, repair) for table in tables):
            yield complete_sentence(subject, Diagnosis(kind, message))
    if found := name_pattern([_make_mismatch(table, in_faulty, subject) for table in tables], sizes):
        if found.kind == "swapped":
            where, more = index_format.format_wrong_cells(tables[0], wrong)
            yield Diagnosis("swapped", f"These entries are swapped: {where}.", details | more)
        yield complete_sentence(subject, found)
    if len(faulty) > 1:
        masks = [
            np.broadcast_to(leaf_indices == sample.inputs.leaves.index(leaf), wrong.shape) for leaf in faulty
        ]
        each = [
            name_pattern([_make_mismatch(t, mask, leaf.name) for t in tables], sizes)
            for leaf, mask in zip(faulty, masks, strict=True)
        ]
        said = [
            complete_sentence(leaf.name, found) for leaf, found in zip(faulty, each, strict=True) if found
        ]
        if len(said) == len(faulty):
            yield replace(said[0], message="\n".join(map(str, said)))
    if found := name_pattern([_make_mismatch(table, wrong, subject) for table in tables], sizes):
        where, more = index_format.format_wrong_cells(tables[0], wrong)
        kind = found.kind if found.kind == "missing-term" and wrong.sum() > 1 else "entries"
        yield replace(complete_sentence(where, found, **more), kind=kind)


def _make_mismatch(table: Table, mask: np.ndarray, name: str) -> Mismatch:
    sample, columns = table.sample, table.columns
    terms = {}
    if sample.y.size == 1 and sample.inputs.is_free:
        rests = [
            columns.make_rest_step(sample, k) @ sample.x for k in range(len(columns.entries), len(columns))
        ]
        terms[f"{name} (a regulariser?)"] = np.append(sample.x[columns.entries], rests)[None]
    elif sample.y.size == sample.x.size and not columns.rests:
        identity = np.arange(sample.y.size)[:, None] == columns.entries
        terms = {"the identity": 1.0 * identity, name: identity * sample.x[columns.entries]}
    return Mismatch(
        table.claimed[mask], table.actual[mask], table.allowed[mask], {k: v[mask] for k, v in terms.items()}
    )


def _transpose_block(jacobian: np.ndarray, leaf: Leaf) -> np.ndarray | None:
    if len(jacobian) == leaf.size > 1 and not leaf.is_complex:
        return jacobian.T
    square = len(leaf.shape) >= 2 and leaf.shape[-1] == leaf.shape[-2]
    return (
        jacobian.reshape(len(jacobian), -1, *leaf.shape[-2:]).mT.reshape(jacobian.shape) if square else None
    )


def _conjugate_block(jacobian: np.ndarray, leaf: Leaf) -> np.ndarray | None:
    if not leaf.is_complex:
        return None
    flipped = jacobian * np.repeat([1, -1], leaf.size)
    return (
        flipped
        if len(jacobian) == 1
        else flipped * np.where(np.arange(len(jacobian)) < len(jacobian) / 2, 1, -1)[:, None]
    )


_REPAIRS = (
    ("transposed", "is transposed", _transpose_block),
    (
        "conjugate",
        "is the conjugate of the one expected: for a real f that is ∂f/∂x + i·∂f/∂y",
        _conjugate_block,
    ),
)


def _is_repaired(table: Table, faulty: Sequence[Leaf], repair: Callable[..., np.ndarray | None]) -> bool:
    sample, columns = table.sample, table.columns
    if not sample.is_dense or not sample.inputs.is_free:
        return False
    jacobian = sample.jacobian.copy()
    for leaf in faulty:
        if (block := repair(jacobian[:, leaf.span], leaf)) is None:
            return False
        jacobian[:, leaf.span] = block
    rests = [jacobian @ columns.make_rest_step(sample, k) for k in range(len(columns.entries), len(columns))]
    return not replace(table, claimed=np.column_stack([jacobian[:, columns.entries], *rests])).wrong.any()
