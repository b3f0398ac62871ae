"""What each column adds to a row's log odds, and the main reasons for a decision."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from csvae_core.cores import cores
from csvae_core.deep_shapley import DeepShapley, DenseStack
from csvae_core.errors import InputError
from csvae_core.schema import Schema
from csvae_core.shapley import SampledShapley, log_odds
from csvae_core.tables import parse
from csvae_core.tables.align import aligned, row_index
from csvae_core.tables.frames import Table
from csvae_core.tables.labels import class_indices
from csvae_core.tables.rows import Rows
from csvae_core.tables.text import unlike

BASE = "base"
FEWEST_REFERENCES = 2
MOST_SAMPLED = 12  # Columns. So few interact strongly, which sampling follows more closely.
_MOST_REFERENCES = 256
_LONGEST_VALUE = 60


class Explainer:
    """Shapley values of a model's columns, against reference rows.

    Args:
        stack: the model's layers, if they are dense ones. A wide table then needs no sampling.
        threads: the most that DeepSHAP may use. By default, one for each core.
    """

    def __init__(
        self,
        schema: Schema,
        predict: Callable[[Rows], np.ndarray],
        reference: Rows,
        stack: DenseStack | None = None,
        threads: int | None = None,
    ) -> None:
        check_references(len(reference))
        self.schema, self._predict, self.reference = schema, predict, reference
        self._threads = threads
        self._deep: DeepShapley | None = None
        if stack and len(schema.used) > MOST_SAMPLED and stack.gives(reference, predict(reference)):
            self._deep = DeepShapley(stack, reference, len(schema.used))
        # The used column that each number, code and word of a row belongs to.
        numbers, codes = len(schema.numeric), len(schema.categorical)
        words = [np.full(column.length, numbers + place) for column, place, _ in schema.texts]
        self._owners = np.arange(numbers), numbers + np.arange(codes), np.hstack([[], *words])

    @cached_property
    def _shapley(self) -> SampledShapley:
        mix = partial(self._mixed, self.reference)
        return SampledShapley(mix, len(self.reference), len(self.schema.used))

    def _mixed(self, table: Rows, sources: np.ndarray) -> np.ndarray:
        numeric, codes, words = (
            np.take_along_axis(cells, sources[:, owners.astype(int)], axis=0)
            for cells, owners in zip(
                (table.numeric, table.codes, table.words), self._owners, strict=True
            )
        )
        return self._predict(Rows.of(numeric, codes, words=words))

    def base(self, labels: np.ndarray) -> np.ndarray:
        """The reference rows' mean log odds of each label."""
        return np.asarray(self._shapley.reference_odds.mean(axis=0)[labels])

    def contributions(
        self, rows: Rows, labels: np.ndarray, probabilities: np.ndarray | None = None
    ) -> np.ndarray:
        """[rows, used columns], towards each row's label. With `base` they add up.

        Args:
            probabilities: the model's own for these rows, if they are at hand.
        """
        probabilities = self._predict(rows) if probabilities is None else probabilities
        odds = log_odds(probabilities)[np.arange(len(rows)), labels]
        if self._deep is not None:
            totals = odds - self.base(labels)
            return self._deep.values(rows, labels, totals, self._threads or cores())
        mix = partial(self._mixed, Rows.join([self.reference, rows]))
        return self._shapley.values(mix, odds, labels)

    def explain(self, x: Table, label: object, classes: np.ndarray) -> pd.DataFrame:
        """A frame with a column for each of training's, and the base."""
        rows = self.schema.read(x)
        is_one = not pd.api.types.is_list_like(label)
        named = np.array([label], object) if is_one else aligned(label, row_index(x), "label")
        labels = class_indices(named, classes, "The labels to explain")
        if len(labels) not in (1, len(rows)):
            raise InputError(f"Give one label, or one for each of {len(rows):,} rows.")
        labels, values = (
            np.broadcast_to(labels, len(rows)),
            np.zeros((len(rows), len(self.schema.columns))),
        )
        values[:, self.schema.positions] = self.contributions(rows, labels)
        return _with_base(pd.DataFrame(values, row_index(x), self.schema.keys), self.base(labels))


def explainer_of(
    schema: Schema,
    predict: Callable[[Rows], np.ndarray],
    parts: tuple[Rows | None, DenseStack | None],
    reference: Table | None,
    threads: int | None = None,
) -> Explainer:
    """Against a model's own reference rows, or a sample of those given."""
    rows, stack = parts
    if reference is not None:
        rows = schema.encode(reference)
        rows = rows[np.random.default_rng(0).permutation(len(rows))[:_MOST_REFERENCES]]
    elif rows is None:
        raise InputError(
            "The model has no reference rows to measure reasons against, as none of format 1 has. "
            "Call fit or calibrate, and save or export it again; or give `explain` typical rows "
            "as reference=."
        )
    return Explainer(schema, predict, rows, stack, threads)


def sampled_contributions(
    predict: Callable[[pd.DataFrame], np.ndarray],
    x: pd.DataFrame,
    reference: pd.DataFrame,
    label: int | np.ndarray,
) -> pd.DataFrame:
    """As a model's `explain`, for any function from a frame to probabilities.

    Args:
        reference: typical rows; a few dozen are enough.
        label: a column of the probabilities, or one for each row.
    """
    check_references(len(reference))
    table, labels = pd.concat([reference, x], ignore_index=True), np.broadcast_to(label, len(x))

    def mix(sources: np.ndarray) -> np.ndarray:
        columns = (
            cells.array.take(own) for (_, cells), own in zip(table.items(), sources.T, strict=True)
        )
        return predict(pd.DataFrame(dict(enumerate(columns))).set_axis(table.columns, axis=1))

    shapley = SampledShapley(mix, len(reference), table.shape[1])
    odds = log_odds(predict(x))[np.arange(len(x)), labels]
    values = pd.DataFrame(shapley.values(mix, odds, labels), x.index, x.columns)
    return _with_base(values, shapley.reference_odds.mean(axis=0)[labels])


def check_references(count: int) -> None:
    if count < FEWEST_REFERENCES:
        raise InputError(f"Reasons need at least {FEWEST_REFERENCES} reference rows; got {count}.")


def _with_base(values: pd.DataFrame, base: np.ndarray) -> pd.DataFrame:
    name = unlike(BASE, values.columns)
    return pd.concat([values, pd.DataFrame({name: base}, values.index)], axis=1)


def main_reasons(cells: pd.DataFrame, values: np.ndarray, count: int) -> dict[str, ArrayLike]:
    """The columns `reason_1`, `effect_1` and so on; blank once no column speaks for the answer.

    Args:
        cells: the user's own, for the columns that `values` has.
    """
    ranked, reasons = np.argsort(-values, axis=1, kind="stable"), {}
    for place in range(count):
        texts, effects = np.full(len(cells), None), np.full(len(cells), np.nan, np.float32)
        for column in np.unique(ranked[:, place : place + 1]):
            rows = np.flatnonzero((ranked[:, place] == column) & (values[:, column] > 0))
            texts[rows], effects[rows] = statements(cells.iloc[rows, column]), values[rows, column]
        reasons[f"reason_{place + 1}"] = pd.array(texts, "string")
        reasons[f"effect_{place + 1}"] = effects
    return reasons


def statements(cells: pd.Series) -> np.ndarray:
    """Such as "amount = 950", for each cell."""
    if cells.dtype == np.float32:  # Or 0.1 would be spelt as 0.10000000149.
        cells = cells.astype(str).astype(float)
    indices, texts = parse.distinct(cells)
    lines = (" ".join(text.split()) for text in texts)
    cut = (
        line if len(line) <= _LONGEST_VALUE else f"{line[: _LONGEST_VALUE - 1]}…" for line in lines
    )
    spelt = [f"{cells.name} = {text}" if text else f"{cells.name} is blank" for text in cut]
    return np.asarray(np.array(spelt, object)[indices])
