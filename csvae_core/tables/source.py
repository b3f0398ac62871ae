"""The bytes of a file, a gzipped file or a pipe, and the text that they spell."""

import codecs
import gzip
import io
import itertools
import mmap
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, TextIO, cast

import pyarrow as pa

from csvae_core.errors import InputError
from csvae_core.files import PathLike

WINDOWS = "cp1252"
# Offered every code page, a detector takes a few accents for MacRoman or Baltic.
_GUESSED = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", WINDOWS)
_BLOCK_BYTES = 2**16
_GZIP_SIGNATURE = b"\x1f\x8b"


class Source:
    """A path, or "-" for standard input, that can be read from its start any number of times."""

    def __init__(self, path: PathLike, encoding: str | None = None) -> None:
        self.path, self._encoding = Path(path), encoding
        self._is_standard_input = str(path) == "-"
        self.name = "Standard input" if self._is_standard_input else str(path)
        if not self._is_standard_input and (not self.path.exists() or self.path.is_dir()):
            raise InputError(f"There is no file {path}.")
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"There is no encoding {encoding!r}. Use a name such as utf-8, cp1251 or shift_jis."
            ) from None

    @contextmanager
    def binary(self) -> Iterator[BinaryIO]:
        in_place = not self._is_standard_input and self.path.is_file()
        with ExitStack() as stack:
            file = stack.enter_context(
                self.path.open("rb") if in_place else pa.BufferReader(self._piped)
            )
            packed = file.read(2) == _GZIP_SIGNATURE
            file.seek(0)
            yield cast(BinaryIO, stack.enter_context(gzip.open(file)) if packed else file)

    @cached_property
    def _piped(self) -> pa.Buffer:
        """A pipe's bytes, in a file that has no name and so goes however the process ends."""
        with ExitStack() as stack:
            copy = stack.enter_context(tempfile.TemporaryFile())
            if self._is_standard_input:
                shutil.copyfileobj(sys.stdin.buffer, copy)
            else:
                shutil.copyfileobj(stack.enter_context(self.path.open("rb")), copy)
            copy.flush()
            if not copy.tell():
                return pa.py_buffer(b"")
            return pa.py_buffer(mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ))

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """The text, with every kind of line end as "\\n". No byte is replaced or dropped."""
        encoding = self.encoding
        try:
            with self.binary() as file, io.TextIOWrapper(file, encoding) as text:
                yield text
        except UnicodeDecodeError:
            raise self._undecodable(encoding) from None

    @cached_property
    def encoding(self) -> str:
        """The encoding that was given, or chardet's verdict on the first bytes beyond ASCII."""
        if self._encoding is not None:
            return codecs.lookup(self._encoding).name
        import chardet

        with self.binary() as file:
            start = block = file.read(_BLOCK_BYTES)
            while block and block.isascii():
                block = file.read(_BLOCK_BYTES)
            sample = block + file.read(_BLOCK_BYTES) if block else start
        verdict = chardet.detect(sample, include_encodings=_GUESSED, compat_names=False)
        encoding = codecs.lookup(verdict["encoding"] or "utf-8").name
        if encoding == WINDOWS:
            self._refuse_mixture()
        return encoding

    def _refuse_mixture(self) -> None:
        """Windows-1252 decodes nearly any bytes, so a strict decoder lets a mixture through."""
        from ftfy.badness import is_bad

        def holds_utf8(text: str) -> bool:
            raw = text.encode("latin-1")
            decodes = not raw.decode("utf-8", "ignore").isascii()
            return decodes and is_bad(raw.decode("sloppy-windows-1252"))

        with self.binary() as file, io.TextIOWrapper(file, "latin-1") as text:
            blocks = iter(lambda: text.read(_BLOCK_BYTES) + text.readline(), "")
            mixed = any(map(holds_utf8, blocks))
        if mixed:
            line = _first(map(holds_utf8, self._lines("latin-1", "strict")))
            raise self._undecodable("utf-8", f", as line {line} is")

    def _undecodable(self, encoding: str, evidence: str = "") -> InputError:
        marked, dropped = (self._lines(encoding, errors) for errors in ("replace", "ignore"))
        line = _first(one != other for one, other in itertools.zip_longest(marked, dropped))
        return InputError(
            f"{self.name}: line {line} is not {encoding} text{evidence}. Retype that line, or "
            "name the file's encoding with --encoding (encoding= in Python)."
        )

    def _lines(self, encoding: str, errors: str) -> Iterator[str]:
        with self.binary() as file, io.TextIOWrapper(file, encoding, errors) as text:
            yield from text


def _first(tests: Iterator[bool]) -> int:
    """The number, from 1, of the first line whose test is true."""
    return next(itertools.compress(itertools.count(1), tests), 1)
