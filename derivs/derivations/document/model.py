"""A document as the proofreader sees it: chains, definitions, declarations and conventions."""

import os
import re
from dataclasses import dataclass

from derivs.derivations.document import keywords
from derivs.derivations.document.chains import Chain, read_chains
from derivs.derivations.document.comments import make_comment_error, read_comments
from derivs.derivations.document.declarations import Declarations
from derivs.derivations.document.definitions import Definitions, list_parse_errors
from derivs.derivations.document.notation import Notation, parse_sides
from derivs.derivations.document.scanner import ScannedText, Span
from derivs.derivations.sources.loading import LoadedText, load_text
from derivs.derivations.sources.macros import expand_macros
from derivs.errors import InputError
from derivs.expressions.syntax.groups import tokenize
from derivs.expressions.syntax.parser import parse
from derivs.expressions.tree import Node, ParseError, get_default_parse, is_name

# E(X) is an expectation in a document that mentions those, unless E is differentiated as an error function.
_PLAIN_EXPECTATION = re.compile(
    r"(?:\\mathrm\{|\\text\{|\\operatorname\{|(?<![A-Za-z\\{]))E\}?(?=\s*(?:\\left|\\[Bb]igg?l?)?\()"
)
_DIFFERENTIATED_E = re.compile(r"(\\partial|\\nabla(_\S+)?|\bd)\s*(\\\w+)?\{?E\b")


@dataclass
class Document:
    loaded: LoadedText
    text: ScannedText
    chains: list[Chain]
    notation: Notation
    declared: Declarations
    defined: Definitions
    conventions: set[str]
    marks: list[tuple[str, Span]]
    functions: set[str]
    variables: set[str]

    def parse_formula(self, formula: str) -> Node:
        """Parse a formula from outside the document, in the document's notation."""
        tokens = tokenize(
            expand_macros(formula.strip().strip("$"), self.loaded.macros), words=self.text.words
        )
        tree = parse(tokens, self.functions, self.variables)
        if errors := list_parse_errors(tree):
            raise ParseError(errors[0])
        return self.notation.normalize(tree)


def read_document(path: str | os.PathLike[str]) -> Document:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"give the document by its path, not as {type(path).__name__}")
    loaded = load_text(os.fspath(path))
    text = ScannedText(loaded)
    comments = read_comments(text)
    stated = keywords.find_keywords(keywords.CONVENTIONS, keywords.normalize_prose(text.prose))
    conventions = comments.conventions | {name for _, name in stated}
    if "expectation" in conventions and not _DIFFERENTIATED_E.search(text.text):
        text.formulas = [span._replace(content=_mark_expectations(span.content)) for span in text.formulas]
    chains = sorted(read_chains(text) + comments.chains, key=lambda chain: chain.offset)
    functions, variables = parse_sides(chains)
    notation = Notation()
    notation.infer(chains)
    for number, chain in enumerate(chains):
        chain.number = number
        for side in (side for side in chain.sides if side.relation != "∈"):
            side.tree = notation.normalize(side.tree)
            if chain.is_in_comment and (error := [side.error, *list_parse_errors(side.tree)][-1]):
                raise make_comment_error(text, side.offset, error)
    declared = Declarations()
    declared.read(chains, text.prose)
    for chain, words in comments.words:
        tree = chain.sides[0].tree
        name = tree.args[0] if tree.kind == "apply" else tree
        if words and not is_name(name):
            raise make_comment_error(text, chain.offset, "a name is expected before the colon")
        if words:
            declared.declare(name, words, chain.offset)
    notation.sizes |= declared.sizes
    text.start_chapters(declared.inputs.list_offsets())
    defined = Definitions(text, notation, declared.inputs)
    defined.read(chains)
    if any(map(_shows_denominator_layout, chains)):
        conventions.add("denominator layout")
    if any(re.search(r"log(?![_\d])", formula.content) for formula in text.formulas):
        conventions.add("bare log")
    return Document(
        loaded, text, chains, notation, declared, defined, conventions, comments.marks, functions, variables
    )


def _mark_expectations(formula: str) -> str:
    return _PLAIN_EXPECTATION.sub(lambda match: "𝔼".ljust(len(match[0])), formula)


def _shows_denominator_layout(chain: Chain) -> bool:
    """Whether `chain` starts as (∇_A f)_ij = ∂f/∂A_ij does, or says that ∇_A has the shape of A."""
    if any(token.is_sign("∇") for token in chain.sides[0].tokens) and keywords.SAME_SHAPE.match(chain.after):
        return True
    left, right = chain.sides[0].tree, get_default_parse(chain.sides[:2][-1].tree)
    is_entry = (
        left.kind == "sub" and len(left.args) == 3 and get_default_parse(left.args[0]).kind == "derivative"
    )
    return is_entry and right.kind == "derivative" and right.args[1].args[1:] == left.args[1:]
