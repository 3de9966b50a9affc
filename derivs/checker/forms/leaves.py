"""Between a call's arguments and the flat list of searched leaves that a framework differentiates."""

from collections.abc import Sequence
from typing import Any

from derivs import trees
from derivs.checker.calling.problem import Problem
from derivs.checker.frontends import is_inexact


class SearchedLeaves:
    def __init__(self, problem: Problem, args: Sequence[Any]) -> None:
        self._problem = problem
        self._leaves, self._build = trees.flatten(tuple(args))
        positions = problem.positions
        paths = (path for path, leaf in self._leaves.items() if path[0] in positions and is_inexact(leaf))
        self.paths = sorted(paths, key=lambda path: positions.index(path[0]))
        self.values = [self._leaves[path] for path in self.paths]

    def build_args(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments with these values in place of the searched leaves."""
        return self._build(list((self._leaves | dict(zip(self.paths, values, strict=True))).values()))

    def build_derivatives(self, values: Sequence[Any]) -> Any:
        """One derivative for each searched leaf, in the structure that df returns."""
        return self._problem.select_searched(self.build_args(values))
