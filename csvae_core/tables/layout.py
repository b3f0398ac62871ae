"""Finding the table in a grid of text cells: its header, its rows, and what is neither."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from csvae_core.errors import InputError, listing
from csvae_core.tables.frames import MAX_COLUMNS

_HEAD_ROWS = 100
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_TOTAL = r"(?i)^((grand )?totals?|sum):?$"
_YEARS = range(1900, 2100)
_NO_NUMBER = ("na", "n/a", "nan", "null", "none", "inf")

_Row = Sequence[str | None]


class EmptyFileError(InputError):
    """A file has not even a header."""


def check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")


def grid_of(name: str, rows: Sequence[_Row]) -> pa.Table:
    """Rows as columns of text, with nulls where a row is shorter than others."""
    check_width(name, max(map(len, rows), default=0))
    columns = enumerate(itertools.zip_longest(*rows))
    return pa.table({str(index): pa.array(cells, pa.string()) for index, cells in columns})


class Layout:
    """One pass over a file's grids.

    Every row below the header has a number, from 1, and is either in a frame or in `left_out`.

    Attributes:
        rows: how many have been numbered.
        titles: the text above the header.
        left_out: for each reason, the numbers of the rows that it kept out of the frames.
    """

    def __init__(self, name: str, header: bool | None) -> None:
        self._name, self._header = name, header
        self._names: list[str | int | None] = []
        self.rows = 0
        self._totals = 0  # Rows that begin with a word such as "Total".
        self.titles: list[str] = []
        self.left_out: dict[str, list[int]] = {}

    def frames(self, grids: Iterable[pa.Table]) -> Iterator[pd.DataFrame]:
        held = None  # A frame waits for the next, since only the last can end in totals.
        for grid in grids:
            columns = [pc.utf8_trim_whitespace(column) for column in grid.columns]
            if not self._names:
                if not _filled(columns).any():
                    continue
                columns = self._below_header(columns)
            frame = self._frame(columns)
            if held is None or len(frame):
                if held is not None and len(held):
                    yield held
                held = frame
        if held is None:
            raise EmptyFileError(f"{self._name} is empty.")
        yield self._without_totals(held)

    def notes(self) -> list[str]:
        """What the pass left out, in words."""
        notes = [f"the text above the header ({listing(self.titles, 3)})"] if self.titles else []
        for reason, rows in self.left_out.items():
            notes.append(f"row{'s' * (len(rows) > 1)} {listing(rows)} ({reason})")
        return notes

    def _below_header(self, columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
        """Name the columns, and cut off the header and what stands above it."""
        if self._header is False:
            self._names = list(range(len(columns)))
            return columns
        start = int(_filled(columns).any(axis=0).argmax())
        head = _head([column[start:] for column in columns])
        header = _header_row(head)
        while _is_comment(head[header], rest := head[header + 1 :]):
            header += 1 + _header_row(rest)
        self.titles = [" ".join(filter(None, row)) for row in head[:header] if any(row)]
        below = [column[start + header + 1 :] for column in columns]
        if self._header is None and _is_data(head[header], below):
            raise InputError(
                f"{self._name} seems to have no header: it begins {listing(head[header])}. Give "
                "--no-header if that is a row, or --header if it names the columns "
                "(header=False or True in Python)."
            )
        self._names = [name or None for name in head[header]]
        # The corner above row names is often empty.
        corner = range(list(map(bool, head[header])).index(True))
        row_names = [index for index in corner if _filled([below[index]]).any()]
        for count, index in enumerate(row_names):
            self._names[index] = f"Unnamed {count + 1}" if count else "Unnamed"
        names = pd.Index([name for name in self._names if name is not None])
        if names.has_duplicates:
            repeated = names[names.duplicated()][0]
            raise InputError(
                f"{self._name} has two columns named {repeated!r}. Rename one, or give "
                "--no-header if the file has no header."
            )
        return below

    def _frame(self, columns: list[pa.ChunkedArray]) -> pd.DataFrame:
        count = len(columns[0])
        absent = pa.chunked_array([pa.nulls(count, pa.string())])
        columns = columns + [absent] * (len(self._names) - len(columns))
        filled = _filled(columns)
        numbers = np.arange(self.rows + 1, self.rows + count + 1)
        keep = np.ones(count, dtype=bool)
        for reason, rows in self._not_data(columns, filled):
            if (rows & keep).any():
                self.left_out.setdefault(reason, []).extend(numbers[rows & keep].tolist())
                keep &= ~rows
        self.rows += count
        named = {}
        for name, column, has_text in itertools.zip_longest(self._names, columns, filled):
            if name is None:
                self._refuse_ragged(numbers[has_text & keep], "has a value under no name")
                continue
            if column.null_count:
                lacking = np.asarray(column.is_null())
                self._refuse_ragged(numbers[lacking & keep], f"ends before column {name!r}")
            cells = column if has_text.all() else pc.if_else(has_text, column, None)
            named[name] = cells if keep.all() else cells.filter(keep)
        first = next(iter(named.values()))
        self._totals += pc.sum(pc.match_substring_regex(first, _TOTAL), min_count=0).as_py()
        frame = pa.table(list(named.values()), names=list(map(str, named))).to_pandas()
        frame.columns = pd.Index(list(named))
        frame.index = (
            pd.RangeIndex(self.rows - count + 1, self.rows + 1) if keep.all() else numbers[keep]
        )
        return frame

    def _not_data(
        self, columns: list[pa.ChunkedArray], filled: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Each reason to leave a row out, and the rows to which it applies."""
        count = filled.shape[1]
        yield "empty", np.logical_not(filled.any(axis=0))
        if self._header is False or not count:
            return
        if self.rows == 0 and _is_rule([cells[0].as_py() or "" for cells in columns]):
            yield "a rule under the header", np.arange(count) == 0
        named = [pair for pair in zip(self._names, columns, strict=False) if pair[0] is not None]
        # Joining files repeats the header. One name, or names that are numbers, may be values.
        has_words = not all(_NUMBER.fullmatch(str(name)) for name, _ in named)
        repeats = np.full(count, len(named) > 1 and has_words)
        for name, cells in named:
            if repeats.any():
                repeats &= np.asarray(pc.equal(cells, name).fill_null(False))
        yield "the header again", repeats

    def _refuse_ragged(self, rows: np.ndarray, fault: str) -> None:
        if len(rows):
            names = listing(name for name in self._names if name is not None)
            raise InputError(
                f"{self._name}: row {rows[0]} {fault}. Each row needs one cell for each of the "
                f"columns {names}."
            )

    def _without_totals(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Leave out a last row of sums under a word such as "Total", which no other row has."""
        if self._totals != 1 or not len(frame) or frame.shape[1] == 1:
            return frame
        word, *others = frame.iloc[-1].fillna("").tolist()
        is_a_name = word.lower() in (str(name).lower() for name in frame)  # As in a grid of costs.
        has_words = any(cell[:1].isalpha() for cell in others)
        if is_a_name or has_words or not re.match(_TOTAL, word):
            return frame
        self.left_out["totals"] = [int(frame.index[-1])]
        return frame.iloc[:-1]


def _filled(columns: list[pa.ChunkedArray]) -> np.ndarray:
    """Which cells hold text: booleans [columns, rows]."""
    return np.array([np.asarray(pc.not_equal(c, "").fill_null(False)) for c in columns], dtype=bool)


def _head(columns: list[pa.ChunkedArray]) -> list[tuple[str, ...]]:
    cells = (column[:_HEAD_ROWS].fill_null("").to_pylist() for column in columns)
    return list(zip(*cells, strict=True))


def _header_row(head: list[tuple[str, ...]]) -> int:
    """The first row that fills most columns; a title fills only a cell or two.

    If it leaves columns without a name, as a row of group names does, a later row of words that
    fills them all, above numbers, is the header.
    """
    filled = np.array([list(map(bool, row)) for row in head])
    widths, half = filled.sum(axis=1), filled.sum(axis=1).max() / 2
    in_use = filled[:, filled.any(axis=0)]
    only_corner_empty = (in_use[:, :-1] <= in_use[:, 1:]).all(axis=1)
    first = int(np.argmax((widths > half) | ((widths == half) & only_corner_empty)))
    # The first column may lack a name, as above row names.
    complete = first + int(filled[first:, 1:].sum(axis=1).argmax())
    has_numbers = [any(map(_NUMBER.fullmatch, row)) for row in head[complete : complete + 2]]
    return complete if has_numbers == [False, True] else first


def _is_comment(row: Sequence[str], rest: list[tuple[str, ...]]) -> bool:
    """Whether a row begins with "#" and has the header below it. Headers may begin so too."""
    if not row[0].startswith("#") or not any(map(any, rest)):
        return False
    are_names = []
    for cell, *cells in zip(*rest[_header_row(rest) :], strict=True):
        outlines = [_outline(text) for text in cells if text]
        if outlines and len(set(outlines)) <= len(outlines) / 2:  # Free text shows nothing.
            is_word = any(map(str.isalpha, cell)) and cell.lower() not in _NO_NUMBER
            are_names.append(is_word and _outline(cell) not in outlines)
    return sum(are_names) > len(are_names) / 2


def _is_rule(row: Sequence[str]) -> bool:
    """Single dashes are how many people write a blank, so they make a row of data."""
    return set("".join(row)) == {"-"} and max(map(len, row)) > 1


def _is_data(header: Sequence[str], below: list[pa.ChunkedArray]) -> bool:
    """Whether most cells of the supposed header are like the cells under them."""
    numbers = [_as_float(cell) for cell in header if _NUMBER.fullmatch(cell)]
    steps = np.diff(numbers)
    if len(numbers) > 2 and (steps == 1).all() and (numbers[0] == 0 or numbers[0] in _YEARS):
        return False  # Years, or how pandas names the columns of an array.
    numbers_alike, words_alike = [], []
    for cell, column in zip(header, below, strict=True):
        texts = list(filter(None, column[:_HEAD_ROWS].to_pylist()))
        if not cell or not texts:
            continue
        values = [_as_float(text) for text in texts if _NUMBER.fullmatch(text)]
        if len(values) > len(texts) / 2 and _NUMBER.fullmatch(cell):
            # Skewed columns reach far past their first rows. A constant one gives no range.
            reach = 3 * (max(values) - min(values)) or max(1, 10 * abs(values[0]))
            near = min(values) - reach <= _as_float(cell) <= max(values) + reach
            numbers_alike.append(near and ("." in cell or not all("." in text for text in texts)))
        elif len(values) == len(texts) and cell[0].isalpha() and cell.lower() not in _NO_NUMBER:
            return False
        elif re.search(r"\d", cell):  # A date or a reference.
            words_alike.append(_outline(cell) in map(_outline, texts))
        else:
            recurs = pc.any(pc.equal(column, cell)).as_py()
            if recurs or len(set(texts)) <= len(texts) / 2:  # Free text shows nothing either way.
                words_alike.append(recurs)
    if len(numbers) > 1 and (steps > 0).all() and words_alike and not any(words_alike):
        return False  # Such as wavelengths and a label.
    alike = numbers_alike + words_alike
    return sum(alike) > len(alike) / 2 and not _is_repeated(header, below)


def _is_repeated(header: Sequence[str], below: list[pa.ChunkedArray]) -> bool:
    """Whether the header's words occur only together, as when files are joined."""
    if any(map(_NUMBER.fullmatch, header)):
        return False
    matches = np.array(
        [
            np.asarray(pc.equal(column, cell).fill_null(False))
            for cell, column in zip(header, below, strict=True)
            if cell
        ]
    )
    return bool(matches.any() and (matches.any(axis=0) == matches.all(axis=0)).all())


def _as_float(text: str) -> float:
    return float(text.replace(",", "."))


def _outline(text: str) -> str:
    return re.sub(r"\d+", "0", text)
