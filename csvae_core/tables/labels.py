"""Targets and row weights in any of the forms Keras users have them."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from csvae_core.errors import InputError, listing, warn
from csvae_core.tables import parse
from csvae_core.tables.cells import row_name
from csvae_core.tables.text import BLANKS, FEWEST_ROWS, as_text, find_names, fold, tidy

MAX_CLASSES = 250
_MOST_SPELLINGS = 10 * MAX_CLASSES
_ALSO_NAMES = frozenset({"na", "n/a", "null"})  # Blank words that are also what classes are called.
_STRAY_SHARE = 0.1  # Of a word's rows: a rarer spelling is a slip.
_OVERRULE = "To settle it, respell them, or name every class in the setting `classes`."
_TYPO_LIKENESS = 0.65  # difflib's ratio, which is 0.67 for "ok" and "o.k.".
_QUOTES, _INVISIBLE = "\"'‘’“”", re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_SYMBOL_LETTERS = 3  # In text this short, case can matter: a and A, Co and CO, Aaa and AAA.


def as_labels(y: Any, classes: Sequence[Any] | None = None) -> np.ndarray:
    """One label a row, from a vector, a column, or one-hot rows whose columns are `classes`."""
    if y is None:
        raise InputError("Labels are needed: pass y, or a dataset of (x, y) pairs.")
    if isinstance(y, pd.Series) and y.dtype.kind in "OU" and not y.hasnans:
        indices, values = pd.factorize(y)  # Shares one string object among a class's rows.
        return np.array(values.tolist(), dtype=object)[indices]
    labels = np.asarray(y)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple):
        labels = np.array(y, dtype=object)  # NumPy would spell a NaN "nan".
    if labels.ndim == 2 and labels.shape[1] > 1:
        return _from_one_hot(labels, y.columns.tolist() if isinstance(y, pd.DataFrame) else classes)
    if labels.ndim not in (1, 2):
        raise InputError(f"y must have one label a row; got shape {labels.shape}.")
    labels = labels.ravel()
    blank = np.flatnonzero(pd.isna(labels))
    if len(blank):
        row = row_name(y, blank[0]) if isinstance(y, pd.Series) else f"row {blank[0]}"
        raise InputError(
            f"The target is blank (NaN) in {len(blank):,} rows, the first being {row}. "
            "Label those rows or leave them out."
        )
    if len(labels) and isinstance(labels[0], bytes):
        return np.array([as_text(label) for label in labels], dtype=object)
    return labels


def _from_one_hot(rows: np.ndarray, classes: Sequence[Any] | None) -> np.ndarray:
    if not (np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()):
        raise InputError(
            f"y has {rows.shape[1]} columns, so each row must hold a single 1 among zeros. "
            "Soft labels and several labels a row are not supported."
        )
    names = np.arange(rows.shape[1]) if classes is None else np.array(classes)
    if len(names) != rows.shape[1]:
        raise InputError(f"y has {rows.shape[1]} columns for the classes {listing(names)}.")
    return names[rows.argmax(axis=1)]


def find_classes(labels: Any, counts: Sequence[int] | np.ndarray | None = None) -> np.ndarray:
    """The sorted classes, if the labels can be a classifier's.

    Args:
        labels: each row's, or the distinct ones with their `counts`. Names that are each listed
            once, with no counts, are taken as they are spelt.
    """
    indices, found = pd.factorize(np.asarray(labels), use_na_sentinel=False)
    values = [v.item() if isinstance(v, np.generic) else v for v in found]
    if any(isinstance(v, str) for v in values):
        rows: Counter[str] = Counter()
        for value, count in zip(values, np.bincount(indices, counts), strict=True):
            rows[as_text(value)] += int(count)  # A streamed file's early labels may be integers.
        are_names = counts is None and len(values) == len(indices)
        values = list(rows) if are_names or len(rows) > _MOST_SPELLINGS else _spelt_classes(rows)
    if len(values) > MAX_CLASSES:
        raise InputError(
            f"The target has {len(values):,} distinct values ({listing(values, 3)}); the limit is "
            f"{MAX_CLASSES} classes. Is it a continuous measurement or an id?"
        )
    if any(isinstance(v, float) and not v.is_integer() for v in values):
        raise InputError(
            f"The target is continuous ({listing(values, 3)}). Classes must be text or integers."
        )
    if not (
        all(isinstance(v, str) for v in values) or all(isinstance(v, int | float) for v in values)
    ):
        raise InputError(f"Classes must be text or integers; got {listing(values)}.")
    if len(values) < 2:
        held = f"only one class, {listing(values)}" if values else "no rows"
        raise InputError(f"The target has {held}. A classifier needs rows of at least two classes.")
    return np.array(sorted(values))


def _spelt_classes(rows: Counter[str]) -> list[str]:
    """One spelling for each class, given how many rows each spelling has."""
    words: dict[str, Counter[str]] = defaultdict(Counter)
    names: dict[str, str] = {}
    for text, count in sorted(rows.items(), key=lambda item: (-item[1], item[0])):
        words[_word(text)][names.setdefault(tidy(text), text)] += count
    among_numbers = all(parse.number(key) is not None for key in words)
    for key in sorted(words.keys() & BLANKS):
        count = words[key].total()
        if key not in _ALSO_NAMES or among_numbers or count < FEWEST_ROWS:
            raise InputError(
                f"The target is blank ({listing(words[key])}) in {count:,} rows. Label those rows "
                "or leave them out. If it is a class, name every class in the setting `classes`."
            )
        warn(f"{listing(words[key])} is taken for a class, not for {count:,} missing labels.")
    classes = []
    for key, word in words.items():
        spellings = [text for text, count in word.most_common() if count >= FEWEST_ROWS]
        if len(spellings) > 1 and _case_matters(key, words):
            warn(f"The labels {listing(spellings)} are taken for different classes. {_OVERRULE}")
            classes += spellings
            continue
        if len(spellings) > 1:
            warn(f"The labels {listing(spellings)} are taken for one class. {_OVERRULE}")
        classes.append(word.most_common(1)[0][0])
    _warn_of_typos(words)
    return classes


def _word(label: object) -> str:
    """`fold`, also without full-width forms, invisible letters, quotes and closing punctuation."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", as_text(label)))
    return fold(text.lstrip(_QUOTES + " ").rstrip(_QUOTES + " .,;:!。")) or fold(label)


def _warn_of_typos(words: dict[str, Counter[str]]) -> None:
    """Name each class of a few rows that is spelt nearly as a far larger one is."""
    for key, word in words.items():
        if word.total() >= FEWEST_ROWS or len(words) > MAX_CLASSES:
            continue
        larger = [
            other
            for other in words
            if word.total() < _STRAY_SHARE * words[other].total()
            and re.findall(r"\d+", other) == re.findall(r"\d+", key)  # Not grade 1 for grade 11.
        ]
        for other in difflib.get_close_matches(key, larger, 1, _TYPO_LIKENESS):
            warn(
                f"The label {listing(word, 1)}, in only {word.total()} of the rows, is taken for "
                f"a class of its own. If it means {listing(words[other], 1)}, respell it."
            )


def _case_matters(key: str, words: dict[str, Counter[str]]) -> bool:
    """Whether a word's spellings are symbols, such as a and A, and not slips."""
    second = words[key].most_common(2)[1][1]
    if second < _STRAY_SHARE * words[key].total():
        return False
    if len(words) == 1:
        return True
    all_short = all(len(word) <= _SYMBOL_LETTERS for word in words)
    return (len(key) == 1 or all_short) and not words.keys() <= parse.TRUTH.keys()


def class_indices(labels: Any, classes: np.ndarray, what: str = "The labels") -> np.ndarray:
    """Each label's position among the classes."""
    indices, values = pd.factorize(np.asarray(labels), use_na_sentinel=False)
    found = find_names(values, classes.tolist(), _word)
    if None in found:
        unknown = [value for value, index in zip(values, found, strict=True) if index is None]
        raise InputError(f"{what} name {listing(unknown)}, but the classes are {listing(classes)}.")
    return np.array(found, dtype=np.int32)[indices]


def typed_labels(cells: pd.Series) -> pd.Series:
    """A file's labels in the types that Python would hold them in: integers, or else text.

    `find_classes` decides which spellings are one class.
    """
    if parse.holds_numbers(cells.dtype):
        return cells
    indices, texts = parse.distinct(cells)
    keys = [_word(text) for text in texts]
    filled = [key for key in keys if key not in BLANKS]
    if len(filled) > 12 and all(re.fullmatch(r"-?\d*\.?\d+", key) for key in filled):
        find_classes([float(key) for key in filled])  # Refuses a measurement as continuous.
    whole = all(key.removeprefix("-").isdecimal() and key == str(int(key)) for key in filled)
    values: list[int | str | None] = []
    for key, text in zip(keys, texts, strict=True):
        if key in BLANKS:  # Whether NA is a class depends on the other batches too.
            values.append(text.strip() if key in _ALSO_NAMES else None)
        else:
            values.append(int(key) if whole else text.strip())
    labels = np.array(values, dtype=object)[indices]
    typed = pd.Series(labels, index=cells.index, name=cells.name).infer_objects()
    typed.attrs = cells.attrs
    return typed


def as_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=np.float32)
    if weights.shape not in ((rows,), (rows, 1)):
        raise InputError(f"sample_weight has shape {weights.shape} for {rows:,} rows.")
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(bad):
        raise InputError(
            "sample_weight must be finite and not negative; "
            f"row {bad[0]} has {weights.flat[bad[0]]}."
        )
    return weights.ravel()
