"""Expression trees: the parser, the evaluator and the symbolic derivative.

One scalar formula, in plain text or LaTeX:

    >>> name, tree = parse_equation("z = w1*x1 + b")
    >>> name, list_symbols(tree), evaluate(tree, {"w1": 2, "x1": 3, "b": 1})
    ('z', ['w1', 'x1', 'b'], 7.0)
    >>> to_text(parse_formula(r"\\frac{1}{1+e^{-z}}"))
    '1/(1 + exp(-z))'

`parse_formula` and `parse_equation` give trees of `Node(kind, args, name)`, with these kinds only:

    Node("number", (), "0.5")    Node("symbol", (), "w1")    Node("negate", (a,))
    Node("add" | "subtract" | "multiply" | "divide" | "power", (a, b))
    Node("call", (a,), "log")    with a name in SCALAR_FUNCTIONS, which maps it to its number of arguments

`number`, `symbol` and `call` build nodes; `walk`, `rewrite` and `list_symbols` traverse them. `w_1` and `w1`
are both "w1", `\\alpha` and `alpha` "α"; `dw1` is one name. `a(1-a)` and `wx` are products, `e^x` is exp(x),
`\\sigma(z)` is sigmoid(z), and `log` and `ln` are the natural logarithm. `CONSTANTS` holds e and π, which
`list_symbols` lists like any name and `evaluate` supplies unless given. Invalid text raises `InputError`.
"""

from derivs.expressions.algebra import ONE, ZERO
from derivs.expressions.differentiation import SINGULARITIES, differentiate
from derivs.expressions.printing import to_text
from derivs.expressions.reals import SCALAR_FUNCTIONS
from derivs.expressions.scalar import CONSTANTS, evaluate, parse_equation, parse_formula
from derivs.expressions.tree import Node, call, iterate_terms, list_symbols, number, rewrite, symbol, walk

__all__ = [
    "CONSTANTS",
    "ONE",
    "SCALAR_FUNCTIONS",
    "SINGULARITIES",
    "ZERO",
    "Node",
    "call",
    "differentiate",
    "evaluate",
    "iterate_terms",
    "list_symbols",
    "number",
    "parse_equation",
    "parse_formula",
    "rewrite",
    "symbol",
    "to_text",
    "walk",
]
