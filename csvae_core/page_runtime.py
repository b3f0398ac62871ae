"""Finding onnxruntime-web, which the page needs and no Python package carries."""

import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path

from csvae_core.errors import InputError
from csvae_core.files import PathLike

PACKAGE = "onnxruntime-web"
VERSIONS = "^1.23.0"  # As in export/package.json.
# Each file's name in a page, and in the package. Some servers know no type for .mjs.
FILES = {
    "onnxruntime.js": "ort.wasm.bundle.min.mjs",
    "onnxruntime.wasm": "ort-wasm-simd-threaded.wasm",
}
_SECONDS = 600
_REMEDY = (
    f"Run `npm install {PACKAGE}` on any computer, and name the folder that it makes with "
    "--runtime node_modules."
)


def runtime_files(given: PathLike | None, others: Iterable[Path]) -> dict[str, bytes]:
    """From the folder given; or else from the first of the others that has them, or from npm."""
    if given is not None:
        if found := _within(Path(given)):
            return found
        raise InputError(f"There is no {PACKAGE} in {given}. {_REMEDY}")
    return next(filter(None, map(_within, others)), None) or _from_npm()


def _within(folder: Path) -> dict[str, bytes] | None:
    """The folder may be the package, its `dist`, `node_modules`, a project, or another page."""
    parts = ["node_modules", PACKAGE, "dist"]
    places = [
        {name: folder.joinpath(*parts[start:], original) for name, original in FILES.items()}
        for start in range(len(parts) + 1)
    ]
    places += [{name: own / name for name in FILES} for own in folder.glob("parts-*/runtime")]
    for paths in places:
        if all(path.is_file() for path in paths.values()):
            return {name: path.read_bytes() for name, path in paths.items()}
    return None


def _from_npm() -> dict[str, bytes]:
    """Fetch the package as the user's npm is set up to. Nothing is installed, and no script run."""
    npm = shutil.which("npm")
    if npm is None:
        raise InputError(f"The page needs {PACKAGE}, and there is no npm to fetch it. {_REMEDY}")
    with tempfile.TemporaryDirectory() as scratch:
        command = [npm, "pack", f"{PACKAGE}@{VERSIONS}", "--ignore-scripts", "--loglevel=error"]
        try:
            done = subprocess.run(
                command, cwd=scratch, capture_output=True, errors="replace", timeout=_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"npm took too long to fetch {PACKAGE}. {_REMEDY}") from None
        archive = next(Path(scratch).glob("*.tgz"), None)
        if done.returncode or archive is None:
            raise InputError(f"npm could not fetch {PACKAGE} ({done.stderr[:300]}). {_REMEDY}")
        return _unpacked(archive)


def _unpacked(archive: Path) -> dict[str, bytes]:
    names = {f"package/dist/{original}": name for name, original in FILES.items()}
    with tarfile.open(archive) as members:
        found = {
            names[member.name]: file.read()
            for member in members
            if member.name in names and (file := members.extractfile(member))
        }
    if len(found) < len(FILES):
        raise InputError(f"{archive.name} lacks the files that the page needs. {_REMEDY}")
    return {name: found[name] for name in FILES}
