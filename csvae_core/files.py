"""Writing files so that a failure never harms what was there."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from csvae_core.errors import InputError

PathLike = str | os.PathLike[str]
_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_destination(path: PathLike, *, folder: bool = False) -> Path:
    """Say now, before any long work, if nothing can be written at `path`."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(f"The folder {target.parent} does not exist. Create it first.")
    if target.exists() and not (target.is_dir() if folder else target.is_file()):
        raise InputError(f"{path} exists and is not a {'folder' if folder else 'plain file'}.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"The folder {target.parent} cannot be written to.")
    return target


def check_model_path(path: PathLike) -> None:
    if Path(path).suffix != ".keras":
        raise InputError(f"A model's file name must end in .keras; got {path}.")


@contextmanager
def replacing(path: PathLike, *, folder: bool = False) -> Iterator[Path]:
    """Give a scratch path, and move it to `path` only if the block succeeds."""
    target = check_destination(path, folder=folder)
    with (
        _explaining_full_disk(path),
        tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-") as scratch,
    ):
        draft = Path(scratch, Path(path).name or target.name)
        yield draft
        sync(draft)
        if target.exists():
            shutil.copymode(target, draft)
        if folder and target.exists():
            _swap_folder(draft, target)
        else:
            draft.replace(target)


def sync(path: Path) -> None:
    """Put a file, or a folder's files, on the disk. Some disks only now say that they are full."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("r+b") as stream:
                os.fsync(stream.fileno())


class _FullDiskError(OSError):
    """There was no room for a file."""


@contextmanager
def _explaining_full_disk(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (InputError, _FullDiskError):
        raise
    except Exception as error:
        # TensorFlow and HDF5 raise errors of their own, which only quote the system's words.
        quoted = f"{error} {error.__context__}"
        for code in _OUT_OF_SPACE:
            if getattr(error, "errno", None) == code or os.strerror(code) in quoted:
                raise _FullDiskError(
                    code,
                    f"{os.strerror(code)}: {path} was not written, and older files are as they "
                    "were. Free some space, or write to another disk.",
                ) from error
        raise


def _swap_folder(draft: Path, target: Path) -> None:
    # A folder cannot be renamed over another, so the old one steps aside in plain sight.
    older = target.with_name(f"{target.name}.older{draft.parent.name}")
    target.rename(older)
    try:
        draft.rename(target)
    except BaseException:
        older.rename(target)
        raise
    shutil.rmtree(older)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
