"""The bindings in force at one node of an evaluation: indices, arguments, outcomes and perturbations."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from derivs.expressions import arrays
from derivs.expressions.arrays import Value
from derivs.expressions.reals import mp
from derivs.expressions.tree import Node, is_name

# The step of a difference quotient. Its error, about 1e-21, is far below the tolerance of a comparison.
STEP = mp.mpf(2) ** -70
# Two routes to one quantity differ by rounding, 1e-110. Two perturbations differ by at least STEP², 1e-42.
_SAME_VALUE_ATOL = mp.mpf(10) ** -95

Indices = tuple[int, ...]


@dataclass(eq=False)
class Perturbation:
    """Adds STEP to one entry of a name or an argument, its `owner`, wherever that is read.

    With no owner, it applies to each subexpression whose value is that of `expression`. With no `index`, it
    moves every entry of a name x along its differential dx.
    """

    owner: Hashable
    index: Indices | None
    expression: tuple[Node, Value] | None = None
    through: str | None = None  # if given, the only defined name whose definition it affects
    was_read: bool = False


@dataclass(eq=False)
class Argument:
    """An argument is passed unevaluated, so that x_j in a function's body can become x^{(i)}_j."""

    tree: Node
    scope: "Scope"
    value: Value = None  # replaces `tree` for a variable of integration


@dataclass(eq=False, slots=True)
class Scope:
    """Scopes form a tree that is kept, so that an edited side reuses the values of its unchanged parts."""

    indices: Mapping[str, int] = field(default_factory=dict)
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    outcomes: Mapping[str, Indices] = field(default_factory=dict)  # of random and bound variables
    perturbations: tuple[Perturbation, ...] = ()
    open_calls: frozenset[Hashable] = frozenset()  # the function definitions whose bodies enclose the node
    name_values: dict[Hashable, Value] = field(
        default_factory=dict
    )  # shared by scopes that differ in indices
    cache: dict[int, tuple[Node, Value]] = field(default_factory=dict, init=False)
    children: dict[Hashable, "Scope"] = field(default_factory=dict, init=False)

    def bind_indices(self, indices: Mapping[str, int]) -> "Scope":
        if not indices:
            return self
        key = tuple(indices.items())
        if key not in self.children:
            bindings = (self.arguments, self.outcomes, self.perturbations, self.open_calls, self.name_values)
            self.children[key] = Scope({**self.indices, **indices}, *bindings)
        return self.children[key]

    def bind_outcomes(self, outcomes: Mapping[str, Indices]) -> "Scope":
        key = ("outcomes", *outcomes.items())
        if key not in self.children:
            self.children[key] = Scope(
                self.indices,
                self.arguments,
                {**self.outcomes, **outcomes},
                self.perturbations,
                self.open_calls,
            )
        return self.children[key]

    def bind_arguments(self, arguments: Mapping[str, Argument]) -> "Scope":
        """Parameters shadow the indices of the same name, as the a of π(a) = exp(φ_a) does."""
        if not arguments:
            return self
        indices = {name: value for name, value in self.indices.items() if name not in arguments}
        return Scope(
            indices, {**self.arguments, **arguments}, self.outcomes, self.perturbations, self.open_calls
        )

    def enter_call(self, definition: Hashable) -> "Scope":
        bindings = (self.indices, self.arguments, self.outcomes, self.perturbations)
        return Scope(*bindings, self.open_calls | {definition}, self.name_values)

    def set_perturbations(self, perturbations: tuple[Perturbation, ...]) -> "Scope":
        if perturbations == self.perturbations:
            return self
        if perturbations not in self.children:
            self.children[perturbations] = Scope(
                self.indices, self.arguments, self.outcomes, perturbations, self.open_calls
            )
        return self.children[perturbations]

    def add_perturbation(self, perturbation: Perturbation) -> "Scope":
        key = ("perturbation", perturbation.owner or perturbation, perturbation.index, perturbation.through)
        if key not in self.children:
            self.children[key] = self.set_perturbations((*self.perturbations, perturbation))
        return self.children[key]

    def is_perturbed_expression(self, node: Node) -> bool:
        return any(each.expression and each.expression[0] == node for each in self.perturbations)

    def adjust_value(self, node: Node, value: Value) -> Value:
        """Perturb `value` if a derivative is being taken with respect to an expression that equals it."""
        for perturbation in self.perturbations:
            if perturbation.expression and node.args and not is_name(node):
                target = perturbation.expression[1]
                has_same_shape = arrays.get_shape(target) == arrays.get_shape(value)
                if has_same_shape and arrays.compute_max_norm(target - value) < _SAME_VALUE_ATOL:
                    perturbation.was_read = True
                    value = arrays.perturb_entry(value, perturbation.index or (), STEP)
        return value
