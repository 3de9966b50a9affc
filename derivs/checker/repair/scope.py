"""The operands that an edit of one statement may use: what is in scope there, with its values."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from derivs.checker.repair.instrument import (
    MAX_STORED_EXECUTION_COUNT,
    Observer,
    Value,
    describe_value,
    stack_arrays,
)
from derivs.checker.repair.source import SourceFunction, Statement

MAX_OPERAND_COUNT = 150  # More than a backward pass of 50 lines has. The costliest are dropped.
MAX_MEMBER_COUNT = 20  # of a dictionary or an object, above which it is data and not a set of variables

# The cost of an operand is how much it adds to that of an edit. A variable costs nothing.
MEMBER_COST, OWN_PATH_COST, INDEXED_COST, SIZE_COST = 0.05, 0.1, 0.2, 0.3
OPERATION_COST = 0.3  # for each operation of an expression that the user has already written elsewhere

_MUTATING_METHODS = {"pop", "popleft", "append", "extend", "update", "sort", "fill", "at", "backward", "next"}


class Operand(NamedTuple):
    """`value` is from the statement's first execution, and `stack` has those of all, if they were stored.

    `is_path` says that it only reads a variable, an item, an attribute or a size.
    """

    text: str
    cost: float
    is_path: bool
    value: Value
    stack: np.ndarray | None


@dataclass(frozen=True)
class Dialect:
    """How the statement's array library is spelled. `module` is its name in scope, if it has one."""

    module: str | None
    axis: str = "axis"
    keepdims: str = "keepdims"

    @property
    def is_torch(self) -> bool:
        return self.axis == "dim"


@dataclass(frozen=True)
class Scope:
    operands: list[Operand]
    dialect: Dialect
    variables: Mapping[str, Any]  # at the first execution


class ScopeReader(Observer):
    """Evaluates operands on entry to `statement`. `functions` are searched for expressions and globals."""

    def __init__(self, statement: Statement, functions: Sequence[SourceFunction]) -> None:
        self._statement = statement
        self._functions = [statement.function, *functions]
        self._variables: dict[str, Any] | None = None
        self._costs: dict[str, tuple[float, bool]] = {}
        self._values: dict[str, list[Value | None]] = {}
        self._codes: dict[str, Any] = {}
        self._execution_count = 0
        self._is_reading = False

    def enter_statement(self, statement: Statement, frame: FrameType) -> None:
        if statement is not self._statement or self._is_reading:
            return
        self._execution_count += 1
        if self._execution_count > MAX_STORED_EXECUTION_COUNT:
            return
        self._is_reading = True  # An operand may call the function that the statement is in.
        variables = self._read_variables(frame)
        if self._variables is None:
            self._variables = variables
            for text, cost, is_path in sorted(self._list_operands(variables), key=lambda each: each[1]):
                if len(self._costs) < MAX_OPERAND_COUNT:
                    self._costs.setdefault(text, (cost, is_path))
            self._values = {text: [] for text in self._costs}
        for text, values in list(self._values.items()):
            values.append(self._evaluate_operand(text, variables))
            if values[0] is None:
                del self._values[text]
        self._is_reading = False

    def _read_variables(self, frame: FrameType) -> dict[str, Any]:
        variables = dict(frame.f_locals)
        for name in sorted(
            set().union(*(function.identifiers for function in self._functions)) - variables.keys()
        ):
            with suppress(AttributeError, KeyError):
                variables[name] = frame.f_globals["__getattr__"](name)
        return variables

    def _evaluate_operand(self, text: str, variables: dict[str, Any]) -> Value | None:
        """The text is part of the user's code, or is built from its identifiers. It runs in a Sandbox."""
        try:
            if text not in self._codes:
                self._codes[text] = compile(f"({text})", "<operand>", "eval")
            return describe_value(eval(self._codes[text], dict(variables)))
        except Exception:
            return None

    def _list_operands(self, variables: dict[str, Any]) -> Iterator[tuple[str, float, bool]]:
        file = self._statement.function.file
        subscripts = [node for node in self._statement.nodes if isinstance(node, ast.Subscript)]
        indices = [file.get_text(node.slice) for node in subscripts if _list_names(node.slice)]
        indices += [
            name for name in _list_loop_variables(self._statement) if type(variables.get(name)) is int
        ]
        indices += map(", ".join, permutations(_list_loop_variables(self._statement), 2))
        for name, variable in variables.items():
            if not name.isidentifier() or name.startswith("_"):
                continue
            value = describe_value(variable)
            yield name, 0.0, True
            yield from ((text, MEMBER_COST, True) for text in _list_members(name, variable))
            if isinstance(variable, list | tuple) or (value and value.shape):
                yield from ((f"{name}[{index}]", INDEXED_COST, True) for index in dict.fromkeys(indices))
        yield from ((text, SIZE_COST, True) for text in _list_sizes(variables))
        for function in self._functions:
            for node in (node for statement in function.statements for node in statement.nodes):
                if _is_reusable(node) and _list_names(node) <= variables.keys() | {"len", "abs"}:
                    count = count_operations(node)
                    yield function.file.get_text(node), OWN_PATH_COST + OPERATION_COST * count, count == 0

    def get_scope(self) -> Scope:
        operands = []
        for text, values in self._values.items():
            if values and values[0]:
                stack = stack_arrays(values) if len(values) == self._execution_count else None
                operands.append(Operand(text, *self._costs[text], values[0], stack))
        variables = self._variables or {}
        frameworks = {operand.value.framework for operand in operands}
        framework = next((name for name in ("torch", "jax.numpy") if name in frameworks), "numpy")
        modules = {value.__name__: name for name, value in variables.items() if isinstance(value, ModuleType)}
        module = modules.get(framework)
        return Scope(
            operands,
            Dialect(module, "dim", "keepdim") if framework == "torch" else Dialect(module),
            variables,
        )


def _list_names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _list_loop_variables(statement: Statement) -> list[str]:
    names, node = [], statement.function.parents.get(statement.node)
    while node is not None:
        if isinstance(node, ast.For | ast.While):
            names += sorted(_list_names(node.target if isinstance(node, ast.For) else node.test))
        node = statement.function.parents.get(node)
    return names


def _list_members(name: str, variable: Any) -> list[str]:
    if isinstance(variable, dict):
        members = [f'{name}["{key}"]' for key in variable if isinstance(key, str) and key.isidentifier()]
    elif isinstance(variable, ModuleType | type) or describe_value(variable):
        members = []
    else:
        attributes = getattr(variable, "_fields", None) or getattr(variable, "__dict__", ())
        members = [f"{name}.{attribute}" for attribute in attributes if not attribute.startswith("_")]
    return members if len(members) <= MAX_MEMBER_COUNT else []


def _list_sizes(variables: dict[str, Any]) -> Iterator[str]:
    """The sizes of the first variable of each shape. Parameters come first, so they are preferred."""
    shapes = set()
    for name, variable in variables.items():
        value = describe_value(variable)
        if value and value.shape and value.shape not in shapes:
            shapes.add(value.shape)
            yield f"len({name})"
            yield from (f"{name}.shape[{axis}]" for axis in range(1, len(value.shape)))
            if len(value.shape) > 1:
                yield f"{name}.numel()" if value.framework == "torch" else f"{name}.size"


def count_operations(node: ast.AST) -> int:
    """Reading an item, an attribute or a size does not count, nor does arithmetic on indices."""
    if isinstance(node, ast.Subscript):
        return count_operations(node.value)
    is_operation = isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.Call)
    if isinstance(node, ast.Call) and get_callee_name(node) in ("len", "numel", "size"):
        is_operation = False
    return is_operation + sum(map(count_operations, ast.iter_child_nodes(node)))


def get_callee_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _is_reusable(node: ast.expr) -> bool:
    """Whether it can be evaluated once more without changing a variable."""
    if not isinstance(node, ast.Attribute | ast.Subscript | ast.Call | ast.BinOp | ast.Compare):
        return False
    calls = [each for each in ast.walk(node) if isinstance(each, ast.Call)]
    names = [get_callee_name(call) for call in calls]
    writes_output = any(keyword.arg == "out" for call in calls for keyword in call.keywords)
    is_mutating = writes_output or any(name.endswith("_") or name in _MUTATING_METHODS for name in names)
    return node.lineno == node.end_lineno and not is_mutating
