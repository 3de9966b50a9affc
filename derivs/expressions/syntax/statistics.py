"""The grammar of expectations, variances and optima, whose subscripts name the variables that they bind."""

from collections.abc import Sequence

from derivs.expressions.syntax import lexicon
from derivs.expressions.syntax.grammar import Tokens, continues_term, make_opaque
from derivs.expressions.syntax.groups import SET
from derivs.expressions.syntax.operators import Operators
from derivs.expressions.syntax.scripts import merge_primed_names
from derivs.expressions.syntax.tokens import Token, split_tokens
from derivs.expressions.tree import EMPTY, Node, symbol

_BARS = ("|", "∣")


def starts_optimum(rest: Tokens) -> bool:
    """Whether `rest` starts with argmin or min_x, as opposed to the function min(a, b)."""
    if len(rest) < 2 or rest[0].kind not in ("name", "function"):
        return False
    name = rest[0].text + (rest[1].text if rest[0].text == "arg" else "")
    return name in lexicon.OPTIMA and (name.startswith("arg") or rest[1].is_sign("_"))


def parse_optimum(parser: Operators, rest: Tokens) -> Node:
    name = rest.popleft().text
    if name == "arg":
        name += rest.popleft().text
    subscript = split_tokens(parser.pop_limits(rest)[0], "∈", ":", "\\\\", "≥", ">", "=")[0]
    return Node("optimum", (parser.parse_sum(rest), _list_variables(subscript)), lexicon.OPTIMA[name])


def starts_expectation(rest: Tokens) -> bool:
    """Whether `rest` starts with 𝔼, Var, Cov, ⟨…⟩, or a plain E in E[…] or E_{x ∼ p}."""
    if rest and rest[0].is_group("⟨"):
        return not any(token.is_sign(",", *_BARS) for token in rest[0].items)
    if len(rest) < 2 or rest[0].kind != "name":
        return False
    name = rest[0].text.replace(lexicon.BOLD, "")
    if name != "E":
        return name in lexicon.EXPECTATIONS
    if not rest[1].is_sign("_") or len(rest) < 4:
        return rest[1].is_group("[", SET)
    return rest[3].is_group("[") or any(token.is_sign("∼") for token in rest[2].items)


def parse_expectation(parser: Operators, rest: Tokens) -> Node:
    operator = rest.popleft()
    subscript: list[Token] = []
    if rest and rest[0].is_sign("_"):
        rest.popleft()
        subscript = parser.pop_argument(rest)
    name = lexicon.EXPECTATIONS.get(operator.text.replace(lexicon.BOLD, ""), "E")
    if operator.kind == "group":
        rest.appendleft(operator._replace(text="["))
    while rest and rest[0].is_group("{") and len(rest[0].items) == 1:
        rest.appendleft(rest.popleft().items[0])
    is_bracketed = bool(rest) and rest[0].is_group("(", "[", SET)
    if is_bracketed and rest[0].is_group("("):  # E(X - μ)² and E (a)(b) may take the whole term
        following = Tokens(list(rest)[1:3])
        is_long = continues_term(following) or (bool(following) and following[0].is_sign("^"))
        is_bracketed = not (is_long and parser.choose_alternative("long expectation"))
    conditions: list[list[Token]] = []
    if is_bracketed:
        operand, *conditions = split_tokens(rest.popleft().items, *_BARS)
        parts = tuple(map(parser.parse_all, split_tokens(operand, ",")))
        body = parts[0] if len(parts) == 1 else Node("row", parts)
    else:
        body = parser.parse_signed_term(rest)
    given = _list_variables(split_tokens(conditions[0], "=")[0] if conditions else [])
    return Node("expectation", (body, *_parse_distribution(parser, subscript), given), name)


def _parse_distribution(parser: Operators, subscript: list[Token]) -> tuple[Node, Node]:
    """Return the variables and the distribution of a subscript such as `x ∼ p`, `q(z|x)` or `x, y`."""
    parts = split_tokens(split_tokens(subscript, *_BARS)[0], "∼")
    if len(parts) > 2 or any(token.is_sign("…") for token in subscript):
        return _list_variables([]), make_opaque(subscript, "the distribution is not supported")
    if len(parts) == 2:
        return _list_variables(parts[0]), parser.parse_all(parts[1])
    if len(parts[0]) > 1 and parts[0][-1].is_group("("):
        return _list_variables(split_tokens(parts[0][-1].items, ";", *_BARS)[0]), parser.parse_all(parts[0])
    return _list_variables(parts[0]), EMPTY


def _list_variables(tokens: Sequence[Token]) -> Node:
    """Return a row of the first name in each comma-separated part. Indices are dropped."""
    while len(tokens) == 1 and tokens[0].kind == "group":
        tokens = tokens[0].items
    parts = split_tokens(merge_primed_names(tokens), ",")
    return Node("row", tuple(symbol(part[0].text) for part in parts if part and part[0].kind == "name"))
