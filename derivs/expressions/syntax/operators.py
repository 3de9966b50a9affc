"""The grammar of operators: fractions, derivatives, differentials, sums, products, integrals and limits."""

from collections import deque
from collections.abc import Collection, Sequence
from itertools import islice

from derivs.expressions.syntax import lexicon
from derivs.expressions.syntax.factors import SEPARATORS, Factors, get_signature
from derivs.expressions.syntax.grammar import Tokens, continues_term, make_opaque, starts_factor
from derivs.expressions.syntax.groups import SET
from derivs.expressions.syntax.scripts import merge_primed_names
from derivs.expressions.syntax.tokens import Token, flatten_tokens, split_tokens
from derivs.expressions.tree import (
    EMPTY,
    Node,
    ParseError,
    get_base,
    is_name,
    list_symbols,
    number,
    symbol,
    walk,
)

_OBJECTIVES = ("f", "g", "L", "J")  # ∇f^T is the transpose of a gradient, unlike the start of ∇ x^T A x
_RANGE_LENGTH = 8  # tokens within which a sum names its index, even after an upper bound


class Operators(Factors):
    def parse_atom(self, rest: Tokens) -> Node:
        if rest and _is_d(rest[0]) and (slash := _find_derivative_slash(rest)):
            upper = [rest.popleft() for _ in range(slash)]
            lower = [rest.popleft(), rest.popleft()][1:]
            return self._parse_derivative(
                upper, lower[0].text, [self.parse_scripts(super().parse_atom(rest), rest)], rest
            )
        if self._starts_differential(rest):
            rest.popleft()
            return Node("differential", (self.parse_factor(rest),))
        return super().parse_atom(rest)

    def _starts_differential(self, rest: Tokens) -> bool:
        """Whether `rest` starts with d(…) or d tr(…). The `dx` of a plain name is one symbol."""
        if len(rest) < 2 or rest[0].text != "d" or rest[1].kind not in ("group", "function"):
            return False
        if rest[1].is_group("(") and any(token.is_sign(*SEPARATORS) for token in rest[1].items):
            return False
        return ("d" in self.variables) == self.choose_alternative("differential")

    def parse_term(self, rest: Tokens) -> Node:
        tree = super().parse_term(rest)
        if len(rest) > 2 and rest[0].is_sign("|") and rest[1].is_sign("_"):
            del rest[0]
            return self._bind_variable("at", tree, self.pop_limits(rest), "=")
        return tree

    def _bind_variable(
        self, kind: str, body: Node, limits: tuple[list[Token], list[Token]], relation: str
    ) -> Node:
        where = self.parse_all(limits[0])
        if limits[1] and kind == "at":
            return _subtract_at_limits(body, where, self.parse_all(limits[1]))
        if limits[1] or where.kind != "compare" or where.name != relation or where.args[0].kind != "symbol":
            raise ParseError(f"the point is not supported. Write it as x {relation} a")
        return Node(kind, (body, *where.args))

    def _parse_limit(self, rest: Tokens) -> Node:
        limits = self.pop_limits(rest)
        return self._bind_variable("limit", self.parse_signed_term(rest), limits, "→")

    def _attach_arguments(self, operand: Node, variables: list[Node], rest: Tokens) -> Node:
        """In ∂f/∂x (x, y) the brackets are f's."""
        if not (
            is_name(operand) and rest and rest[0].is_group("(") and get_signature(operand) in self.functions
        ):
            return operand
        arguments = [self.parse_all(part) for part in split_tokens(rest[0].items, *SEPARATORS)]
        if not all(map(is_name, arguments)) or get_base(variables[0]).name[:1] not in [
            get_base(a).name[0] for a in arguments
        ]:
            return operand
        del rest[0]
        return Node("apply", (operand, *arguments))

    def pop_limits(self, rest: Tokens) -> tuple[list[Token], list[Token]]:
        found: dict[str, list[Token]] = {"_": [], "^": []}
        while rest and rest[0].is_sign("_", "^") and not found[rest[0].text]:
            mark = rest.popleft().text
            found[mark] = self.pop_argument(rest)
        return found["_"], found["^"]

    def _parse_fraction(self, upper: list[Token], lower: list[Token], rest: Tokens) -> Node:
        upper, lower = _strip_braces(upper), _strip_braces(lower)
        if not (upper and len(lower) > 1 and _is_d(upper[0], loosely=True) and _is_d(lower[0], loosely=True)):
            return Node("divide", (self.parse_all(upper), self.parse_all(lower)))
        if lower[1].is_sign("_", "^", "+", "-") or (lower[0].text == "δ" and upper[0].text != "δ"):
            return Node("divide", (self.parse_all(upper), self.parse_all(lower)))
        parts: list[list[Token]] = []
        for token in lower:
            if token.text == lower[0].text and (not parts or parts[-1]):
                parts.append([])
            else:
                parts[-1].append(token)
        return self._parse_derivative(upper, lower[0].text, [self.parse_all(part) for part in parts], rest)

    def _parse_derivative(self, upper: list[Token], sign: str, variables: list[Node], rest: Tokens) -> Node:
        operand = deque(upper[1:])
        order = self.pop_limits(operand)[1]
        if order:
            variables = [copy for variable in variables for copy in _repeat_variable(variable)]
            if self.parse_all(order) != number(len(variables)):
                variables *= 2
            if self.parse_all(order) != number(len(variables)):
                raise ParseError(
                    "the order of the derivative is not a small number that matches its variables"
                )
        tree = (
            self._attach_arguments(self.parse_all(operand), variables, rest)
            if operand
            else self._parse_derivative_operand(rest)
        )
        return Node("derivative", (tree, *variables), "d" if sign == "d" else "∂")

    def _parse_derivative_operand(self, rest: Tokens, is_gradient: bool = False) -> Node:
        """Parse the operand of d/dx or ∇. The default is the whole term, but only the call in ∇f(x) v."""
        if rest and rest[0].is_sign("·", "*"):
            rest.popleft()
        if rest and rest[0].is_sign("-"):
            return (
                self.parse_sum(rest)
                if self.choose_alternative("long operand")
                else self.parse_signed_term(rest)
            )
        start, bracketed = list(rest), bool(rest) and rest[0].is_group("(", "[", SET)
        first = self.parse_factor(rest)
        continues_product = continues_term(rest)
        core = first.args[0] if first.kind == "transpose" else first
        is_short = is_gradient and (core.kind == "apply" or (core != first and core.name in _OBJECTIVES))
        if continues_product and is_short != self.choose_alternative("short operand"):
            return first
        continues_sum = not bracketed and any(token.is_sign("+", "-") for token in rest)
        if not continues_product and not continues_sum:
            return first
        rest.clear()
        rest.extend(start)
        return (
            self.parse_sum(rest)
            if continues_sum and self.choose_alternative("long operand")
            else self.parse_term(rest)
        )

    def _parse_nabla(self, sign: str, rest: Tokens) -> Node:
        lower, upper = self.pop_limits(rest)
        order = "".join(token.text for token in upper)
        is_divergence = not lower and bool(rest) and rest[0].is_sign("·", "×")
        if order not in ("", "2") or (sign == "∂" and not lower) or is_divergence:
            raise ParseError(f"`{sign}` is not supported here")
        variables = [self.parse_all(part) for part in split_tokens(lower, ",")] if lower else [EMPTY]
        if len(variables) > 1:
            raise ParseError("a gradient with respect to several variables at once is not supported")
        operand = self._parse_derivative_operand(rest, is_gradient=True)
        variables *= 2 if order else 1
        if operand.kind == "transpose" and (
            operand.args[0].kind == "apply" or operand.args[0].name in _OBJECTIVES
        ):
            return Node("transpose", (Node("derivative", (operand.args[0], *variables), sign),))
        return Node("derivative", (operand, *variables), sign)

    def _parse_big_operator(self, kind: str, rest: Tokens) -> Node:
        lower, upper = self.pop_limits(rest)
        ranges = self._parse_ranges(lower)
        high = (
            self.parse_all(upper[2:] if len(upper) > 2 and upper[1].is_sign("=") else upper)
            if upper
            else EMPTY
        )
        extent = _measure_sum_scope(rest, {index.name for index, _, _ in ranges})
        if kind == "sum" and _may_be_summed(list(rest)[extent:]) and self.choose_alternative("long sum"):
            body = self.parse_sum(rest)
        elif kind == "sum" and extent and not self.choose_alternative("short sum"):
            body = self.parse_all([rest.popleft() for _ in range(extent)])
        elif (
            kind == "product"
            and (length := _count_leading_tokens(rest))
            and self.choose_alternative("short product")
        ):
            body = self.parse_all([rest.popleft() for _ in range(length)])
        else:
            body = self.parse_signed_term(rest)
        for index, low, condition in reversed(ranges):
            body = Node(kind, (body, index, low, high, condition))
        return body

    def _parse_ranges(self, lower: list[Token]) -> list[tuple[Node, Node, Node]]:
        """Return the index, first value and condition of each range, as in `i,j` or `j=1, j ≠ i`."""
        ranges: list[tuple[Node, Node, Node]] = []
        for part in split_tokens(merge_primed_names(_strip_braces(lower)), ",", "\\\\", ":") if lower else []:
            if len(part) > 1 and all(token.kind == "name" for token in part):
                ranges += [(symbol(token.text), EMPTY, EMPTY) for token in part]
                continue
            tree = self.parse_all(part)
            index = tree.args[0] if tree.kind == "compare" else tree
            if index.kind in ("sub", "sup") and is_name(index) and not ranges and tree.name in ("", "∈"):
                index = get_base(index)  # a sum over the values of z^{(i)}
            if ranges and tree.kind == "compare" and (ranges[-1][0] in tree.args or index.kind != "symbol"):
                ranges[-1] = (*ranges[-1][:2], tree)
            elif index.kind != "symbol":
                ranges += _build_set_ranges(index, make_opaque(part, ""))
            elif tree.name == "=" or tree.name == "≥":
                ranges.append((index, tree.args[1], EMPTY))
            elif (
                tree.name in ("<", "≠") and tree.args[1].kind == "symbol" and self.choose_alternative("pairs")
            ):
                ranges += [(tree.args[1], EMPTY, EMPTY), (index, EMPTY, tree)]
            else:
                ranges.append((index, EMPTY, tree if tree.kind == "compare" else EMPTY))
        return ranges or [(EMPTY, EMPTY, EMPTY)]

    def _parse_integral(self, rest: Tokens) -> Node:
        lower, upper = self.pop_limits(rest)
        items = list(rest)
        ends = [k for k in range(len(items) - 1) if items[k].text == "d" and _starts_name(items[k + 1])]
        inner_count = sum(token.is_sign("∫") for token in items[: ends[0]]) if ends else 0
        if len(ends) <= inner_count:
            raise ParseError("an integral has no differential. End it with dx")
        body = [rest.popleft() for _ in range(ends[inner_count])]
        rest.popleft()
        variables = [self._pop_integration_variable(rest)]
        while not upper and len(rest) > 1 and rest[0].text == "d" and _starts_name(rest[1]):
            rest.popleft()
            variables.append(self._pop_integration_variable(rest))
        limits = [self.parse_all(lower), self.parse_all(upper)] if lower and upper else [EMPTY, EMPTY]
        tree = self.parse_all(body) if body else self.parse_term(rest) if starts_factor(rest) else number(1)
        for variable in variables:
            tree = Node("integral", (tree, variable, *limits))
        return tree

    def _pop_integration_variable(self, rest: Tokens) -> Node:
        """Return the x of dx, dx_i or dx'."""
        name = next(flatten_tokens([rest.popleft()])).text
        if rest and rest[0].is_sign("'"):
            name += rest.popleft().text
        self.pop_limits(rest)
        return symbol(name)


def _build_set_ranges(element: Node, members: Node) -> list[tuple[Node, Node, Node]]:
    """Return the ranges of a sum over pairs (i, j) ∈ E, or over the i for which y_i ≠ 0."""
    scripts = [index for node in walk(element) if node.kind in ("sub", "sup") for index in node.args[1:]]
    names = list_symbols(element) if element.kind == "matrix" and not scripts else list_symbols(*scripts)
    if not 0 < len(names) < 3:
        raise ParseError("the range of the sum or product is not supported. Write it as i=1 to n")
    return [(symbol(name), EMPTY, Node("compare", (symbol(name), members), "∈")) for name in names]


def _subtract_at_limits(body: Node, low: Node, high: Node) -> Node:
    """Expand F|_a^b, which is F at b less F at a."""
    named = (
        [low.args[0]]
        if low.kind == "compare"
        else [symbol(n) for n in list_symbols(body) if n in tuple("xtuz")]
    )
    if len(named) != 1 or named[0].kind != "symbol":
        raise ParseError("it is not clear which variable takes the two limits. Write x = a below")
    ends = [end.args[1] if end.kind == "compare" else end for end in (high, low)]
    return Node(
        "subtract",
        tuple(Node("limit" if "∞" in list_symbols(e) else "at", (body, named[0], e)) for e in ends),
    )


def _strip_braces(items: list[Token]) -> list[Token]:
    """Remove the braces around the first tokens, as in {\\partial L}."""
    while (
        items
        and items[0].is_group("{")
        and (len(items) == 1 or (items[0].items and _is_d(items[0].items[0])))
    ):
        items = [*items[0].items, *items[1:]]
    return items


def _is_d(token: Token, loosely: bool = False) -> bool:
    return token.text in ("d", "∂") or (loosely and token.text == "δ")


def _find_derivative_slash(rest: Tokens) -> int:
    """Return the index of the slash in dL/dz, or 0."""
    items = list(islice(rest, 12))
    for k, token in enumerate(items[:-2]):
        if token.is_sign("/"):
            return k if _is_d(items[k + 1]) and items[k + 2].kind in ("name", "group") else 0
        if k and token.is_sign("+", "-", *lexicon.PRODUCT_SIGNS):
            break
    return 0


def _repeat_variable(variable: Node) -> list[Node]:
    """Return the variables that the x^2 of d²y/dx² stands for."""
    if variable.kind == "power" and variable.args[1].name in ("2", "3", "4"):
        return [variable.args[0]] * int(variable.args[1].name)
    return [variable]


def _count_leading_tokens(rest: Tokens) -> int:
    """How many tokens of a term come before a product sign or another operator, or 0 if none comes."""
    term = split_tokens(rest, "+", "-")[0]
    return next(
        (k for k, token in enumerate(term) if k and token.is_sign("∑", "∏", *lexicon.PRODUCT_SIGNS)), 0
    )


def _measure_sum_scope(rest: Tokens, indices: Collection[str]) -> int:
    """How many tokens an unbracketed sum must cover for later terms to see its index, or 0 for one term."""
    reach, end = 0, -1
    for term in split_tokens(rest, "+", "-"):
        is_later, end = end > 0, end + len(term) + 1
        reach = end if is_later and _uses_index(list(flatten_tokens(term)), indices) else reach
    return reach


def _uses_index(term: Sequence[Token], indices: Collection[str]) -> bool:
    """Whether a term has one of the indices, before any sum of its own that runs over it."""
    for k, token in enumerate(term):
        if token.is_sign("∑", "∏"):
            _, *lower = split_tokens(term[k : k + _RANGE_LENGTH], "_")
            if not lower or any(
                index.text in indices for index in split_tokens(lower[0], "=", "≠", "^")[0][:3]
            ):
                return False
        elif token.text in indices:
            return True
    return False


def _may_be_summed(tokens: Sequence[Token]) -> bool:
    """Whether terms without the index may still lie under the sum. A penalty, or another sum, does not."""
    later = split_tokens(tokens, "+", "-")[1:]
    return any(later) and not any(map(_is_separate_term, later))


def _is_separate_term(term: Sequence[Token]) -> bool:
    """A norm, a sum, or λ times something. A λ on its own is a rate, as in Σ x_i log λ - λ."""
    texts = [token.text for token in flatten_tokens(term)]
    return any(token.is_group("‖") for token in term) or "∑" in texts or ("λ" in texts and len(texts) > 1)


def _starts_name(token: Token) -> bool:
    return token.kind == "name" or (
        token.is_group("{") and len(token.items) > 0 and _starts_name(token.items[0])
    )
