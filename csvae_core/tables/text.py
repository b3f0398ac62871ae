"""When two spellings are the same column, class or category."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence

import numpy as np

BLANKS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"})
# A spelling with fewer rows is a stray: it teaches nothing, and could name a single person.
FEWEST_ROWS = 5
_WHOLE_WITH_POINT = re.compile(r"(-?[0-9]+)\.0+")
_NUMERAL = re.compile(r"(-?)([0-9]+)(?:\.([0-9]+))?")


def as_text(value: object) -> str:
    """Spell a cell. 7 and 7.0 are both "7", since one blank turns integers into floats."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode("utf-8", errors="backslashreplace")  # Different bytes stay different.
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, tuple):  # A pivot's column names hold NumPy or Python numbers by turns.
        return str(tuple(part.item() if isinstance(part, np.generic) else part for part in value))
    return str(value)


def tidy(value: object) -> str:
    """The key that is equal for spellings differing in spacing or accent encoding alone."""
    return unicodedata.normalize("NFD", " ".join(as_text(value).split()))


def fold(value: object) -> str:
    """The key that is equal for spellings differing in case, spacing or accent encoding."""
    text = " ".join(as_text(value).split())
    if text.isascii():
        whole = _WHOLE_WITH_POINT.fullmatch(text)
        return whole[1] if whole else text.lower()
    return "".join(map(_fold_letter, unicodedata.normalize("NFD", text)))


def _fold_letter(letter: str) -> str:
    folded = letter.casefold()
    return folded if len(folded) == 1 else letter


def unpadded(key: str) -> str | None:
    """A numeral without the zeros that a spreadsheet or pandas drops; None for other text."""
    found = _NUMERAL.fullmatch(key)
    if not found:
        return None
    whole, fraction = found[2].lstrip("0") or "0", (found[3] or "").rstrip("0")
    return f"{found[1]}{whole}.{fraction}" if fraction else f"{found[1]}{whole}"


def find_names(
    wanted: Iterable[object], offered: Sequence[object], *looser: Callable[[object], str]
) -> list[int | None]:
    """Where each wanted name stands among those offered; the closest spelling wins.

    Args:
        looser: keys to try after `tidy` and `fold`.
    """
    names = list(wanted)
    exact = {as_text(name): index for index, name in enumerate(offered)}
    found = [exact.get(as_text(name)) for name in names]
    for key_of in (tidy, fold, *looser):
        if None not in found:
            break
        places = defaultdict(list)
        for index, name in enumerate(offered):
            places[key_of(name)].append(index)
        for index, name in enumerate(names):
            if found[index] is None and len(places[key_of(name)]) == 1:
                found[index] = places[key_of(name)][0]
    return found


def unlike(name: str, taken: Container[object]) -> str:
    """A name for a column of ours, with as many underscores as set it apart from the user's."""
    while name in taken:
        name += "_"
    return name
