"""The parser, and the last of the grammar: built-in functions, norms, indicators, matrices and cases."""

from collections.abc import Collection, Sequence
from itertools import combinations

from derivs.expressions.syntax import lexicon
from derivs.expressions.syntax.ellipses import expand_ellipsis
from derivs.expressions.syntax.grammar import Tokens, continues_term, require_depth, starts_factor
from derivs.expressions.syntax.groups import SET, tokenize
from derivs.expressions.syntax.operators import Operators
from derivs.expressions.syntax.statistics import (
    parse_expectation,
    parse_optimum,
    starts_expectation,
    starts_optimum,
)
from derivs.expressions.syntax.tokens import Token, flatten_tokens, split_tokens
from derivs.expressions.tree import (
    ELLIPSIS,
    EMPTY,
    Node,
    ParseError,
    call,
    measure_depth,
    number,
    rewrite,
    symbol,
    walk,
)

# Each ambiguity doubles the parses of a side; real formulas have one or two.
MAX_AMBIGUITIES = 4


def parse(items: Sequence[Token], functions: Collection[str] = (), variables: Collection[str] = ()) -> Node:
    """Parse one expression of a document. Several valid parses give an `ambiguous` node."""
    first = Parser(functions, variables, is_tolerant=True)
    trees = [first.parse_with_depth_limit(items)]
    ambiguities = list(first.ambiguities)[:MAX_AMBIGUITIES]
    for count in range(1, len(ambiguities) + 1):
        for alternatives in combinations(ambiguities, count):
            try:
                parser = Parser(functions, variables, alternatives, is_tolerant=_count_opaque(trees[0]) > 0)
                tree = parser.parse_with_depth_limit(items)
            except ParseError:
                continue
            if _count_opaque(tree) <= _count_opaque(trees[0]):
                trees.append(tree)
    distinct = tuple(dict.fromkeys(trees))
    return distinct[0] if len(distinct) == 1 else Node("ambiguous", distinct)


def _count_opaque(tree: Node) -> int:
    return sum(node.kind == "opaque" for node in walk(tree))


class Parser(Operators):
    def parse_with_depth_limit(self, items: Sequence[Token]) -> Node:
        tree = self.parse_all(items)
        require_depth(measure_depth(tree))
        return tree

    def parse_atom(self, rest: Tokens) -> Node:
        if len(rest) > 1 and rest[0].text in ("𝟙", "1", "I", "δ") and (condition := _pop_indicator(rest)):
            return Node("indicator", (self.parse_all(condition),))
        if rest and rest[0].is_group("[") and _has_relation(rest[0].items):
            return Node("indicator", (self.parse_all(rest.popleft().items),))
        if starts_optimum(rest):
            return parse_optimum(self, rest)
        if starts_expectation(rest):
            return parse_expectation(self, rest)
        if _has_two_limits(rest):
            return self._bind_variable("at", self.parse_all(rest.popleft().items), self.pop_limits(rest), "=")
        return super().parse_atom(rest)

    def parse_construct(self, token: Token, rest: Tokens) -> Node:
        if token.text in lexicon.CODED_FUNCTIONS:
            argument = self.parse_all(self.pop_argument(rest))
            formula = self.parse_all(tokenize(lexicon.CODED_FUNCTIONS[token.text]))
            return rewrite(formula, lambda node: argument if node == symbol("x") else node)
        if token.kind == "function":
            return self._parse_function(token.text, rest)
        match token.text if token.kind != "text" else "":
            case r"\frac":
                return self._parse_fraction(
                    self._pop_digit_argument(rest), self._pop_digit_argument(rest), rest
                )
            case r"\binom":
                return call(
                    "binomial",
                    self.parse_all(self.pop_argument(rest)),
                    self.parse_all(self.pop_argument(rest)),
                )
            case "√":
                return self._parse_root(rest)
            case "∑" | "∏":
                return self._parse_big_operator("sum" if token.text == "∑" else "product", rest)
            case "∫":
                return self._parse_integral(rest)
            case "∇" | "∂":
                return self._parse_nabla(token.text, rest)
            case r"\lim":
                return self._parse_limit(rest)
            case "…":
                return ELLIPSIS
            case "∞":
                return symbol("∞")
        return (
            self._parse_group(token, rest) if token.kind == "group" else super().parse_construct(token, rest)
        )

    def _parse_group(self, group: Token, rest: Tokens) -> Node:
        match group.text:
            case "|":
                return call("abs", self.parse_all(group.items))
            case "." if rest and rest[0].is_sign("_"):  # \left. f \right|_{x=a}
                return self._bind_variable("at", self.parse_all(group.items), self.pop_limits(rest), "=")
            case ".":
                return self.parse_all(group.items)
            case "‖":
                return self._parse_norm(self.parse_all(group.items), rest)
            case "⟨" if len(parts := split_tokens(group.items, ",")) == 2:
                if rest and rest[0].is_sign("_"):  # the name of the inner product
                    rest.popleft()
                    self.pop_argument(rest)
                return call("inner", *map(self.parse_all, parts))
            case "matrix":
                return self._parse_matrix(group.items)
            case "cases":
                return Node(
                    "cases",
                    tuple(
                        part
                        for row in split_tokens(group.items, "\\\\")
                        if row
                        for part in self._parse_case(row)
                    ),
                )
        return super().parse_construct(group, rest)

    def _pop_digit_argument(self, rest: Tokens) -> list[Token]:
        """Without braces an argument is one digit, as in \\frac12."""
        if rest and rest[0].kind == "number" and rest[0].text.isdigit() and len(rest[0].text) > 1:
            token = rest.popleft()
            rest.extendleft([token._replace(text=token.text[1:]), token._replace(text=token.text[0])])
        return self.pop_argument(rest)

    def _parse_function(self, name: str, rest: Tokens) -> Node:
        lower, upper = self.pop_limits(rest)
        primes = 0
        while rest and rest[0].is_sign("'"):
            primes += len(rest.popleft().text)
        is_inverse = [token.text for token in upper] == ["-", "1"]
        if is_inverse and "arc" + name in lexicon.FUNCTIONS:
            name, upper = "arc" + name, []
        elif (lower and name not in ("log", "softmax")) or is_inverse:
            raise ParseError(f"`{name}` with this script is not supported")
        if (
            rest
            and rest[0].is_group("{")
            and rest[0].items
            and rest[0].items[0].is_group("(")
            and len(rest[0].items) == 1
        ):
            rest.appendleft(rest.popleft().items[0])
        if rest and rest[0].is_group("(", "[", SET):
            tree = self._parse_bracketed_call(name, rest)
        else:
            tree = call(name, self._parse_bare_argument(rest))
        for _ in range(primes):
            tree = Node("prime", (tree,), "argument")
        if lower and name == "softmax":
            tree = Node("sub", (tree, *self.parse_indices(lower)))
        elif lower:
            tree = Node("divide", (tree, call("log", self.parse_all(lower))))
        return Node("power", (tree, self.parse_all(upper))) if upper else tree

    def _parse_bracketed_call(self, name: str, rest: Tokens) -> Node:
        """In log(x)^2 the power may belong to either; in log(a)(b), so may the second bracket."""
        parts = split_tokens(rest[0].items, ",")
        ambiguous = len(parts) == 1 and len(rest) > 1 and name == "log"
        if (
            ambiguous
            and (rest[1].is_sign("^") or rest[1].is_group("(", "["))
            and self.choose_alternative("bracketed log")
        ):
            return call(name, self.parse_juxtaposition(rest))
        group = rest.popleft()
        if any(token.is_sign("…") for part in parts for token in part if len(part) == 1):
            return call(name, self.parse_list(group))
        return call(name, *map(self.parse_all, parts))

    def _parse_bare_argument(self, rest: Tokens) -> Node:
        """In `log 2πσ` the argument runs on, though seldom past the next function or operator."""
        negative = self._consume_signs(rest)
        start, closed = list(rest), bool(rest) and rest[0].is_group("{", "|")
        tree = self.parse_factor(rest)
        closed = closed or tree.kind == "apply"
        while starts_factor(rest) and rest[0].kind != "function" and not rest[0].is_sign(*lexicon.OPERATORS):
            if self.choose_alternative("argument") != (
                closed or rest[0].kind == "group" or rest[0].kind == "sign"
            ):
                break
            tree = Node("multiply", (tree, self.parse_factor(rest)))
        if continues_term(rest) and not closed and self.choose_alternative("long argument"):
            rest.clear()
            rest.extend(start)
            tree = self.parse_term(rest)
        return Node("negate", (tree,)) if negative else tree

    def _parse_root(self, rest: Tokens) -> Node:
        if rest and rest[0].is_group("["):
            degree = self.parse_all(rest.popleft().items)
            return Node(
                "power", (self.parse_all(self.pop_argument(rest)), Node("divide", (number(1), degree)))
            )
        if rest and rest[0].is_sign(r"\frac"):
            return call("sqrt", self.parse_atom(rest))
        return call("sqrt", self.parse_all(self.pop_argument(rest)))

    def _parse_norm(self, operand: Node, rest: Tokens) -> Node:
        lower, upper = self.pop_limits(rest)
        order = "".join(token.text for token in lower)
        tree = call("norm", operand, number(2) if order in ("", "F") else self.parse_all(lower))
        tree = tree._replace(name="frobenius") if order == "F" else tree
        return Node("power", (tree, self.parse_all(upper))) if upper else tree

    def _parse_matrix(self, items: Sequence[Token]) -> Node:
        rows = []
        for row in filter(None, split_tokens(items, "\\\\")):
            entries = [self.parse_all(cell) for cell in split_tokens(row, "&", ",") if cell]
            only_dots = all(entry == ELLIPSIS for entry in entries)
            rows.append(ELLIPSIS if only_dots else Node("row", tuple(expand_ellipsis(entries, "vector"))))
        return Node("matrix", tuple(expand_ellipsis(rows, "vector")))

    def _parse_case(self, row: list[Token]) -> tuple[Node, Node]:
        cut = next(
            (k for k, t in enumerate(row) if k and (t.kind == "text" or t.is_sign("&", ",", r"\quad"))),
            len(row),
        )
        condition = [t for t in row[cut:] if t.kind != "text" and not t.is_sign("&", ",", ".", ";", r"\quad")]
        if condition and any(
            t.kind == "text" and condition[0].offset < t.offset < condition[-1].offset for t in row
        ):
            raise ParseError("the condition of a case has words in it. Write it as one formula")
        words = " ".join(token.text for token in row[cut:] if token.kind == "text").lower()
        if not condition and not any(
            word in words for word in ("other", "else", "其", "否", "sonst", "sinon")
        ):
            raise ParseError("a case has no condition that can be read. Write it as a formula")
        return self.parse_all(row[:cut]), self.parse_all(condition) if condition else EMPTY


def _has_relation(items: Sequence[Token]) -> bool:
    return any(token.kind == "sign" and token.text in lexicon.RELATIONS for token in items)


def _has_two_limits(rest: Tokens) -> bool:
    """Whether this starts [F]_0^1, which unlike [v]_i^2 is no power of an entry."""
    if len(rest) < 5 or not (rest[0].is_group("[") and rest[1].is_sign("_") and rest[3].is_sign("^")):
        return False
    low = "".join(token.text for token in flatten_tokens([rest[2]]))
    return low[:1] in ("0", "-") or low == "a" or "=" in low


def _pop_indicator(rest: Tokens) -> Sequence[Token]:
    """Pop 1{…} or 1_{…}, and return its condition."""
    length = 3 if rest[1].is_sign("_") and len(rest) > 2 else 2
    group = rest[length - 1]
    while len(group.items) == 1:
        group = group.items[0]
    if not _has_relation(group.items):
        return ()
    for _ in range(length):
        rest.popleft()
    return group.items
