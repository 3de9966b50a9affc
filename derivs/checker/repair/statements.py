"""Edits of a whole statement: how it assigns, and where it stands."""

import ast
import textwrap
from collections.abc import Iterator

from derivs.checker.repair.edits import Edit, group
from derivs.checker.repair.mutations import OPERATOR_SYMBOLS
from derivs.checker.repair.scope import Scope
from derivs.checker.repair.source import Statement

ASSIGNMENT_SUBSTITUTES = {
    "=": {"+=": 1.0, "-=": 1.5, "*=": 1.7},
    "+=": {"-=": 0.9, "=": 1.0, "*=": 1.8},
    "-=": {"+=": 0.9, "=": 1.5},
    "*=": {"/=": 1.0, "=": 1.3, "+=": 1.5},
    "/=": {"*=": 1.0},
}


def mutate_assignment(statement: Statement, scope: Scope) -> Iterator[Edit]:
    node, file = statement.node, statement.function.file
    if not (isinstance(node, ast.Assign | ast.AugAssign) and len(statement.targets) == 1):
        return
    (target,) = statement.targets
    if isinstance(target, ast.Tuple) or (isinstance(target, ast.Name) and target.id not in scope.variables):
        return
    symbol = OPERATOR_SYMBOLS.get(type(node.op), "?") + "=" if isinstance(node, ast.AugAssign) else "="
    between = (file.get_span(target)[1], file.get_span(node.value)[0])
    for other, cost in ASSIGNMENT_SUBSTITUTES.get(symbol, {}).items():
        yield Edit(statement, between, file.read_span(between).replace(symbol, other, 1), cost)
    span, left, right = file.get_span(node), file.get_text(target), file.get_text(node.value)
    if isinstance(target, ast.Name) and symbol != "=":  # In place, it also changes every alias.
        yield Edit(statement, span, f"{left} = {left} {symbol[:-1]} {group(right)}", 1.6)
    if isinstance(target, ast.Subscript) and symbol in ("=", "+=", "-="):  # Repeated indices must add up.
        array, index = file.get_text(target.value), file.get_text(target.slice)
        index = f"({index})" if isinstance(target.slice, ast.Tuple) and not index.startswith("(") else index
        if scope.dialect.is_torch and symbol != "-=":
            indices = index if isinstance(target.slice, ast.Tuple) else f"({index},)"
            yield Edit(statement, span, f"{array}.index_put_({indices}, {right}, accumulate=True)", 1.4)
        elif scope.dialect.module:
            ufunc = "subtract" if symbol == "-=" else "add"
            yield Edit(statement, span, f"{scope.dialect.module}.{ufunc}.at({array}, {index}, {right})", 1.4)


def move_statement(statement: Statement) -> Iterator[Edit]:
    """Delete it, exchange it with the next one, or move it across the edge of a loop."""
    node, function = statement.node, statement.function
    file, parent = function.file, function.parents.get(node)
    body = getattr(parent, "body", None)
    if statement.is_header or not isinstance(body, list) or node not in body or isinstance(node, ast.Return):
        return
    index, lines = body.index(node), file.get_line_span(*statement.lines)
    span = (lines[0], file.get_span(node)[1])
    text = file.read_span(span)
    if not text[: node.col_offset].isspace():
        return  # It shares its line.

    def indent_like(other: ast.stmt) -> str:
        start = file.get_span(other)[0]
        return textwrap.indent(textwrap.dedent(text), file.read_span((start - other.col_offset, start)))

    previous, following = (
        body[index - 1] if index else None,
        body[index + 1] if index + 1 < len(body) else None,
    )
    if len(body) > 1:
        yield Edit(statement, span, "", 1.7)
    if isinstance(following, ast.Assign | ast.AugAssign | ast.Expr):
        both = (file.get_span(node)[0], file.get_span(following)[1])
        separator = file.read_span((span[1], file.get_span(following)[0]))
        yield Edit(statement, both, file.get_text(following) + separator + file.get_text(node), 1.7)
    if isinstance(parent, ast.For | ast.While | ast.If) and following is None and previous:
        yield Edit(statement, span, indent_like(parent), 1.5)
    if isinstance(previous, ast.For | ast.While):
        yield Edit(statement, span, indent_like(previous.body[0]), 1.5)
