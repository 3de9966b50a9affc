"""No text makes the parser or the proofreader raise, and printing a tree loses nothing."""

import math
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import derivs
from derivs.derivations.proofreading import INTERNAL_ERROR
from derivs.expressions import Node, call, evaluate, list_symbols, number, parse_formula, symbol, to_text

PIECES = st.sampled_from(
    r"""x y z e i j n A T 0 1 2 0.5 2e-1 + - * / ^ _ = = = < ≠ := ( ) { } [ ] | \| , ; . ' ! & \\ \{ \} $
    \frac \sum \prod \int d \partial \nabla \log \sqrt \left \right \mathbf \hat \text \dots \in \infty \odot
    \lim \to \mathbb{R} \operatorname{tr} f(x) x_i ^{(i)} _{i=1}^n _0^1 \begin{cases} \end{cases} \over \not
    \begin{bmatrix} \end{bmatrix} \overset \underbrace \quad \frac{\partial}{\partial \delta \tanh' \max
    ² θ 的 .0 \binom \label \Sigma log2( np. \times \operatorname \sigma^2 X'X
    \hspace{1in} _{:,j} {}""".split()
)
TREES = st.recursive(
    st.sampled_from([symbol("x"), symbol("w1"), symbol("α"), number(2), number(0.5), number(1e-7)]),
    lambda trees: (
        st.builds(
            Node, st.sampled_from(["add", "subtract", "multiply", "divide", "power"]), st.tuples(trees, trees)
        )
        | st.builds(Node, st.just("negate"), st.tuples(trees))
        | st.builds(call, st.sampled_from(["log", "exp", "sin", "sigmoid", "factorial"]), trees)
    ),
    max_leaves=10,
)
NOTATION = (Path(__file__).parents[1] / "tests/derivations/notation.txt").read_text("utf-8")
DOCUMENTS = re.split("^## .*\n", re.sub("«(.*?)(¦.*?)?»", r"\1", NOTATION), flags=re.M)[1:]
SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def proofread(text, directory):
    path = directory / "page.md"
    path.write_text(text, "utf-8")
    steps = derivs.proofread(path)
    assert not any(INTERNAL_ERROR in step.reason for step in steps), str(steps)
    return steps


@settings(SEEDED, max_examples=200)
@given(st.lists(PIECES, max_size=25))
def test_proofread_locates_relation_in_any_tokens(tmp_path, pieces):
    text = "$$" + " ".join(pieces) + "$$"
    assert all(text[step.column - 1] == "=" for step in proofread(text, tmp_path))


@settings(SEEDED, max_examples=40)
@given(st.sampled_from(DOCUMENTS), st.data())
def test_proofread_gives_reasons_for_damaged_document(tmp_path, document, data):
    for _ in range(3):
        offset = data.draw(st.integers(0, len(document)))
        document = document[:offset] + data.draw(PIECES) + document[offset + data.draw(st.integers(0, 4)) :]
    assert all(step or step.reason for step in proofread(document, tmp_path))


@settings(SEEDED, max_examples=200)
@given(st.lists(PIECES, max_size=8).map("".join) | st.text(max_size=12))
def test_parse_formula_returns_tree_or_input_error(text):
    try:
        tree = parse_formula(text)
    except derivs.InputError as error:
        assert "cannot read" in str(error)
    else:
        assert isinstance(evaluate(tree, dict.fromkeys(list_symbols(tree), 0.5)), float)


@settings(SEEDED, max_examples=200)
@given(TREES)
def test_to_text_round_trips(tree):
    values = {"x": 0.7, "w1": 1.3, "α": 0.4}
    expected, found = evaluate(tree, values), evaluate(parse_formula(to_text(tree)), values)
    assert found == pytest.approx(expected, rel=1e-12) or (math.isnan(expected) and math.isnan(found))
