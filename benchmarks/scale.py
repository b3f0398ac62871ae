"""Time and memory as tables grow, in memory and streamed from files.

DATA is a scratch folder with 8 GB free. Memory is read from /proc, so this needs Linux.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.harness import arguments, in_new_process, show, timed
from keras_csvae import CSVAE, LabelledFile

SHAPES = ["100000x50", "1000000x50", "10000000x50", "100000x10", "100000x200", "100000x2000"]


def synthetic(rows, columns, seed=0):
    """About 1% positive, by a rule on the first five columns."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, columns), np.float32)
    logit = -5.6 + 1.2 * x[:, 0] + x[:, 1] * x[:, 2] + 2 * (x[:, 3] > 1) - np.abs(x[:, 4])
    return x, (random.random(rows, np.float32) < 1 / (1 + np.exp(-logit))).astype(np.int8)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def rates(model, columns):
    x, y = synthetic(min(500_000, 20_000_000 // columns), columns, seed=10**6)
    return {
        "positive, %": 100 * y.mean(),
        "predicted, %": 100 * float(model.predict(x, verbose=0)[:, 1].mean()),
    }


def in_memory(rows, columns):
    imports = megabytes("VmRSS")
    (x, y), model = synthetic(rows, columns), CSVAE(seed=0)
    found = {"fit, s": timed(lambda: model.fit(x, y, verbose=0))[0]}
    found["predict, s"] = timed(lambda: model.predict(x, verbose=0))[0]
    peak = megabytes("VmHWM") - imports
    return (
        found
        | {"table, MB": x.nbytes / 1e6, "peak, MB": peak, "peak / table": 1e6 * peak / x.nbytes}
        | rates(model, columns)
    )


def write(path, rows):
    def part(seed):
        x, y = synthetic(100_000, 50, seed)
        return pa.table({f"x{k}": column.round(3) for k, column in enumerate(x.T)} | {"label": y})

    with (csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter)(
        path, part(0).schema
    ) as writer:
        for seed in range(rows // 100_000):
            writer.write_table(part(seed))


def streamed(path):
    model, file = CSVAE(seed=0), LabelledFile(path, "label")
    found = {"fit, s": timed(lambda: model.fit(file, verbose=0))[0]}
    found["predict, s"] = timed(lambda: model.predict(file, verbose=0))[0]
    return (
        found
        | {"file, MB": Path(path).stat().st_size / 1e6, "peak with imports, MB": megabytes("VmHWM")}
        | rates(model, 50)
    )


def main():
    options = arguments(__doc__, shapes=SHAPES, files=["10000000.parquet", "10000000.csv"])
    shapes = [shape for shape in options.shapes if shape != "none"]
    rows = {shape: in_new_process(in_memory, *map(int, shape.split("x"))) for shape in shapes}
    show(
        "In memory. The peak is above the imports, and includes the table.", pd.DataFrame(rows).T, 2
    )
    rows = {}
    for path in (options.data / name for name in options.files if name != "none"):
        write(path, int(path.stem))
        rows[path.name] = in_new_process(streamed, path)
        path.unlink()
    show("Streamed from a file of that many rows by 50 columns", pd.DataFrame(rows).T, 2)


if __name__ == "__main__":
    main()
