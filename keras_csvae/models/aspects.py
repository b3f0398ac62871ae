"""What is watched of each kind of column: one or more numbers for each cell."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from csvae_core.columns.base import Column
from csvae_core.columns.categories import BLANK
from csvae_core.columns.numbers import Number, Numeric
from csvae_core.columns.spans import REAL_DAYS
from csvae_core.columns.texts import NO_WORD, Text
from csvae_core.columns.times import Date
from csvae_core.schema import Schema
from csvae_core.tables.rows import Rows
from csvae_core.tables.text import find_names

# A column's main aspect, which has its blanks. The others are NaN for the rows that they leave out.
VALUES = "values"
HOUR, WEEKDAY, LENGTH, WORDS = "hour", "weekday", "length", "words"
_FLOAT32 = float(np.finfo(np.float32).max)


def watched(schema: Schema, rows: Rows, amounts: Sequence[str]) -> list[tuple[Column, Rows]]:
    """Each column that decisions depend on, with rows that have its cells alone.

    Args:
        amounts: the names of `rows.amounts`. The model need not read these columns.
    """
    nothing = rows.codes[:, :0]
    columns: list[tuple[Column, Rows]] = [
        (column, numbers_as_rows(rows.numeric[:, at])) for at, column in enumerate(schema.numeric)
    ]
    words = {place: rows.words[:, part] for _, place, part in schema.texts}
    for at, category in enumerate(schema.categorical):
        own = Rows.of(rows.numeric[:, :0], rows.codes[:, [at]], words=words.get(at, nothing))
        columns.append((category, own))
    places = find_names(amounts, [column.name for column in schema.used])
    for name, place, cells in zip(amounts, places, rows.amounts.T, strict=False):
        if place is None:
            number = Number(name, "a cost names it", low=-_FLOAT32, high=_FLOAT32)
            columns.append((number, numbers_as_rows(cells)))
    return columns


def numbers_as_rows(values: np.ndarray) -> Rows:
    return Rows.of(values.astype(np.float32)[:, None], np.empty((len(values), 0), np.int32))


def aspects(column: Column, rows: Rows) -> dict[str, np.ndarray]:
    """From rows of this column alone to float32 vectors."""
    if isinstance(column, Numeric):
        values = rows.numeric[:, 0]
        return {VALUES: values} | (_cycles(column, values) if isinstance(column, Date) else {})
    is_blank = rows.codes[:, 0] == BLANK
    found = {VALUES: np.where(is_blank, np.nan, rows.codes[:, 0])}
    if isinstance(column, Text):
        lengths = np.count_nonzero(rows.words != NO_WORD, axis=1)
        # One word from each cell, since a cell's words are not independent of one another.
        places = (np.random.default_rng(0).random(len(rows)) * lengths).astype(int)
        word = rows.words[np.arange(len(rows)), places]
        found[LENGTH] = np.where(is_blank, np.nan, lengths)
        found[WORDS] = np.where(is_blank | (lengths == 0), np.nan, word)
    return {name: values.astype(np.float32) for name, values in found.items()}


def local_days(column: Date, encoded: np.ndarray) -> np.ndarray:
    """Days since 1970 by the column's own clock. Blanks and stand-ins for "never" are NaN."""
    days = encoded.astype(float) + column.offset
    days[~((days > REAL_DAYS[0]) & (days < column.never))] = np.nan
    days += np.abs(np.spacing(encoded))  # Rounding must not take a full hour back a minute.
    if column.zone in (None, "UTC"):
        return np.asarray(days + 1e-6)
    moments = pd.to_datetime(np.round(days * 86_400), unit="s", utc=True)
    local = moments.tz_convert(column.zone).tz_localize(None)
    return np.asarray((local - pd.Timestamp(0)) / pd.Timedelta(days=1) + 1e-6)


def _cycles(column: Date, encoded: np.ndarray) -> dict[str, np.ndarray]:
    days = local_days(column, encoded)
    whole_days = np.floor(days)
    first, last = np.fmin.reduce(whole_days), np.fmax.reduce(whole_days)
    # A batch of ten days has some weekdays twice, so only its whole weeks count.
    in_weeks = whole_days < first + (last + 1 - first) // 7 * 7
    found = {WEEKDAY: np.where(in_weeks, (whole_days + 3) % 7, np.nan)}  # Monday is 0.
    if column.has_times:
        start, end = np.fmin.reduce(days), np.fmax.reduce(days)
        in_days = days < start + np.floor(end - start)
        found[HOUR] = np.where(in_days, np.floor(days % 1 * 24), np.nan)
    return {name: values.astype(np.float32) for name, values in found.items()}


def watched_scores(probabilities: np.ndarray) -> np.ndarray:
    """Clipped log odds. Rounding keeps equal rows equal, whichever program ran them."""
    clipped = np.clip(probabilities.astype(float), 1e-6, 1 - 1e-6)
    return np.asarray(np.log(clipped / (1 - clipped)).round(2), np.float32)
