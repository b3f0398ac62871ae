"""The class statistics of one column, under the user's own values, words and times."""

import calendar
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.special import logit, softmax

from csvae_core.columns.base import Column
from csvae_core.columns.texts import FIRST_WORD
from csvae_core.errors import InputError, listing, warn
from csvae_core.tables.text import find_names
from keras_csvae.layers.calendar import dates_of
from keras_csvae.layers.scaler import Scaler
from keras_csvae.layers.statistics import coded_columns, coded_numbers
from keras_csvae.models.evidence import RATIO_GAIN, Scores
from keras_csvae.models.network import Network

Labels = list[tuple[str, Hashable]]  # What kind of thing each row of a table is for, and which.
_BLANK, _RARE = ("blank", ""), ("rare or unseen", "")
_PERIOD_NAMES = {0.125: "3 hours from", 1.0: "day"}


def log_odds_ratios(model: Network, name: Hashable) -> pd.DataFrame:
    """See `TableClassifier.log_odds_ratios`."""
    scaler, layer = model.scaler, model.scaler.statistics
    sections = [] if layer is None else list(_sections(scaler))
    columns = list(dict.fromkeys(column.name for column, _ in sections))
    [found] = find_names([str(name)], columns)
    if layer is None or found is None:
        raise InputError(
            f"The model has no class statistics of {listing([name])}. It has them for codes, free "
            f"text and dates: {listing(columns) or 'none in this table'}."
        )
    if len(model.classes) > max(2, layer.scores):
        warn(
            f"The model keeps {layer.scores} numbers a value for its {len(model.classes)} classes, "
            "so these ratios are only rough."
        )
    to_classes = np.linalg.pinv(
        Scores(len(model.classes), layer.scores)(np.eye(len(model.classes)))
    )
    labels: Labels = []
    counted, *word_tables = (lanes.mean(axis=0) for _, lanes in layer.read_lanes())
    parts, table = [], counted[:, :-1]
    bounds = np.vstack([layer.starts.numpy()[0], layer.ends.numpy()[0]]).astype(int).T
    for (column, own), (start, end) in zip(sections, bounds, strict=True):
        if column.name == columns[found]:
            kept = np.flatnonzero(np.abs(table[start:end]).max(axis=1) > 1e-9)  # Those with rows.
            labels += own.of(kept)
            parts.append(table[start + kept] @ to_classes)
    for (text, _, _), words in zip(model.schema.texts, word_tables, strict=True):
        if text.name == columns[found]:
            pairs = np.array(text.words, object)[np.array(text.pairs, int) - FIRST_WORD]
            labels += [("word", word) for word in text.words]
            labels += [("pair", pair) for pair in pairs[::2] + " " + pairs[1::2]]
            lifts = words[FIRST_WORD:, layer.scores :]
            shares = np.maximum(model.class_totals / model.class_totals.sum(), 1e-9)
            chances = softmax(np.log(shares) + lifts @ to_classes / RATIO_GAIN, axis=1)
            parts.append(logit(chances) - logit(shares))
    index = pd.MultiIndex.from_frame(pd.DataFrame(labels, columns=["of", "value"], dtype=object))
    return pd.DataFrame(np.vstack(parts), index, pd.Index(model.classes, name="class"))


class _Names:
    """The labels of one section of the table: some that are given, then values of one kind."""

    def __init__(self, first: Labels, kind: str, values: Sequence[Hashable] | pd.Index) -> None:
        self._first, self._kind, self._values = first, kind, list(values)

    def of(self, slots: np.ndarray) -> Labels:
        count = len(self._first)
        return [
            self._first[slot] if slot < count else (self._kind, self._values[slot - count])
            for slot in slots.tolist()
        ]


def _sections(scaler: Scaler) -> Iterator[tuple[Column, _Names]]:
    """In the order of `ClassStatistics.table`."""
    schema = scaler.schema
    for code in coded_columns(schema).values():
        yield code, _Names([_BLANK, _RARE], "value", code.categories)
    for number in coded_numbers(schema).values():
        slots, kind = number.code_slots, "value"
        values = int(number.low) + np.arange(slots)
        if slots <= number.high - number.low:
            kind, values = f"value modulo {slots}", values % slots
        yield number, _Names([_BLANK, _RARE], kind, values.tolist())
    if scaler.calendar is None:
        return
    dates, firsts = list(dates_of(schema).values()), scaler.calendar.first.numpy().ravel()
    for (at, period), size in zip(scaler.calendar.keys, scaler.calendar.sizes(schema), strict=True):
        if period is None:
            hours = [f"{day} {hour:02}:00" for day in calendar.day_name for hour in range(24)]
            yield dates[at], _Names([_BLANK], "hour of the week", hours)
        else:
            days = float(firsts[at]) + dates[at].offset + period * (np.arange(size) - (period >= 1))
            starts = pd.DatetimeIndex((days * 86_400).astype("datetime64[s]"))
            kind = _PERIOD_NAMES.get(period, f"{period:g} days from")
            yield dates[at], _Names([_BLANK], kind, starts)
