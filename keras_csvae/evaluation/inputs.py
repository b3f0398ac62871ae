"""A table or its files, with labels, weights, groups and times that may be columns of it."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from csvae_core.chunks import LabelledFile, is_on_disk
from csvae_core.columns.typed import with_types
from csvae_core.costs import Costs
from csvae_core.errors import InputError
from csvae_core.policy import Policy
from csvae_core.tables import parse
from csvae_core.tables.frames import as_frame, find_columns, take_column
from csvae_core.tables.labels import typed_labels
from csvae_core.tables.paths import is_files
from csvae_core.tables.read import read_table
from csvae_core.tables.text import find_names, fold
from keras_csvae.estimators import TableEstimator
from keras_csvae.evaluation.baseline import BoostedTrees
from keras_csvae.models.classifier import TableClassifier

_READ_TEXT = (TableClassifier, TableEstimator, BoostedTrees)


class Labelled(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any
    groups: Any
    times: Any


def labelled(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    times: Any = None,
    costs: Iterable[Costs | Policy | None] = (),
    features: Sequence[Hashable] = (),
    readers: Iterable[object] = (),
) -> Labelled:
    """Read any files, and take out the columns that were given by name.

    One stays in the table if any of the `costs` reads it, or if it is one of the `features`.

    Args:
        readers: the estimators that will get the table. Only this package's can read a text
            file's cells as they were typed, so for any other those are given types.
    """
    is_read = is_on_disk(X)
    if isinstance(X, LabelledFile):
        X, y = X.file.read(), X.target if y is None else y
    elif is_files(X):
        X = read_table(X)
    if y is None:
        raise InputError("y is missing. Give the labels, or the name of their column.")
    if isinstance(y, str):
        X, target = take_column(as_frame(X), y)
        y = typed_labels(target)
    names = [given for given in (sample_weight, groups, times) if isinstance(given, str)]
    if not (names or is_read):
        return Labelled(X, y, sample_weight, groups, times)
    frame = as_frame(X)
    if isinstance(sample_weight, str):
        sample_weight = parse.numbers(take_column(frame, sample_weight)[1])
    if isinstance(groups, str):
        groups = _folded(take_column(frame, groups)[1])
    if isinstance(times, str):
        times = take_column(frame, times)[1]
    needed = [*features, *(name for own in costs for name in columns_read_by(own))]
    unread = find_columns(frame, [name for name in names if find_names([name], needed) == [None]])
    frame = frame.drop(columns=frame.columns[unread])
    if is_read and not all(isinstance(own, _READ_TEXT) for own in readers if own is not None):
        frame = with_types(frame)
    return Labelled(frame, y, sample_weight, groups, times)


def columns_read_by(costs: Costs | Policy | None) -> list[Hashable]:
    return [*costs.columns, *costs.group_columns] if isinstance(costs, Policy) else []


def features_of(model: TableClassifier | None) -> list[Hashable]:
    if model is None or not model.schema.named:
        return []
    return [column.name for column in model.schema.used]


def _folded(cells: pd.Series) -> np.ndarray:
    """Spellings that differ only in case or spacing are one group."""
    indices, texts = parse.distinct(cells)
    return np.asarray(np.array([fold(text) for text in texts])[indices])
