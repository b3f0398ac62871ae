"""Telling the numbers that name things from those that measure them."""

import re

import numpy as np
import pandas as pd
import scipy

from csvae_core.columns.base import Sample
from csvae_core.columns.categories import MAX_CATEGORIES
from csvae_core.tables import parse
from csvae_core.tables.text import FEWEST_ROWS

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_CODE_WORDS = {"id", "nbr", "code", "cd", "key", "sku", "zip", "zipcode", "postcode"}
# These also end the names of quantities, such as atomic_number, whose values are short.
_NUMBER_WORDS, _LONG = {"no", "nr", "num", "number"}, 10_000
_LINKS = {"per", "by", "since", "in", "for", "at"}  # income_by_zip is an income.
_LETTERS_FIRST = re.compile(r"[^\W\d_]+[-_/]?\d[\w./-]*")
_LETTERS_AND_DIGITS = re.compile(r"(?=.*\d)(?=.*[^\W\d_])[\w/-]+")
_FEWEST_IDS = 30
_CHANCE, _OVERDISPERSION = 1e-6, 1.2


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)] or [""]


def are_codes(sample: Sample) -> str | None:
    """Why a column that mostly reads as numbers holds codes, or None if it holds quantities."""
    if any(re.fullmatch(r"0\d+", text.strip()) for text in sample.texts):
        return "its numbers have leading zeros"
    if sample.table.rows and _named_as_codes(sample):
        return "its name says that its numbers are codes"
    if sample.texts and _has_letters(sample.cells) and _mixed_with_codes(sample):
        return "it holds codes, some with letters"
    return None


def _has_letters(cells: pd.Series) -> bool:
    """A quick look that spares most columns a close one."""
    if parse.plain_numbers(cells) is not None:
        return False
    return bool(cells.dropna().astype("string").str.contains(r"[^-+0-9.,%$€£ ]").any())


def _named_as_codes(sample: Sample) -> bool:
    word = _words(sample.name)[-1]
    if word not in _CODE_WORDS | _NUMBER_WORDS or _LINKS.intersection(_words(sample.name)[1:]):
        return False
    spelt = [text.strip() for text in parse.distinct(sample.cells)[1] if not parse.is_blank(text)]
    if len(spelt) <= 2 or not all(re.fullmatch(r"-?[0-9]+(\.0+)?", text) for text in spelt):
        return False  # Two values are read alike either way.
    return word in _CODE_WORDS or bool(np.median(list(map(float, spelt))) >= _LONG)


def _mixed_with_codes(sample: Sample) -> bool:
    """`V57` beside `250.8`, or references that never repeat. A slip, or `12kg`, is neither."""
    indices, texts = parse.distinct(sample.cells)
    rows = np.bincount(indices, minlength=len(texts))
    texts = [text.strip() for text in texts]
    filled = rows[[not parse.is_blank(text) for text in texts]]

    def rows_like(pattern: re.Pattern[str]) -> int:
        alike = [bool(pattern.fullmatch(text)) and parse.number(text) is None for text in texts]
        return int(rows[alike].sum())

    enough = min(FEWEST_ROWS, filled.sum() / 5)
    if rows_like(_LETTERS_FIRST) >= enough:
        return True
    seldom_repeat = len(filled) >= max(_FEWEST_IDS, 0.9 * filled.sum())
    has_fractions = pd.Series(texts).str.contains(r"\d[.,]\d").any()
    return seldom_repeat and not has_fractions and rows_like(_LETTERS_AND_DIGITS) >= enough


def acting_as_codes(values: np.ndarray, labels: np.ndarray) -> int:
    """How many values there are, if neighbouring ones differ in class as unrelated codes do; or 0.

    A quantity's classes change little from one value to the next, however much they do overall.
    """
    places, distinct = pd.factorize(values, sort=True)
    classes = int(labels.max()) + 1
    if not MAX_CATEGORIES < len(distinct) < len(values) * 0.9:
        return 0
    counts = np.bincount(places * classes + labels, minlength=len(distinct) * classes)
    pairs = counts[: len(distinct) // 2 * 2 * classes].reshape(-1, 2, classes)
    rows, by_class = pairs.sum(axis=2, keepdims=True), pairs.sum(axis=1, keepdims=True)
    total = rows.sum(axis=1, keepdims=True)
    expected = rows * by_class / total
    # The last factor makes the statistic's mean its degrees of freedom, even on few rows.
    statistic = (np.square(pairs - expected) / np.maximum(expected, 1e-9) * (1 - 1 / total)).sum()
    freedom = np.count_nonzero(by_class) - len(pairs)
    differ = (
        statistic > _OVERDISPERSION * freedom and scipy.special.chdtrc(freedom, statistic) < _CHANCE
    )
    return len(distinct) if freedom >= MAX_CATEGORIES / 2 and differ else 0


def are_row_ids(values: np.ndarray, sample: Sample) -> bool:
    """Whole numbers that never repeat, and are either packed tight or named like an index."""
    if len(values) < _FEWEST_IDS or len(np.unique(values)) < len(values):
        return False
    words = _words(sample.name)
    packed = np.ptp(values) < 2 * sample.table.rows
    return bool(packed or words[-1] == "index" or words[0] == "unnamed")
