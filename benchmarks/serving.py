"""`Scorer` against CatBoost, from the same raw row or frame, with as many threads on each side.

Models are fitted once and kept under benchmarks/results; delete a file there to make it
again. Once they are there, a run only times them, and never imports Keras. With one thread,
times are CPU time, which other work on the machine disturbs less.
"""

import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from catboost import CatBoostClassifier
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from benchmarks import business_tables, peers, tables
from benchmarks.harness import PEER_RESULTS, RESULTS, arguments, median_seconds, show, timed
from csvae_core import Scorer

TABLES = ["bank", "alloys", "lectures", "hotels", "storms", "flights"]
FOLDER, PEER_FOLDER = RESULTS / "serving", PEER_RESULTS / "serving"
_LONE_ROWS, _ROUNDS = 100, 7
_RESAMPLES = 1000


def split(data, name):
    if name in business_tables.BUSINESS | business_tables.SET_ASIDE:
        return business_tables.split(name)
    x, labels = tables.load(data, name)
    y = np.unique(labels, return_inverse=True)[1]
    return train_test_split(x, y, test_size=0.3, stratify=y, random_state=0)


def prepare(data, name):
    """Make whichever of a table's files are missing. Returns its test rows and labels."""
    folder = FOLDER / name
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "split.pkl").exists():
        (folder / "split.pkl").write_bytes(pickle.dumps(split(data, name)))
    x, x_test, y, y_test = pickle.loads((folder / "split.pkl").read_bytes())
    if not (peer := PEER_FOLDER / f"{name}.cbm").exists():
        PEER_FOLDER.mkdir(parents=True, exist_ok=True)
        peers.CatBoost().fit(x, y).model_.save_model(str(peer))
    export_missing(folder, x, y)
    return x_test, y_test


def export_missing(folder, x, y):
    if (folder / "full.onnx").exists() and (folder / "compact.onnx").exists():
        return
    from keras_csvae import CSVAE, export, load_model

    if not (folder / "model.keras").exists():
        model = CSVAE(seed=0)
        model.fit(x, y, verbose=0)
        model.save(folder / "model.keras")
    model = load_model(folder / "model.keras")
    if not (folder / "full.onnx").exists():
        export.to_onnx(model, folder / "full.onnx")
    if not (folder / "compact.onnx").exists():
        export.to_onnx(export.distil(model, x), folder / "compact.onnx")


class RawCatBoost:
    """CatBoost behind the least work that raw rows need: splitting dates, and filling blank text.

    Which columns need it is worked out beforehand, and is not timed.
    """

    def __init__(self, path, x, threads):
        self.model, self.threads = CatBoostClassifier().load_model(str(path)), threads
        self.dates = [name for name, cells in x.items() if cells.dtype.kind == "M"]
        self.gappy = [n for n, cells in x.items() if cells.dtype.kind == "O" and cells.hasnans]

    def predict_proba(self, x):
        if self.dates or self.gappy:
            x = x.copy(deep=False)
            for name in self.gappy:
                x[name] = x[name].fillna("")
            for name in self.dates:
                place = x.columns.get_loc(name)
                for at, part in enumerate(peers.date_parts(name, x.pop(name)).items(), place):
                    x.insert(at, *part)
        return self.model.predict_proba(x, thread_count=self.threads if len(x) > 1 else 1)

    def from_list(self, row):
        """The list is as CatBoost wants it, with dates already split."""
        return self.model.predict_proba(row, thread_count=1)


def microseconds(calls, clock):
    """For each function and its rows, the median time of a call. They take turns in rounds."""
    times = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, (function, rows) in calls.items():
            times[name] += [timed(partial(function, row), clock)[0] for row in rows]
    return {name: 1e6 * float(np.median(own)) for name, own in times.items()}


def one_row(scorer, peer, x, clock):
    x = x[:_LONE_ROWS]
    frames = [x[n : n + 1].copy() for n in range(len(x))]
    lists = peers.for_trees(x).to_numpy(object).tolist()
    wanted = peer.model.predict_proba(peers.for_trees(x))
    np.testing.assert_allclose(peer.predict_proba(x), wanted)
    np.testing.assert_allclose(peer.from_list(lists[0]), wanted[0])
    found = microseconds(
        {
            "dict": (scorer.predict_proba, x.to_dict("records")),
            "CatBoost's list": (peer.from_list, lists),
            "frame": (scorer.predict_proba, frames),
            "CatBoost's frame": (peer.predict_proba, frames),
        },
        clock,
    )
    return found | {
        "dict / list": found["dict"] / found["CatBoost's list"],
        "frame / frame": found["frame"] / found["CatBoost's frame"],
    }


def clock_for(threads):
    return time.process_time if threads == 1 else time.perf_counter


def costs(full, compact, peer, x, y):
    """On the test rows. The error is the standard one of the difference, by the bootstrap."""
    policy = full.policy
    own, small, trees = (
        policy.table[0][y, policy.choose(side.predict_proba(x))] for side in (full, compact, peer)
    )
    random = np.random.default_rng(0)
    draws = (random.integers(len(y), size=len(y)) for _ in range(_RESAMPLES))
    ratios = [small[rows].mean() / own[rows].mean() for rows in draws]
    return {
        "compact's extra cost, %": 100 * (small.mean() / own.mean() - 1),
        "its error": 100 * float(np.std(ratios)),
        "CatBoost's extra cost, %": 100 * (trees.mean() / own.mean() - 1),
    }


def multiply_adds(path):
    """For one row, in the file's dense layers: the sizes of the constant matrices it multiplies."""
    graph = onnx.load(path).graph
    sizes = {weight.name: int(np.prod(weight.dims)) for weight in graph.initializer}
    products = (node for node in graph.node if node.op_type in ("MatMul", "Gemm", "Einsum"))
    return sum(sizes.get(node.input[1], 0) for node in products)


def matmul_gflops(threads, size=1024):
    matrix = np.random.default_rng(0).random((size, size), np.float32)
    with threadpool_limits(threads):
        return 2 * size**3 / median_seconds(lambda: matrix @ matrix, 20, clock_for(threads)) / 1e9


def scoring_install(model, rows):
    """The size of a new environment with the scoring install, and a small file's time there."""
    environment, python = FOLDER / "env", FOLDER / "env" / "bin" / "python"
    install = [python, "-m", "pip", "install", "-q", Path(__file__).parents[1] / "export"]
    if environment.exists():  # Only our own code can have changed.
        install += ["--no-deps", "--force-reinstall"]
    else:
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    subprocess.run(install, check=True)
    files = (path for path in environment.rglob("*") if path.is_file() and not path.is_symlink())
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(Path(folder) / "rows.csv", index=False)
        command = [shutil.which("keras-csvae", path=python.parent), "predict", model, "rows.csv"]
        run = partial(subprocess.run, command, cwd=folder, env={}, check=True, capture_output=True)
        seconds = median_seconds(run, 7)
    return f"{sum(path.stat().st_size for path in files) / 1e6:.0f} MB, {seconds:.2f} s"


def measure(name, x, y, threads, rows):
    """A line for each of the three tables of results."""
    paths = FOLDER / name / "full.onnx", FOLDER / name / "compact.onnx"
    full, compact = (Scorer(path, threads=threads) for path in paths)
    peer = RawCatBoost(PEER_FOLDER / f"{name}.cbm", x, threads)
    frame = x.sample(rows, replace=True, random_state=0)
    clock = clock_for(threads)
    sides = {"full": full, "compact": compact, "CatBoost": peer}
    rates = {
        side: rows / median_seconds(partial(own.predict_proba, frame), 3, clock)
        for side, own in sides.items()
    }
    many = rates | {"compact / CatBoost": rates["compact"] / rates["CatBoost"]}
    products = multiply_adds(paths[0])
    arithmetic = {
        "multiply-adds a row": products,
        "GFLOP/s": 2 * products * rates["full"] / 1e9,
        "full, kB": paths[0].stat().st_size / 1e3,
        "compact, kB": paths[1].stat().st_size / 1e3,
    }
    return one_row(full, peer, x, clock), many | costs(full, compact, peer, x, y), arithmetic


def main():
    options = arguments(__doc__, tables=TABLES, threads=[2], rows=[100_000])
    [threads], [rows] = options.threads, options.rows
    tests = {name: prepare(options.data, name) for name in options.tables}
    lines = [measure(name, *test, threads, rows) for name, test in tests.items()]
    lone, many, arithmetic = (pd.DataFrame(own, list(tests)) for own in zip(*lines, strict=True))
    show("One row with the full file, microseconds", lone, 2)
    show("Rows a second", many, 1)
    show(f"Arithmetic; NumPy's matmul makes {matmul_gflops(threads):.0f} GFLOP/s", arithmetic, 0)
    name, (x, _) = next(iter(tests.items()))
    found = scoring_install(FOLDER / name / "full.onnx", x[:100])
    print(f"\nThe scoring install, and 100 rows of {name} in a new process: {found}")


if __name__ == "__main__":
    main()
