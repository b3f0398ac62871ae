"""Splitting CSV and its relatives into cells."""

import csv
import io
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from csvae_core.errors import InputError, listing
from csvae_core.tables.layout import check_width, grid_of
from csvae_core.tables.source import Source

# The first wins a tie: cells often hold commas and bars, and seldom tabs.
SEPARATORS = ("\t", ";", ",", "|")
MAX_CELL_CHARACTERS = 2**24
_MAX_BATCH_CHARACTERS = 2**26
_MIN_BATCH_ROWS = 200
_PIECES_IN_A_BATCH = 8  # An irregular line slows down only its own piece.
_HEAD_LINES = 100
_BYTE_ORDER_MARK = "\ufeff"


class DelimitedText:
    """A text file as grids of cells. An empty cell is "", and one that its line lacks is null.

    Python's strict `csv` reader says what the text means. Arrow, which is much faster but lets
    an open quote swallow rows, reads the pieces in which each line is plainly one whole row.
    """

    def __init__(self, source: Source, separator: str | None = None) -> None:
        self._source = source
        with source.text() as text:
            head = list(itertools.islice(text, _HEAD_LINES))
        self._line_length = 1 + sum(map(len, head)) // max(1, len(head))
        with _long_cells():
            shapes = {mark: _shape(head, mark) for mark in separator or SEPARATORS}
        splitting = [mark for mark, (_, width) in shapes.items() if width > 1]
        self.separator = max(splitting, key=lambda mark: shapes[mark][0], default=separator or ",")
        self._width = shapes[self.separator][1]
        check_width(source.name, self._width)
        mark = f"\\x{{{ord(self.separator):x}}}"
        cell = rf'(?:"(?:[^"\n]|"")*"| *(?:[^ "\n{mark}][^\n{mark}]*)?)'
        self._plain_lines = rf"^{cell}(?:[\n{mark}]{cell})*$"
        self._padded_quote = re.compile(rf'(?<!")" +(?={re.escape(self.separator)}|$)')

    def grids(self, batch_cells: int) -> Iterator[pa.Table]:
        rows = max(_MIN_BATCH_ROWS, batch_cells // self._width)
        characters = min(rows * self._line_length, _MAX_BATCH_CHARACTERS)
        pieces = self._pieces(characters // _PIECES_IN_A_BATCH)
        while batch := list(itertools.islice(pieces, _PIECES_IN_A_BATCH)):
            yield pa.concat_tables(batch, promote_options="default")

    def _pieces(self, characters: int) -> Iterator[pa.Table]:
        lines_before = 0
        with self._source.text() as text:
            while piece := text.read(characters) + text.readline():
                piece = piece.removeprefix(_BYTE_ORDER_MARK)
                grid = self._plain_grid(piece)
                if grid is None:
                    lines = _Lines(piece, text, lines_before)
                    with _long_cells():
                        grid = grid_of(self._source.name, list(self._rows(lines)))
                    lines_before = lines.count
                else:
                    lines_before += piece.count("\n")
                if grid.num_rows:
                    yield grid

    def _plain_grid(self, piece: str) -> pa.Table | None:
        """The piece's cells, if each of its lines is a whole row whose quotes are in order."""
        if self.separator == " " or not self.separator.isascii():
            return None
        data = piece.encode()
        if '"' in piece and not pc.match_substring_regex(data, self._plain_lines).as_py():
            return None
        names = list(map(str, range(self._width)))
        try:
            return arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(data) + 1
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator, ignore_empty_lines=self._width > 1
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:  # A line has more or fewer cells.
            return None

    def _rows(self, lines: "_Lines") -> Iterator[list[str]]:
        while lines.pending:
            tidied = (self._padded_quote.sub('"', line) for line in lines.start_row())
            reader = csv.reader(
                tidied, delimiter=self.separator, skipinitialspace=True, strict=True
            )
            try:
                row = next(reader)
            except csv.Error:
                row = None
            first = lines.taken[0]
            if row is None or self._swallows_rows(lines.taken) or self._swallows_cells(first, row):
                yield self._unquoted(lines)
            elif first.strip(" \n") or self._width == 1:  # A blank line is no row of a wider table.
                yield row or [""]

    def _swallows_rows(self, lines: list[str]) -> bool:
        """Whether the lines of one row are each a row, joined by two stray quotes."""
        lines = [line for line in lines if line.strip()]
        if len(lines) < 2 or self._width == 1:
            return False
        if len(lines) == 2 and self.separator != "\t" and f"{self.separator} " in "".join(lines):
            return False  # An address of two lines may have that many commas by chance.
        return all(line.count(self.separator) + 1 == self._width for line in lines)

    def _swallows_cells(self, line: str, row: list[str]) -> bool:
        """Whether two stray quotes on a TSV line join what would be the right number of cells."""
        return self.separator == "\t" and line.count("\t") + 1 == self._width > len(row)

    def _unquoted(self, lines: "_Lines") -> list[str]:
        """The row's first line, split at each tab: many programs write TSV without quoting."""
        line = lines.keep_first().removesuffix("\n")
        if self.separator != "\t":
            raise InputError(
                f"{self._source.name}: line {lines.count} opens a quote that does not close where "
                f'its cell ends: {listing([line])}. Close the quote, or write it as "" inside a '
                "quoted cell."
            )
        return line.split("\t")


class _Lines:
    """The lines of a piece, and as many after it as its last row needs."""

    def __init__(self, piece: str, rest: TextIO, lines_before: int) -> None:
        self.pending = deque(io.StringIO(piece))
        self.taken: list[str] = []  # The lines of the row being read.
        self.count = lines_before
        self._rest = rest

    def start_row(self) -> Iterator[str]:
        self.taken = []
        while line := self.pending.popleft() if self.pending else self._rest.readline():
            self.taken.append(line)
            self.count += 1
            yield line

    def keep_first(self) -> str:
        """End the row at its first line, and put the others back."""
        first, *others = self.taken
        self.pending.extendleft(reversed(others))
        self.count -= len(others)
        return first


def _shape(head: list[str], separator: str) -> tuple[int, int]:
    """How many lines a separator splits alike, titles apart, and into how many cells."""
    lines = [line.removeprefix(_BYTE_ORDER_MARK) for line in head if line.strip()]
    shapes = [(0, 1)]
    for quote in ('"', None) if separator == "\t" else ('"',):
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quotechar=quote)
        ends = [(len(row), reader.line_num) for row in reader]
        widths = [width for width, _ in ends]
        spans = np.diff([0, *(line for _, line in ends)])  # A quoted cell may hold line breaks.
        for width, _ in Counter(width for width in widths if width > 1).most_common(1):
            if len(head) == _HEAD_LINES:
                widths[-1] = width  # The head may end inside its last row.
            pairs = list(itertools.pairwise(widths))
            start = pairs.index((width, width)) if (width, width) in pairs else 0
            table = np.array(widths[start:])
            # A separator that splits few lines is punctuation in a table of one column.
            if np.mean(table == 1) <= 1 / 2:
                shapes.append((int(spans[start:][table == width].sum()), width))
    return max(shapes)


@contextmanager
def _long_cells() -> Iterator[None]:
    """Lift the `csv` module's limit, which the whole process shares, and put it back."""
    usual = csv.field_size_limit(MAX_CELL_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(usual)
