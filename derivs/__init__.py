"""Is this hand-written derivative right, and if not, where and why?

Names are imported on first use, so that `import derivs` costs nothing until something is checked.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from derivs import domains, manual, plots, strategies
    from derivs.auditing.session import Audit, audit
    from derivs.checker.diagnosis.patterns import Diagnosis
    from derivs.checker.reporting.report import Report, VerificationError
    from derivs.checks import (
        check,
        check_hessian,
        check_hvp,
        check_jvp,
        check_layer,
        check_rule,
        check_vjp,
        verify,
    )
    from derivs.claims import Claim, claim, claim_rule
    from derivs.derivations import check_formula, proofread
    from derivs.errors import InputError
    from derivs.teaching import explain
    from derivs.trainer import Fit, train
    from derivs.verdict import Verdict

_HOMES = {
    "checks": "check verify check_vjp check_jvp check_hessian check_hvp check_rule check_layer",
    "auditing.session": "audit Audit",
    "claims": "claim claim_rule Claim",
    "checker.reporting.report": "Report VerificationError",
    "checker.diagnosis.patterns": "Diagnosis",
    "derivations": "proofread check_formula",
    "errors": "InputError",
    "teaching": "explain",
    "trainer": "train Fit",
    "verdict": "Verdict",
}
_MODULES = ("domains", "manual", "plots", "strategies")

__all__ = [
    "Audit",
    "Claim",
    "Diagnosis",
    "Fit",
    "InputError",
    "Report",
    "Verdict",
    "VerificationError",
    "audit",
    "check",
    "check_formula",
    "check_hessian",
    "check_hvp",
    "check_jvp",
    "check_layer",
    "check_rule",
    "check_vjp",
    "claim",
    "claim_rule",
    "domains",
    "explain",
    "manual",
    "plots",
    "proofread",
    "strategies",
    "train",
    "verify",
]  # fmt: skip


def _load(name: str) -> object:
    if name in _MODULES:
        return import_module(f"derivs.{name}")
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"derivs.{home}"), name)
    raise AttributeError(f"module 'derivs' has no attribute {name!r}")


if not TYPE_CHECKING:  # or type checkers would accept any misspelt name
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
