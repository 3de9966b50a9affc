"""The grammar of scripts: indices, exponents, transposes, primes and labels."""

from collections.abc import Sequence
from functools import reduce

from derivs.expressions.syntax import lexicon
from derivs.expressions.syntax.grammar import Grammar, Tokens
from derivs.expressions.syntax.tokens import Token, split_tokens
from derivs.expressions.tree import Node, call, is_name, number, symbol

_WHOLE_AXIS = (":", "·", "*")  # beside an index, as in X_{:,j}; alone, a label, as in x_*


class Scripts(Grammar):
    def parse_scripts(self, base: Node, rest: Tokens) -> Node:
        """Indices bind before powers, whichever is written first: x^2_i is (x_i)^2."""
        raised: list[list[Token]] = []
        while rest and rest[0].is_sign("_", "^", "'", "!"):
            token = rest.popleft()
            if token.text == "_":
                base = _apply_subscript(base, self.parse_indices(self.pop_argument(rest)))
            elif token.text != "^":
                raised.append([token])
            elif is_name(base) and base != symbol("e") and rest and _is_upper_index(rest[0]):
                index, *more = rest.popleft().items
                is_label = _is_label(index.items)  # as in w^{(new)}
                raised += [list(index.items)] if is_label else []
                base = base if is_label else Node("sup", (base, *self.parse_indices(index.items)))
                raised += [more[1:] if more[0].is_sign("^") else more] if more else []
            else:
                raised.append(self._pop_exponent(rest))
        return reduce(self._apply_exponent, raised, base)

    def _pop_exponent(self, rest: Tokens) -> list[Token]:
        """In plain text an exponent may be signed, a call or a power: x^-1, e^sin(x), 2^3^2."""
        if rest and rest[0].is_group("{"):
            return self.pop_argument(rest)
        taken = [rest.popleft()] if len(rest) > 1 and rest[0].is_sign("-") else []
        taken += self.pop_argument(rest)
        if (
            rest
            and taken
            and taken[-1].kind == "name"
            and rest[0].text.isdigit()
            and rest[0].offset == taken[-1].offset + 1
        ):
            taken.append(rest.popleft())
        for _ in range({r"\frac": 2}.get(taken[-1].text, taken[-1].kind == "function")):
            taken += [rest.popleft()] if rest else []
        while len(rest) > 1 and rest[0].is_sign("^") and taken[-1].text not in ("T", "⊤"):
            taken += [rest.popleft(), rest.popleft()]
        return taken

    def _apply_exponent(self, base: Node, exponent: list[Token]) -> Node:
        while len(exponent) == 1 and exponent[0].is_group("{"):
            exponent = list(exponent[0].items)
        text_form = "".join(token.text for token in exponent).replace(lexicon.BOLD, "")
        if not text_form:
            return base
        if text_form in ("T", "⊤", "-T", "-⊤"):
            return Node("transpose", (Node("power", (base, number(-1))) if "-" in text_form else base,))
        if not text_form.strip("'"):
            return reduce(lambda tree, _: Node("prime", (tree,)), text_form, base)
        if text_form == "!":
            return call("factorial", base)
        if is_name(base) and base != symbol("e") and (text_form in ("*", "+", "-") or _is_label(exponent)):
            return append_suffix(base, "*" if text_form == "*" else "^" + text_form)
        return Node("power", (base, self.parse_all(exponent)))

    def parse_indices(self, items: Sequence[Token]) -> list[Node]:
        """Parse the indices of a script: ij and i,j are two, i+1 is one."""
        found: list[Node] = []
        for part in split_tokens(merge_primed_names(items), ","):
            if part and all(
                t.kind not in ("sign", "group") or (len(part) == 1 and t.is_sign(*_WHOLE_AXIS)) for t in part
            ):
                found += [number(t.text) if t.kind == "number" else symbol(t.text) for t in part]
            elif part:
                found.append(self.parse_all(part))
        return found


def _apply_subscript(base: Node, indices: list[Node]) -> Node:
    """Select an entry, or a column or a row of a matrix. One index of a matrix picks its row, as a column."""
    flipped = Node("transpose", (base,))
    match [index.name in _WHOLE_AXIS and not index.args for index in indices]:
        case [True, False]:
            return Node("sub", (flipped, indices[1]))
        case [False, True]:
            return Node("transpose", (Node("sub", (Node("transpose", (flipped,)), indices[0])),))
    return Node("sub", (base, *indices))


def merge_primed_names(items: Sequence[Token]) -> list[Token]:
    """In a script, j' is one more index."""
    merged: list[Token] = []
    for token in items:
        if token.is_sign("'") and merged and merged[-1].kind == "name":
            merged[-1] = merged[-1]._replace(text=merged[-1].text + "'")
        else:
            merged.append(token)
    return merged


def _is_upper_index(token: Token) -> bool:
    """Whether this is the (i) of x^{(i)} or the [l-1] of a^{[l-1]}, rather than an exponent in brackets."""
    if not (token.is_group("{") and token.items and token.items[0].is_group("(", "[", "⟨")):
        return False
    kinds = [t.text if t.kind == "sign" else t.kind for t in token.items[0].items]
    after = [t for t in token.items[1:] if not t.is_sign("^")]
    simple = len(kinds) == 1 or kinds in (
        ["name", "+", "number"],
        ["name", "-", "number"],
        ["name", ",", "name"],
    )
    return simple and len(after) <= 1


def _is_label(exponent: Sequence[Token]) -> bool:
    text_form = "".join(token.text for token in exponent)
    return len(exponent) == 1 and exponent[0].kind == "name" and text_form.isascii() and len(text_form) > 2


def append_suffix(name: Node, suffix: str) -> Node:
    if name.kind == "symbol":
        return symbol(name.name + suffix)
    return name._replace(args=(append_suffix(name.args[0], suffix), *name.args[1:]))
