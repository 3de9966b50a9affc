"""The grammar of one factor: a number, a name or a bracket, and whether brackets after it make a call."""

import re
from functools import reduce
from itertools import islice

from derivs.expressions.printing import to_text
from derivs.expressions.syntax import lexicon
from derivs.expressions.syntax.ellipses import expand_ellipsis
from derivs.expressions.syntax.grammar import Tokens, make_token_error
from derivs.expressions.syntax.groups import SET
from derivs.expressions.syntax.scripts import Scripts, append_suffix
from derivs.expressions.syntax.tokens import MAX_NESTING, Token, flatten_tokens, split_tokens
from derivs.expressions.tree import (
    Node,
    ParseError,
    ParseLimitError,
    get_base,
    is_name,
    list_factors,
    number,
    symbol,
    walk,
)

SEPARATORS = (",", ";", "|", "∣", "‖")
INCREMENT_PREFIXES = ("δ", "d")  # before a name, these may mean an increment of it
# Letters that default to functions where the document gives no evidence either way.
_DEFAULT_FUNCTIONS = ("f", "g", "σ", "φ", "ψ", "Φ", "Γ", "ℓ", "𝓛", "𝔼", "𝓝")


def get_signature(head: Node) -> str:
    """Return the key that identifies a function: y_θ is not y_i, but y_i is y_j."""
    scripts = [node.name for node in walk(head) if not node.args][1:]
    labels = [name for name in scripts if not name.isdigit() and (len(name) > 1 or not name.isascii())]
    return "_".join([get_base(head).name, *labels]) + ("_" if len(labels) < len(scripts) else "")


class Factors(Scripts):
    def parse_construct(self, token: Token, rest: Tokens) -> Node:
        """Parse what starts with a sign or an environment. `Parser` knows these."""
        raise make_token_error(token)

    def parse_factor(self, rest: Tokens) -> Node:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise ParseLimitError(
                f"the formula nests deeper than the limit of {MAX_NESTING}. Name the inner parts"
            )
        tree = self.parse_scripts(self.parse_atom(rest), rest)
        if (brackets := _peek_brackets(rest)) and (applied := self._parse_call(tree, brackets)):
            rest.popleft()
            tree = self.parse_scripts(applied, rest)
        self.nesting -= 1
        return tree

    def parse_atom(self, rest: Tokens) -> Node:
        if not rest:
            raise ParseError("the formula ends where a number or a name is expected")
        token = rest.popleft()
        if token.kind == "number":
            return self._parse_number(token, rest)
        if token.kind == "name":
            return self._parse_name(token, rest)
        if token.is_group("(", "[", "{", SET):
            return self.parse_list(token)
        return self.parse_construct(token, rest)

    def _parse_number(self, token: Token, rest: Tokens) -> Node:
        """2e-1 is a fifth, or else twice e less one. 3½ is a product, or else three and a half."""
        if token.text.isdigit() and _starts_simple_fraction(rest) and self.choose_alternative("mixed number"):
            return Node("add", (number(token.text), self.parse_atom(rest)))
        match = re.fullmatch(r"([2-9]|\d\d+)e([-+])(\d)", token.text)
        if not (match and self.choose_alternative("exponent")):
            return number(token.text.lower())
        kinds, texts = ("number", "sign", "name"), (match[3], match[2], "e")
        rest.extendleft(Token(kind, text, token.offset) for kind, text in zip(kinds, texts, strict=True))
        return number(match[1])

    def _parse_name(self, token: Token, rest: Tokens) -> Node:
        """Parse a symbol with its adjacent characters: the 1 of w1, the z of dz, the θ of Δθ."""
        name = token.text
        is_change = name == "Δ" or (name in INCREMENT_PREFIXES and name not in self.variables)
        if name == "d" and not is_change and rest and rest[0].kind == "name":
            is_change = self.choose_alternative("differential")
        if (
            rest
            and rest[0].kind == "name"
            and (is_change or (name.rstrip(lexicon.BOLD) == "d" and rest[0].offset == token.offset + 1))
        ):
            token = rest.popleft()
            name = name[0] + token.text
        if rest and rest[0].text.isdigit() and rest[0].offset == token.offset + len(token.text):
            return Node("sub", (symbol(name), number(rest.popleft().text)))
        return symbol(name)

    def parse_list(self, group: Token) -> Node:
        """Parse the contents of brackets: an expression, a row (a, b) or a column (a; b)."""
        if len(rows := split_tokens(group.items, ";")) > 1:
            return Node("matrix", tuple(expand_ellipsis([self.parse_all(row) for row in rows], "vector")))
        parts = split_tokens(group.items, ",")
        if len(parts) == 1:
            return self.parse_all(group.items)
        entries = expand_ellipsis([self.parse_all(part) for part in parts], "vector")
        return Node("matrix", (Node("row", tuple(entries)),), "list")

    def _parse_call(self, head: Node, brackets: Token) -> Node | None:
        """Decide between a call, as in g(z), and a product, as in a(1-a)."""
        if head.kind == "power" and is_name(head.args[0]) and _is_label_of_call(head, brackets):
            head = append_suffix(head.args[0], "^" + "".join(node.name for node in walk(head.args[1])))
        if head.kind == "power" and is_name(head.args[0]) and get_signature(head.args[0]) in self.functions:
            is_product = any(token.is_sign("+", "-") for token in brackets.items) or (
                head.args[1] == number(-1) and len(brackets.items) > 1
            )
            if is_product and not self.choose_alternative("power call"):
                return None
            inner = self._parse_call(head.args[0], brackets)
            if inner and head.args[1] == number(2):
                return Node("power", (inner, head.args[1]))
            return inner and inner._replace(args=(head, *inner.args[1:]))
        name = head
        while name.kind == "prime":
            name = name.args[0]
        if (
            name.name == "⊙"
            and all(map(is_name, name.args))
            and get_base(name.args[0]).name in (*self.functions, "f", "g")
        ):
            return self._compose_calls(head, list_factors(name), self.parse_all(brackets.items))
        leaves = [node for node in walk(name) if not node.args]
        if not is_name(name) and len(leaves) > 1 and all(leaf.name in self.functions for leaf in leaves):
            raise ParseError("a sum or product of functions is not supported. Call each of them")
        if not is_name(name):
            return None
        separators = "".join(token.text for token in brackets.items if token.is_sign(*SEPARATORS))
        if brackets.text == "[" and not separators and get_base(name).name not in ("P", "Pr", "H"):
            is_function = get_signature(name) in self.functions and get_signature(name) not in self.variables
            if not is_function or self.choose_alternative("square brackets"):
                return None
        arguments = [self.parse_all(part) for part in split_tokens(brackets.items, *SEPARATORS)]
        if separators or brackets.text == "[" or self._is_call(head, name, arguments[0]):
            return Node("apply", (head, *arguments), separators.replace("∣", "|"))
        return None

    def _compose_calls(self, head: Node, functions: list[Node], argument: Node) -> Node:
        """Expand (f ∘ g)(x), or its derivative if `head` has a prime."""
        tree = reduce(lambda inner, function: Node("apply", (function, inner)), reversed(functions), argument)
        return Node("derivative", (tree, argument), "d") if head.kind == "prime" else tree

    def _is_call(self, head: Node, name: Node, argument: Node) -> bool:
        key = get_signature(name)
        if argument.kind == "compare" or argument.name == "·" == to_text(argument):
            return True
        if is_name(argument) and argument != head:
            return key in self.functions or key not in self.variables
        if head.kind == "prime":
            return key in self.functions or key not in self.variables
        if any(node == head for node in walk(argument)) and all(
            n.args[:1] != (head,) for n in walk(argument) if n.kind == "apply"
        ):
            return False
        is_function, is_variable = key in self.functions, key in self.variables
        if is_function != is_variable:
            return is_function
        if (
            is_function
            or get_base(name).name in _DEFAULT_FUNCTIONS
            or (len(key) > 2 and key.isascii() and key.isalpha())
        ):
            return not self.choose_alternative(f"call {key}")
        return False


def _is_label_of_call(power: Node, brackets: Token) -> bool:
    """Whether the exponent labels a function, as in V^π(s) and Q^n(s, a)."""
    is_policy = get_base(power.args[1]).name[:1] == "π" and power.args[0] != symbol("e")
    return is_policy or (power.args[1] != number(2) and any(t.is_sign(*SEPARATORS) for t in brackets.items))


def _starts_simple_fraction(rest: Tokens) -> bool:
    """Whether a fraction of two whole numbers comes next."""
    if not (len(rest) > 1 and rest[0].is_sign(r"\frac")):
        return False
    is_run = rest[1].kind == "number" and len(rest[1].text) > 1
    return all(token.text.isdigit() for token in flatten_tokens(list(islice(rest, 1, 2 if is_run else 3))))


def _peek_brackets(rest: Tokens) -> Token | None:
    """Return the round or square brackets that come next, even inside braces."""
    token = rest[0] if rest else None
    while token and token.is_group("{") and len(token.items) == 1:
        token = token.items[0]
    return token if token and token.is_group("(", "[") and token.items else None
