"""Installed fonts for the characters that matplotlib's own lacks, such as Chinese ones."""

from contextlib import suppress
from functools import cache

from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

# This font claims every character, and draws a box for each.
_PLACEHOLDER_FAMILY = "Last Resort"


def can_draw(text: str) -> bool:
    return all(_find_family(character) is not None for character in text)


def find_fallback_families(text: str) -> list[str]:
    """The families that the text needs besides the usual one."""
    return [family for family in map(_find_family, text) if family]


@cache
def _find_family(character: str) -> str | None:
    """Empty if the usual font has the character, and None if no font has."""
    if character.isascii() or _has_glyph(findfont(FontProperties()), character):
        return ""
    regular = (font for font in fontManager.ttflist if (font.style, font.weight) == ("normal", 400))
    usable = sorted(
        (font.name, font.fname) for font in regular if not font.name.startswith(_PLACEHOLDER_FAMILY)
    )
    return next((name for name, file in usable if _has_glyph(file, character)), None)


def _has_glyph(file: str, character: str) -> bool:
    with suppress(OSError, RuntimeError):  # matplotlib's list outlives a font that is removed
        return bool(get_font(file).get_char_index(ord(character)))
    return False
