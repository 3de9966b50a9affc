"""Split the formulas of a document into chains, A = B = C, which may continue over rows and formulas."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from derivs.derivations.document.scanner import ScannedText, Span
from derivs.expressions.syntax import lexicon
from derivs.expressions.syntax.groups import SET, tokenize
from derivs.expressions.syntax.tokens import Token, flatten_tokens
from derivs.expressions.tree import EMPTY, Node, ParseError

_SOFT_BREAKS = ("&", "\\\\", r"\quad")
_BREAKS = (*_SOFT_BREAKS, ",", ";", ".", ":", "⇒", "∀", "?")
_INFIX = ("+", "-", "/", *lexicon.PRODUCT_SIGNS)
MAX_CONTEXT_LENGTH = 240  # characters of prose kept on each side of a chain: about two sentences


@dataclass(eq=False)
class Side:
    """One expression in a chain, and the relation before it. `warning` says why it may be split wrongly."""

    relation: str
    offset: int
    formula: int  # where the formula that holds the relation starts
    tokens: list[Token] = field(default_factory=list)
    tree: Node = EMPTY
    error: str = ""
    warning: str = ""


@dataclass(eq=False)
class Chain:
    sides: list[Side]
    before: str  # the prose since the last chain
    after: str = ""  # the prose up to the next
    stands_alone: bool = False  # whether its formula starts a line
    number: int = 0  # its index among the document's chains
    is_in_comment: bool = False  # whether it is written in a comment

    @property
    def offset(self) -> int:
        return self.sides[0].offset


def read_chains(text: ScannedText) -> list[Chain]:
    builder = ChainBuilder()
    end = 0
    for formula in text.formulas:
        prose = text.prose[end : formula.start]
        builder.add_formula(
            formula,
            text,
            prose,
            stands_alone=not prose.rpartition("\n")[2].strip() and ("\n" in prose or not end),
        )
        end = formula.end
    builder.add_prose(text.prose[end:])
    return builder.chains


class ChainBuilder:
    """Takes formulas in order. A break ends a chain unless a relation or an operator spans it."""

    def __init__(self) -> None:
        self.chains: list[Chain] = []
        self.open: Chain | None = None
        self.gap: list[Token] = []  # the breaks and words since the last piece of maths
        self.formula = 0
        self.stands_alone = False
        self.is_in_remark = False  # whether the row so far is words, as in `& note that x_i …`

    def add_prose(self, prose: str) -> None:
        self.gap.append(Token("text", prose, 0) if re.search(r"\w", prose) else Token("sign", "\n", 0))
        if self.open and not self.open.after:
            self.open.after = self._get_gap_text()[:MAX_CONTEXT_LENGTH] or prose[:MAX_CONTEXT_LENGTH]

    def add_formula(self, formula: Span, text: ScannedText, prose: str, stands_alone: bool) -> None:
        self.add_prose(prose)
        self.formula, self.stands_alone, self.is_in_remark = formula.start, stands_alone, False
        try:
            tokens = tokenize(_unescape_entities(formula.content), formula.offset, text.words)
        except ParseError as error:
            self._add_parse_error(formula, str(error))
            return
        tokens_run: list[Token] = []
        for token in [*_lift_nested_equations(tokens), None]:
            if token and token.kind != "text" and not token.is_sign(*_BREAKS):
                tokens_run.append(token)
                continue
            if tokens_run:
                self._add_tokens(tokens_run)
            tokens_run = []
            if token:
                self.is_in_remark = (token.kind == "text" and self._follows_alignment()) or (
                    self.is_in_remark and token.text != "\\\\"
                )
                self.gap.append(token)

    def _follows_alignment(self) -> bool:
        return self.is_in_remark or any(token.is_sign("&") for token in self.gap[-1:])

    def _add_parse_error(self, formula: Span, error: str) -> None:
        equals = formula.content.find("=")
        sides = [Side("", formula.offset, formula.start, error=error)]
        sides += [Side("=", formula.offset + equals, formula.start, error=error)] if equals >= 0 else []
        self._start_chain(sides)
        self.gap = []

    def _get_gap_text(self) -> str:
        return " ".join(token.text for token in self.gap if token.text not in _SOFT_BREAKS)

    def _start_chain(self, sides: list[Side]) -> Chain:
        if self.open and not self.open.after.strip():
            self.open.after = self._get_gap_text()[:MAX_CONTEXT_LENGTH]
        self.open = Chain(sides, self._get_gap_text()[-MAX_CONTEXT_LENGTH:], stands_alone=self.stands_alone)
        self.chains.append(self.open)
        return self.open

    def _add_tokens(self, tokens_run: list[Token]) -> None:
        if tokens_run[-1].is_sign("|", "∣") and len(tokens_run) > 1:  # a bar before a remark on the step
            tokens_run = tokens_run[:-1]
        warning = ""
        if _is_relation(tokens_run[0]) and self.open:
            chain, warning = self._find_continued_chain()
            self.open, chain.after = chain, ""
        elif self.open and self._is_continuation(self.open.sides[-1], tokens_run):
            chain = self.open
            if chain.sides[-1].tokens:
                chain.sides[-1].tokens += [token for token in self.gap if token.kind == "text"]
        else:
            self._warn_of_fragment(tokens_run)
            comma = self._warn_of_comma(tokens_run[0])
            chain = self._start_chain([Side("", tokens_run[0].offset, self.formula, warning=comma)])
        for token in tokens_run:
            if not _is_relation(token):
                chain.sides[-1].tokens.append(token)
            elif chain.sides[-1].tokens or len(chain.sides) == 1 or chain.sides[-1].error:
                chain.sides.append(Side(token.text, token.offset, self.formula, warning=warning))
                warning = ""
            elif token.text == chain.sides[-1].relation:  # repeated after a row break or a remark
                chain.sides[-1].offset = token.offset
        self.gap = []

    def _find_continued_chain(self) -> tuple[Chain, str]:
        """Return the chain that a leading = continues, and a warning if another has come between."""
        assert self.open
        if len(self.open.sides) > 1 and not self.open.sides[-1].tokens:
            return self.open, ""
        in_remark = len(self.open.sides) == 1 and self.is_in_remark and any(t.is_sign("&") for t in self.gap)
        if not in_remark and not any(token.kind == "text" for token in self.gap):
            return self.open, ""
        warning = "it is not clear which formula this = continues. Repeat the left side"
        between = "=" in self._get_gap_text()
        for chain in self.chains[:-9:-1]:
            if chain.stands_alone and (len(chain.sides) > 1 or (chain is self.open and not in_remark)):
                return chain, warning if between else ""
            between = between or len(chain.sides) > 1 or "=" in chain.before
        recent = next((chain for chain in self.chains[:-9:-1] if len(chain.sides) > 1), self.open)
        return recent, warning if "=" in self._get_gap_text() or recent is not self.open else ""

    def _is_continuation(self, side: Side, tokens_run: list[Token]) -> bool:
        """Whether the tokens continue the expression of `side`."""
        in_prose = any(token.kind == "text" and not token.offset for token in self.gap)
        awaits_operand = (
            len(side.tokens) > 2
            and side.tokens[-3].is_sign(*lexicon.OPERATORS)
            and side.tokens[-2].is_sign("_", "^")
        )
        if (
            not side.tokens
            or awaits_operand
            or (side.tokens[-1].is_sign(*_INFIX) and not side.tokens[-2:][0].is_sign("^"))
        ):
            return not in_prose and not side.error
        if in_prose or any(token.is_sign(",", ";", ".", ":", "⇒") for token in self.gap):
            return False
        is_indented = self.gap[-1].is_sign("&", r"\quad") and not any(t.is_sign("\n") for t in self.gap)
        is_new_equation = tokens_run[0].is_sign("-") and (
            any(map(_is_relation, tokens_run)) or not is_indented
        )
        return tokens_run[0].is_sign(*_INFIX) and not is_new_equation

    def _warn_of_fragment(self, tokens_run: list[Token]) -> None:
        """Maths that follows a mere space, comma or colon may be part of the side before it."""
        soft = all(token.is_sign(*_SOFT_BREAKS, ",", ":") for token in self.gap)
        is_remark = len(tokens_run) == 1 and (
            tokens_run[0].kind == "name" or all(t.kind != "name" for t in flatten_tokens(tokens_run))
        )
        is_left_side = self.gap[-1].text == "\\\\" if self.gap else False
        if self.open and soft and not (is_remark or is_left_side or any(map(_is_relation, tokens_run))):
            side = self.open.sides[-1]
            side.warning = "the maths after this side may be part of it. Join them with an operator"

    def _warn_of_comma(self, token: Token) -> str:
        """A comma between digits may belong to one number, as in 1,000 and 0,5."""
        before = self.open.sides[-1].tokens[-1:] if self.open else []
        if not (self.open and before and before[0].kind == token.kind == "number"):
            return ""
        if token.offset == before[0].offset + len(before[0].text) + 1 and self.gap[-1].is_sign(","):
            self.open.sides[-1].warning = "a comma stands between digits. Write numbers as 1000 and 0.5"
        return self.open.sides[-1].warning


def _is_relation(token: Token) -> bool:
    return token.kind == "sign" and (token.text in lexicon.RELATIONS or token.text == "≐")


def _unescape_entities(content: str) -> str:
    """Undo, at the same length, the escapes that Markdown and HTML force on a formula."""
    for entity, sign in (("&amp;", "&"), ("&lt;", "<"), ("&gt;", ">"), ("&nbsp;", ""), ("<br>", "")):
        content = content.replace(entity, sign.ljust(len(entity)))
    return content


def _lift_nested_equations(tokens: Sequence[Token]) -> Iterator[Token]:
    """Lift out the equations of a braced system, and asides in brackets such as (j = 0, 1, …, n)."""
    previous = Token("sign", ",", 0)
    for token in tokens:
        relations = [item.text for item in token.items if _is_relation(item)]
        starts = previous.is_sign(*_BREAKS) or previous.kind == "text"
        is_argument = previous.text in ("p", "P", "Pr", "q", "1", "𝟙", "I", "δ", "_", "^", "𝔼", "E")
        is_aside = token.is_group("(") and not is_argument and not _is_relation(previous)
        has_words = any(item.kind == "text" for item in token.items)
        if token.is_group("(", "[", "{", SET) and _is_remark(token, previous):
            yield Token("text", " ".join(item.text for item in flatten_tokens([token])), token.offset)
        elif (relations and starts and token.is_group("cases", "{", SET, ".", "matrix")) or (
            is_aside and (has_words or relations) and not any(item.is_sign("|", "∣") for item in token.items)
        ):
            yield from [token._replace(kind="sign", text=",", items=()), *token.items]
            yield token._replace(kind="sign", text=",", items=())
        else:
            yield token
        previous = token


def _is_remark(group: Token, previous: Token) -> bool:
    """Whether brackets hold a remark on the step, as in = {product rule} =, and no argument or script."""
    tokens = list(flatten_tokens([group]))
    is_detached = _is_relation(previous) or previous.is_sign(*_BREAKS) or previous.kind == "text"
    is_word = len(tokens) == 1 and len(tokens[0].text) > 3 and group.text != "{"
    return is_detached and (is_word or all(token.kind == "text" for token in tokens))
