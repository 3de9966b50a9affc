"""Nest flat tokens: pair the brackets, fold fonts and accents into names, and drop layout commands."""

import re
import unicodedata
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, pairwise

from derivs.expressions.syntax import lexicon
from derivs.expressions.syntax.tokens import COMPOUND, MAX_NESTING, Token, flatten_tokens, scan_tokens
from derivs.expressions.syntax.words import split_letters
from derivs.expressions.tree import ParseError, ParseLimitError

_CLOSERS = {")": "([", "]": "([", "}": "{", r"\}": "❴", "⟩": "⟨"}
_ENVIRONMENT = re.compile(r"\\(begin|end)\s*\{(\w*)\*?\}")
# A space of about a \quad or more, which may part two equations.
_WIDE = re.compile(r"([1-9][\d.]*|0?\.[4-9]\d*)(in|cm)|[1-9][\d.]*em|[1-9]\d[\d.]*(pt|mm)")
_BARS = ("|", "‖")
_LETTERS_AS_OPERATORS = {"Σ": "∑", "Π": "∏"}
SET = "❴"  # the opener of a group in visible braces


def tokenize(text: str, offset: int = 0, words: Collection[str] = ()) -> list[Token]:
    """Return the nested tokens of a formula. `words` are runs of letters to keep as one name."""
    flat = _canonicalize_tokens(_unwrap_delimiters(scan_tokens(text, offset)))
    return list(_normalize_tokens(_nest_groups(flat), words))


def _unwrap_delimiters(tokens: list[Token]) -> Iterator[Token]:
    """Drop the braces that converters put round one bracket or operator, as in `(1+x{)}^2`."""
    skip: set[int] = set()
    for k in range(1, len(tokens) - 1):
        alone = tokens[k - 1].text == "{" and tokens[k + 1].text == "}"
        if alone and tokens[k].text in ("(", ")", "[", "]", "|", r"\|", r"\sum", r"\prod", r"\nabla", "="):
            skip |= {k - 1, k + 1}
    return (token for k, token in enumerate(tokens) if k not in skip)


def _canonicalize_tokens(tokens: Iterator[Token]) -> Iterator[Token]:
    for token in tokens:
        command = token.text[1:] if token.text.startswith("\\") else ""
        if token.kind != "sign":
            yield token
        elif command in lexicon.GREEK or command in ("ell", "Pr"):
            yield token._replace(
                kind="name", text=lexicon.GREEK.get(command, "ℓ" if command == "ell" else "P")
            )
        elif command in lexicon.FUNCTIONS and token.text not in lexicon.SIGNS:
            yield token._replace(kind="function", text=lexicon.FUNCTIONS[command])
        elif command in ("arg", "argmin", "argmax", "inf", "sup", "Var", "Cov"):
            yield token._replace(kind="name", text=command)
        elif command in ("R", "reals"):
            yield token._replace(kind="name", text="ℝ")
        elif token.text not in lexicon.INVISIBLE:
            yield token._replace(text=lexicon.SIGNS.get(token.text, token.text))


def _nest_groups(tokens: Iterator[Token]) -> list[Token]:
    """Pair the brackets. One that has no partner stays a sign, and affects only its own side."""
    stack: list[tuple[Token, list[Token]]] = [(Token("sign", "", 0), [])]

    def discard_opener() -> None:
        opener, items = stack.pop()
        stack[-1][1].extend([opener, *items])

    def close_group(openers: Collection[str], force: bool) -> bool:
        while force and stack[-1][0].text not in openers and any(o.text in openers for o, _ in stack[1:]):
            discard_opener()
        if len(stack) == 1 or stack[-1][0].text not in openers:
            return False
        opener, items = stack.pop()
        stack[-1][1].append(Token("group", opener.text, opener.offset, tuple(items)))
        return True

    for token, role in _classify_delimiters(tokens):
        if role == "open":
            stack.append((token, []))
            if len(stack) > MAX_NESTING:
                raise ParseLimitError(
                    f"brackets nest deeper than the limit of {MAX_NESTING}. Name the inner parts"
                )
        elif role == "end":
            close_group([token.text], force=True)
        elif role == "right":
            if not close_group(["(", "[", SET, "⟨", ".", *_BARS], force=False) and token.text != ".":
                stack[-1][1].append(token)
        elif role != "close" or not close_group(list(_CLOSERS[token.text]), force=token.text == "}"):
            stack[-1][1].append(token)
    while len(stack) > 1:
        discard_opener()
    return stack[0][1]


def _classify_delimiters(tokens: Iterator[Token]) -> Iterator[tuple[Token, str]]:
    side = ""
    for token in tokens:
        text = SET if token.text == r"\{" else token.text
        if text in (r"\left", r"\right"):
            side = text
            continue
        if environment := _ENVIRONMENT.fullmatch(text):
            yield token._replace(text="\\" + environment[2]), "open" if environment[1] == "begin" else "end"
        elif side == r"\right":
            yield token, "right"
        elif side or text in ("(", "[", "{", SET, "⟨"):
            yield token._replace(text=text), "open"
        else:
            yield token, "close" if text in _CLOSERS else ""
        side = ""


def _normalize_tokens(
    items: Sequence[Token], words: Collection[str], is_braced: bool = False
) -> tuple[Token, ...]:
    if sum(token.is_sign(r"\over") for token in items) > 1:
        raise ParseError(r"two `\over` share one pair of braces. Use \frac")
    pending = deque(items)
    output: list[Token] = []
    while pending:
        token = pending.popleft()
        if token.kind == "letters":
            is_transposed = (
                bool(output) and output[-1].is_sign("^") and token.text[0] == "T"
            )  # as in X^Terror
            output.extend(split_letters(token._replace(text="T") if is_transposed else token, words))
            if is_transposed and token.text[1:]:
                pending.appendleft(Token("letters", token.text[1:], token.offset + 1))
        elif token.is_sign(".") and output and output[-1].kind == "function":
            continue  # Julia's broadcasting, as in sin.(x)
        elif token.kind == "sign" and token.text in lexicon.FONT_SWITCHES and pending:
            argument = Token(
                "group", "{", token.offset, tuple(pending) if is_braced else (pending.popleft(),)
            )
            pending = deque(
                [
                    token._replace(text=lexicon.FONT_SWITCHES[token.text]),
                    argument,
                    *(() if is_braced else pending),
                ]
            )
        elif token.is_sign(*lexicon.WRAPPERS, r"\textcolor") and len(pending) > token.is_sign(r"\textcolor"):
            if token.is_sign(r"\textcolor"):
                pending.popleft()
            if pending[0].is_group("{") and not (output and output[-1].is_sign("_", "^")):
                pending.extendleft(reversed(pending.popleft().items))
        elif token.is_sign(".") and output and _ends_operand(output[-1]) and _is_times(token, pending):
            output.append(token._replace(text="·"))
        elif token.is_sign(r"\not") and pending and pending[0].is_sign("="):
            output.append(pending.popleft()._replace(text="≠"))
        elif token.text in _LETTERS_AS_OPERATORS and _has_range(pending):
            output.append(token._replace(kind="sign", text=_LETTERS_AS_OPERATORS[token.text]))
        elif token.is_sign(r"\over"):
            upper, lower = (
                Token("group", "{", token.offset, run) for run in (_pair_bars(output), tuple(pending))
            )
            return (token._replace(text=r"\frac"), upper, *_normalize_group(lower, words, alone=False))
        elif token.is_group("{") and not token.items and not (output and output[-1].is_sign("_", "^")):
            continue  # only spacing, as in ={}&
        elif token.is_group("{") and output and output[-1].is_sign("_") and _spells_a_connective(token):
            run = token.items[0]
            output.append(
                token._replace(items=tuple(Token("name", c, run.offset + k) for k, c in enumerate(run.text)))
            )
        elif token.kind == "group":
            output.extend(_normalize_group(token, words, alone=len(items) == 1))
        elif token.kind == "script" and pending:
            output.extend(_merge_unicode_script(token, pending))
        elif token.kind == "sign" and token.text.startswith("\\") and pending:
            tokens = _apply_command(token, pending, words)
            is_font = token.text in lexicon.BOLD_FONTS and len(tokens) == 1 and tokens[0].is_group("{")
            is_argument = bool(output) and output[-1].is_sign("_", "^", r"\frac", "√")
            output.extend(tokens[0].items if is_font and not is_argument else tokens)
        else:
            output.append(token)
    return _pair_bars(output)


def _spells_a_connective(script: Token) -> bool:
    """Whether two indices happen to make a word, as in v_{if}."""
    return [(len(token.text), token.text in lexicon.CONNECTIVES) for token in script.items] == [(2, True)]


def _has_range(pending: deque[Token]) -> bool:
    """Whether scripts such as _{i=1}^n come next."""
    scripts = list(islice(pending, 4))
    lower = [after for mark, after in pairwise(scripts) if mark.is_sign("_") and scripts[0].is_sign("_", "^")]
    return any(token.is_sign("=") for group in lower[:1] for token in group.items)


def _is_times(dot: Token, pending: deque[Token]) -> bool:
    """Whether a full stop is a product, as in a.b, rather than the end of a sentence."""
    if (
        not pending
        or pending[0].kind == "text"
        or (pending[0].kind == "sign" and pending[0].text not in lexicon.STARTERS)
    ):
        return False
    return pending[0].offset == dot.offset + 1 or not any(token.is_sign("=") for token in islice(pending, 60))


def _normalize_group(group: Token, words: Collection[str], alone: bool) -> Sequence[Token]:
    items, environment = group.items, group.text[1:]
    if environment in ("array", "alignat", "alignedat") and items and items[0].is_group("{"):
        items = items[1:]
    output = _normalize_tokens(items, words, is_braced=group.text == "{")
    has_relation = any(token.is_sign("=") for token in output)
    if environment in lexicon.CASES:
        return [group._replace(text="cases", items=output)]
    if environment in lexicon.MATRICES and not (has_relation and environment == "array"):
        matrix = group._replace(text="matrix", items=output)
        return [group._replace(text="|", items=(matrix,)) if environment == "vmatrix" else matrix]
    if group.text == SET and len(items) == 1 and items[0].kind == "group" and items[0].text[0] == "\\":
        return [group._replace(text="cases", items=output[0].items if len(output) == 1 else output)]
    if group.text == "{" and ((has_relation and alone) or _is_bare_operator(output)):
        return output
    return output if environment else [group._replace(items=output)]


def _merge_unicode_script(mark: Token, pending: deque[Token]) -> list[Token]:
    """Merge a run of superscript or subscript characters, such as ⁻¹, into one script."""
    run = [pending.popleft()]
    while len(pending) > 1 and pending[0].kind == "script" and pending[0].text == mark.text:
        pending.popleft()
        run.append(pending.popleft())
    return [mark._replace(kind="sign"), Token("group", "{", mark.offset, tuple(_nest_groups(iter(run))))]


def _apply_command(token: Token, pending: deque[Token], words: Collection[str]) -> Sequence[Token]:
    """Apply a command that only decorates its argument. Others are left for the grammar."""
    command = token.text
    if command in lexicon.DROPPED_WITH_ARGUMENT:
        argument = pending.popleft()
        argument = pending.popleft() if argument.is_sign("*") and pending else argument
        is_wide = command == r"\hspace" and _WIDE.fullmatch("".join(t.text for t in argument.items))
        return [token._replace(text=r"\quad")] if is_wide else []
    if command in (r"\overset", r"\stackrel", r"\underset") and len(pending) > 1:
        return _apply_annotation(command, pending.popleft(), pending.popleft(), words)
    if command in (r"\underbrace", r"\overbrace"):
        braced = pending.popleft()
        if len(pending) > 1 and pending[0].is_sign("_", "^"):
            del pending[0], pending[0]
        is_sum = any(item.is_sign("+", "-") for item in braced.items[:1])
        return _normalize_tokens(braced.items if is_sum else [braced], words)
    if command == r"\textbf" and [len(item.text) for item in pending[0].items] == [1]:
        command = r"\mathbf"
    if command in lexicon.TEXT_FONTS | lexicon.UPRIGHT_FONTS:
        if pending[0].is_sign("*") and len(pending) > 1:
            pending.popleft()
        tokens = _apply_upright_font(token, pending.popleft(), words)
        is_unknown = "".join(t.text for t in tokens) not in (
            *lexicon.OPTIMA,
            *lexicon.EXPECTATIONS,
            "d",
            "E",
            "arg",
        )
        has_bare_operand = (
            command == r"\operatorname" and bool(pending) and pending[0].kind in ("letters", "name")
        )
        return [
            t._replace(kind="sign") if is_unknown and has_bare_operand and t.kind == "name" else t
            for t in tokens
        ]
    if (
        command in lexicon.BOLD_FONTS | lexicon.SCRIPT_FONTS | lexicon.BLACKBOARD_FONTS
        or command in lexicon.ACCENTS
    ):
        return _apply_decoration(command, _pop_command_argument(pending, words))
    return [token]


def _pop_command_argument(pending: deque[Token], words: Collection[str]) -> Sequence[Token]:
    taken = [pending.popleft()]
    if taken[0].kind in ("sign", "script") and pending:  # another command, as in \hat\mathbf{y}
        taken.append(pending.popleft())
    if taken[0].kind == "letters" and len(taken[0].text) > 1:
        pending.appendleft(Token("letters", taken[0].text[1:], taken[0].offset + 1))
        taken[0] = taken[0]._replace(text=taken[0].text[0])
    return _normalize_tokens(taken[0].items if taken[0].is_group("{") else taken, words)


def _apply_annotation(command: str, note: Token, base: Token, words: Collection[str]) -> Sequence[Token]:
    if command == r"\overset" and [t.text for t in flatten_tokens([note])] in (
        [r"\wedge"],
        ["^"],
        [r"\land"],
    ):
        return _apply_decoration(r"\hat", _pop_command_argument(deque([base]), words))
    if not any(token.is_sign("=") for token in flatten_tokens([base])):
        return [
            *_normalize_tokens(base.items if base.is_group("{") else [base], words),
            *(
                [note._replace(kind="sign", text="_"), *_normalize_tokens([note], words)]
                if command == r"\underset"
                else []
            ),
        ]
    text_form = "".join(token.text for token in flatten_tokens([note])).lower()
    if re.fullmatch(r"(\\\w+)?(def\.?|δ|\\triangle|!|set)", text_form):
        return [Token("sign", "≐" if re.search("!|set", text_form) else "≔", base.offset)]
    return [Token("sign", "=", next(flatten_tokens([base])).offset)]


def _apply_upright_font(command: Token, argument: Token, words: Collection[str]) -> Sequence[Token]:
    """An upright word is a function or a name. Several words, or a connective, are prose."""
    inner = list(flatten_tokens([argument]))
    text_form = " ".join(token.text for token in inner)
    if len(inner) == 1 and inner[0].kind == "letters" and text_form.lower() not in lexicon.CONNECTIVES:
        kind = "function" if text_form in (*lexicon.FUNCTIONS, "vec") else "name"
        return [Token(kind, lexicon.FUNCTIONS.get(text_form, text_form), inner[0].offset)]
    if (joined := text_form.replace(" ", "")) in ("argmin", "argmax"):
        return [Token("name", joined, inner[0].offset)]
    if joined in lexicon.CODED_FUNCTIONS or re.fullmatch(COMPOUND, joined):
        return [Token("function" if joined in lexicon.CODED_FUNCTIONS else "name", joined, inner[0].offset)]
    if command.text in lexicon.UPRIGHT_FONTS and text_form not in lexicon.CONNECTIVES:
        return _normalize_tokens([argument], words)
    return [Token("text", text_form, command.offset)] if inner else []


def _apply_decoration(command: str, tokens: Sequence[Token]) -> Sequence[Token]:
    marked = list(tokens)
    for k, token in enumerate(tokens):
        if token.kind in ("name", "number") and not (k and tokens[k - 1].is_sign("_", "^")):
            marked[k] = _decorate_token(command, token)
    if command in lexicon.ACCENTS and sum(a != b for a, b in zip(tokens, marked, strict=True)) != 1:
        return [Token("sign", command, tokens[0].offset if tokens else 0)]  # over a whole expression
    return marked if len(marked) == 1 else [Token("group", "{", t.offset, tuple(marked)) for t in marked[:1]]


def _decorate_token(command: str, token: Token) -> Token:
    text = token.text
    if command in lexicon.BLACKBOARD_FONTS:
        return token._replace(kind="name", text=lexicon.BLACKBOARD.get(text, text))
    if token.kind == "number":
        return token._replace(kind="name", text="𝟙") if text == "1" else token
    if command in lexicon.SCRIPT_FONTS:
        is_capital = len(text) == 1 and "A" <= text <= "Z"
        return (
            token._replace(text=unicodedata.lookup(f"MATHEMATICAL BOLD SCRIPT CAPITAL {text}"))
            if is_capital
            else token
        )
    bold = lexicon.BOLD if lexicon.BOLD in text or command in lexicon.BOLD_FONTS else ""
    return token._replace(text=text.replace(lexicon.BOLD, "") + lexicon.ACCENTS.get(command, "") + bold)


def _pair_bars(tokens: list[Token]) -> tuple[Token, ...]:
    """A bar closes the last open one unless an operand is due. One left over stays a sign, as in p(y|x)."""
    for k, (first, second) in enumerate(pairwise(tokens)):
        if (
            first.is_sign("|", "∣")
            and second.is_sign(first.text)
            and (second.offset == first.offset + 1 or first.text == "∣")
            and tokens[k].text
        ):
            tokens[k], tokens[k + 1] = first._replace(text="‖"), second._replace(text="")
    paired: list[Token] = []
    opened: list[int] = []
    for token in tokens:
        if (
            token.is_sign(*_BARS)
            and opened
            and paired[opened[-1]].text == token.text
            and _ends_operand(paired[-1])
        ):
            start = opened.pop()
            paired[start:] = [Token("group", token.text, paired[start].offset, tuple(paired[start + 1 :]))]
        elif token.text:
            if token.is_sign("=", "\\\\") or len(opened) >= MAX_NESTING:
                opened.clear()
            if token.is_sign(*_BARS):
                opened.append(len(paired))
            paired.append(token)
    return tuple(paired)


def _ends_operand(token: Token) -> bool:
    return token.kind != "sign" or token.text in ("'", "⊤", "!", "*")


def _is_bare_operator(tokens: Sequence[Token]) -> bool:
    """Whether the tokens are one operator with its scripts, as in {\\sum_i}, without its operand."""
    if not tokens or not (
        tokens[0].is_sign(*lexicon.OPERATORS)
        or tokens[0].kind == "function"
        or tokens[0].text in ("argmin", "argmax", "𝔼")
    ):
        return False
    if tokens[0].is_sign("∂"):  # the numerator of ∂²/∂x²
        return False
    return len(tokens) % 2 == 1 and all(mark.is_sign("_", "^") for mark in tokens[1::2])
