"""Formulas and numbers as JSON data for the page's evaluator."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from derivs.expressions import Node, evaluate, list_symbols, parse_formula
from derivs.teaching.chain import Chain
from derivs.teaching.drawing import make_key
from derivs.teaching.evaluation import Evaluation
from derivs.teaching.lesson import figures, hill
from derivs.teaching.reading import read_chain


def export_tree(tree: Node, variables: Collection[str]) -> Any:
    """A number, a variable's name, or [operation, *arguments]. Constant subtrees are evaluated here."""
    if not any(name in variables for name in list_symbols(tree)):
        value = evaluate(tree, {})
        return value if math.isfinite(value) else None
    if tree.kind == "symbol":
        return tree.name
    return [
        tree.name if tree.kind == "call" else tree.kind,
        *(export_tree(arg, variables) for arg in tree.args),
    ]


def export_chain(chain: Chain) -> dict[str, Any]:
    """The definitions in forward order and the links in backward order, with their possible kinks."""
    variables = {*chain.inputs, *chain.definitions}
    links = [
        {
            "result": link.result,
            "source": link.source,
            "derivative": export_tree(link.derivative, variables),
            "kinks": [export_tree(node, variables) for node in chain.list_singularities(link)],
        }
        for link in chain.links
    ]
    definitions = [[name, export_tree(tree, variables)] for name, tree in chain.definitions.items()]
    return {"definitions": definitions, "links": links, "output": chain.output}


def collect_numbers(evaluation: Evaluation) -> dict[str, float]:
    """Every number that the page shows, under the keys that `evaluateChain` in evaluator.js uses."""
    numbers = {make_key("value", name): value for name, value in evaluation.values.items()}
    numbers |= {make_key("gradient", name): value for name, value in evaluation.gradients.items()}
    for link, derivative in evaluation.local_derivatives.items():
        numbers[make_key("local", link.source, link.result)] = derivative
        numbers[make_key("term", link.source, link.result)] = evaluation.compute_contribution(link)
        numbers[make_key("kink", link.source, link.result)] = int(bool(evaluation.describe_kink(link)))
    return numbers


def export_evaluation(evaluation: Evaluation) -> dict[str, Any]:
    numbers = {
        key: value if math.isfinite(value) else None for key, value in collect_numbers(evaluation).items()
    }
    return {"chain": export_chain(evaluation.chain), "numbers": numbers}


def export_descent(backgrounds: Mapping[str, figures.Background], min_loss: float) -> dict[str, Any]:
    return {
        "chain": export_chain(read_chain(hill.SAMPLE_LOSS, None, "b,w", False)[0]),
        "prediction": export_tree(parse_formula(hill.PREDICTION), ("w", "x", "b")),
        "samples": [{"x": x, "y": y} for x, y in zip(hill.x.tolist(), hill.y.tolist(), strict=True)],
        "batches": {method: hill.select_batches(method).tolist() for method in ("batch", "stochastic")},
        "presets": [setting._asdict() for setting in hill.SETTINGS],
        "start": hill.START.tolist(),
        "minLoss": min_loss,
        "curveX": figures.CURVE_X.tolist(),
        "figures": {
            name: {"projection": background.projection.tolist(), "limits": background.limits}
            for name, background in backgrounds.items()
        },
    }
