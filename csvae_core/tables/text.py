"""When two spellings are the same column, class or category."""

import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

BLANKS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"})
_WHOLE_WITH_POINT = re.compile(r"(-?[0-9]+)\.0+")


def as_text(value: Any) -> str:
    """Spell a cell. 7 and 7.0 are both "7", since one blank turns integers into floats."""
    if isinstance(value, bytes):
        return value.decode("utf-8", errors="replace")
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def fold(value: Any) -> str:
    """The key that is equal for spellings differing in case, spacing or accent encoding."""
    text = " ".join(as_text(value).split())
    if text.isascii():
        whole = _WHOLE_WITH_POINT.fullmatch(text)
        return whole[1] if whole else text.lower()
    return "".join(map(_fold_letter, unicodedata.normalize("NFD", text)))


def _fold_letter(letter: str) -> str:
    folded = letter.casefold()
    return folded if len(folded) == 1 else letter


def find_names(wanted: Iterable[Any], offered: Sequence[Any]) -> list[int | None]:
    """Where each wanted name stands among those offered; an exact match beats a folded one."""
    exact = {as_text(name): index for index, name in enumerate(offered)}
    folded = defaultdict(list)
    for index, name in enumerate(offered):
        folded[fold(name)].append(index)
    loose = {key: found[0] for key, found in folded.items() if len(found) == 1}
    return [exact.get(as_text(name), loose.get(fold(name))) for name in wanted]


def spellings_pattern(keys: Iterable[str]) -> str:
    """An RE2 pattern for the spellings that `fold` maps to any of `keys`, for other runtimes."""
    spaces = _any_of(_spaces()) + "*"
    return spaces + "(?:" + "|".join(map(_key_pattern, keys)) + ")" + spaces


def _key_pattern(key: str) -> str:
    if re.fullmatch("-?[0-9]+", key):
        return key + r"(?:\.0+)?"
    return "".join(map(_letter_pattern, unicodedata.normalize("NFC", key)))


def _letter_pattern(letter: str) -> str:
    if letter == " ":
        return _any_of(_spaces()) + "+"
    parts = unicodedata.normalize("NFD", letter)
    whole = _any_of(_letters_by_key().get(parts, "") + letter)
    return whole if len(parts) == 1 else f"(?:{whole}|{''.join(map(_letter_pattern, parts))})"


def _any_of(letters: Iterable[str]) -> str:
    return "[" + "".join(f"\\x{{{ord(letter):x}}}" for letter in sorted(set(letters))) + "]"


@cache
def _spaces() -> str:
    return "".join(filter(str.isspace, map(chr, range(0x3001))))


@cache
def _letters_by_key() -> dict[str, str]:
    """Every letter that folds to something else, under what it folds to."""
    letters: dict[str, str] = defaultdict(str)
    for letter in map(chr, range(min(sys.maxunicode, 0x30000))):
        if letter.casefold() != letter or unicodedata.decomposition(letter):
            letters[fold(letter)] += letter
    return dict(letters)
