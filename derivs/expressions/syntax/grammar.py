"""The base of the grammar: relations, sums of terms and products of factors.

`Scripts`, `Factors`, `Operators` and `Parser` each add one layer to it, in that order.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice

from derivs.expressions.syntax import lexicon
from derivs.expressions.syntax.ellipses import expand_ellipsis
from derivs.expressions.syntax.groups import SET
from derivs.expressions.syntax.tokens import Token, flatten_tokens, split_tokens
from derivs.expressions.tree import ELLIPSIS, Node, ParseError, ParseLimitError, join_terms, symbol, walk

# Deeper trees would come near Python's recursion limit. A sum of k terms is k deep.
MAX_DEPTH = 120
# Nodes built for one side, counted again in each pair of brackets round them. Real sides need under 2,000.
MAX_NODES = 20_000

Tokens = deque[Token]
_OPENERS = ("(", "[", "{", SET, "⟨")


@dataclass
class Grammar(ABC):
    """Parses tokens. Where notation is ambiguous it takes the default parse, unless told otherwise.

    `functions` and `variables` hold the signatures that the document uses in each way. `alternatives` names
    the ambiguities to resolve the other way, and `ambiguities` collects those encountered. With
    `is_tolerant`, a term that cannot be parsed becomes an opaque node.
    """

    functions: Collection[str] = ()
    variables: Collection[str] = ()
    alternatives: Collection[str] = ()
    ambiguities: dict[str, None] = field(default_factory=dict)
    is_tolerant: bool = False
    nesting: int = 0
    node_count: int = 0

    def choose_alternative(self, ambiguity: str) -> bool:
        self.ambiguities[ambiguity] = None
        return ambiguity in self.alternatives

    @abstractmethod
    def parse_factor(self, rest: Tokens) -> Node: ...

    def parse_all(self, items: Sequence[Token]) -> Node:
        """Parse all of `items` as one expression, or as comparisons such as 0 < x < 1."""
        *earlier, last = map(self._parse_operand, split_tokens(items, *lexicon.RELATIONS))
        relations = [token.text for token in items if token.is_sign(*lexicon.RELATIONS)]
        for side, relation in zip(earlier[::-1], relations[::-1], strict=True):
            last = Node("compare", (side, last), relation)
        return last

    def _parse_operand(self, items: Sequence[Token]) -> Node:
        if unclosed := next((token for token in items if token.is_sign(*_OPENERS)), None):
            raise make_token_error(unclosed)
        tokens = [token for token in items if not token.is_sign("&", "\\\\", r"\quad")]
        rest, nesting = deque(tokens), self.nesting
        try:
            tree = self.parse_sum(rest)
            if rest:
                raise make_token_error(rest[0])
        except ParseError as error:
            if isinstance(error, ParseLimitError) or not (self.is_tolerant and tokens):
                raise
            self.nesting = nesting
            tree = self._recover_terms(tokens, error)
        self.node_count += sum(1 for _ in islice(walk(tree), MAX_NODES))
        if self.node_count >= MAX_NODES:
            raise ParseLimitError(f"the formula has more than the limit of {MAX_NODES:,} nodes. Split it")
        return tree

    def _recover_terms(self, tokens: Sequence[Token], error: ParseError) -> Node:
        """Parse each term separately, so that only the terms that fail become opaque."""
        terms = split_tokens(tokens, "+", "-")
        signs = [1, *(1 if token.text == "+" else -1 for token in tokens if token.is_sign("+", "-"))]
        is_separable = not any(token.is_sign("…", "∑", "∫", "±", ",", ";") for token in tokens)
        if len(terms) == 1 or not all(terms[1:]) or not is_separable:
            return make_opaque(tokens, str(error))
        require_depth(len(terms))
        return join_terms(
            (sign, self._parse_operand(term)) for sign, term in zip(signs, terms, strict=True) if term
        )

    def parse_sum(self, rest: Tokens) -> Node:
        terms = [(1, self.parse_signed_term(rest))]
        while rest and rest[0].is_sign("+", "-"):
            terms.append((1 if rest.popleft().text == "+" else -1, self.parse_signed_term(rest)))
            require_depth(len(terms))
        if len(terms) > 1 and any(term == ELLIPSIS for _, term in terms):
            signed = [term if term == ELLIPSIS else join_terms([(sign, term)]) for sign, term in terms]
            terms = [(1, term) for term in expand_ellipsis(signed, "sum")]
        return join_terms(terms)

    def parse_signed_term(self, rest: Tokens) -> Node:
        negative = self._consume_signs(rest)
        term = self.parse_term(rest)
        return Node("negate", (term,)) if negative else term

    def _consume_signs(self, rest: Tokens) -> bool:
        negative = False
        while rest and rest[0].is_sign("+", "-"):
            negative ^= rest.popleft().text == "-"
        return negative

    def parse_term(self, rest: Tokens) -> Node:
        """Parse a product. By default juxtaposition binds first: A x ⊙ B y is (Ax) ⊙ (By)."""
        first = self.parse_factor(rest)
        tree = self.parse_juxtaposition(rest, first)
        if tree != first and rest and rest[0].is_sign("⊙") and self.choose_alternative("⊙ first"):
            rest.popleft()
            tree = Node(
                "multiply",
                (tree.args[0], Node("multiply", (tree.args[1], self.parse_juxtaposition(rest)), "⊙")),
            )
        while rest and rest[0].is_sign("/", "⊘", *lexicon.PRODUCT_SIGNS):
            sign = rest.popleft().text
            negative = self._consume_signs(rest)
            right = self.parse_factor(rest)
            right = (
                self._parse_denominator(right, rest) if sign == "/" else self.parse_juxtaposition(rest, right)
            )
            right = Node("negate", (right,)) if negative else right
            tree = Node("divide", (tree, right)) if sign in "/⊘" else Node("multiply", (tree, right), sign)
            tree = self.parse_juxtaposition(rest, tree)
        return _expand_product_ellipsis(tree) if tree.kind == "multiply" else tree

    def _parse_denominator(self, first: Node, rest: Tokens) -> Node:
        """In a/bc the c is in the denominator. In 1/2m the m may be, but not a bracket or a sum after it."""
        is_number, tree = first.kind == "number", first
        while starts_factor(rest) and not rest[0].is_sign(*lexicon.OPERATORS):
            if is_number != self.choose_alternative("slash") or (
                is_number and tree != first and rest[0].is_group("(", "[")
            ):
                break
            tree = Node("multiply", (tree, self.parse_factor(rest)))
        return tree

    def parse_juxtaposition(self, rest: Tokens, first: Node | None = None) -> Node:
        tree = first or self.parse_factor(rest)
        while starts_factor(rest):
            tree = Node("multiply", (tree, self.parse_factor(rest)))
        return tree

    def pop_argument(self, rest: Tokens) -> list[Token]:
        """Pop one LaTeX argument: a group in braces, or else a single token."""
        if not rest:
            raise ParseError("the formula ends where an argument is expected")
        token = rest.popleft()
        return list(token.items) if token.is_group("{") else [token]


def make_token_error(token: Token) -> ParseError:
    """Build the error for an unexpected token. A bracket that is still a sign is unmatched."""
    if token.is_sign(*_OPENERS):
        return ParseError(f"`{token.text.replace(SET, '{')}` is not closed")
    if token.is_sign(")", "]", "}", r"\}", "⟩"):
        return ParseError(f"`{token.text}` closes no bracket")
    return ParseError(f"`{token.text}` is not understood here")


def require_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ParseLimitError(f"the formula is more than {MAX_DEPTH} operations deep. Name some of its parts")


def starts_factor(rest: Tokens) -> bool:
    return bool(rest) and (
        rest[0].kind in ("number", "name", "function", "group") or rest[0].is_sign(*lexicon.STARTERS)
    )


def continues_term(rest: Tokens) -> bool:
    return starts_factor(rest) or (bool(rest) and rest[0].is_sign("/", *lexicon.PRODUCT_SIGNS))


def _expand_product_ellipsis(tree: Node) -> Node:
    factors, pending = [], [tree]
    while pending:
        node = pending.pop()
        if node.kind == "multiply":
            pending += reversed(node.args)
        else:
            factors.append(node)
    if ELLIPSIS not in factors:
        return tree
    return reduce(lambda left, right: Node("multiply", (left, right)), expand_ellipsis(factors, "product"))


def make_opaque(tokens: Sequence[Token], error: str) -> Node:
    """Build the node for `tokens` that could not be parsed. Equal tokens give equal nodes."""
    names = dict.fromkeys(token.text for token in flatten_tokens(tokens) if token.kind == "name")
    return Node("opaque", (Node("error", name=error), *map(symbol, names)), format_tokens(tokens))


def format_tokens(tokens: Sequence[Token]) -> str:
    return " ".join(
        f"({format_tokens(token.items)})" if token.kind == "group" else token.text for token in tokens
    )
