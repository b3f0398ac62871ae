"""RE2 patterns for the spellings that `text` takes to be the same, for other runtimes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from csvae_core.tables.text import fold

_LAST_SPACE, _LAST_FOLDED_LETTER = 0x3000, 0x2FFFF


def whole_cell(patterns: Iterable[str]) -> str:
    """Any of the patterns, with any spaces around it."""
    spaces = _any_of(_spaces()) + "*"
    return spaces + "(?:" + "|".join(patterns) + ")" + spaces


def fold_pattern(key: str) -> str:
    """The spellings that `fold` maps to the key."""
    if re.fullmatch("-?[0-9]+", key):
        return key + r"(?:\.0+)?"
    # The one letter that is composed only as a capital.
    letters = unicodedata.normalize("NFC", key).replace("i\N{COMBINING DOT ABOVE}", "İ")
    return "".join(_letter(letter, any_case=True) for letter in letters)


def tidy_pattern(key: str) -> str:
    """The spellings that `tidy` maps to the key."""
    return "".join(_letter(letter, any_case=False) for letter in unicodedata.normalize("NFC", key))


def unpadded_pattern(numeral: str) -> str:
    """The spellings that `unpadded` maps to the numeral."""
    whole, _, fraction = numeral.removeprefix("-").partition(".")
    sign = "-" if numeral.startswith("-") else ""
    return f"{sign}0*{whole}" + (rf"\.{fraction}0*" if fraction else r"(?:\.0+)?")


def _letter(letter: str, *, any_case: bool) -> str:
    if letter == " ":
        return _any_of(_spaces()) + "+"
    parts = unicodedata.normalize("NFD", letter)
    key = fold(letter)
    alike = _letters_by_key().get(key, "") + letter + (key if len(key) == 1 else "")
    whole = _any_of(c for c in alike if any_case or unicodedata.normalize("NFD", c) == parts)
    if len(parts) == 1:
        return whole
    return f"(?:{whole}|{''.join(_letter(part, any_case=any_case) for part in parts)})"


def _any_of(letters: Iterable[str]) -> str:
    return "[" + "".join(f"\\x{{{ord(letter):x}}}" for letter in sorted(set(letters))) + "]"


@cache
def _spaces() -> str:
    return "".join(filter(str.isspace, map(chr, range(_LAST_SPACE + 1))))


@cache
def _letters_by_key() -> dict[str, str]:
    """Every letter that folds to something else, under what it folds to."""
    letters: dict[str, str] = defaultdict(str)
    for letter in map(chr, range(_LAST_FOLDED_LETTER + 1)):
        if letter.casefold() != letter or unicodedata.decomposition(letter):
            letters[fold(letter)] += letter
    return dict(letters)
