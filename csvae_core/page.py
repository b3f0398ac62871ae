"""Writing the web page, with a model, into a folder that any static server can serve."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath

from csvae_core.card import METADATA_KEY
from csvae_core.columns.categories import Code
from csvae_core.errors import InputError, listing
from csvae_core.files import PathLike, check_destination, replacing
from csvae_core.onnx_graph import OnnxFile
from csvae_core.page_runtime import runtime_files
from csvae_core.scorer import Scorer

SOURCES = Path(__file__).parent / "javascript"
# It tells the page its model and parts, and a later command which files an earlier one wrote.
MANIFEST = "page.json"
_WRITER = "keras-csvae page"
_JAVASCRIPT_KINDS = {"number", "boolean", "date", "duration", "category", "code", "text", "ignore"}


def write_page(model: PathLike, folder: PathLike, *, runtime: PathLike | None = None) -> None:
    """Write the page. It replaces or removes only files that it wrote and that are unchanged.

    Args:
        runtime: a folder that has onnxruntime-web. By default an earlier page's is kept, or that
            of ./node_modules is copied, or npm fetches it.
    """
    _check_model(model)
    target, name = check_destination(folder, folder=True), Path(model).name
    earlier = _earlier_files(target)
    files = {name if name.endswith(".onnx") else f"{name}.onnx": Path(model).read_bytes()}
    [served] = files
    files["index.html"] = (SOURCES / "page" / "index.html").read_bytes()
    _refuse_foreign(target, files, earlier)  # Before any download.

    parts = {
        path.relative_to(SOURCES).as_posix(): path.read_bytes()
        for path in [*sorted(SOURCES.rglob("*.js")), SOURCES / "package.json"]
    }
    for own, content in runtime_files(runtime, [target, Path()]).items():
        parts[f"runtime/{own}"] = content
    # Under a new name, changed parts cannot be taken from a browser's cache.
    prefix = f"parts-{_digest(b''.join(parts.values()))[:8]}"
    files |= {f"{prefix}/{own}": content for own, content in parts.items()}
    _refuse_foreign(target, files, earlier)

    # A file of the user's that has the right content, as the model itself may, stays the user's.
    ours = {n: own for n, own in files.items() if n in earlier or not (target / n).exists()}
    digests = {own: _digest(content) for own, content in ours.items()}
    manifest = {"written_by": _WRITER, "model": served, "parts": prefix, "files": digests}
    _write_all(target, {MANIFEST: json.dumps(manifest, indent=1).encode()} | ours)
    _remove(target, earlier - files.keys(), kept=Path(model))


def _check_model(path: PathLike) -> None:
    """Say now what the JavaScript would refuse."""
    scorer = Scorer(path)
    if len(capacity := scorer.policy.capacity or {}) > 1:
        raise InputError(
            f"{path} has a capacity for each of {listing(capacity)}, and the page shares out only "
            "one. Export it with one, or use keras-csvae predict."
        )
    if custom := [c.name for c in scorer.schema.columns if c.kind not in _JAVASCRIPT_KINDS]:
        raise InputError(f"Column {listing(custom)} is of a kind that only Python can read.")
    codes = [column.name for column in scorer.schema.columns if isinstance(column, Code)]
    file = OnnxFile(Path(path).read_bytes())
    if (
        codes
        and "codes" in file.inputs
        and "input_columns" not in json.loads(file.metadata[METADATA_KEY])
    ):
        raise InputError(
            f"{path} has no strings, and the page needs them for {listing(codes)}. Export it "
            "without text=False or --codes."
        )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _earlier_files(folder: Path) -> set[str]:
    """Those that an earlier page wrote there, and that no one has changed since."""
    path = folder / MANIFEST
    if not path.exists() and not path.is_symlink():
        return set()
    try:
        manifest = json.loads(path.read_bytes())
        listed = dict(manifest["files"]) if manifest["written_by"] == _WRITER else None
    except (OSError, ValueError, LookupError, TypeError):
        listed = None
    if listed is None or path.is_symlink():
        raise _foreign(folder, [MANIFEST])
    return {
        name
        for name, digest in listed.items()
        if _is_plain_file(folder, name) and _digest((folder / name).read_bytes()) == digest
    }


def _is_plain_file(folder: Path, name: str) -> bool:
    """Whether it is a file inside the folder, with no link on the way."""
    path = folder / name
    return path.is_file() and path.resolve() == path and path.is_relative_to(folder)


def _refuse_foreign(folder: Path, files: Mapping[str, bytes], earlier: set[str]) -> None:
    def is_free(name: str) -> bool:
        path = folder / name
        if not path.exists():
            return path.resolve() == path
        return name in earlier or (path.is_file() and path.read_bytes() == files[name])

    if taken := [name for name in files if not is_free(name)]:
        raise _foreign(folder, taken)


def _foreign(folder: Path, names: list[str]) -> InputError:
    return InputError(
        f"A page in {folder} would replace files that it did not write, or that have been changed: "
        f"{listing(names)}. Choose another folder, or move them."
    )


def _write_all(folder: Path, files: Mapping[str, bytes]) -> None:
    """No file is moved into place until all are drafted. The first is moved last."""
    with ExitStack() as stack:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(replacing(folder / name)).write_bytes(content)


def _remove(folder: Path, names: set[str], *, kept: Path) -> None:
    for name in names:
        if not (folder / name).samefile(kept):
            (folder / name).unlink()
        for parent in PurePosixPath(name).parents[:-1]:
            with suppress(OSError):  # It is not empty.
                (folder / parent).rmdir()
