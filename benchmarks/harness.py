"""Arguments, timing, a cache that makes long runs resumable, and Markdown output."""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
FIGURES = ROOT / "docs" / "figures"
Clock = Callable[[], float]


def commit_of(*paths: str) -> str:
    """The last commit that changed these, with a digest of any changes since.

    A copy without Git's history takes it from the variable BENCHMARKED_COMMIT.
    """

    def git(*command: str) -> bytes:
        return subprocess.check_output(["git", *command, "--", *paths], cwd=ROOT)

    if given := os.environ.get("BENCHMARKED_COMMIT"):
        return given
    commit = git("log", "-1", "--format=%H").decode()[:7]
    new_files = git("ls-files", "--others", "--exclude-standard").decode().splitlines()
    changes = git("diff", "HEAD") + b"".join((ROOT / name).read_bytes() for name in new_files)
    return f"{commit}+{hashlib.sha1(changes).hexdigest()[:7]}" if changes else commit


# No result outlives the code that gave it. A peer's does not depend on the package.
_CACHE, _BACKEND = ROOT / "benchmarks" / "results", os.environ.get("KERAS_BACKEND", "tensorflow")
_PEER_FILES = ("peers", "autogluon_peer", "tabm_peer", "business_tables", "dbrf")
RESULTS = _CACHE / commit_of("csvae_core", "keras_csvae") / _BACKEND
PEER_RESULTS = _CACHE / f"peers {commit_of(*(f'benchmarks/{name}.py' for name in _PEER_FILES))}"


def arguments(doc: str, **lists: list[Any]) -> argparse.Namespace:
    """The data folder, and an option for each list that can be narrowed or changed."""
    parser = argparse.ArgumentParser(description=doc)
    parser.add_argument("data", type=Path, help="the folder of tables")
    for name, values in lists.items():
        parser.add_argument(f"--{name}", nargs="+", type=type(values[0]), default=values)
    warnings.simplefilter("ignore")
    return parser.parse_args()


def cached(folder: str, name: str, compute: Callable[[], Any], *, peer: bool = False) -> np.ndarray:
    """An array from benchmarks/results, computed if this commit has yet to give it."""
    path = (PEER_RESULTS if peer else RESULTS) / folder / f"{name}.npy"
    if not path.exists():
        seconds, result = timed(compute)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(draft := path.with_name(f"{os.getpid()}.npy"), np.asarray(result, np.float32))
        draft.replace(path)
        print(f"{folder}: {name}, {seconds:.0f} s", file=sys.stderr, flush=True)
    return np.load(path).astype(float)


def timed(action: Callable[[], Any], clock: Clock = time.perf_counter) -> tuple[float, Any]:
    start = clock()
    result = action()
    return clock() - start, result


def median_seconds(
    action: Callable[[], Any], repeats: int, clock: Clock = time.perf_counter
) -> float:
    """After one call to warm up."""
    action()
    return float(np.median([timed(action, clock)[0] for _ in range(repeats)]))


def in_new_process(function: Callable[..., Any], *given: Any) -> Any:
    """Call a benchmark's function where nothing has been compiled or allocated yet."""
    module = sys.modules[function.__module__].__spec__.name
    call = f"print(json.dumps(m.{function.__name__}(*json.loads(sys.argv[1]))))"
    script = (
        f"import json, sys, warnings; warnings.simplefilter('ignore'); import {module} as m; {call}"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, json.dumps(given, default=str)],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return json.loads(done.stdout.splitlines()[-1])


def show(title: str, frame: pd.DataFrame, digits: int = 3) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, tuple):
            return " ".join(map(cell, value))
        if not isinstance(value, float):
            return str(value)
        return "" if np.isnan(value) else f"{value:,.{0 if abs(value) >= 1000 else digits}f}"

    lines = [[frame.index.name or "", *frame.columns], ["---"] + ["--:"] * frame.shape[1]]
    lines += [list(row) for row in frame.itertuples()]
    print(
        f"\n{title}\n",
        *("| " + " | ".join(map(cell, line)) + " |" for line in lines),
        sep="\n",
        flush=True,
    )
