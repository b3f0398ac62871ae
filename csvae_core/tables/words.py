"""Splitting free text into words, by RE2 patterns that other runtimes can apply alike."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute

from csvae_core.tables.keys import ascii_lower, encodings_of

# These scripts put no spaces between words, so each of their characters counts as one.
_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}"
UNSPACED = rf"[{_SCRIPTS}]\p{{M}}*"
SEPARATORS = rf"[^\p{{L}}\p{{M}}\p{{N}}{_SCRIPTS}]+"
# The same rule, for a runtime that finds words instead of splitting at what lies between them.
WORD = rf"{UNSPACED}|(?:[^\P{{L}}{_SCRIPTS}]|[^\P{{M}}{_SCRIPTS}]|[^\P{{N}}{_SCRIPTS}])+"
ASCII_WORD = re.compile("[a-z0-9]+")  # All that is left of it for ASCII in lower case.


def split_words(texts: Sequence[str]) -> tuple[pa.Array, np.ndarray]:
    """All the texts' words in order, with A to Z in lower case; and the text that each is from."""
    cells = compute.ascii_lower(pa.array(texts, pa.large_string()))
    cells = compute.replace_substring_regex(cells, SEPARATORS, " ")
    if not compute.all(compute.string_is_ascii(cells)).as_py():
        cells = compute.replace_substring_regex(cells, UNSPACED, r" \0 ")
    lists = compute.split_pattern(cells, " ")
    words, owners = lists.flatten(), compute.list_parent_indices(lists)
    is_word = compute.not_equal(words, "")
    return words.filter(is_word), owners.filter(is_word).to_numpy()


def spellings_of(word: str) -> set[str]:
    """What `split_words` makes of a word in lower, upper and title case, however it is encoded."""
    if word.isascii():
        return {word}
    cases = (word, word.lower(), word.upper(), word.capitalize())
    return {ascii_lower(form) for case in cases for form in encodings_of(case)}
