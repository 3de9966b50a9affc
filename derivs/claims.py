"""Checks that are declared in a module, for pytest and `derivs check` to collect and run."""

import inspect
import os
import warnings
from dataclasses import asdict, dataclass
from types import LambdaType, ModuleType
from typing import Any, Literal, Unpack

from derivs import checks
from derivs.checker.calling.problem import Function, Problem
from derivs.checker.calling.user_state import get_outer_variables
from derivs.checker.forms import layers
from derivs.checker.reporting import reproducer
from derivs.checker.reporting.report import Report
from derivs.checker.run import run_check
from derivs.checker.types import RunConfig
from derivs.errors import InputError

_FORMS = ("derivative", "vjp", "jvp", "hessian", "hvp", "layer")


@dataclass(frozen=True, eq=False, repr=False)
class Claim:
    """A check that has been declared, and not yet run."""

    name: str
    f: Any
    df: Any
    problem: Problem
    config: RunConfig
    line: int  # of the module that declares it
    bindings: dict[str, Any]  # the outer variables of its lambdas, as they were then

    def check(
        self, *, max_examples: int | None = None, seed: int | None = None, replay: Any = None
    ) -> Report:
        """Run it, with the limits and seed that it was declared with unless others are given."""
        now = _lambda_bindings(self.problem)
        if moved := [name for name, value in self.bindings.items() if now.get(name) is not value]:
            raise InputError(
                f"{moved[0]} has changed since the claim was declared, as a loop's variable does. "
                f"Fix its value in the lambda, as in `lambda x, {moved[0]}={moved[0]}: ...`"
            )
        changes = {
            name: value
            for name, value in (("max_examples", max_examples), ("seed", seed))
            if value is not None
        }
        options: Any = asdict(self.config) | changes
        return run_check(self.problem, checks.create_config(options), replay)

    def __bool__(self) -> bool:
        """Run it, so that `assert derivs.claim(...)` cannot pass by accident."""
        return bool(self.check())

    def __repr__(self) -> str:
        return f"<derivs.Claim {self.name}>"


def claim(
    f: Function,
    df: Function | Literal[True],
    *args: Any,
    name: str | None = None,
    form: str = "derivative",
    **options: Unpack[checks.Options],
) -> Claim:
    """Declare that df is the derivative of f, with the arguments of `check`. Nothing runs yet.

    `form` may instead be "vjp", "jvp", "hessian", "hvp" or "layer", as in `check_vjp` and its kin.
    """
    if form not in _FORMS:
        raise InputError(f"form is {form!r}. It must be one of: {', '.join(_FORMS)}")
    entry = "check" if form == "derivative" else f"check_{form}"
    given, args = layers.split_layer_call(f, (df, *args)) if form == "layer" else ((f, df), args)
    return _declare(name, *checks.create_problem(entry, given, args, options))


def claim_rule(fn: Any, *args: Any, name: str | None = None, **options: Unpack[checks.Options]) -> Claim:
    """Declare that a JAX or PyTorch rule is right, with the arguments of `check_rule`."""
    return _declare(name, *checks.create_problem("check_rule", (fn,), args, options))


def _declare(name: str | None, problem: Problem, config: RunConfig) -> Claim:
    """Record the claim in the module whose top-level code is running, so that it needs no variable."""
    f, df = problem.given[0], problem.given[-1]
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        if frame.f_code.co_name.startswith("test") and "PYTEST_CURRENT_TEST" in os.environ:
            warnings.warn("A claim inside a test is not collected. Use derivs.verify there", stacklevel=3)
        frame = frame.f_back
    name = name or reproducer.get_label(f if df is True else df, problem.scope, "df")
    declared = Claim(name, f, df, problem, config, frame.f_lineno if frame else 1, _lambda_bindings(problem))
    if frame:
        frame.f_globals.setdefault("__derivs_claims__", []).append(declared)
    return declared


def _lambda_bindings(problem: Problem) -> dict[str, Any]:
    lambdas = (each for each in problem.given if isinstance(each, LambdaType) and each.__name__ == "<lambda>")
    return {name: value for each in lambdas for name, value in get_outer_variables(each).items()}


def claims_in(module: ModuleType) -> dict[str, Claim]:
    """The claims that a module declares or holds in a variable, by names that are made distinct."""
    held = [value for value in vars(module).values() if type(value) is Claim]
    named: dict[str, Claim] = {}
    repeats: dict[str, int] = {}
    for each in dict.fromkeys([*vars(module).get("__derivs_claims__", ()), *held]):
        repeats[each.name] = repeats.get(each.name, 0) + 1
        named[each.name + f"-{repeats[each.name]}" * (repeats[each.name] > 1)] = each
    return named
