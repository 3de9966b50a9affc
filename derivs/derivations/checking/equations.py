"""Steps that rest on an equation: the next line in solving it, or a step that uses it as a condition.

The equation is solved numerically for one of its symbols, and the step is tested at those solutions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from derivs.derivations.checking.comparison import Comparison
from derivs.derivations.checking.verdicts import SHORT_SEARCH, History, Result, describe_error, iterate_edits
from derivs.derivations.document.notation import get_family, get_letter, iterate_uses, strip_bold
from derivs.derivations.evaluation.context import StepContext
from derivs.derivations.evaluation.point import Assumption
from derivs.expressions.evaluator import Budget
from derivs.expressions.tree import Node, get_default_parse, has_derivative, is_name, list_symbols
from derivs.verdict import Verdict

_MAX_UNKNOWNS = 3  # symbols for which the premise is solved in turn
_MAX_OPERATIONS = 15_000  # for each of them


def _iterate_comparisons(context: StepContext, premise: Sequence[Node]) -> Iterator[Comparison]:
    """Prefer the name that the step isolates, then variables of derivatives, then parameters."""
    left = get_default_parse(context.trees[0])
    isolated = [get_letter(left)] if is_name(left) and context.is_equation else []
    shared = set(list_symbols(*context.trees)) & set(list_symbols(*premise))
    hidden = isolated if any(map(has_derivative, [*context.trees, *premise])) else [*isolated, *shared]
    context = replace(context, premises=premise, hidden=frozenset(map(strip_bold, hidden)))
    families = [set().union(*map(context.get_source_families, trees)) for trees in (context.trees, premise)]
    names = [
        get_letter(use)
        for tree in context.build_closure(premise)
        for use in iterate_uses(tree)
        if is_name(use)
    ]
    names = [
        name for name in dict.fromkeys(names) if get_family(name) in families[0] & families[1] - {"e", "π"}
    ]
    free = [name for name in names if not (context.is_defined(name) or context.is_size(name))]
    variables = [get_letter(variable) for variable in context.variables]
    free.sort(
        key=lambda name: (
            name not in isolated,
            name not in variables,
            name[0].isascii() and name[0] not in "wb",
        )
    )
    for name in free[:_MAX_UNKNOWNS]:
        yield Comparison(context, Budget(_MAX_OPERATIONS), [Assumption("premise", name)])


def check_consequence(
    context: StepContext, premise: Sequence[Node], line: int, history: History
) -> Result | None:
    """Decide whether the step follows from `premise`, on `line`. Return None if they seem unrelated."""
    comparisons = []
    for comparison in _iterate_comparisons(context, premise):
        if outcome := comparison.search(SHORT_SEARCH, history.choices):
            return Result(Verdict.VERIFIED, f"given the equation on line {line}", outcome)
        comparisons.append(comparison)
    if not context.is_equation:
        return None
    for comparison in [each for each in comparisons if any(outcome.is_mismatch for outcome in each.outcomes)][
        :1
    ]:
        for result in (each for each in iterate_edits(comparison) if each.is_corroborated):
            describe_error(result)
            result.reason = f"it does not follow from line {line}: {result.reason}"
            return result
    return None
