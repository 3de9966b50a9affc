"""Edits of one token or one operation: the inverses of the mistakes that people make.

A cost of about 1 is a common slip, 2 an occasional one and 3 a rare one. Removing something costs less than
adding something, so that a stray minus sign is deleted and not cancelled by a second one.
"""

import ast
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from derivs.checker.repair import calls
from derivs.checker.repair.edits import Edit, group, replace_node
from derivs.checker.repair.instrument import Recorder, Value
from derivs.checker.repair.scope import Scope, count_operations
from derivs.checker.repair.source import Statement

MAX_PERMUTED_COUNT = 8  # items of a tuple, of which each pair is exchanged

Replacements = Iterator[tuple[str, float]]

OPERATOR_SYMBOLS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.MatMult: "@", ast.Pow: "**",
    ast.FloorDiv: "//", ast.Mod: "%", ast.BitAnd: "&", ast.BitOr: "|",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip
OPERATOR_SUBSTITUTES = {
    "+": {"-": 0.9, "*": 1.8},
    "-": {"+": 0.9, "*": 2.2, "/": 2.6},
    "*": {"/": 1.0, "+": 1.8, "-": 2.2, "@": 1.4},
    "/": {"*": 1.0, "-": 2.6, "//": 2.6},
    "@": {"*": 1.4},
    "**": {"*": 1.4},
    "//": {"%": 1.0, "/": 1.0, "*": 1.8},
    "%": {"//": 1.0},
    "&": {"|": 1.0},
    "|": {"&": 1.0},
    "<": {">": 1.0, "<=": 1.1, ">=": 1.2},
    "<=": {">=": 1.0, "<": 1.1, ">": 1.2, "==": 1.4},
    ">": {"<": 1.0, ">=": 1.1, "<=": 1.2},
    ">=": {"<=": 1.0, ">": 1.1, "<": 1.2, "==": 1.4},
    "==": {"!=": 1.0, "<=": 1.4, ">=": 1.4},
    "!=": {"==": 1.0, "<": 1.4, ">": 1.4},
}
_PRODUCTS = ast.Mult | ast.Div | ast.MatMult


class Mutator:
    """The edits of one statement. `constants` are the numbers that are written anywhere in f and df."""

    def __init__(
        self, statement: Statement, scope: Scope, recording: Recorder, constants: Sequence[Any]
    ) -> None:
        self._statement, self._scope, self._recording, self._constants = (
            statement,
            scope,
            recording,
            constants,
        )
        self._file, self._parents = statement.function.file, statement.function.parents

    def generate_edits(self) -> Iterator[Edit]:
        for node in self._statement.nodes:
            for text, cost in self._mutate_node(node):
                yield replace_node(self._statement, node, text, cost)
        yield from self._exchange_names()

    def _get_operand(self, node: ast.AST) -> str:
        return group(self._file.get_text(node))

    def _mutate_node(self, node: ast.expr) -> Replacements:
        parent, value = self._parents.get(node), self._recording.get_value(node)
        if isinstance(parent, ast.FormattedValue | ast.JoinedStr) or getattr(parent, "func", None) is node:
            return
        if isinstance(node, ast.BinOp):
            yield from self._mutate_arithmetic(node)
        elif isinstance(node, ast.Compare) and len(node.ops) == 1:
            yield from self._substitute_operator(node.left, node.ops[0], node.comparators[0])
        elif isinstance(node, ast.BoolOp):
            yield (
                (" or " if isinstance(node.op, ast.And) else " and ").join(
                    map(self._get_operand, node.values)
                ),
                1.0,
            )
        elif isinstance(node, ast.IfExp):
            yield "{} if {} else {}".format(*map(self._get_operand, (node.orelse, node.test, node.body))), 1.0
        elif isinstance(node, ast.UnaryOp):
            yield self._get_operand(node.operand), 0.8
        elif isinstance(node, ast.Constant):
            yield from self._mutate_constant(node)
        elif isinstance(node, ast.Slice):
            yield from self._mutate_slice(node)
        elif isinstance(node, ast.Tuple | ast.List):
            yield from exchange_items(self._statement, node, node.elts)
        elif isinstance(node, ast.Call):
            yield from exchange_items(self._statement, node, node.args)
            yield from calls.mutate_call(self._statement, node, self._scope, self._recording)
        elif isinstance(node, ast.Subscript) or getattr(node, "attr", "") in ("T", "mT", "H", "mH", "real"):
            yield self._get_operand(node.value), 0.9  # type: ignore[attr-defined]
            if isinstance(node, ast.Subscript) and value and value.kind == "f":
                yield from calls.reduce_operand(node.value, self._statement, self._scope, self._recording)
        yield from self._substitute_operand(node, value)
        if value and not isinstance(node, ast.Constant):
            yield from self._wrap_value(node, value)

    def _substitute_operator(self, left: ast.expr, operator: ast.AST, right: ast.expr) -> Replacements:
        for symbol, cost in OPERATOR_SUBSTITUTES.get(OPERATOR_SYMBOLS.get(type(operator), ""), {}).items():
            yield f"{self._get_operand(left)} {symbol} {self._get_operand(right)}", cost

    def _mutate_arithmetic(self, node: ast.BinOp) -> Replacements:
        left, right = self._get_operand(node.left), self._get_operand(node.right)
        symbol = OPERATOR_SYMBOLS.get(type(node.op))
        if symbol is None:
            return
        yield from self._substitute_operator(node.left, node.op, node.right)
        yield left, 1.1 + 0.1 * count_operations(node.right)
        yield right, 1.1 + 0.1 * count_operations(node.left)
        if symbol in ("-", "/", "@"):
            yield f"{right} {symbol} {left}", 1.1
        if symbol == "@":
            yield f"{left}.T @ {right}.T", 2.0
            yield from ((f"{right}.T @ {left}", 2.0), (f"{right} @ {left}.T", 2.0))
        if symbol in ("*", "@") and self._scope.dialect.module:
            yield f"{self._scope.dialect.module}.outer({left}, {right})", 2.0
        if symbol == "*" and isinstance(node.right, ast.Constant) and node.right.value in (2, 3):
            yield f"{left} ** {right}", 1.4
        # Parentheses that are missing or misplaced.
        if isinstance(inner := node.left, ast.BinOp) and _changes_with_grouping(inner.op, node.op):
            first, second = self._get_operand(inner.left), self._get_operand(inner.right)
            yield f"{first} {OPERATOR_SYMBOLS[type(inner.op)]} {group(f'{second} {symbol} {right}')}", 1.6
        if isinstance(inner := node.right, ast.BinOp) and _changes_with_grouping(node.op, inner.op):
            second, third = self._get_operand(inner.left), self._get_operand(inner.right)
            yield f"{group(f'{left} {symbol} {second}')} {OPERATOR_SYMBOLS[type(inner.op)]} {third}", 1.6
        if isinstance(inner := node.left, ast.BinOp) and symbol in "+-" and isinstance(inner.op, ast.Mult):
            first, second = self._get_operand(inner.left), self._get_operand(inner.right)
            yield f"{second} * {group(f'{first} {symbol} {right}')}", 1.8

    def _mutate_constant(self, node: ast.Constant) -> Replacements:
        value, parent = node.value, self._parents.get(node)
        if isinstance(value, bool):
            yield str(not value), 1.0
        elif isinstance(value, str):
            quote = self._file.get_text(node)[-1]
            yield from ((quote + text + quote, cost) for text, cost in calls.mutate_string(value))
        elif value is None and isinstance(parent, ast.keyword):
            yield from ((str(axis), 1.2) for axis in (0, 1, -1))
        elif isinstance(value, int | float):
            is_negated = isinstance(parent, ast.UnaryOp)
            others = {value + 1: 1.0, value - 1: 1.0}
            if isinstance(value, float) or isinstance(parent, ast.BinOp):
                others = {**dict.fromkeys(self._constants, 1.3), 2 * value: 1.2, value / 2: 1.2, **others}
                others = {**({1 / value: 1.6, 1 - value: 1.6} if value else {}), value + 2: 1.8, **others}
            else:
                others = {0: 1.1, 1: 1.1, 2: 1.4, -1: 1.1, -2: 1.4, **others}
            for other, cost in others.items():
                number = type(value)(other) if other == int(other) else round(other, 17)
                is_short = other in self._constants or float(f"{other:.6g}") == other
                operator: Any = type(getattr(parent, "op", None))
                is_identity = other == {ast.Mult: 1, ast.Pow: 1, ast.Add: 0, ast.Sub: 0}.get(operator)
                if other != value and is_short and not is_identity and not (is_negated and other <= 0):
                    yield repr(number), cost

    def _mutate_slice(self, node: ast.Slice) -> Replacements:
        lower, upper, step = (
            self._file.get_text(part) if part else "" for part in (node.lower, node.upper, node.step)
        )
        suffix = f":{step}" if step else ""
        if step or (lower and upper):
            yield f"{lower}:{upper}" if step else f"{lower}:", 1.4
        if lower or upper:
            yield f"{upper}:{lower}{suffix}", 1.0
            yield ":", 1.4
        if not (lower and upper):
            yield from ((text + suffix, 1.1 if lower or upper else 1.8) for text in ("1:", ":-1", "1:-1"))
        if not step:
            yield f"{lower}:{upper}:-1", 2.4

    def _substitute_operand(self, node: ast.expr, value: Value | None) -> Replacements:
        """Another variable, item, attribute or size in place of this one, or of a literal."""
        text, parent = self._file.get_text(node), self._parents.get(node)
        is_literal = isinstance(node, ast.Constant)
        is_path = isinstance(
            node, ast.Name | ast.Attribute | ast.Subscript | ast.Call
        ) and not count_operations(node)
        if not (is_path or (is_literal and value and value.kind != "b")):
            return
        if value is None and isinstance(node, ast.Name):
            value = next((each.value for each in self._scope.operands if each.text == text), None)
            yield from self._substitute_name(node) if value is None else ()
        for operand in self._scope.operands if value else ():
            other = operand.value
            if value is None or not operand.is_path or operand.text == text:
                continue
            cost = (1.35 if is_literal else 1.0) + operand.cost
            if other.shape != value.shape:
                is_comparable = len(other.shape) == len(value.shape) or (
                    is_literal and isinstance(parent, ast.BinOp)
                )
                cost += 0.9 if is_comparable or getattr(parent, "attr", "") == "shape" else 1.8
            if other.kind != value.kind and not (is_literal and isinstance(parent, ast.BinOp)):
                cost += 1.0 if value.kind == "f" or isinstance(parent, ast.BinOp) else 3.0
            yield operand.text, cost + (0.6 if isinstance(getattr(node, "ctx", None), ast.Store) else 0.0)

    def _substitute_name(self, node: ast.Name) -> Replacements:
        """For a name whose value is not an array, or not known, as that of a comprehension's variable."""
        variables = self._scope.variables
        if node.id in variables:
            kind = type(variables[node.id])
            names = {
                name for name, variable in variables.items() if type(variable) is kind in (list, tuple, dict)
            }
        elif isinstance(node.ctx, ast.Load):
            names = {
                each.id
                for each in self._statement.nodes
                if isinstance(getattr(each, "ctx", 0), ast.Store) and isinstance(each, ast.Name)
            }
        else:
            names = set()
        yield from ((name, 1.1) for name in sorted(names - {node.id}))

    def _wrap_value(self, node: ast.expr, value: Value) -> Replacements:
        """An operation on this value that is missing."""
        operand, parent = self._get_operand(node), self._parents.get(node)
        if getattr(parent, "attr", "") in ("shape", "dtype", "device", "size", "ndim"):
            return
        if value.kind == "b":
            yield (f"~{operand}" if value.shape else f"not {operand}"), 1.2
        if value.kind == "i":
            cost = 1.1 if isinstance(node, ast.Name) else 1.2
            yield from ((f"{operand} {change}", cost) for change in ("+ 1", "- 1"))
            yield f"-{operand}", 2.2
        if value.kind not in "fc":
            return
        is_factor = isinstance(getattr(parent, "op", None), _PRODUCTS | ast.USub)
        if isinstance(parent, ast.AugAssign) or not is_factor:
            yield f"-{operand}", 1.25 if isinstance(getattr(node, "op", None), ast.Add | ast.Sub) else 1.05
        yield from calls.apply_function(node, value, self._statement, self._scope, self._recording)

    def _exchange_names(self) -> Iterator[Edit]:
        """Two variables that are each used in place of the other, or one that is wrong wherever it occurs."""
        root = self._statement.expression
        names = [
            node for node in ast.walk(root) if isinstance(node, ast.Name) and self._recording.get_value(node)
        ]
        values = {node.id: self._recording.get_value(node) for node in names}
        shapes = {name: (value.shape, value.kind) for name, value in values.items() if value}
        renamings = [({a: b, b: a}, 1.5) for a, b in combinations(shapes, 2) if shapes[a] == shapes[b]]
        for name in (name for name in shapes if sum(node.id == name for node in names) > 1):
            others = (each for each in self._scope.operands if each.is_path and each.text != name)
            renamings += [
                ({name: each.text}, 1.7 + each.cost) for each in others if each.value[:2] == shapes[name]
            ]
        for renaming, cost in renamings:
            texts = {node: renaming[node.id] for node in names if node.id in renaming}
            yield Edit(
                self._statement, self._file.get_span(root), self._file.substitute_nodes(root, texts), cost
            )


def _changes_with_grouping(first: ast.operator, second: ast.operator) -> bool:
    """Whether (a first b) second c differs from a first (b second c). Powers could grow without bound."""
    kinds = (type(first), type(second))
    is_associative = kinds in (
        (ast.Add, ast.Add),
        (ast.Add, ast.Sub),
        (ast.Mult, ast.Mult),
        (ast.Mult, ast.Div),
    )
    is_known = all(kind in OPERATOR_SYMBOLS for kind in kinds)
    return is_known and not is_associative and kinds not in ((ast.MatMult, ast.MatMult), (ast.Pow, ast.Pow))


def exchange_items(statement: Statement, node: ast.expr, items: Sequence[ast.expr]) -> Replacements:
    file = statement.function.file
    for first, second in combinations(items, 2) if len(items) <= MAX_PERMUTED_COUNT else ():
        yield file.substitute_nodes(node, {first: file.get_text(second), second: file.get_text(first)}), 1.05
