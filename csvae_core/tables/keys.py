"""The keys under which a cell is sought among many codes.

`fold` needs Unicode's tables, which a graph lacks, and its patterns grow with the number of values.
These keys need only a few operations on strings, and a table lists the other usual spellings.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence

from csvae_core.tables.text import fold, unpadded

SPACES = " \t\n\r\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}"
MOST_DECIMALS = 20
NUMERAL = (
    rf"(?:-?0*[1-9][0-9]{{0,17}}|0+)(?:\.[0-9]{{1,{MOST_DECIMALS}}})?"  # Its whole fits int64.
)
# No cell starts with these once its spaces are tidied, so one table can hold every kind of key.
AS_CASED, AMBIGUOUS = "\t", "\n"
_SPACES, _NUMERAL = re.compile(f"[{SPACES}]+"), re.compile(NUMERAL)
_ASCII_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}


def ascii_lower(text: str) -> str:
    return text.lower() if text.isascii() else text.translate(_ASCII_LOWER)


def encodings_of(text: str) -> list[str]:
    return [text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)]


def keys_of(text: str) -> tuple[str, str, str, str]:
    """A cell's code is that of the first of these that is in the table."""
    spaced = _SPACES.sub(" ", text).strip(" ")
    key = numeral = ascii_lower(spaced)
    if _NUMERAL.fullmatch(key):
        numeral = unpadded(key) or key
        key = key if "." in numeral else key.partition(".")[0]
    return AS_CASED + spaced, key, AMBIGUOUS + numeral, numeral


def key_table(
    texts: Sequence[str], first: int, others: Mapping[str, int], unseen: int
) -> dict[str, int]:
    """Codes by key, for texts that are numbered from `first`.

    Args:
        others: the codes of more keys, which hold unless a text has the same key.
        unseen: the code of a number that stands for several texts, such as 07 for 7 and 007.
    """
    table: dict[str, int] = {}
    numerals = defaultdict(list)
    for code, text in enumerate(texts, first):
        cased, key, _, numeral = keys_of(text)
        if key in table:  # It differs from an earlier text only in case.
            table |= dict.fromkeys(encodings_of(cased), code)
            continue
        table[key] = code
        if numeral != key:
            numerals[numeral].append(code)
        if not (text.isascii() and text.isprintable()):
            for spelling in _respellings(text):
                table.setdefault(keys_of(spelling)[1], code)
    for numeral, codes in numerals.items():
        if numeral in table:
            table[AMBIGUOUS + numeral] = unseen
        elif len(codes) == 1:
            table[numeral] = codes[0]
    return dict(others) | table


def _respellings(text: str) -> list[str]:
    """The usual ways to write a text in other letter cases, and with accents encoded otherwise."""
    plain, key = " ".join(text.split()), fold(text)
    upper = "".join(letter.upper() if len(letter.upper()) == 1 else letter for letter in plain)
    cases = (plain, plain.lower(), upper, plain.title(), plain.capitalize(), plain.swapcase())
    alike = [case for case in dict.fromkeys(cases) if case == plain or fold(case) == key]
    return list(dict.fromkeys(form for case in alike for form in encodings_of(case)))
