"""Copies of the objects that user code can reach."""

import jax

from derivs.checker.repair.sandbox import Sandbox


def test_sandbox_shares_bound_method_of_extension_type():
    unflatten = jax.tree.structure([0, 0]).unflatten
    assert Sandbox(frozenset()).copy(unflatten) is unflatten
