"""Copies of the user's functions that pass every intermediate value through an observer."""

import ast
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

import jax
import numpy as np

from derivs.checker import frontends
from derivs.checker.repair.source import SourceFunction, Statement

# Values above this size, and executions of one expression beyond this count, are not stored.
MAX_STORED_SIZE = 20_000
MAX_STORED_EXECUTION_COUNT = 64

_VALUE_HOOK, _ENTRY_HOOK = "_derivs_observe_value", "_derivs_enter_statement"
_OBSERVED_TYPES = (
    ast.Name,
    ast.Attribute,
    ast.Subscript,
    ast.Call,
    ast.BinOp,
    ast.UnaryOp,
    ast.Compare,
    ast.IfExp,
)


class Observer:
    """By default nothing is recorded or changed."""

    def enter_statement(self, statement: Statement, frame: FrameType) -> None:
        pass

    def observe_value(self, node: ast.expr, value: Any) -> Any:
        return value


class Instrumentation:
    """`codes` and `hooks` are the arguments of a Sandbox whose functions report to `observer`."""

    def __init__(self, functions: Sequence[SourceFunction]) -> None:
        self.observer = Observer()
        self._items: list[Any] = []
        self.codes = {id(function.code): self._instrument_function(function) for function in functions}
        self.hooks = {_VALUE_HOOK: self._observe_value, _ENTRY_HOOK: self._enter_statement}

    def _observe_value(self, index: int, value: Any) -> Any:
        return self.observer.observe_value(self._items[index], value)

    def _enter_statement(self, index: int) -> None:
        self.observer.enter_statement(self._items[index], sys._getframe(1))

    def _call_hook(self, name: str, item: Any, *args: ast.expr) -> ast.expr:
        self._items.append(item)
        return ast.Call(ast.Name(name, ast.Load()), [ast.Constant(len(self._items) - 1), *args], [])

    def _instrument_function(self, function: SourceFunction) -> CodeType:
        module = ast.parse(function.build_text())
        duplicate: Any = next(
            node
            for node in ast.walk(module)
            if type(node) is type(function.node)
            and getattr(node, "name", "<lambda>") == function.code.co_name
        )
        duplicate.decorator_list = getattr(function.node, "decorator_list", [])
        originals = dict(zip(ast.walk(duplicate), ast.walk(function.node), strict=True))
        duplicate.decorator_list = []
        statements = {statement.node: statement for statement in function.statements}
        observed = {
            node for statement in function.statements for node in statement.nodes if _is_observed(node)
        }
        call_hook = self._call_hook

        class Transformer(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> Any:
                original: Any = originals.get(node)
                result: Any = self.generic_visit(node)
                if original in observed:
                    result = call_hook(_VALUE_HOOK, original, result)
                if original not in statements:
                    return result
                entry = call_hook(_ENTRY_HOOK, statements[original])
                return (
                    [ast.Expr(entry), result]
                    if isinstance(node, ast.stmt)
                    else ast.BoolOp(ast.Or(), [entry, result])
                )

        return function.compile_module(ast.fix_missing_locations(Transformer().visit(module)))


def _is_observed(node: ast.expr) -> bool:
    return isinstance(node, _OBSERVED_TYPES) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)


class Value(NamedTuple):
    """A number or an array. `kind` is NumPy's, and `array` is a copy, or None if it is large or traced."""

    shape: tuple[int, ...]
    kind: str
    eps: float
    framework: str
    array: np.ndarray | None


def describe_value(value: Any) -> Value | None:
    """None for anything but a number or an array."""
    is_tensor = frontends.is_tensor(value)
    if not (is_tensor or isinstance(value, np.ndarray | np.generic | int | float | complex | jax.Array)):
        return None
    framework = "torch" if is_tensor else "jax.numpy" if isinstance(value, jax.Array) else "numpy"
    is_boolean = isinstance(value, bool) or str(getattr(value, "dtype", "")).endswith("bool")
    kind = "b" if is_boolean else frontends.get_number_kind(value)
    if not kind:
        return None
    shape = tuple(getattr(value, "shape", ()))
    array = None
    if np.prod(shape) <= MAX_STORED_SIZE and not isinstance(value, jax.core.Tracer):
        array = frontends.to_numpy(value).astype(complex if kind == "c" else float)
    eps = float(frontends.get_frontend(value).get_float_info(value).eps) if kind in "fc" else 0.0
    return Value(shape, kind, eps, framework, array)


class Event(NamedTuple):
    """One evaluation of an expression. `time` is its position among all of them."""

    time: int
    value: Value


class Recorder(Observer):
    """Records the numeric values of `nodes`, or of all expressions, and the other objects that they give."""

    def __init__(self, nodes: Collection[ast.expr] | None = None) -> None:
        self._nodes, self._time = nodes, 0
        self.counts: Counter[ast.expr] = Counter()
        self.events: dict[ast.expr, list[Event]] = defaultdict(list)
        self.objects: dict[ast.expr, Any] = {}
        self.statements: dict[Statement, int] = {}  # when each was first entered

    def enter_statement(self, statement: Statement, frame: FrameType) -> None:
        self.statements.setdefault(statement, self._time)

    def observe_value(self, node: ast.expr, value: Any) -> Any:
        self._time += 1
        if self._nodes is None or node in self._nodes:
            self.counts[node] += 1
            if self.counts[node] <= MAX_STORED_EXECUTION_COUNT:
                if described := describe_value(value):
                    self.events[node].append(Event(self._time, described))
                else:
                    self.objects[node] = value
        return value

    def get_value(self, node: ast.AST) -> Value | None:
        """The value at the first execution."""
        if isinstance(node, ast.Constant):
            return describe_value(node.value)
        events = self.events.get(node)  # type: ignore[call-overload]
        return events[0].value if events else None

    def stack_values(self, node: ast.expr) -> np.ndarray | None:
        """The real values of all executions along a new first axis, if stored and of one shape."""
        values = [event.value for event in self.events.get(node, ())]
        return stack_arrays(values) if len(values) == self.counts[node] else None


def stack_arrays(values: Sequence[Value | None]) -> np.ndarray | None:
    arrays = [value.array for value in values if value and value.array is not None and value.kind != "c"]
    is_uniform = len(arrays) == len(values) and len({array.shape for array in arrays}) == 1
    return np.stack(arrays) if is_uniform else None


class Intervention(Recorder):
    """Replaces the float values of `node` by `change(array, execution_index)`, and records `nodes`."""

    def __init__(
        self,
        node: ast.expr,
        change: Callable[[np.ndarray, int], np.ndarray],
        nodes: Collection[ast.expr] = (),
    ) -> None:
        super().__init__(nodes)
        self._node, self._change, self.execution_count = node, change, 0

    def observe_value(self, node: ast.expr, value: Any) -> Any:
        if node is self._node and frontends.get_number_kind(value) == "f":
            frontend = frontends.get_frontend(value)
            changed = self._change(frontend.to_numpy(value).astype(float), self.execution_count)
            value = frontend.make_converter(value, False)(np.asarray(changed))
            self.execution_count += 1
        return super().observe_value(node, value)
