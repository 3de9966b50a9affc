"""What is claimed: that `df` gives the derivative of `f`, in one of three forms."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from derivs import domains, trees
from derivs.checker.calling.layout import Layout
from derivs.checker.calling.user_state import find_reachable
from derivs.checker.frontends import get_number_kind
from derivs.errors import InputError

Function = Callable[..., Any]


@dataclass(frozen=True)
class Property:
    """Two vectors that must be equal whatever the true derivative is.

    `compute_sides(bound, x, scale)` returns them. `scale` is close to 1, and multiplies any test vectors to
    change their rounding. If `raises` has a message, an exception in user code violates the property too.
    """

    kind: str
    message: str
    compute_sides: Callable[..., tuple[Any, Any]]
    raises: str | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    """`entry` and `given` are the public function that was called and the functions passed to it."""

    f: Function
    df: Function
    args: tuple[Any, ...]
    wrt: int | tuple[int, ...]
    domain: Any
    inputs: Any
    entry: str
    given: tuple[Any, ...]
    form: Literal["derivative", "vjp", "jvp"] = "derivative"
    properties: tuple[Property, ...] = ()
    is_square: bool = False  # whether f must return as many numbers as are searched, as a gradient does
    names: list[str] = field(default_factory=list)  # of the arguments
    scope: dict[str, Any] = field(default_factory=dict, repr=False)  # the caller's variables
    reference: Function | None = None  # a plain implementation of f
    given_reference: Function | None = None  # as the user passed it, before an adapter wrapped it
    is_wrt_default: bool = False  # so that df's result may imply another `wrt`
    is_wrt_implied: bool = False
    df_returns_value: bool = False  # whether df runs f itself, and returns (value, derivative)
    uses_x64: bool = True  # the caller's setting of JAX's 64-bit mode
    hidden_arg_count: int = 0  # trailing arguments that an adapter added, such as a module's parameters
    torch_rule: Any = None  # the TorchRule that f and df belong to, if they do
    complete: "Callable[[Problem], Problem] | None" = None  # the part of an adapter that must run user code
    # The same claim about other `given` functions and `args`, such as edited copies.
    rebuild: Callable[[tuple[Any, ...], tuple[Any, ...]], "Problem"] | None = field(default=None, repr=False)

    @cached_property
    def reachable(self) -> list[Any]:
        return find_reachable(*self.given, self.given_reference, self.args)

    def select_searched(self, args: Sequence[Any]) -> Any:
        """The searched argument, or a tuple of them if `wrt` is one."""
        return tuple(args[i] for i in self.wrt) if isinstance(self.wrt, tuple) else args[self.wrt]

    def get_argument_path(self, path: trees.Path) -> trees.Path:
        """The path within the arguments, for a path within `select_searched`."""
        return (self.wrt[path[0]], *path[1:]) if isinstance(self.wrt, tuple) else (self.wrt, *path)

    @cached_property
    def positions(self) -> tuple[int, ...]:
        return self.wrt if isinstance(self.wrt, tuple) else (self.wrt,)

    def get_argument_name(self, position: int) -> str:
        if position < len(self.names):
            return self.names[position]
        return f"args[{position}]" if position else "x"

    def make_layout(self, args: tuple[Any, ...]) -> Layout:
        """The leaves that are searched. Their paths are those at which df returns their derivatives."""
        if max(self.positions) >= len(args):
            raise InputError(f"wrt={self.wrt}, but there are {len(args)} arguments. They are counted from 0")
        return Layout.from_arrays(
            leaf for k, _ in enumerate(self.positions) for leaf in self._list_leaves(args, k)
        )

    def _list_leaves(
        self, args: tuple[Any, ...], k: int
    ) -> Iterator[tuple[str, trees.Path, Any, domains.Domain]]:
        position = self.positions[k]
        name, (leaves, _) = self.get_argument_name(position), trees.flatten(args[position])
        kinds = {path: get_number_kind(leaf) for path, leaf in leaves.items()}
        # Integers beside floats are settings. Integers alone are an example typed without its dots.
        searched = ("f", "c") if {"f", "c"} & set(kinds.values()) else ("i",)
        if not set(searched) & set(kinds.values()):
            raise InputError(
                f"{name} is a {type(args[position]).__name__} with no numbers to differentiate by. "
                "Pass arrays or floats, alone or in dicts, lists and tuples, or choose another `wrt`"
            )
        domain = self._get_domain(k, name)
        for path, leaf in leaves.items():
            if kinds[path] in searched:
                within = (k,) * isinstance(self.wrt, tuple) + path
                yield (
                    name + trees.format_path(path),
                    within,
                    leaf,
                    _find_leaf_domain(domain, args[position], path, name),
                )

    def _get_domain(self, k: int, name: str) -> Any:
        """`domain` may be keyed by the arguments' names or positions, or be a tuple in step with `wrt`."""
        domain = self.domain
        if domains.as_domain(domain) is not None:
            return domain
        keys = {*self.positions, *map(self.get_argument_name, self.positions)}
        if isinstance(domain, dict) and domain.keys() <= keys:
            return domain.get(name, domain.get(self.positions[k]))
        if not isinstance(self.wrt, tuple):
            return domain
        if isinstance(domain, dict) or len(domain) != len(self.wrt):
            names = ", ".join(map(self.get_argument_name, self.positions))
            raise InputError(f"domain must have one part for each of {names}, in order or by name")
        return domain[k]


def _find_leaf_domain(domain: Any, tree: Any, path: trees.Path, name: str) -> domains.Domain:
    """The set for one leaf, from a `domain` that follows the argument's structure as far as it likes."""
    if (named := domains.as_domain(domain)) is not None:
        return named
    parts = domain if isinstance(domain, dict) else dict(enumerate(domain))
    children = (trees.branches(tree) or ({},))[0]
    if unknown := [key for key in parts if key not in children] or not path:
        known = f"Its parts are {list(children)}" if children else "Give it one pair of numbers or named set"
        raise InputError(f"domain has parts {unknown}, which {name} does not have. {known}")
    return _find_leaf_domain(
        parts.get(path[0]), children[path[0]], path[1:], name + trees.format_path(path[:1])
    )


def get_parameter_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
