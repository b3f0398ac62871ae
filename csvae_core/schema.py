"""The columns that a model expects."""

import shlex
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from csvae_core.columns import KINDS, column_from, drift, learn_column
from csvae_core.columns.base import Column, Context, Ignored, NotPlain
from csvae_core.columns.categories import BLANK, UNSEEN, Category
from csvae_core.columns.census import with_every_code
from csvae_core.columns.numbers import Number, Numeric
from csvae_core.columns.overview import overview
from csvae_core.columns.texts import FIRST_WORD, Text
from csvae_core.errors import InputError, check_choice, listing, warn
from csvae_core.tables.cells import CellError
from csvae_core.tables.frames import (
    Table,
    as_frame,
    few_array_rows,
    few_records,
    find_columns,
    has_names,
)
from csvae_core.tables.parse import Evidence
from csvae_core.tables.rows import Cells, Rows
from csvae_core.tables.text import as_text

MAX_CATEGORY_COLUMNS = 1000
MAX_TOTAL_CATEGORIES = 5_000_000
MAX_TEXT_COLUMNS = 50
_FEWEST_JUDGED, _MOST_JUDGED = 10, 2000  # Rows of a batch, in looking for broken columns.
_MOST_EXPLAINED = 10  # Further faulty columns are only named.
_FLOAT, _PYTHON_NUMBERS = np.dtype(float), frozenset({int, float})


class Schema:
    """Every guess made about the training columns, and the encoding that follows from them.

    `model.schema.describe()` shows the guesses. To overrule one, pass `columns={"name": kind}` to
    the model, with "number", "boolean", "date", "duration", "category", "code", "text" or "ignore".
    """

    def __init__(
        self,
        columns: Sequence[Column],
        *,
        named: bool,
        keys: Sequence[Hashable] | None = None,
        classes: int = 0,
    ) -> None:
        """
        Args:
            keys: the training frame's column labels, where those were not all text.
            classes: how many the training rows had; 0 if they had no labels.
        """
        self.columns, self.named, self._keys, self.classes = list(columns), named, keys, classes
        self.categorical = [c for c in columns if isinstance(c, Category)]
        self.numeric = [c for c in columns if isinstance(c, Numeric)]
        # The free-text columns, each with its place in `categorical` and its part of the words.
        self.texts: list[tuple[Text, int, slice]] = []
        self.words = 0
        for place, column in enumerate(self.categorical):
            if isinstance(column, Text):
                self.texts.append((column, place, slice(self.words, self.words + column.length)))
                self.words += column.length
        self.used: list[Column] = [*self.numeric, *self.categorical]
        self._names = [c.name for c in columns]
        positions = {name: index for index, name in enumerate(self._names)}
        self.positions = [positions[c.name] for c in self.used]
        # What is taken off each numeric column before it becomes float32.
        self.offsets = np.array([c.offset for c in self.numeric], float)
        self._numeric_names = [c.name for c in self.numeric]
        self._takes_numbers = all(c.takes_as_is(_FLOAT) and not c.offset for c in self.numeric)

    @classmethod
    def infer(
        cls,
        frame: pd.DataFrame,
        kinds: Mapping[Any, str] | None = None,
        rows: int = 0,
        *,
        labels: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        whole: Iterable[pd.DataFrame] | None = None,
        named_classes: int = 0,
    ) -> "Schema":
        """Study the training rows, or a sample of `rows` of them. Useless columns are set aside.

        Args:
            labels: each row's label.
            weights: how many rows of the table each row of the sample stands for.
            whole: every row, if `frame` is a sample. It is read only if there are codes to count.
            named_classes: how many classes there are, if some may have no rows.
        """
        kinds, named = kinds or {}, has_names(frame)
        for name, kind in kinds.items():
            check_choice(f"The kind of column {name!r}", kind, KINDS)
        declared = dict(zip(find_columns(frame, list(kinds)), kinds.values(), strict=True))
        if twice := [name for name, n in Counter(map(as_text, frame.columns)).items() if n > 1]:
            raise InputError(f"Columns are matched by name, and {listing(twice)} appears twice.")
        cells = [column for _, column in frame.items()]
        texts = [c for i, c in enumerate(cells) if declared.get(i, "number") == "number"]
        evidence = Evidence(
            [c for c in texts if c.dtype.kind in "OU"], frame.attrs.get("delimiter")
        )
        classes = None if labels is None else pd.factorize(labels)[0]
        table = Context(
            evidence,
            rows=(rows or len(frame)) if named else 0,  # An array has no column of row ids.
            labels=classes if classes is not None and classes.any() else None,
            weights=weights,
            is_partial=whole is not None,
        )
        columns, faults = [], {}
        for index, column in enumerate(cells):
            try:
                columns.append(learn_column(column, declared.get(index), table))
            except CellError as fault:
                faults[frame.columns[index]] = fault
        _refuse(faults)
        if whole is not None:
            columns = with_every_code(columns, whole, table.classes)
        keys = _plain_keys(frame) if named else None
        schema = cls(columns, named=named, keys=keys, classes=max(named_classes, table.classes))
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
        if len(self.texts) > MAX_TEXT_COLUMNS:
            raise InputError(
                f"The table has {len(self.texts)} columns of free text; the limit is "
                f"{MAX_TEXT_COLUMNS}. Join some, or leave some out."
            )

    def describe(self) -> pd.DataFrame:
        """One row for each column: its kind, the reason for it, and what was seen."""
        return pd.DataFrame(list(map(overview, self.columns))).set_index("name")

    def encode(self, x: Table, **known: np.ndarray | None) -> Rows:
        """Match the columns of `x` by name, or an array's by position, and encode them."""
        if few := self.read_cells(x):
            return Cells.join(few, **known)
        frame = as_frame(x)
        positions = self._locate(frame)
        if self.named and not has_names(frame):
            warn(
                "X does not have valid feature names, but the model was fitted with feature names. "
                f"Its columns are taken to be {listing(self._names)}, in that order."
            )
        elif not self.named and has_names(frame) and not _is_renumbered(frame):
            warn(
                "X has feature names, but the model was fitted without feature names. "
                "Its columns are matched by position."
            )
        numeric, categorical = positions[: len(self.numeric)], positions[len(self.numeric) :]
        faults: dict[Hashable, CellError] = {}
        numbers = self._numbers(frame, numeric, faults)
        codes = self._codes(frame, categorical, faults)
        _refuse(faults)
        words = [c.word_ids(frame.iloc[:, categorical[place]]) for c, place, _ in self.texts]
        return Rows.of(numbers, codes, words=np.hstack(words) if words else None, **known)

    def read(self, x: Table) -> Rows:
        """`encode` rows that are to be predicted, with a warning if a column looks broken."""
        rows = self.encode(x)
        self.warn_if_broken(rows, x)
        return rows

    def no_rows(self) -> Rows:
        numeric, codes, words = (
            (0, n) for n in (len(self.numeric), len(self.categorical), self.words)
        )
        return Rows.of(np.empty(numeric, "f"), np.empty(codes, "i"), words=np.empty(words, "i"))

    def read_cells(self, x: Table) -> list[Cells] | None:
        """Encode a few rows a cell at a time, which spares pandas' cost for each column.

        None if the rows are many, or a name or a cell is not plain and so needs a closer look.
        """
        records = few_records(x) if self.named else few_array_rows(x, self._names)
        try:
            return [self._read_record(record) for record in records] if records else None
        except (KeyError, NotPlain, OverflowError):
            return None

    def _read_record(self, record: Mapping[Any, Any]) -> Cells:
        numeric = [record[name] for name in self._numeric_names]
        if self._takes_numbers and _PYTHON_NUMBERS.issuperset(map(type, numeric)):
            numeric = list(map(float, numeric))
        else:
            pairs = zip(self.numeric, numeric, strict=False)
            numeric = [column.encode_cell(cell) - column.offset for column, cell in pairs]
        codes, words = [c.encode_cell(record[c.name]) for c in self.categorical], []
        for text, _, _ in self.texts:
            words += text.word_ids_of_cell(record[text.name])
        return Cells(numeric, codes, words)

    def _locate(self, frame: pd.DataFrame) -> list[int]:
        if has_names(frame) and (self.named or _is_renumbered(frame)):
            if frame.columns.tolist() == self._names:
                return self.positions
            return find_columns(frame, [c.name for c in self.used])
        if frame.shape[1] != len(self.columns):
            raise InputError(
                f"x has {frame.shape[1]} columns and the model was trained on {len(self.columns)}. "
                f"Columns without names are matched by position: {listing(self._names)}."
            )
        return self.positions

    def _numbers(
        self, frame: pd.DataFrame, positions: list[int], faults: dict[Hashable, CellError]
    ) -> np.ndarray:
        dtypes = frame.dtypes.tolist()
        pairs = list(zip(self.numeric, positions, strict=True))
        with np.errstate(over="ignore"):  # Beyond float32 is infinite, and the model clips it.
            if all(column.takes_as_is(dtypes[at]) and not column.offset for column, at in pairs):
                everything = positions == list(range(frame.shape[1]))
                block = frame if everything else frame.take(positions, axis=1)
                if all(isinstance(dtypes[position], np.dtype) for position in positions):
                    return block.to_numpy(dtype=np.float32)
                return block.to_numpy(dtype=np.float32, na_value=np.nan)
            cells = [frame.iloc[:, position] for position in positions]
            evidence = self._evidence(cells, frame.attrs.get("delimiter"))
            values = np.empty((len(frame), len(positions)), dtype=np.float32, order="F")
            for index, column in enumerate(self.numeric):
                try:
                    exact = column.encode(cells[index], evidence[index])
                    values[:, index] = exact - column.offset if column.offset else exact
                except CellError as fault:
                    faults[column.name] = fault
            return values

    def _evidence(self, cells: list[pd.Series], delimiter: str | None) -> list[Evidence]:
        """For each numeric column. Those that training wrote with another mark are no witnesses."""
        marks = [
            column.decimal_mark if isinstance(column, Number) else "" for column in self.numeric
        ]
        texts = [
            (m, c) for m, c in zip(marks, cells, strict=True) if m != "" and c.dtype.kind in "OU"
        ]
        by_mark = {
            mark: Evidence(
                [c for own, c in texts if own in (mark, None) or mark is None], delimiter
            )
            for mark in set(marks)
        }
        return [by_mark[mark] for mark in marks]

    def _codes(
        self, frame: pd.DataFrame, positions: list[int], faults: dict[Hashable, CellError]
    ) -> np.ndarray:
        codes = np.empty((len(frame), len(positions)), dtype=np.int32)
        for index, (column, position) in enumerate(zip(self.categorical, positions, strict=True)):
            try:
                codes[:, index] = column.encode(frame.iloc[:, position])
            except CellError as fault:
                faults[column.name] = fault
        return codes

    def decode(self, rows: Rows) -> pd.DataFrame:
        """Rows in the user's columns, units and types. Columns set aside are left blank."""
        encoded = [*(rows.numeric + self.offsets).T, *rows.codes.T]
        restored = {c.name: c.decode(e) for c, e in zip(self.used, encoded, strict=True)}
        for text, place, part in self.texts:
            restored[text.name] = text.decode_words(rows.codes[:, place], rows.words[:, part])
        frame = pd.DataFrame(restored).reindex(columns=self._names)
        return frame.set_axis(self.keys, axis=1)

    @property
    def keys(self) -> pd.Index:
        """The columns' labels, as the training table had them."""
        return pd.Index((self._keys or self._names) if self.named else range(len(self.columns)))

    def used_cells(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A table's own cells of the `used` columns."""
        return frame.iloc[:, self._locate(frame)]

    def ranges(self) -> np.ndarray:
        """The least and greatest encoded training number of each column: float32 [2, columns]."""
        ranges = np.array([[c.low for c in self.numeric], [c.high for c in self.numeric]], float)
        return (ranges - self.offsets).astype(np.float32)

    def oddities(self, rows: Rows) -> dict[str, np.ndarray]:
        """Which cells are blank, unseen or out of range: booleans [rows, used columns].

        Free text is unseen if none of its words is known.
        """
        unseen = rows.codes == UNSEEN
        for _, place, part in self.texts:
            unseen[:, place] &= rows.words[:, part].max(axis=1) < FIRST_WORD
        low, high = self.ranges()
        outside = (rows.numeric < low) | (rows.numeric > high)
        return {
            "blank": np.hstack([np.isnan(rows.numeric), rows.codes == BLANK]),
            "unseen": np.hstack([np.zeros_like(outside), unseen]),
            "out_of_range": np.hstack([outside, np.zeros_like(rows.codes, dtype=bool)]),
        }

    def warn_if_broken(self, rows: Rows, x: Table | None = None) -> None:
        """Name the columns that are blank, unseen or out of range far more often than in training.

        Args:
            x: the table that `rows` encode, from which to quote unseen values.
        """
        if len(rows) < _FEWEST_JUDGED:
            return
        judged = np.arange(len(rows))
        if len(rows) > _MOST_JUDGED:  # A stride could fall in step with a table's own period.
            judged = np.random.default_rng(0).integers(len(rows), size=_MOST_JUDGED)
            rows = rows[judged]

        def cells(index: int) -> pd.Series:
            return self.used_cells(as_frame(x)).iloc[judged, index]

        rates = drift.Rates.of(self.used, rows, self.oddities(rows))
        quoted = None if x is None else cells
        if complaints := [rates.sentence(what, index, quoted) for what, index in rates.rises()]:
            warn(" ".join(complaints))

    def get_config(self) -> dict[str, Any]:
        columns = [c.describe() for c in self.columns]
        return {
            "columns": columns,
            "named": self.named,
            "keys": self._keys,
            "classes": self.classes,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Schema":
        keys = [tuple(key) if isinstance(key, list) else key for key in config.get("keys") or ()]
        columns = [column_from(c) for c in config["columns"]]
        classes = config.get("classes", 0)
        return cls(columns, named=config["named"], keys=keys or None, classes=classes)


def _is_renumbered(frame: pd.DataFrame) -> bool:
    """Whether these are an array's columns in another order."""
    return frame.columns.dtype.kind in "iu" and sorted(frame.columns) == list(range(frame.shape[1]))


def _plain_keys(frame: pd.DataFrame) -> list[Hashable] | None:
    """The column labels, if some are numbers or tuples and JSON can hold them all."""
    keys: list[Hashable] = frame.columns.tolist()
    parts = [part for key in keys for part in (key if isinstance(key, tuple) else [key])]
    is_plain = all(type(part) in (str, int, float, bool) for part in parts)
    return keys if is_plain and not all(isinstance(key, str) for key in keys) else None


def _refuse(faults: Mapping[Hashable, CellError]) -> None:
    """Raise one error for all the columns that cannot be read, with the options that settle it."""
    if not faults:
        return
    explained = " ".join(map(str, list(faults.values())[:_MOST_EXPLAINED]))
    kinds = {name: fault.settled_by for name, fault in faults.items()}
    options = " ".join(f"--{kind} {shlex.quote(as_text(name))}" for name, kind in kinds.items())
    thousands = " A declared number's separators mark thousands." * ("number" in kinds.values())
    raise InputError(
        f"{explained} Or train with columns={kinds}, which in the command is {options}.{thousands} "
        "The kind 'ignore' (--ignore) leaves a column out."
    )
