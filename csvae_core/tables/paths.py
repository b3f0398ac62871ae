"""Which files a path, a folder, a pattern or a list of those stands for."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias, TypeGuard
from urllib.parse import unquote

from csvae_core.errors import InputError, listing, warn
from csvae_core.files import PathLike

Files: TypeAlias = PathLike | Sequence[PathLike]

_TABLE_ENDING = re.compile(r"\.(csv|tsv|tab|parquet|parq|pq|xlsx|xlsm|xls|ods)")
# Dask writes 0.part, and Hive 000000_0. But beside tables, such files are a README or a LICENSE.
_VAGUE_ENDING = re.compile(r"(\.(txt|dat|part|c?\d+))?")
_WILDCARD = re.compile(r"[*?[]")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# These formats keep the files of deleted and rewritten rows beside the present ones.
_VERSIONED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def is_files(x: object) -> TypeGuard[Files]:
    """Whether `x` is a path, or a list or tuple of them. A row is never a single string."""
    if isinstance(x, list | tuple):
        return bool(x) and all(isinstance(item, str | os.PathLike) for item in x)
    return isinstance(x, str | os.PathLike)


class Listing:
    """The files of one table.

    Attributes:
        name: what messages call the table.
        paths: the files, in the order in which they are read.
        is_single: whether one file was named as such, and not found in a folder or by a pattern.
    """

    def __init__(self, files: PathLike | Iterable[PathLike]) -> None:
        given = _as_names(files)
        self._folders: list[Path] = []
        self._patterns: list[tuple[Path, Path]] = []  # A folder, and a pattern below it.
        found = [path for name in given for path in self._expand(name)]
        self.paths = _distinct(found)
        self.is_single = len(found) == 1 and not (self._folders or self._patterns)
        self._given = given

    @property
    def name(self) -> str:
        return self._spelt(self._given[0])

    @property
    def short_name(self) -> str:
        """Without the folders that the readers of a report need not know."""
        first = self._given[0]
        return self._spelt(first if first == "-" else _absolute(first).name)

    def _spelt(self, first: str) -> str:
        first = "standard input" if first == "-" else first
        return f"{first} and {len(self._given) - 1:,} more" if self._given[1:] else first

    def partitions(self) -> list[dict[str, str | None]]:
        """For each file, the columns that its `key=value` folders give it.

        Those are the folders that tell the files apart, and any run of such folders right above.
        """
        if self.is_single:
            return [{}]
        folders = [_absolute(path).parent for path in self.paths]
        named = map(_absolute, [*self._folders, *(base for base, _ in self._patterns)])
        levels = zip(*(folder.parts for folder in [*folders, *named]), strict=False)
        shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
        depth = len(shared)
        while depth and _is_partition(shared[depth - 1]):
            depth -= 1
        return [dict(map(_key_value, filter(_is_partition, own.parts[depth:]))) for own in folders]

    def would_include(self, path: PathLike) -> bool:
        """Whether a file written at `path` would be taken for a part the next time."""
        target = Path(path).resolve()
        for folder in self._folders:
            below = _shown_below(target, folder)
            if below and (_has_ending(below, _TABLE_ENDING) or _has_ending(below, _VAGUE_ENDING)):
                return True
        for base, pattern in self._patterns:
            if below := _shown_below(target, base):
                same_depth = "**" in pattern.parts or len(below.parts) == len(pattern.parts)
                flat = pattern.as_posix().replace("**/", "*")
                if same_depth and fnmatch.fnmatch(below.as_posix(), flat):
                    return True
        return False

    def _expand(self, name: str) -> list[Path]:
        path = Path(name)
        if name == "-" or (name and path.exists() and not path.is_dir()):
            return [path]  # Even if its name has a wildcard.
        if name and path.is_dir():
            return self._in_folder(path)
        if not _WILDCARD.search(name):
            raise InputError(f"There is no file {name}.")
        return self._matches(path)

    def _in_folder(self, folder: Path, *, may_be_empty: bool = False) -> list[Path]:
        self._folders.append(folder)
        files = sorted(_walk(folder), key=_natural)
        tables = [path for path in files if _has_ending(path, _TABLE_ENDING)]
        tables = tables or [path for path in files if _has_ending(path, _VAGUE_ENDING)]
        others = listing(sorted(str(path.relative_to(folder)) for path in {*files} - {*tables}))
        if not tables and not may_be_empty:
            raise InputError(
                f"The folder {folder} has no CSV, TSV, Parquet or xlsx file"
                + (f", only {others}. To read those, give a pattern." if others else ".")
            )
        if others:
            warn(f"{folder}: left out {others}, whose names do not end as its tables' do.")
        return tables

    def _matches(self, path: Path) -> list[Path]:
        # A folder that exists is meant as it is spelt, even if it is called `runs [old]`.
        base = next(folder for folder in path.parents if folder.is_dir())
        pattern = path.relative_to(base)
        self._patterns.append((base, pattern))
        names = glob.glob(str(pattern), root_dir=base, recursive=True)  # noqa: PTH207
        matches = [Path(name) for name in names]
        for folder in {base, *(base / above for match in matches for above in match.parents)}:
            _refuse_versioned(folder)
        found: dict[Path, None] = {}  # `**` matches both a folder and what is in it.
        for match in sorted(matches, key=_natural):
            if any(_is_hidden(part) and part not in pattern.parts for part in match.parts[:-1]):
                continue
            if (base / match).is_dir():
                if not _is_hidden(match.name):
                    found |= dict.fromkeys(self._in_folder(base / match, may_be_empty=True))
            elif not _is_marker(match):
                found[base / match] = None
        if not found:
            raise InputError(f"There is no file {path}, and no table matches it as a pattern.")
        return list(found)


def _as_names(files: PathLike | Iterable[PathLike]) -> list[str]:
    """The paths as text, without the markers that a shell's `*` brings along."""
    if isinstance(files, str | os.PathLike):
        return [os.fspath(files)]
    is_listed = isinstance(files, Sequence | Iterator | set)
    given = list(files) if is_listed else []
    if not is_files(given):
        got = listing(given, 1) or ("no paths" if is_listed else f"a {type(files).__name__}")
        raise InputError(f"Expected a file, a folder, a pattern or a list of them; got {got}.")
    names = [os.fspath(path) for path in given]
    if not isinstance(files, Sequence):  # Such as `Path.glob`, whose order is the disk's.
        names.sort(key=_natural)
    if not any(name == "-" or Path(name).exists() or _WILDCARD.search(name) for name in names):
        hint = " A list of text is taken for paths; put a single row in a list." * (len(names) > 1)
        raise InputError(f"There is no file {names[0]}.{hint}")
    markers = {name for name in names if _is_marker(Path(name))} if names[1:] else set()
    for folder in {Path(name).parent for name in markers}:
        _refuse_versioned(folder)
    return [name for name in names if name not in markers] or names


def _absolute(path: PathLike) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - A link keeps the names that it was given.


def _distinct(paths: list[Path]) -> list[Path]:
    first: dict[Path, Path] = {}
    repeated = []
    for path in paths:
        if path.resolve() in first:
            repeated.append(str(path))
        first.setdefault(path.resolve(), path)
    if repeated:
        warn(f"Each file is read once, though {listing(repeated)} came up again.")
    return list(first.values())


def _walk(top: Path) -> Iterator[Path]:
    waiting, seen = [top], set()
    while waiting:
        folder = waiting.pop()
        if folder.resolve() in seen:  # A link may lead back up.
            continue
        seen.add(folder.resolve())
        _refuse_versioned(folder)
        for path in folder.iterdir():
            if _is_hidden(path.name):
                continue
            if path.is_dir():
                waiting.append(path)
            else:
                yield path


def _refuse_versioned(folder: Path) -> None:
    for sign, form in _VERSIONED.items():
        if any(folder.glob(sign)):
            raise InputError(
                f"{folder} holds a table in the format of {form}, whose files may include deleted "
                f"rows. Read it with a library for {form}, or write it out as plain Parquet."
            )


def _natural(path: PathLike) -> list[tuple[list[str | int], str]]:
    """The sort key that puts part-2 before part-10."""
    keys = []
    for name in Path(path).parts:
        pieces = re.split(r"(\d+)", name)
        keys.append(([int(piece) if piece.isdecimal() else piece for piece in pieces], name))
    return keys


def _has_ending(path: Path, ending: re.Pattern[str]) -> bool:
    return bool(ending.fullmatch(Path(path.name.lower().removesuffix(".gz")).suffix))


def _is_hidden(name: str) -> bool:
    """As for Spark and Arrow, and also the lock file of an open workbook."""
    if name in (".", ".."):
        return False
    return name.startswith((".", "~$")) or (name.startswith("_") and not _is_partition(name))


def _is_marker(path: Path) -> bool:
    """Whether a file that was named or matched is no table: `_SUCCESS`, but not `_a.csv`."""
    is_companion = path.name.startswith(("._", "~$"))  # What macOS and Excel put beside a table.
    return is_companion or (_is_hidden(path.name) and not _has_ending(path, _TABLE_ENDING))


def _shown_below(target: Path, folder: Path) -> Path | None:
    """The way from a folder to a file in it that is not hidden."""
    if not target.is_relative_to(folder.resolve()):
        return None
    below = target.relative_to(folder.resolve())
    return None if any(map(_is_hidden, below.parts)) else below


def _is_partition(name: str) -> bool:
    return name.find("=") > 0


def _key_value(name: str) -> tuple[str, str | None]:
    key, _, value = name.partition("=")
    return unquote(key), None if value in ("", _NULL_PARTITION) else unquote(value)
