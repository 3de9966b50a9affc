"""Names and their scripts: which letters of a document are indices, and which only label a name."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import zip_longest

from derivs.derivations.document.chains import Chain, Side
from derivs.expressions.printing import to_text
from derivs.expressions.syntax.factors import INCREMENT_PREFIXES, get_signature
from derivs.expressions.syntax.lexicon import BOLD
from derivs.expressions.syntax.parser import parse
from derivs.expressions.syntax.tokens import Token
from derivs.expressions.tree import (
    BINDERS,
    EMPTY,
    Node,
    ParseError,
    get_base,
    get_default_parse,
    is_name,
    list_symbols,
    number,
    rewrite,
    symbol,
    walk,
)

_DENSITY_LETTERS = ("p", "P", "Pr", "q", "π")
_MIN_LABEL_LENGTH = 4  # characters from which a name in a script is a label


@lru_cache(maxsize=4096)
def split_name(name: Node) -> tuple[str, tuple[Node, ...], tuple[Node, ...]]:
    """Return the symbol, the upper indices and the lower indices of `name`."""
    upper: tuple[Node, ...] = ()
    lower: tuple[Node, ...] = ()
    while name.kind != "symbol":
        upper, lower = (
            (name.args[1:] + upper, lower) if name.kind == "sup" else (upper, name.args[1:] + lower)
        )
        name = name.args[0]
    return name.name, upper, lower


def build_name(name: str, upper: Sequence[Node], lower: Sequence[Node]) -> Node:
    node = Node("sup", (symbol(name), *upper)) if upper else symbol(name)
    return Node("sub", (node, *lower)) if lower else node


@lru_cache(maxsize=4096)
def strip_bold(name: str) -> str:
    """Remove the bold mark, which a vector's entries do not carry."""
    return name.replace(BOLD, "")


@lru_cache(maxsize=4096)
def get_family(name: str) -> str:
    """Return the key that a matrix, its rows and its entries share: X, x^{(i)} and x_{ij} are all x."""
    return strip_bold(name).lower()


@lru_cache(maxsize=4096)
def get_shape_key(name: Node, exact: bool = False) -> str:
    """Return the key under which a shape is stored. Indices become dots; with `exact`, numbers are kept."""
    base, upper, lower = split_name(name)
    shown = ["".join(i.name if exact and i.kind == "number" else "·" for i in row) for row in (upper, lower)]
    return base + (f"^({shown[0]})" if upper else "") + (f"_{shown[1]}" if lower else "")


@lru_cache(maxsize=4096)
def get_differential_base(name: str) -> str:
    """Return the x of the name dx, or "" if `name` is not of that form."""
    letters = [character for character in name.partition("_")[0] if not unicodedata.combining(character)]
    return (
        name[1:]
        if len(letters) == 2 and name[0] == "d" and letters[1].isalpha() and name[1] == letters[1]
        else ""
    )


def iterate_uses(tree: Node) -> Iterator[Node]:
    """Yield the names that stand as values, each with its indices, and the `apply` nodes."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if is_name(node):
            yield node
        elif node.kind == "apply":
            yield node
            pending += node.args[1:]
        elif node.kind == "integral":
            pending += [node.args[0], *node.args[2:]]
        elif node.kind in (*BINDERS, "sub", "probability", "expectation", "optimum"):
            pending.append(node.args[0])
        elif node.kind != "opaque":
            pending += node.args


def get_head(use: Node) -> Node:
    """Return the name in a use: f for f'(x)."""
    while use.args and not is_name(use):
        use = use.args[0]
    return use


def get_letter(use: Node) -> str:
    """Return the symbol of a use: "x" for x^{(i)}_j."""
    return get_base(get_head(use)).name


def list_free_indices(tree: Node) -> list[str]:
    """Return the letters in scripts that no sum binds."""
    found = [name for arg in tree.args for name in list_free_indices(arg)]
    if tree.kind in ("sub", "sup"):
        found += [
            name
            for index in tree.args[1:]
            if not index.args or not is_name(index)
            for name in list_symbols(index)
        ]
    if tree.kind in BINDERS:
        found += list_symbols(tree.args[4]) if len(tree.args) > 4 else []
        found = [name for name in found if name != tree.args[1].name]
    return list(dict.fromkeys(found))


@dataclass
class Notation:
    """How a document uses its letters."""

    indices: set[str] = field(default_factory=lambda: set("ijk"))
    summation_indices: set[str] = field(default_factory=set)  # the indices of sums and products
    sizes: set[str] = field(default_factory=set)
    shape_keys: set[str] = field(default_factory=set)  # of all the names that are written
    bounds: set[Node] = field(default_factory=set)  # the names with indices that sums run to
    has_probabilities: bool = False
    parameters: dict[str, tuple[Node, ...]] = field(default_factory=dict)  # of functions of several variables
    transposes_by_t: bool = False
    transposes_by_prime: bool = False  # as in X'X
    primed: set[Node] = field(default_factory=set)  # names of their own, as the x' of k(x, x')
    layered: set[str] = field(default_factory=set)  # names whose bare superscripts count, as in z^l
    rates: set[Node] = field(default_factory=set)  # names raised to a running index, as the γ of γ^t
    by_entry: set[Node] = field(default_factory=set)  # functions that are defined as in σ(z)_i = …

    @property
    def final_indices(self) -> set[str]:
        """The letters that, as an index, mean the last one: the n of x_n and the L of a^L."""
        return (self.sizes | {"L"}) - self.summation_indices - set("ijkt")

    def infer(self, chains: Sequence[Chain]) -> None:
        nodes = [node for chain in chains for side in chain.sides for node in walk(side.tree)]
        for node in nodes:
            if node.kind in BINDERS and node.kind != "integral":
                self.indices.add(node.args[1].name)
                self.summation_indices.add(node.args[1].name)
                self.sizes.update(list_symbols(node.args[3]))
            elif node.kind in ("sub", "sup"):
                self.indices.update(
                    n for i in node.args[1:] if node.kind == "sup" or i.args for n in _list_counters(i)
                )
        scripts = [(get_base(node).name, node.args[1:]) for node in nodes if node.kind == "sub"]
        indexed = {name for name, lower in scripts if any(i.name in self.indices | self.sizes for i in lower)}
        for name, lower in scripts:
            notation = [index.name for index in lower if _is_letter(index.name)]
            if len(notation) == len(lower) <= 2 and (name in indexed or name == "δ" or not name):
                self.indices.update(set(notation) - self.sizes)
        self.indices -= (
            {name for chain in chains for name in _find_stage_labels(chain)}
            - self.summation_indices
            - set("ijk")
        )
        self.indices -= _find_gate_labels(scripts) - self.summation_indices
        self._infer_layers(chains, nodes)
        raised = {n.args[0] for n in nodes if n.kind == "power" and n.args[1].name in self.summation_indices}
        self.rates = raised & set(map(symbol, "αβγλρ"))
        lefts = [chain.sides[0].tree for chain in chains if len(chain.sides) > 1]
        self.by_entry = {left.args[0].args[0] for left in lefts if _is_entry_of_call(left)}
        arguments = [argument for node in nodes if node.kind == "apply" for argument in node.args[1:]]
        self.primed = {node for node in arguments if node.kind == "prime" and node.args[0].kind == "symbol"}
        updated = {chain.sides[0].tree for chain in chains if _is_primed_update(chain)}
        self.primed |= {n for n in updated if n.args[0] not in lefts and Node("prime", (n,)) not in nodes}
        self._infer_transposes(nodes)
        self.has_probabilities = any(map(_suggests_probability, nodes))
        for left in lefts:
            is_function = (
                left.kind == "apply" and len(left.args) > 2 and not any(part.args for part in left.args)
            )
            if is_function and all(
                set(lower) <= set(left.args[1:]) for name, lower in scripts if name == left.args[0].name
            ):
                self.parameters.setdefault(left.args[0].name, left.args[1:])

    def _infer_transposes(self, nodes: Sequence[Node]) -> None:
        self.transposes_by_prime = any(map(_is_primed_square, nodes))
        by_t = [node for node in nodes if node.kind == "power" and node.args[1] == symbol("t")]
        is_factor = any(node.kind == "multiply" and node.args[0] in by_t[:20] for node in nodes)
        self.transposes_by_t = is_factor and nodes.count(symbol("t")) == len(by_t)

    def _infer_layers(self, chains: Sequence[Chain], nodes: Sequence[Node]) -> None:
        variables = {variable for node in nodes if node.kind == "derivative" for variable in node.args[1:]}
        lefts = {chain.sides[0].tree for chain in chains if len(chain.sides) > 1}
        for node in nodes:
            if node.kind == "power" and is_name(node.args[0]) and get_base(node.args[0]).name != "e":
                exponent, counters = node.args[1], _list_counters(node.args[1])
                steps_on = node in lefts and exponent.kind == "add" and counters
                is_quantity = bool(counters) and (
                    node in variables or (node in lefts and node.args[0].kind == "sub")
                )
                if is_quantity or exponent == number(1) or set(counters) & set("lLℓ") or steps_on:
                    self.layered.add(get_base(node.args[0]).name)
                elif counters == ["i"] and not exponent.args and "i" not in list_free_indices(node.args[0]):
                    self.layered.add("?" + get_base(node.args[0]).name)

    def normalize(self, tree: Node) -> Node:
        """Fold labels into names, and put upper indices inside lower ones."""
        return rewrite(tree, self._normalize_node)

    def _normalize_node(self, node: Node) -> Node:
        if _is_entry_of_call(node) and node.args[0].args[0] in self.by_entry:
            (head, *arguments), indices = node.args[0].args, node.args[1:]
            return Node("apply", (self._normalize_node(Node("sub", (head, *indices))), *arguments))
        if node.kind == "prime" and (self.transposes_by_prime or node in self.primed):
            return symbol(to_text(node)) if node in self.primed else Node("transpose", node.args)
        if node.kind == "transpose" and node.args[0] in self.rates and "T" in self.sizes:
            return Node("power", (node.args[0], symbol("T")))
        if node.kind == "apply" and node.args[0].kind == "transpose":
            return Node("multiply", node.args) if len(node.args) == 2 else node
        if node.kind == "apply" and node.args[0].kind == "derivative":  # as in f_x(a, b)
            function, *variables = node.args[0].args
            return Node("derivative", (Node("apply", (function, *node.args[1:])), *variables), "∂")
        if node.kind == "sub" and set(node.args[1:]) <= set(self.parameters.get(node.args[0].name, ())):
            is_index = any(each.name in (*"ijkθ", *self.summation_indices) for each in node.args[1:])
            if node.args[1:] and not is_index:  # as in f_{xy}
                return Node("derivative", node.args, "∂")
        if node.kind in ("sub", "sup") and is_name(node):
            name, upper, lower = split_name(node)
            counted = [self._is_index(index) for index in lower]
            if not all(counted):
                keeps = len(lower) > 1 and (
                    lower[-1].kind == "number" or (counted[-1] and len(lower[0].name) > 1)
                )
                label = "".join(map(to_text, lower[: len(lower) - keeps]))
                name, lower = f"{name}_{strip_bold(label)}", lower[len(lower) - keeps :]
            if len(lower) == 1 and re.fullmatch("[1-9]{2}", lower[0].name):  # w_{12} is an entry of a matrix
                lower = tuple(map(number, lower[0].name))
            self.shape_keys.add(get_shape_key(build_name(name, upper, lower)))
            return build_name(name, upper, lower)
        if node.kind == "power" and node.args[0].kind == "sub" and node.args[0].args[-1].kind == "compare":
            return symbol(to_text(node))  # a data set, as in {x_n, y_n}_{n=1}^N
        if node.kind == "sup":
            return Node("power", node.args[:2])
        if node.kind in BINDERS:
            self.bounds.update(part for part in walk(node.args[3]) if part.args and is_name(part))
        if (
            node.kind == "power"
            and node.args[1] == symbol("t")
            and self.transposes_by_t
            and node.args[0].name != "e"
        ):
            return Node("transpose", node.args[:1])
        if node.kind == "power" and is_name(node.args[0]):
            return self._normalize_power(node)
        if node.kind == "apply" and is_name(node.args[0]) and self.has_probabilities:
            if "KL" in get_letter(node) and [part.kind for part in node.args[1:]] == ["probability"] * 2:
                return _expand_divergence(*node.args[1:])
            if "|" in node.name or get_letter(node).partition("_")[0] in _DENSITY_LETTERS:
                return _normalize_probability(node)
        return node

    def _is_index(self, index: Node) -> bool:
        if index.kind in ("matrix", "opaque", "apply", "compare"):  # as in E_{(w,b)} and x_{1:T}
            return False
        if index.kind != "symbol":  # the hyphen in J_{neg-sample} subtracts nothing
            return index.kind != "subtract" or all(
                len(name) < _MIN_LABEL_LENGTH for name in list_symbols(index)
            )
        return index.name.rstrip("'") in self.indices or index.name in self.indices | self.sizes

    def _normalize_power(self, node: Node) -> Node:
        """z^l and W^1 are indices. x^i and W^2 may be either, so both parses are kept."""
        (name, upper, lower), exponent = split_name(node.args[0]), node.args[1]
        counters = _list_counters(exponent)
        if upper or not (counters or exponent.name.isdigit()):
            return node
        indexed = build_name(name, (exponent,), lower)
        if name in self.layered or "?" + name in self.layered:
            self.shape_keys.add(get_shape_key(indexed))
        if name in self.layered:
            return Node("ambiguous", (indexed, node), f"index {name}") if exponent == number(2) else indexed
        if "?" + name in self.layered and counters:
            return Node("ambiguous", (indexed, node), "upper index")
        return node


def _find_stage_labels(chain: Chain) -> set[str]:
    """Return the a and b of θ_b = θ_a - αd, which label two values of θ."""
    left = chain.sides[0].tree
    if left.kind != "sub" or len(left.args) != 2:
        return set()
    same = [
        n
        for side in chain.sides[:2]
        for n in walk(side.tree)
        if n.kind == "sub" and n.args[0] == left.args[0]
    ]
    notation = {node.args[1].name for node in same if len(node.args) == 2 and _is_letter(node.args[1].name)}
    return notation if len(notation) > 1 else set()


def _find_gate_labels(scripts: Sequence[tuple[str, Sequence[Node]]]) -> set[str]:
    """Return the f, i and o of W_f, W_i and W_o, in a document where f_t, i_t and o_t are quantities."""
    quantities = {strip_bold(name) for name, _ in scripts if name}
    labels: dict[str, set[str]] = {}
    for name, lower in scripts:
        labels.setdefault(name, set()).update(
            quantities.intersection(index.name for index in lower if len(lower) == 1)
        )
    found = {label for some in labels.values() if len(some) > 1 for label in some}
    return found - {
        index.name
        for name, lower in scripts
        if strip_bold(name) in found or len(lower) > 1
        for index in lower
    }


def _is_primed_update(chain: Chain) -> bool:
    """Whether this has the form of w' = w + …."""
    left, right = chain.sides[0].tree, get_default_parse(chain.sides[:2][-1].tree)
    return (
        right.kind in ("add", "subtract") and is_name(right.args[0]) and left == Node("prime", right.args[:1])
    )


def _is_primed_square(node: Node) -> bool:
    """Whether a product ends in X'X."""
    if node.kind != "multiply" or not node.args[1].name.isupper() or node.args[1].args:
        return False
    left, right = node.args
    return Node("prime", (right,)) == (left.args[1] if left.kind == "multiply" else left)


def _is_entry_of_call(node: Node) -> bool:
    return node.kind == "sub" and node.args[0].kind == "apply" and node.args[0].args[0].kind == "symbol"


def _is_letter(name: str) -> bool:
    return len(name) == 1 and (name == "ℓ" or (name.isascii() and name.isalpha()))


def _list_counters(index: Node) -> list[str]:
    """Return the letter in an index of the form l or l±1."""
    if index.kind in ("add", "subtract") and index.args[1].kind == "number":
        index = index.args[0]
    return [index.name] if index.kind == "symbol" and len(index.name) == 1 else []


def _normalize_probability(node: Node) -> Node:
    """p(x), p(y|x) and p(y=1|x) are three functions. Name each by what it is a probability of."""
    head, *arguments = node.args
    shown, kept = [], []
    for argument, separator in zip(arguments, [*node.name, ""], strict=True):
        subject, value = argument.args if argument.kind == "compare" else (argument, argument)
        label = strip_bold(get_base(subject).name) if is_name(subject) else "·"
        fixed = not list_symbols(value)
        shown.append(label + (f"={to_text(value)}" if fixed else "") + separator)
        kept += [] if fixed else [value]
    name, upper, lower = split_name(head)
    title = "".join(shown).partition(";")[0] if len(shown) > 1 or not kept else ""
    call = Node("apply", (build_name(f"{name}⟨{title}⟩" if title else name, upper, lower), *kept))
    return Node("probability", (call, *arguments), node.name)


def list_event_values(density: Node) -> list[Node]:
    """Return the x and y of p(x, Y = y | z)."""
    count = len(density.name) - len(density.name.lstrip(",")) + 1
    return [event.args[1] if event.kind == "compare" else event for event in density.args[1 : count + 1]]


def _expand_divergence(first: Node, second: Node) -> Node:
    variables = Node("row", tuple(symbol(get_letter(value)) for value in list_event_values(first)))
    log_ratio = Node("call", (Node("divide", (first, second)),), "log")
    return Node("expectation", (log_ratio, variables, first, Node("row")), "E")


def _suggests_probability(node: Node) -> bool:
    if node.kind == "apply":
        return (
            "|" in node.name or ";" in node.name or any(argument.kind == "compare" for argument in node.args)
        )
    return node.kind == "expectation" or (node.kind in ("integral", "sum") and node.args[2] == EMPTY)


def parse_sides(chains: Sequence[Chain]) -> tuple[set[str], set[str]]:
    """Parse every side twice. The first pass finds which names are functions and which are variables."""
    sides = [side for chain in chains for side in chain.sides if side.tokens]
    given = {sign for sign in INCREMENT_PREFIXES if any(_stands_alone(sign, side.tokens) for side in sides)}
    for side in sides:
        _parse_side(side, set(), given)
    functions: set[str] = set()
    variables = set(given)
    for chain in chains:
        for k, side in enumerate(chain.sides):
            functions.update(_iterate_called(side.tree))
            variables.update(_iterate_bare_names(side.tree) if k or side.tree.args else ())
    variables -= {"d"} - given
    for side in sides:
        if any(token.kind == "group" for token in side.tokens):
            _parse_side(side, functions, variables)
    return functions, variables


def _stands_alone(sign: str, tokens: Sequence[Token]) -> bool:
    """Whether δ or d is a quantity here. If it only ever stands before a name, δx is one name."""
    return any(
        (
            token.text == sign
            and not (
                after
                and (
                    after.kind in ("name", "function")
                    or after.is_sign("_")
                    or (sign == "d" and after.kind == "group")
                )
            )
        )
        or _stands_alone(sign, token.items)
        for before, token, after in zip_longest([None, *tokens[:-1]], tokens, tokens[1:])
        if token and not (before and before.is_sign("^", "_"))
    )


def _parse_side(side: Side, functions: set[str], variables: set[str]) -> None:
    try:
        side.tree, side.error = parse(side.tokens, functions, variables), ""
    except ParseError as error:
        side.tree, side.error = EMPTY, str(error)


def _iterate_called(tree: Node) -> Iterator[str]:
    for node in walk(tree):
        if node.kind == "apply" and (len(node.args) > 2 or is_name(node.args[1]) or node.args[1].name == "·"):
            yield get_signature(get_head(node))


def _iterate_bare_names(tree: Node) -> Iterator[str]:
    """Yield the names used as values. One before a bracket or under a derivative sign is no evidence."""
    pending = [get_default_parse(tree)]
    while pending:
        node = pending.pop()
        args = list(node.args)
        if is_name(node):
            yield get_signature(node)
            continue
        if node.kind == "multiply" and not node.name and not is_name(args[1]):
            if args[0].kind == "multiply":
                args = [args[0].args[1], args[0].args[0], args[1]]
            args = args[is_name(args[0]) :]
        elif node.kind == "apply" or (node.kind in ("derivative", "prime") and is_name(args[0])):
            args = args[1:]
        pending += args
