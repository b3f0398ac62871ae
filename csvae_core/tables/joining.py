"""Making one table of files that may differ in their columns' order, types and notation."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from csvae_core.errors import InputError, listing
from csvae_core.tables import parse
from csvae_core.tables.cells import PartStarts
from csvae_core.tables.layout import EmptyFileError
from csvae_core.tables.parquet import exact_pandas
from csvae_core.tables.part import Outline, Part
from csvae_core.tables.text import find_names

Partition = Mapping[str, str | None]


class Joining:
    """One pass over a table's parts. Row numbers run on from each part to the next."""

    def __init__(self, name: str, parts: Sequence[Part], partitions: Sequence[Partition]) -> None:
        self._name, self._all = name, parts
        outlines = [part.outline() for part in parts]
        self._parts = [own for own in zip(parts, partitions, outlines, strict=True) if own[2]]
        shown = [outline for outline in outlines if outline]
        self._delimiters = {outline.delimiter for outline in shown}
        self._types = _shared_types(shown)
        self._first: tuple[str, pd.Index] | None = None  # The part that names the columns.
        self._starts = PartStarts()

    def frames(self, header: bool | None, batch_cells: int) -> Iterator[pd.DataFrame]:
        """Small parts share a batch: each batch has a fixed cost, and is judged by its rows."""
        pending: list[pd.DataFrame] = []
        cells = 0
        for frame in self._frames(header, batch_cells):
            pending.append(frame)
            cells += frame.size
            if cells >= batch_cells / 2:
                yield self._joined(pending)
                pending, cells = [], 0
        if pending:
            yield self._joined(pending)

    def _joined(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        joined = pd.concat(frames)
        delimiter = "," if len(self._delimiters) > 1 else next(iter(self._delimiters), None)
        joined.attrs = {"parts": self._starts} | ({"delimiter": delimiter} if delimiter else {})
        return joined

    def _frames(self, header: bool | None, batch_cells: int) -> Iterator[pd.DataFrame]:
        rows_before, empty, has_rows = 0, None, False
        # With no rows anywhere, a Parquet file can still name the columns.
        for part, partition, _ in self._parts or [(part, {}, None) for part in self._all]:
            self._starts[rows_before + 1] = part.name
            # A few rows say little about a header, so the first part speaks for the others.
            has_header = True if header is None and self._first else header
            try:
                for frame in part.frames(has_header, batch_cells):
                    frame.index += rows_before
                    frame.attrs["parts"] = self._starts
                    frame = self._conformed(frame, part, partition)
                    if len(frame):
                        has_rows = True
                        yield frame
                    else:
                        empty = frame
            except EmptyFileError:
                continue
            rows_before += part.rows
        if not has_rows:
            if empty is None:
                raise EmptyFileError(f"Every file of {self._name} is empty.")
            yield empty

    def _conformed(self, frame: pd.DataFrame, part: Part, partition: Partition) -> pd.DataFrame:
        is_typed = "delimiter" not in frame.attrs
        if is_typed and len(self._delimiters) > 1:  # Other parts hold only text.
            frame = frame.apply(_as_text) if len(frame) else frame
        elif is_typed:
            for name in self._types.keys() & set(frame.columns):
                frame[name] = _cast(frame[name], self._types[name], part)
        elif len(self._delimiters) > 1:
            frame = _with_decimal_points(frame)
        own = find_names(partition, frame.columns.tolist())
        for (key, value), place in zip(partition.items(), own, strict=True):
            if place is None:
                frame[key] = np.full(len(frame), value, object)
        return self._in_order(frame, part)

    def _in_order(self, frame: pd.DataFrame, part: Part) -> pd.DataFrame:
        self._first = first, names = self._first or (part.name, frame.columns)
        if frame.columns.equals(names):
            return frame
        places = find_names(names, frame.columns.tolist())
        if None not in places and len(set(places)) == len(places) == frame.shape[1]:
            return frame.iloc[:, places].set_axis(names, axis=1)
        faults = {
            "lacks": [name for name in names if name not in frame.columns],
            "adds": [name for name in frame.columns if name not in names],
        }
        fault = " and ".join(f"{verb} {listing(own)}" for verb, own in faults.items() if own)
        remedy = "Give each file the same columns, or choose the files with a pattern."
        if "delimiter" in frame.attrs and set(places) == {None}:
            remedy = "Each file needs its own header. If none has one, give --no-header."
        raise InputError(f"{part.name} does not have the columns of {first}: it {fault}. {remedy}")


def _shared_types(outlines: Sequence[Outline]) -> dict[str, pa.DataType]:
    """For each column whose type varies, one that holds them all: the widest, or else text."""
    types = defaultdict(set)
    for outline in outlines:
        for name, kind in outline.types.items():
            types[name].add(kind)
    return {name: _widest(kinds) for name, kinds in types.items() if len(kinds) > 1}


def _widest(kinds: set[pa.DataType]) -> pa.DataType:
    plain = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds}
    if any(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in plain):
        plain.discard(pa.bool_())  # As text, True and 1 would be two values.
    schemas = [pa.schema({"cells": kind}) for kind in sorted(plain, key=str)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.string()


def _cast(cells: pd.Series, kind: pa.DataType, part: Part) -> pd.Series:
    if kind == pa.string():
        return _as_text(cells)
    try:
        table = pa.table({"cells": pa.array(cells, from_pandas=True).cast(kind)})
    except pa.ArrowException as error:
        raise InputError(
            f"{part.name}: column {cells.name!r} cannot become {kind}, as other files need it to "
            f"({error}). Write it with one type in every file."
        ) from error
    return exact_pandas(table)["cells"].set_axis(cells.index)


def _as_text(cells: pd.Series) -> pd.Series:
    """Cells as a text file would spell them. Lists, which no model reads, stay as they are."""
    if cells.dtype == object and cells.map(pd.api.types.is_list_like).any():
        return cells
    indices, texts = parse.distinct(cells)
    return pd.Series([text or None for text in texts], dtype=object)[indices].set_axis(cells.index)


def _with_decimal_points(frame: pd.DataFrame) -> pd.DataFrame:
    """Respell `1.200,5` while its own file can still say what it means."""
    columns = [cells for _, cells in frame.items()]
    evidence = parse.Evidence(columns, frame.attrs["delimiter"])
    if evidence.delimiter != ";" and evidence.mark != ",":
        return frame
    for cells in columns:
        indices, texts = parse.distinct(cells)
        is_number = np.array([parse.number(text, ",") is not None for text in texts], bool)[indices]
        is_blank = np.array([parse.is_blank(text) for text in texts], bool)[indices]
        # A few stray cells do not make it a column of text. The model names them later.
        is_numeric = (is_number & ~is_blank).sum() > (~is_number).sum()
        if is_numeric and parse.Notation.learn(cells[is_number], evidence).mark == ",":
            respelt = cells.str.replace(".", "").str.replace(",", ".")
            frame[cells.name] = respelt.where(is_number, cells)
    return frame
