"""The source of the user's functions: their statements, their text, and code compiled from a changed copy."""

import ast
import linecache
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from types import CodeType
from typing import Any

from derivs.checker.reporting.location import Location

CANDIDATE_FILE = "<derivs candidate>"

FunctionNode = ast.FunctionDef | ast.Lambda
Span = tuple[int, int]  # offsets in the file's UTF-8 bytes, which is what `ast` counts columns in

_SIMPLE_STATEMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr)


class SourceFile:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.data, self.tree = name, text.encode(), ast.parse(text)
        self._line_offsets = [0, *accumulate(map(len, self.data.splitlines(keepends=True)))]

    def get_span(self, node: Any) -> Span:
        offsets = self._line_offsets
        return offsets[node.lineno - 1] + node.col_offset, offsets[node.end_lineno - 1] + node.end_col_offset

    def get_line_span(self, line: int, end_line: int) -> Span:
        return self._line_offsets[line - 1], self._line_offsets[end_line]

    def get_text(self, node: ast.AST) -> str:
        return self.read_span(self.get_span(node))

    def read_span(self, span: Span) -> str:
        return self.data[span[0] : span[1]].decode()

    def splice_text(self, outer: Span, inner: Span, replacement: str) -> str:
        """The text of `outer`, with `replacement` in place of `inner`."""
        return self.read_span((outer[0], inner[0])) + replacement + self.read_span((inner[1], outer[1]))

    def substitute_nodes(self, root: ast.AST, texts: Mapping[Any, str]) -> str:
        """The text of `root`, with other texts in place of some disjoint nodes inside it."""
        (position, end), parts = self.get_span(root), []
        for node in sorted(texts, key=self.get_span):
            start, stop = self.get_span(node)
            parts += [self.read_span((position, start)), texts[node]]
            position = stop
        return "".join(parts) + self.read_span((position, end))


@dataclass(frozen=True, eq=False)
class Statement:
    """A simple statement, the header of a loop or a branch, or the body of a lambda.

    `expression` is what it evaluates, and `targets` are what it assigns to.
    """

    function: "SourceFunction"
    node: ast.stmt | ast.expr
    expression: ast.expr
    targets: tuple[ast.expr, ...] = ()

    @property
    def is_header(self) -> bool:
        return isinstance(self.node, ast.For | ast.While | ast.If)

    @property
    def saves_state(self) -> bool:
        """Whether it may be where a forward pass hands values to the backward pass."""
        sets_attribute = any(isinstance(target, ast.Attribute) for target in self.targets)
        return sets_attribute or isinstance(self.node, ast.Expr) or len(self.results) > 1

    @property
    def lines(self) -> tuple[int, int]:
        last = self.expression if self.is_header else self.node
        return self.node.lineno, last.end_lineno or last.lineno

    @cached_property
    def nodes(self) -> list[ast.expr]:
        """All expressions in it, those of the targets included."""
        walked = (node for root in (self.expression, *self.targets) for node in ast.walk(root))
        return [node for node in walked if isinstance(node, ast.expr)]

    @cached_property
    def results(self) -> list[ast.expr]:
        """The separate values that it computes: the items of a tuple, or the arguments of a procedure."""
        if isinstance(self.node, ast.Expr) and isinstance(self.expression, ast.Call):
            return [item for argument in self.expression.args for item in _list_items(argument)]
        return _list_items(self.expression)


def _list_items(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Tuple | ast.List | ast.Dict):
        items = node.values if isinstance(node, ast.Dict) else node.elts
        return [leaf for item in items for leaf in _list_items(item)]
    return [node]


@dataclass(frozen=True, eq=False)
class SourceFunction:
    """A function with its source. The functions that are defined inside it count as part of it."""

    code: CodeType
    file: SourceFile
    node: FunctionNode

    @cached_property
    def statements(self) -> list[Statement]:
        if isinstance(self.node, ast.Lambda):
            return [Statement(self, self.node.body, self.node.body)]
        return sorted(self._find_statements(), key=lambda statement: self.file.get_span(statement.node))

    def _find_statements(self) -> Iterator[Statement]:
        for node in ast.walk(self.node):
            if isinstance(node, ast.For):
                yield Statement(self, node, node.iter, (node.target,))
            elif isinstance(node, ast.If | ast.While):
                yield Statement(self, node, node.test)
            elif isinstance(node, _SIMPLE_STATEMENTS) and node.value and not _is_docstring(node):
                targets = [node.target] if hasattr(node, "target") else getattr(node, "targets", [])
                yield Statement(self, node, node.value, tuple(targets))

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.node) for child in ast.iter_child_nodes(node)}

    @cached_property
    def identifiers(self) -> frozenset[str]:
        """The names of the variables and attributes that it mentions."""
        named = (node for node in ast.walk(self.node) if isinstance(node, ast.Name | ast.Attribute))
        return frozenset(node.id if isinstance(node, ast.Name) else node.attr for node in named)

    @cached_property
    def has_loops(self) -> bool:
        return any(isinstance(node, ast.For | ast.While) for node in ast.walk(self.node))

    def create_location(self, line: int, end_line: int, reason: str) -> Location:
        text = self.file.read_span(self.file.get_line_span(line, end_line)).rstrip("\n")
        return Location(self.file.name, line, end_line, text, reason)

    def build_text(self, span: Span = (0, 0), replacement: str = "") -> str:
        """A module that defines the function with the same free variables, and `replacement` at `span`."""
        outer = self.file.get_span(self.node)
        text = self.file.splice_text(outer, span, replacement) if span[1] else self.file.read_span(outer)
        header = f"def enclose({', '.join(self.code.co_freevars)}):\n"
        if isinstance(self.node, ast.Lambda):
            return f"{header} return ({text})"
        indentation = self.file.read_span((outer[0] - self.node.col_offset, outer[0]))
        if self.node.name not in self.code.co_freevars:  # A method may call a function of the same name.
            header += f"{indentation}global {self.node.name}\n"
        return header + indentation + text if indentation else text

    def compile_module(self, module: str | ast.Module) -> CodeType:
        """The function's code, from the result of `build_text`. Nothing is executed."""
        code = compile(module, CANDIDATE_FILE, "exec", dont_inherit=True)
        while code.co_name != self.code.co_name:
            code = list_inner_codes(code)[-1]  # Lambdas among the default values come first.
        return code


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def list_inner_codes(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


@lru_cache(maxsize=16)
def _parse_file(name: str, text: str) -> SourceFile | None:
    try:
        return SourceFile(name, text)
    except (SyntaxError, ValueError):
        return None


def find_source(code: CodeType) -> SourceFunction | None:
    """None if there is no source. Notebook cells and doctests register theirs with `linecache`."""
    linecache.checkcache(code.co_filename)
    file = _parse_file(code.co_filename, "".join(linecache.getlines(code.co_filename)))
    if file is None:
        return None
    matches = [node for node in ast.walk(file.tree) if _is_definition(node, code)]
    # Of nested lambdas on one line, the innermost one that covers the instructions is the right one.
    return SourceFunction(code, file, matches[-1]) if matches else None  # type: ignore[arg-type]


def _is_definition(node: Any, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
        return node.name == code.co_name and first_line == code.co_firstlineno
    if not (
        isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno
    ):
        return False
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    positions = [position for position in code.co_positions() if position[3]]
    return any(
        start == (line, column) or end == (end_line, end_column)
        for line, end_line, column, end_column in positions
    )
