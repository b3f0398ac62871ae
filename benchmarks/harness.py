"""Arguments, timing, a cache that makes long runs resumable, and Markdown output."""

import argparse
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

RESULTS = Path(__file__).parent / "results"
FIGURES = Path(__file__).parents[1] / "docs" / "figures"
Clock = Callable[[], float]


def arguments(doc: str, **lists: list[Any]) -> argparse.Namespace:
    """The data folder, and an option for each list that can be narrowed or changed."""
    parser = argparse.ArgumentParser(description=doc)
    parser.add_argument("data", type=Path, help="the folder of tables")
    for name, values in lists.items():
        parser.add_argument(f"--{name}", nargs="+", type=type(values[0]), default=values)
    warnings.simplefilter("ignore")
    return parser.parse_args()


def cached(folder: str, name: str, compute: Callable[[], Any]) -> np.ndarray:
    """An array from benchmarks/results, computed if it is not there. Delete the folder to rerun."""
    path = RESULTS / folder / f"{name}.npy"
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
