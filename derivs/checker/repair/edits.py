"""An edit of the source, and the lines that result from it."""

import ast
import re
from dataclasses import dataclass
from types import CodeType

from derivs.checker.repair.source import Span, Statement

# Parentheses that an edit adds, as private-use characters. Those that are redundant are not shown.
_OPENING, _CLOSING = "\ue000", "\ue001"
_TO_PARENTHESES = str.maketrans({_OPENING: "(", _CLOSING: ")"})
_NUMBER_OR_SIZE = re.compile(r"\b\d[\d.]*|len\(\w+\)|\w+\.(?:shape|size|numel)")
_INNERMOST_GROUP = re.compile(f"{_OPENING}([^{_OPENING}{_CLOSING}]*){_CLOSING}")


def group(text: str) -> str:
    """The text as one operand, whatever surrounds it."""
    return _OPENING + text + _CLOSING


@dataclass(frozen=True)
class Edit:
    """`replacement` takes the place of `span`. The lower the cost, the likelier a person is to make it."""

    statement: Statement
    span: Span
    replacement: str
    cost: float

    def compile_codes(self) -> dict[int, CodeType]:
        """The `codes` of a Sandbox, which are empty if the result is not valid Python."""
        function = self.statement.function
        try:
            text = function.build_text(self.span, self.replacement.translate(_TO_PARENTHESES))
            return {id(function.code): function.compile_module(text)}
        except (SyntaxError, ValueError):
            return {}

    @property
    def lines(self) -> tuple[int, int]:
        """Those of the statement, and any others that the edit changes."""
        data, (line, end_line) = self.statement.function.file.data, self.statement.lines
        first, last = (data.count(b"\n", 0, offset) + 1 for offset in (self.span[0], self.span[1] - 1))
        return min(line, first), max(end_line, last)

    @property
    def changes_number(self) -> bool:
        """Whether it brings in a literal or a size, which may equal the right one by chance."""
        original = self.statement.function.file.read_span(self.span)
        return bool(set(_NUMBER_OR_SIZE.findall(self.replacement)) - set(_NUMBER_OR_SIZE.findall(original)))

    def format_lines(self) -> str:
        """The text that replaces `lines`, with the user's own layout and comments."""
        file = self.statement.function.file
        text = file.splice_text(file.get_line_span(*self.lines), self.span, self._remove_redundant_groups())
        return "" if text.isspace() else text.rstrip("\n")

    def _remove_redundant_groups(self) -> str:
        def parse_edited(replacement: str) -> str | None:
            text = self.statement.function.build_text(self.span, replacement.translate(_TO_PARENTHESES))
            try:
                return ast.dump(_AssociateLeft().visit(ast.parse(text)))
            except SyntaxError:
                return None

        replacement, expected = self.replacement, parse_edited(self.replacement)
        while match := _INNERMOST_GROUP.search(replacement):
            before, inner, after = replacement[: match.start()], match[1], replacement[match.end() :]
            is_redundant = parse_edited(before + inner + after) == expected
            replacement = before + (inner if is_redundant else f"({inner})") + after
        return replacement


class _AssociateLeft(ast.NodeTransformer):
    """a * (b * c) is written a * b * c, and -(a * b) is written -a * b. They differ at most in rounding."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        right = node.right
        inverse = {ast.Mult: ast.Div, ast.Add: ast.Sub}.get(type(node.op))
        if inverse and isinstance(right, ast.BinOp) and type(right.op) in (type(node.op), inverse):
            return ast.BinOp(self.visit(ast.BinOp(node.left, node.op, right.left)), right.op, right.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        operand = node.operand
        is_product = isinstance(operand, ast.BinOp) and isinstance(
            operand.op, ast.Mult | ast.Div | ast.MatMult
        )
        if isinstance(node.op, ast.USub) and isinstance(operand, ast.BinOp) and is_product:
            return ast.BinOp(self.visit(ast.UnaryOp(node.op, operand.left)), operand.op, operand.right)
        return node


def replace_node(statement: Statement, node: ast.AST, text: str, cost: float) -> Edit:
    """An edit that keeps the replacement together, as the node was."""
    is_operand = isinstance(node, ast.expr) and not isinstance(node, ast.Slice | ast.Tuple | ast.Starred)
    return Edit(statement, statement.function.file.get_span(node), group(text) if is_operand else text, cost)
