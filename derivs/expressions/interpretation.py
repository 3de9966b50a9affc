"""An interpretation resolves each ambiguity one way. Evaluation queries it, which reveals the ambiguities."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")


class EvaluationError(Exception):
    """A formula has no value under an interpretation."""


class InterpretationError(EvaluationError):
    """The formula is ill-formed under this interpretation. Another interpretation may be valid."""


class ShapeMismatchError(InterpretationError):
    """The shapes of two operands are incompatible."""


class UnsupportedError(EvaluationError):
    """The formula may be well-formed, but uses notation that cannot be evaluated."""


@dataclass
class Interpretation:
    """`choices` maps an ambiguity to the index of its option. All others take option 0, the default."""

    choices: dict[Hashable, int] = field(default_factory=dict)
    option_counts: dict[Hashable, int] = field(default_factory=dict)  # of each ambiguity encountered
    fallbacks: set[Hashable] = field(default_factory=set)

    def choose(self, ambiguity: Hashable, options: Sequence[T], is_fallback: bool = False) -> T:
        """With `is_fallback`, the other options are plausible only if the default has a shape mismatch."""
        if len(options) == 1:
            return options[0]
        self.option_counts.setdefault(ambiguity, len(options))
        if is_fallback:
            self.fallbacks.add(ambiguity)
        return options[min(self.choices.get(ambiguity, 0), len(options) - 1)]

    def choose_flag(self, ambiguity: Hashable, default: bool, is_fallback: bool = False) -> bool:
        return self.choose(ambiguity, (default, not default), is_fallback)

    def get_used_choices(self) -> dict[Hashable, int]:
        return {key: option for key, option in self.choices.items() if key in self.option_counts}

    def iterate_neighbors(self, shapes_match: bool) -> Iterator["Interpretation"]:
        """Yield the interpretations with one more non-default choice. If `shapes_match`, ranks come last."""
        ambiguities = [key for key in self.option_counts if key not in self.choices]
        if shapes_match:
            ambiguities = [key for key in ambiguities if key not in self.fallbacks]
            ambiguities.sort(key=lambda key: type(key) is tuple and key[0] == "rank")
        else:
            ambiguities.reverse()  # the cause of a mismatch is most likely among the last choices
        for option in range(1, max(self.option_counts.values(), default=0)):
            for key in ambiguities:
                if option < self.option_counts[key]:
                    yield Interpretation(self.choices | {key: option})
