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
_HEAD_LINES = 100
_GZIP_SIGNATURE = b"\x1f\x8b"


class Source:
    """A path, or "-" for standard input, that can be read from its start any number of times."""

    def __init__(self, path: PathLike, encoding: str | None = None) -> None:
        self.path, self._encoding = Path(path), encoding
        self._is_standard_input = str(path) == "-"
        self.name = "Standard input" if self._is_standard_input else str(path)
        if not self._is_standard_input and not self.path.exists():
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
        """The encoding that was given, or else chardet's verdict."""
        if self._encoding is not None:
            return codecs.lookup(self._encoding).name
        from chardet import UniversalDetector

        detector = UniversalDetector(include_encodings=_GUESSED, compat_names=False)
        for _, line in self._telling_lines():
            detector.feed(line)
            if detector.done:
                break
        encoding = codecs.lookup(detector.close()["encoding"] or "utf-8").name
        if encoding == WINDOWS:
            self._refuse_garbled()
        return encoding

    def _telling_lines(self) -> Iterator[tuple[int, bytes]]:
        """The lines that tell encodings apart: the head, for UTF-16, and any beyond ASCII."""
        for number, line in enumerate(self._lines("latin-1"), 1):
            if number <= _HEAD_LINES or not line.isascii():
                yield number, line.encode("latin-1")

    def _refuse_garbled(self) -> None:
        """Windows-1252 decodes nearly any bytes, so even strictly it turns UTF-8 into `ZÃ¼rich`."""
        from ftfy.badness import is_bad

        for number, line in self._telling_lines():
            may_be_utf8 = not line.decode("utf-8", "ignore").isascii()
            if may_be_utf8 and is_bad(line.decode("sloppy-windows-1252")):
                raise self._undecodable("utf-8", f", as line {number} is")

    def _undecodable(self, encoding: str, evidence: str = "") -> InputError:
        marked, dropped = (self._lines(encoding, errors) for errors in ("replace", "ignore"))
        pairs = enumerate(itertools.zip_longest(marked, dropped), 1)
        line = next((number for number, (one, other) in pairs if one != other), 1)
        return InputError(
            f"{self.name}: line {line} is not {encoding} text{evidence}. Retype that line, or "
            "name the file's encoding with --encoding (encoding= in Python)."
        )

    def _lines(self, encoding: str, errors: str = "strict") -> Iterator[str]:
        with self.binary() as file, io.TextIOWrapper(file, encoding, errors) as text:
            yield from text
