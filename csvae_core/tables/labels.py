"""Targets and row weights in any of the forms Keras users have them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from csvae_core.errors import InputError, listing
from csvae_core.tables import parse
from csvae_core.tables.text import BLANKS, as_text, find_names, fold

MAX_CLASSES = 250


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
        row = y.index[blank[0]] if isinstance(y, pd.Series) else blank[0]
        raise InputError(
            f"The target is blank (NaN) in {len(blank):,} rows, the first being row {row}. "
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


def find_classes(labels: Any) -> np.ndarray:
    """The sorted distinct labels, if they can be the classes of a classifier."""
    found = pd.unique(np.asarray(labels))
    if len(found) > MAX_CLASSES:
        raise InputError(
            f"The target has {len(found):,} distinct values ({listing(found, 3)}); the limit is "
            f"{MAX_CLASSES} classes. Is it a continuous measurement or an id?"
        )
    values = [v.item() if isinstance(v, np.generic) else v for v in found]
    if any(isinstance(v, float) and not v.is_integer() for v in values):
        raise InputError(
            f"The target is continuous ({listing(values, 3)}). Classes must be text or integers."
        )
    if not (
        all(isinstance(v, str) for v in values) or all(isinstance(v, int | float) for v in values)
    ):
        raise InputError(f"Classes must be all text or all integers; got {listing(values)}.")
    if len(values) < 2:
        held = f"only one class, {listing(values)}" if values else "no rows"
        raise InputError(f"The target has {held}. A classifier needs rows of at least two classes.")
    return np.array(sorted(values))


def class_indices(labels: Any, classes: np.ndarray, what: str = "The labels") -> np.ndarray:
    """Each label's position among the classes."""
    indices, values = pd.factorize(np.asarray(labels), use_na_sentinel=False)
    found = find_names(values, classes.tolist())
    if None in found:
        unknown = [value for value, index in zip(values, found, strict=True) if index is None]
        raise InputError(f"{what} name {listing(unknown)}, but the classes are {listing(classes)}.")
    return np.array(found, dtype=np.int32)[indices]


def typed_labels(cells: pd.Series, spellings: dict[str, Any] | None = None) -> pd.Series:
    """Labels as people type them: each class takes its commonest spelling, and `?` is blank."""
    if parse.holds_numbers(cells.dtype):
        return cells
    spellings = {} if spellings is None else spellings
    indices, texts = parse.distinct(cells)
    keys = [fold(text) for text in texts]
    counts = Counter(dict(enumerate(np.bincount(indices, minlength=len(texts)))))
    filled = [key for key in keys if key not in BLANKS]
    if len(filled) > 12 and all(re.fullmatch(r"-?\d*\.?\d+", key) for key in filled):
        find_classes([float(key) for key in filled])  # Refuses a measurement as continuous.
    whole = not any(isinstance(known, str) for known in spellings.values()) and all(
        key.removeprefix("-").isdecimal() and key == str(int(key)) for key in filled
    )
    for index, _ in counts.most_common():
        if keys[index] not in BLANKS:
            spellings.setdefault(keys[index], int(keys[index]) if whole else texts[index].strip())
    labels = np.array([spellings.get(key) for key in keys], dtype=object)[indices]
    return pd.Series(labels, index=cells.index, name=cells.name).infer_objects()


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
