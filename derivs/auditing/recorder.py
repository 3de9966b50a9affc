"""Select the calls to record, and store them within a memory limit."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from derivs.auditing.rule import Rule

if TYPE_CHECKING:
    from derivs.auditing.replay import Replay

# These three bound the number of checks of a rule. They are a budget, not derived from an error model.
MAX_SIGNATURE_COUNT = 8  # for each rule
MAX_VARIANT_COUNT = 3  # distinct shapes, and distinct constants, for each signature
MAX_RECENT_COUNT = 3  # sampled later calls, for each signature
# The sampled calls are numbers 1, 2, 4, 7, 11, 17, ... Powers of two would alias with the number of layers.
SAMPLING_GROWTH = 1.5
MAX_COTANGENT_BYTES = 2**16  # Cotangents arrive after the memory is allotted, so only small ones are kept.

# By the index of each float output that the program differentiates: its cotangent, or None if not kept.
Cotangents = dict[int, Any]

_FLAG_TYPES = (bool, str, type(None))
_NUMBER_TYPES = (int, float, complex)


class CallKey(NamedTuple):
    """What distinguishes calls. `signature` holds dtypes, ranks, flags and the differentiated arrays."""

    signature: Hashable
    shapes: Hashable
    constants: Hashable


def make_call_key(arrays: list[tuple[Any, Any, bool]], constants: list[Any]) -> CallKey:
    """`arrays` holds (dtype, shape, is differentiated) of each array, and `constants` the other leaves."""
    return CallKey(
        (
            *[(dtype, len(shape), is_differentiated) for dtype, shape, is_differentiated in arrays],
            *[value for value in constants if type(value) in _FLAG_TYPES],
        ),
        tuple([shape for _, shape, _ in arrays]),
        tuple([value if type(value) in _NUMBER_TYPES else id(value) for value in constants]),
    )


@dataclass(frozen=True)
class Recording:
    """One call. The backward pass fills `cotangents` later."""

    load_replay: Callable[[], "Replay"]
    caller: str
    byte_count: int
    cotangents: Cotangents


class UnrecordableError(Exception):
    """The arguments of a call cannot be stored. The message completes "Not recorded: "."""


@dataclass
class SignatureLog:
    """The first call with each new shape or constant, and the latest of a geometric sample of all calls."""

    first: list[Recording] = field(default_factory=list)
    recent: deque[Recording] = field(default_factory=deque)
    shapes: set[Hashable] = field(default_factory=set)
    constants: set[Hashable] = field(default_factory=set)
    call_count: int = 1
    next_sample: int = 0

    def is_new_variant(self, key: CallKey) -> bool:
        return (len(self.shapes) < MAX_VARIANT_COUNT and key.shapes not in self.shapes) or (
            len(self.constants) < MAX_VARIANT_COUNT and key.constants not in self.constants
        )

    def mark_sampled(self, key: CallKey) -> None:
        for seen, value in ((self.shapes, key.shapes), (self.constants, key.constants)):
            if len(seen) < MAX_VARIANT_COUNT:
                seen.add(value)
        self.next_sample = int(self.call_count * SAMPLING_GROWTH) + 1

    def get_recordings(self) -> list[Recording]:
        return [*self.first, *self.recent]


@dataclass
class RuleLog:
    """`omissions` says why calls were not recorded. It decides the result if there is no recording."""

    signatures: dict[Hashable, SignatureLog] = field(default_factory=dict)
    callers: dict[str, None] = field(default_factory=dict)  # an ordered set
    omissions: dict[str, None] = field(default_factory=dict)


class Recorder:
    """Receives calls from the interceptors, in any thread."""

    def __init__(self, memory_limit: int, is_ignored: Callable[[Rule], bool]) -> None:
        self.logs: dict[Rule, RuleLog] = {}
        self.byte_count = 0
        self.is_open = True
        self.is_ignored = is_ignored
        self._memory_limit = memory_limit
        self._lock = threading.RLock()

    def register_rule(self, rule: Rule, caller: str, omission: str | None = None) -> RuleLog:
        """List the rule in the results, whether or not a call of it is recorded."""
        log = self.logs.setdefault(rule, RuleLog())
        log.callers[caller] = None
        if omission:
            log.omissions[omission] = None
        return log

    def count_call(self, rule: Rule, key: CallKey) -> bool:
        """Count a call, and return whether to pass it to `record_call`. This runs at every call."""
        if not self.is_open:
            return False
        log = self.logs.get(rule)
        if log is None:
            return True
        signature_log = log.signatures.get(key.signature)
        if signature_log is None:
            if len(log.signatures) < MAX_SIGNATURE_COUNT:
                return True
            log.omissions[f"it was called with more than {MAX_SIGNATURE_COUNT} signatures"] = None
            return False
        signature_log.call_count += 1
        return signature_log.call_count >= signature_log.next_sample or signature_log.is_new_variant(key)

    def record_call(
        self,
        rule: Rule,
        key: CallKey,
        caller: str,
        byte_count: int,
        copy_call: Callable[[], Callable[[], "Replay"]],
        cotangents: Cotangents,
    ) -> None:
        """Store the call if it fits. `copy_call` copies its arguments, and returns their loader."""
        with self._lock:
            log = self.register_rule(rule, caller)
            signature_log = log.signatures.setdefault(key.signature, SignatureLog())
            is_first = signature_log.is_new_variant(key) or not signature_log.first
            signature_log.mark_sampled(key)
            if self.is_ignored(rule):
                return
            is_replacement = not is_first and len(signature_log.recent) == MAX_RECENT_COUNT
            released = signature_log.recent[0].byte_count if is_replacement else 0
            # Half of the memory is reserved, so that frequent rules cannot displace those that run later.
            limit = self._memory_limit // 2 if signature_log.first else self._memory_limit
            if self.byte_count - released + byte_count > limit:
                if not signature_log.first:
                    reason = (
                        f"{byte_count:,} bytes of arguments exceed what is left of memory_limit={limit:,}"
                    )
                    log.omissions[reason] = None
                return
            try:
                recording = Recording(copy_call(), caller, byte_count, cotangents)
            except Exception as error:  # The program must continue, whatever its arguments are.
                is_explained = isinstance(error, UnrecordableError)
                reason = (
                    str(error) if is_explained else f"copying its arguments raised {type(error).__name__}"
                )
                log.omissions[reason] = None
                return
            if is_replacement:
                signature_log.recent.popleft()
            (signature_log.first if is_first else signature_log.recent).append(recording)
            self.byte_count += byte_count - released
