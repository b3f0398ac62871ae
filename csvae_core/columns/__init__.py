"""The kinds of column. Each is one class that learns, encodes, decodes and describes itself."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import pandas as pd

from csvae_core.columns.base import Column, Context, Ignored, Sample
from csvae_core.columns.categories import Category, Code
from csvae_core.columns.numbers import Boolean, Number
from csvae_core.columns.texts import Text
from csvae_core.columns.times import Date, Duration
from csvae_core.tables import parse

# A column is of the first kind that recognises it, and `Category` recognises any.
KINDS: dict[str, type[Column]] = {
    kind.kind: kind for kind in (Boolean, Date, Duration, Number, Text, Category, Code, Ignored)
}
_GUESSED_CELLS = 500


def learn_column(cells: pd.Series, kind: str | None = None, table: Context | None = None) -> Column:
    """Study a column, guessing its kind unless one is declared."""
    table = table or Context(parse.Evidence([], cells.attrs.get("delimiter")))
    if kind == Ignored.kind:
        return Ignored.learn(Sample(cells, [], table, declared=True), "declared")
    sample = Sample(cells, _some_texts(cells), table, declared=bool(kind))
    if kind:
        return KINDS[kind].learn(sample, "declared")
    guesses = ((guess, guess.recognise(sample)) for guess in KINDS.values())
    return next(guess.learn(sample, reason) for guess, reason in guesses if reason)


def _some_texts(cells: pd.Series) -> list[str]:
    """Evenly spaced cells are enough for a guess; encoding then checks every cell."""
    if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind in "biufmM":
        return []
    spaced = cells.dropna().iloc[:: max(1, int(cells.count()) // _GUESSED_CELLS)]
    for part in (spaced, cells):
        if texts := [text for text in parse.distinct(part)[1] if not parse.is_blank(text)]:
            return texts
    return []


def column_from(description: Mapping[str, Any]) -> Column:
    """The column that `Column.describe` described. Fields that it lacks keep their defaults."""
    kind = KINDS[description["kind"]]
    saved = {f.name: description[f.name] for f in fields(kind) if f.name in description}
    learned: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()}
    return kind(**learned)
