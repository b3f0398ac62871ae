"""The columns that a model expects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from csvae_core.columns import KINDS, column_from, learn_column
from csvae_core.columns.base import Column, Ignored
from csvae_core.columns.categories import BLANK, UNSEEN, Category
from csvae_core.columns.numbers import Number, Numeric
from csvae_core.errors import InputError, check_choice, listing, warn
from csvae_core.tables import parse
from csvae_core.tables.frames import Table, as_frame, find_columns, has_names
from csvae_core.tables.rows import Rows

MAX_CATEGORY_COLUMNS = 1000
MAX_TOTAL_CATEGORIES = 20_000
_FEW_ROWS = 32  # Below this, pandas' cost per column outweighs Python's cost per cell.


class Schema:
    """Every guess made about the training columns, and the encoding that follows from them.

    `model.schema.describe()` shows the guesses. To overrule one, pass
    `columns={"name": "number" | "boolean" | "date" | "category" | "ignore"}` to the model.
    """

    def __init__(self, columns: Sequence[Column], *, named: bool) -> None:
        self.columns, self.named = list(columns), named
        self.categorical = [c for c in columns if isinstance(c, Category)]
        self.numeric = [c for c in columns if isinstance(c, Numeric)]
        self.used: list[Column] = [*self.numeric, *self.categorical]
        self._names = [c.name for c in columns]
        positions = {name: index for index, name in enumerate(self._names)}
        self.positions = [positions[c.name] for c in self.used]

    @classmethod
    def infer(
        cls,
        frame: pd.DataFrame,
        kinds: Mapping[Any, str] | None = None,
        rows: int = 0,
        *,
        labels: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> "Schema":
        """Study the training rows, or a sample of `rows` of them. Useless columns are set aside.

        Args:
            labels: each row's label.
            weights: how many rows of the table each row of the sample stands for.
        """
        kinds, named = kinds or {}, has_names(frame)
        for name, kind in kinds.items():
            check_choice(f"The kind of column {name!r}", kind, KINDS)
        declared = dict(zip(find_columns(frame, list(kinds)), kinds.values(), strict=True))
        cells = [column for _, column in frame.items()]
        mark = parse.decimal_mark(c for c in cells if c.dtype.kind in "OU")
        table_rows = (rows or len(frame)) if named else 0  # An array has no column of row ids.
        columns = [learn_column(c, declared.get(i), mark, table_rows) for i, c in enumerate(cells)]
        schema = cls(columns, named=named)
        aside = [c for i, c in enumerate(columns) if isinstance(c, Ignored) and i not in declared]
        reasons = "; ".join(f"{c.name!r}: {c.reason}" for c in aside[:10])
        if not schema.used:
            raise InputError(f"The table has no column to learn from. {reasons}".strip())
        if aside:
            warn(f"Set aside {len(aside)} of the columns ({reasons}). Declare a kind to use one.")
        schema._check_limits()
        return schema

    def _check_limits(self) -> None:
        total = sum(len(c.categories) for c in self.categorical)
        if len(self.categorical) > MAX_CATEGORY_COLUMNS or total > MAX_TOTAL_CATEGORIES:
            raise InputError(
                f"The table has {len(self.categorical):,} text columns with {total:,} categories; "
                f"the limits are {MAX_CATEGORY_COLUMNS:,} and {MAX_TOTAL_CATEGORIES:,}. "
                "Leave some columns out."
            )

    def describe(self) -> pd.DataFrame:
        """One row for each column: its kind, the reason for it, and what was seen."""
        return pd.DataFrame([c.describe() for c in self.columns]).set_index("name")

    def encode(self, x: Table, **known: np.ndarray | None) -> Rows:
        """Match the columns of `x` by name, or an array's by position, and encode them."""
        frame = as_frame(x)
        positions = self._locate(frame)
        numeric, categorical = positions[: len(self.numeric)], positions[len(self.numeric) :]
        return Rows.of(self._numbers(frame, numeric), self._codes(frame, categorical), **known)

    def _locate(self, frame: pd.DataFrame) -> list[int]:
        renumbered = frame.columns.dtype.kind in "iu" and sorted(frame.columns) == list(
            range(frame.shape[1])
        )
        if has_names(frame) and (self.named or renumbered):
            if frame.columns.tolist() == self._names:
                return self.positions
            return find_columns(frame, [c.name for c in self.used])
        if frame.shape[1] != len(self.columns):
            raise InputError(
                f"x has {frame.shape[1]} columns and the model was trained on {len(self.columns)}. "
                f"Columns without names are matched by position: {listing(self._names)}."
            )
        return self.positions

    def _numbers(self, frame: pd.DataFrame, positions: list[int]) -> np.ndarray:
        dtypes = frame.dtypes.tolist()
        unparsed = {
            index: frame.iloc[:, position]
            for index, (column, position) in enumerate(zip(self.numeric, positions, strict=True))
            if not column.takes_as_is(dtypes[position])
        }
        with np.errstate(over="ignore"):  # Beyond float32 is infinite, and the model clips it.
            if not unparsed:
                everything = positions == list(range(frame.shape[1]))
                block = frame if everything else frame.take(positions, axis=1)
                if all(isinstance(dtypes[position], np.dtype) for position in positions):
                    return block.to_numpy(dtype=np.float32)
                return block.to_numpy(dtype=np.float32, na_value=np.nan)
            mark = parse.decimal_mark(
                cells
                for index, cells in unparsed.items()
                if isinstance(self.numeric[index], Number)
            )
            values = np.empty((len(frame), len(positions)), dtype=np.float32, order="F")
            for index, (column, position) in enumerate(zip(self.numeric, positions, strict=True)):
                values[:, index] = column.encode(frame.iloc[:, position], mark)
            return values

    def _codes(self, frame: pd.DataFrame, positions: list[int]) -> np.ndarray:
        codes = np.empty((len(frame), len(positions)), dtype=np.int32)
        cells = frame.to_numpy(dtype=object) if positions and len(frame) < _FEW_ROWS else None
        for index, (column, position) in enumerate(zip(self.categorical, positions, strict=True)):
            if cells is None:
                codes[:, index] = column.encode(frame.iloc[:, position])
            else:
                codes[:, index] = [column.code(cell) for cell in cells[:, position]]
        return codes

    def decode(self, rows: Rows) -> pd.DataFrame:
        """Rows in the user's columns, units and types. Columns set aside are left blank."""
        encoded = [*rows.numeric.T, *rows.codes.T]
        restored = {c.name: c.decode(e) for c, e in zip(self.used, encoded, strict=True)}
        frame = pd.DataFrame(restored).reindex(columns=self._names)
        return frame if self.named else frame.set_axis(range(frame.shape[1]), axis=1)

    def ranges(self) -> np.ndarray:
        """The least and greatest training value of each numeric column: float32 [2, columns]."""
        return np.array([[c.low for c in self.numeric], [c.high for c in self.numeric]], np.float32)

    def oddities(self, rows: Rows) -> dict[str, np.ndarray]:
        """Which cells are blank, unseen or out of range: booleans [rows, used columns]."""
        low, high = self.ranges()
        outside = (rows.numeric < low) | (rows.numeric > high)
        return {
            "blank": np.hstack([np.isnan(rows.numeric), rows.codes == BLANK]),
            "unseen": np.hstack([np.zeros_like(outside), rows.codes == UNSEEN]),
            "out_of_range": np.hstack([outside, np.zeros_like(rows.codes, dtype=bool)]),
        }

    def warn_if_broken(self, rows: Rows) -> None:
        """Name the columns that arrive mostly blank or unseen, as they did not in training."""
        if len(rows) < 10:
            return
        found = self.oddities(rows[:: 1 + len(rows) // 2000])
        for what in ("blank", "unseen"):
            usual = np.array([getattr(c, f"{what}_rate") for c in self.used])
            broken = np.flatnonzero(found[what].mean(axis=0) > 0.5 + usual / 2)
            if len(broken):
                names = listing(self.used[index].name for index in broken)
                warn(f"Most values are {what} in column {names}, unlike in training.")

    def get_config(self) -> dict[str, Any]:
        return {"columns": [c.describe() for c in self.columns], "named": self.named}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Schema":
        return cls([column_from(c) for c in config["columns"]], named=config["named"])
