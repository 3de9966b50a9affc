"""Format a tree as plain text, with the brackets that show how it was parsed."""

import re
from itertools import zip_longest

from derivs.expressions.tree import EMPTY, Node

_RELATION, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(6)
_BINDER_SYMBOLS = {"sum": "Σ", "product": "Π", "vector": "entries", "integral": "∫"}


def to_text(tree: Node) -> str:
    """Format `tree`. For a scalar tree, `parse_formula` parses the text back to the same value."""
    return _format_node(tree)[0]


def _format_operand(node: Node, min_precedence: int) -> str:
    text, precedence = _format_node(node)
    return text if precedence >= min_precedence else f"({text})"


def _format_list(nodes: tuple[Node, ...], separator: str = ", ") -> str:
    return separator.join(map(to_text, nodes))


def _format_node(node: Node) -> tuple[str, int]:
    match node:
        case Node("add" | "subtract" as kind, (left, right)):
            text = f"({to_text(right)})" if right.kind == "negate" else _format_operand(right, _PRODUCT)
            return f"{_format_operand(left, _SUM)} {'+' if kind == 'add' else '-'} {text}", _SUM
        case Node("multiply", (left, right), sign):
            text = sign if sign in ("⊙", "⊗") else "*"
            return f"{_format_operand(left, _PRODUCT)}{text}{_format_operand(right, _POWER)}", _PRODUCT
        case Node("divide", (left, right)):
            return f"{_format_operand(left, _PRODUCT)}/{_format_operand(right, _POWER)}", _PRODUCT
        case Node("negate", (operand,)):
            return (
                f"-{_format_operand(operand, _SIGN + 1 if operand.kind == 'negate' else _PRODUCT)}",
                _PRODUCT,
            )
        case Node("power", (base, exponent)):
            is_long = exponent.kind in ("sub", "sup") or (
                exponent.kind == "symbol" and len(exponent.name) > 1
            )
            return f"{_format_operand(base, _ATOM)}^{_format_operand(exponent, _ATOM + is_long)}", _POWER
        case Node("compare", (left, right), relation):
            return f"{to_text(left)} {relation} {to_text(right)}", _RELATION
        case Node("ambiguous", (default, *_)):
            return _format_node(default)
        case Node("derivative", (operand, *variables), sign):
            signs = "".join(_format_operator(sign, variable) for variable in variables)
            return f"{signs}[{to_text(operand)}]", _POWER
    return _format_atom(node), _ATOM


def _format_operator(sign: str, variable: Node) -> str:
    if variable == EMPTY:
        return sign
    return (
        f"∇_{_format_operand(variable, _ATOM)}"
        if sign == "∇"
        else f"{sign}/{sign}{_format_operand(variable, _ATOM)}"
    )


def _format_atom(node: Node) -> str:
    """Format a node that needs no enclosing brackets."""
    match node:
        case Node("call" | "code", arguments, function):
            return f"{function}({_format_list(arguments)})"
        case Node("apply" | "probability" as kind, (head, *arguments), separators):
            name = to_text(head) if kind == "apply" else re.sub("⟨.*⟩", "", to_text(head.args[0]))
            items = zip_longest(map(to_text, arguments), separators[: len(arguments) - 1], fillvalue=",")
            return f"{name}({' '.join(text + separator for text, separator in items)[:-1]})"
        case Node("differential", (operand,)):
            return f"d({to_text(operand)})"
        case Node("expectation" | "optimum", (body, *scripts), operator):
            script = " ~ ".join(filter(None, map(to_text, scripts[:2])))
            conditions = "".join(f" | {to_text(part)}" for part in scripts[2:] if part.args)
            return operator + (f"_{{{script}}}" if script else "") + f"[{to_text(body)}{conditions}]"
        case Node("sub", (base, *indices)):
            text = _format_list(tuple(indices), ",")
            return f"{_format_operand(base, _ATOM)}_{text if len(text) == 1 else '{' + text + '}'}"
        case Node("sup", (base, *indices)):
            return f"{_format_operand(base, _ATOM)}^({_format_list(tuple(indices), ',')})"
        case Node("transpose" | "prime" as kind, (operand,)):
            return _format_operand(operand, _ATOM) + ("ᵀ" if kind == "transpose" else "'")
        case Node(kind, (body, index, low, high, *condition)) if kind in _BINDER_SYMBOLS:
            span = to_text(index) + (f"={to_text(low)}" if low != EMPTY else "")
            span += f"..{to_text(high)}" if high != EMPTY else ""
            span += "".join(f", {to_text(part)}" for part in condition if part != EMPTY)
            return f"{_BINDER_SYMBOLS[kind]}[{span}]({to_text(body)})"
        case Node("at" | "limit" as kind, (operand, variable, value)):
            return f"{kind}[{to_text(variable)}={to_text(value)}]({to_text(operand)})"
        case Node("matrix", rows):
            return f"[{_format_list(rows, '; ')}]"
        case Node("row", entries):
            return _format_list(entries)
        case Node("cases", parts):
            pairs = zip(parts[::2], parts[1::2], strict=True)
            return "{" + "; ".join(f"{to_text(v)} if {to_text(c) or 'none holds'}" for v, c in pairs) + "}"
        case Node("indicator", (condition,)):
            return f"1[{to_text(condition)}]"
    return "…" if node.kind == "ellipsis" else node.name
