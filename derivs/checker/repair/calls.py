"""Edits of library calls: a wrong function, axis or option, and a missing or superfluous function."""

import ast
from collections.abc import Iterator
from itertools import combinations
from types import FunctionType

from derivs.checker.repair.edits import group
from derivs.checker.repair.instrument import Recorder, Value
from derivs.checker.repair.scope import Scope, get_callee_name
from derivs.checker.repair.source import Statement

Replacements = Iterator[tuple[str, float]]

# Functions, and string options, that are mistaken for one another.
FUNCTION_FAMILIES = [
    family.split()
    for family in (
        "sum mean", "sum cumsum", "sum prod", "cumsum cumprod", "var std", "max min", "amax amin",
        "argmax argmin",
        "maximum minimum", "clamp_min clamp_max", "any all", "sin cos tan", "sinh cosh tanh", "tan tanh",
        "sin sinh", "cos cosh", "exp expm1 log", "log log1p log2 log10", "sqrt rsqrt square", "abs sign",
        "sigmoid expit tanh softplus", "sigmoid logsigmoid log_sigmoid", "softmax log_softmax", "erf erfc",
        "pdf cdf", "gammaln digamma", "lgamma digamma",
        "floor ceil round", "tril triu",
        "tril_indices triu_indices",
        "zeros ones", "zeros_like ones_like", "empty zeros", "empty_like zeros_like", "dot outer multiply",
        "add subtract", "add set", "scatter scatter_add", "scatter_ scatter_add_", "index_copy_ index_add_",
        "index_copy index_add", "add_ sub_ copy_", "fft ifft", "convolve correlate", "repeat tile",
        "repeat repeat_interleave", "hstack vstack", "real imag", "sort argsort", "diag diagonal trace",
    )
]  # fmt: skip
STRING_FAMILIES = [
    ("full", "same", "valid"),
    ("left", "right"),
    ("L", "U"),
    ("N", "T"),
    ("C", "F"),
    ("ij", "xy"),
]
REDUCTIONS = {
    "sum",
    "mean",
    "max",
    "min",
    "amax",
    "amin",
    "prod",
    "var",
    "std",
    "norm",
    "logsumexp",
    "cumsum",
}
# Options whose omission is a common mistake.
OPTIONS = {
    "index_put_": ["accumulate=True"], "index_put": ["accumulate=True"],
    "var": ["ddof=1", "unbiased=False"],
    "std": ["ddof=1", "unbiased=False"],
    "solve_triangular": ["lower=True", 'trans="T"', "left=False"],
    "tril": ["-1"], "triu": ["1"], "concatenate": ["axis=1"], "cat": ["dim=1"],
    "stack": ["axis=1", "axis=-1"],
}  # fmt: skip
MISSING_FUNCTIONS = {"sqrt": 1.9, "exp": 2.0, "tanh": 2.1, "sign": 2.2, "abs": 2.2, "log": 2.4}


def mutate_call(statement: Statement, call: ast.Call, scope: Scope, recording: Recorder) -> Replacements:
    file, name = statement.function.file, get_callee_name(call)
    text, callee = file.get_text(call), file.get_text(call.func)
    receiver = call.func.value if isinstance(call.func, ast.Attribute) else None
    is_method = receiver is not None and recording.get_value(receiver) is not None
    operand = receiver if is_method else next(iter(call.args), None)

    def add_arguments(*arguments: str) -> str:
        opening = text[:-1].rstrip().rstrip(",")
        return opening + ("" if opening.endswith("(") else ", ") + ", ".join(arguments) + ")"

    substitutes = {other: 1.0 for family in FUNCTION_FAMILIES if name in family for other in family}
    if isinstance(call.func, ast.Name) and type(scope.variables.get(name)) is FunctionType:
        substitutes |= {other: 1.4 for other, value in scope.variables.items() if type(value) is FunctionType}
    for other, cost in substitutes.items():
        if other != name:
            yield file.substitute_nodes(call, {call.func: callee.removesuffix(name) + other}), cost
    if operand is not None and not isinstance(operand, ast.Starred):
        yield group(file.get_text(operand)), 1.1
    for keyword in call.keywords:
        kept = [file.get_text(each) for each in (*call.args, *call.keywords) if each is not keyword]
        yield f"{callee}({', '.join(kept)})", 1.2
    yield from ((add_arguments(option), 1.2) for option in OPTIONS.get(name, ()))
    if name == "range":
        yield f"reversed({text})", 1.1
        yield from [(f"range(1, {file.get_text(call.args[0])})", 1.3)] if len(call.args) == 1 else []
    value = recording.get_value(operand) if operand else None
    if name in REDUCTIONS and value:
        keepdims = f"{scope.dialect.keepdims}=True"
        yield add_arguments(keepdims), 1.1
        for axis in _list_axes(len(value.shape)):
            yield add_arguments(f"{scope.dialect.axis}={axis}"), 1.1
            yield add_arguments(f"{scope.dialect.axis}={axis}", keepdims), 1.2
            given = [each.value for each in call.keywords if each.arg in ("axis", "dim")]
            for node in given or call.args[0 if is_method else 1 :][:1]:
                yield file.substitute_nodes(call, {node: axis}), 1.15
                yield file.substitute_nodes(call, {node: axis})[:-1] + f", {keepdims})", 1.5


def _list_axes(ndim: int) -> list[str]:
    """Each axis, each pair of axes, and each set of all but one."""
    sets = {axes for count in (2, ndim - 1) if 1 < count < ndim for axes in combinations(range(ndim), count)}
    return [str(axis) for axis in (*range(ndim), *sorted(sets))] if ndim > 1 else []


def mutate_string(text: str) -> Replacements:
    yield from (
        (other, 1.0) for family in STRING_FAMILIES if text in family for other in family if other != text
    )
    if "->" not in text:
        return
    # The subscripts of an einsum: one wrong letter, or two that are exchanged within one operand.
    positions = [index for index, character in enumerate(text) if character.isalpha()]
    for first, second in combinations(positions, 2):
        if text[first:second].isalpha():
            yield (
                text[:first] + text[second] + text[first + 1 : second] + text[first] + text[second + 1 :],
                1.0,
            )
    for index in positions:
        letters = sorted({text[each] for each in positions} - {text[index]})
        yield from ((text[:index] + letter + text[index + 1 :], 1.3) for letter in letters)


def reduce_operand(node: ast.expr, statement: Statement, scope: Scope, recording: Recorder) -> Replacements:
    """Sums and means of the node."""
    value, dialect = recording.get_value(node), scope.dialect
    if not (value and value.shape):
        return
    operand = group(statement.function.file.get_text(node))
    for reduction, cost in (("sum", 1.8), ("mean", 2.2)):
        yield f"{operand}.{reduction}()", cost
        for axis in _list_axes(len(value.shape)):
            yield f"{operand}.{reduction}({dialect.axis}={axis})", cost
            yield f"{operand}.{reduction}({dialect.axis}={axis}, {dialect.keepdims}=True)", cost + 0.1


def apply_function(
    node: ast.expr, value: Value, statement: Statement, scope: Scope, recording: Recorder
) -> Replacements:
    """The float value of the node, passed through one more function."""
    operand, dialect, ndim = group(statement.function.file.get_text(node)), scope.dialect, len(value.shape)
    parent = statement.function.parents.get(node)
    if value.kind == "c":
        yield from ((f"{operand}.conj()", 1.0), (f"{operand}.real", 1.4))
    if ndim == 2 and getattr(node, "attr", "") != "T" and getattr(parent, "attr", "") != "T":
        is_atom = isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
        yield f"{operand}.T", 1.0 if is_atom else 1.3
    if ndim > 2:
        yield f"{operand}.{'transpose' if dialect.is_torch else 'swapaxes'}(-1, -2)", 1.2
    if ndim == 2 and value.shape[0] == value.shape[1] and dialect.module:
        yield from ((f"{dialect.module}.{name}({operand})", 2.2) for name in ("tril", "triu"))
    if ndim and isinstance(parent, ast.BinOp):
        yield from ((f"{operand}[:, None]", 1.5), (f"{operand}[..., None]", 1.9))
    if ndim:
        yield f"{operand}.flip(0)" if dialect.is_torch else f"{operand}[::-1]", 2.4
    if ndim and parent is statement.node and isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        yield (
            f"{operand}.{'clone' if dialect.is_torch else 'copy'}()",
            1.4,
        )  # A later statement overwrites it.
    yield from ((f"{operand} ** 2", 1.6), (f"1 - {operand}", 1.7), (f"1 / {operand}", 2.0))
    if dialect.module:
        yield from ((f"{dialect.module}.{name}({operand})", cost) for name, cost in MISSING_FUNCTIONS.items())
    yield from reduce_operand(node, statement, scope, recording)
