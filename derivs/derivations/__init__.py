"""The proofreader: document -> formulas -> expression trees -> checked steps."""

from derivs.derivations.code import check_formula
from derivs.derivations.proofreading import proofread
from derivs.derivations.steps import Step, Steps

__all__ = ["Step", "Steps", "check_formula", "proofread"]
