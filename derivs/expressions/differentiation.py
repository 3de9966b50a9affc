"""The derivative of a scalar tree, as another tree."""

from functools import cache

from derivs.errors import InputError
from derivs.expressions.algebra import ONE, ZERO, simplify_node
from derivs.expressions.printing import to_text
from derivs.expressions.scalar import parse_formula
from derivs.expressions.tree import Node, rewrite

# The partial derivatives of each operation with respect to its first argument, u, and its second, v. At a
# kink they are the mean of the one-sided derivatives.
PARTIAL_DERIVATIVES = {
    "add": ("1", "1"),
    "subtract": ("1", "-1"),
    "negate": ("-1",),
    "multiply": ("v", "u"),
    "divide": ("1/v", "-u/v^2"),
    "power": ("v*u^(v - 1)", "u^v*log(u)"),
    "max": ("(1 + sign(u - v))/2", "(1 - sign(u - v))/2"),
    "min": ("(1 - sign(u - v))/2", "(1 + sign(u - v))/2"),
    "abs": ("sign(u)",),
    "sign": ("0",),
    "relu": ("(1 + sign(u))/2",),
    "sqrt": ("1/(2*sqrt(u))",),
    "exp": ("exp(u)",),
    "log": ("1/u",),
    "sigmoid": ("sigmoid(u)*(1 - sigmoid(u))",),
    "softplus": ("sigmoid(u)",),
    "logit": ("1/(u*(1 - u))",),
    "erf": ("2*exp(-u^2)/sqrt(pi)",),
    "erfc": ("-2*exp(-u^2)/sqrt(pi)",),
    "sin": ("cos(u)",),
    "cos": ("-sin(u)",),
    "tan": ("1 + tan(u)^2",),
    "cot": ("-1 - cot(u)^2",),
    "sec": ("sec(u)*tan(u)",),
    "csc": ("-csc(u)*cot(u)",),
    "arcsin": ("1/sqrt(1 - u^2)",),
    "arccos": ("-1/sqrt(1 - u^2)",),
    "arctan": ("1/(1 + u^2)",),
    "sinh": ("cosh(u)",),
    "cosh": ("sinh(u)",),
    "tanh": ("1 - tanh(u)^2",),
    "coth": ("1 - coth(u)^2",),
    "sech": ("-sech(u)*tanh(u)",),
    "csch": ("-csch(u)*coth(u)",),
    "arcsinh": ("1/sqrt(u^2 + 1)",),
    "arccosh": ("1/sqrt(u^2 - 1)",),
    "arctanh": ("1/(1 - u^2)",),
}
# The functions that are not differentiable at one point, and the kind of singularity there.
SINGULARITIES = {"relu": "kink", "abs": "kink", "max": "kink", "min": "kink", "sign": "jump"}
_parse_rule = cache(parse_formula)


def differentiate(tree: Node, name: str) -> Node:
    """Return the partial derivative of a scalar `tree` with respect to the symbol `name`."""
    if not tree.args:
        return ONE if tree.kind == "symbol" and tree.name == name else ZERO
    total = ZERO
    for argument_index, argument in enumerate(tree.args):
        if (inner := differentiate(argument, name)) != ZERO:
            total = simplify_node(
                Node(
                    "add",
                    (total, simplify_node(Node("multiply", (_build_partial(tree, argument_index), inner)))),
                )
            )
    return total


def _build_partial(tree: Node, argument_index: int) -> Node:
    operation = tree.name if tree.kind == "call" else tree.kind
    if operation not in PARTIAL_DERIVATIVES:
        raise InputError(
            f"`{to_text(tree)}` has no derivative in ordinary functions. Leave its inputs out of wrt"
        )
    arguments = dict(zip("uv", tree.args, strict=False))

    def substitute(node: Node) -> Node:
        return arguments.get(node.name, node) if node.kind == "symbol" else simplify_node(node)

    return rewrite(_parse_rule(PARTIAL_DERIVATIVES[operation][argument_index]), substitute)
