"""How far Scorer, Node.js and the browser are from Python, on raw CSV files of business tables.

It needs Chromium, the `dev` extra and `npm install` in export/. It fails if any is over 1e-5 away.
"""

import argparse
import io
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.business_tables import BUSINESS, split
from benchmarks.harness import RESULTS, show
from csvae_core import Scorer
from csvae_core.page import write_page
from keras_csvae import CSVAE, load_model
from tests.browser import choose, chromium, save, serving, visit
from tests.javascript import CLIENTS, node

TOLERANCE = 1e-5


def compare(name: str, models: Path, rows: int, folder: Path, browser) -> dict[str, float]:
    x, x_test, y, _ = split(name)
    if not (saved := models / f"{name}.keras").exists():
        model = CSVAE(seed=0)
        model.fit(x, y, verbose=0)
        models.mkdir(parents=True, exist_ok=True)
        model.save(saved)
    model, frame = load_model(saved), x_test.sample(min(rows, len(x_test)), random_state=0)
    model.export(exported := folder / f"{name}.onnx")
    frame.to_csv(file := folder / f"{name}.csv", index=False)

    write_page(exported, folder / "site", runtime=CLIENTS)
    with serving(folder / "site") as address, visit(browser, address) as page:
        print(choose(page, file), file=sys.stderr)
        in_browser = save(page)
    in_node = node("node_client.js", exported, file, "--csv", check=True).stdout
    answers = {
        "Scorer": Scorer(exported).score(file),
        "Node.js": pd.read_csv(io.StringIO(in_node)),
        "browser": pd.read_csv(io.StringIO(in_browser)),
    }
    # Python has the typed frame, and never sees the file.
    probabilities, decisions = model.predict(frame), model.decide(frame)
    names = [f"p_{label}" for label in model.classes]
    result = {
        runtime: float(np.abs(found[names].to_numpy() - probabilities).max())
        for runtime, found in answers.items()
    }
    others = sum(int((found["decision"] != decisions).sum()) for found in answers.values())
    return result | {"rows": len(frame), "other decisions": others}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=list(BUSINESS), default=list(BUSINESS))
    parser.add_argument("--rows", type=int, default=3000, help="test rows of each table")
    parser.add_argument(
        "--models", type=Path, default=RESULTS / "models", help="TABLE.keras is reused from here"
    )
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        results = [
            compare(name, given.models, given.rows, Path(folder), browser) for name in given.tables
        ]
    table = pd.DataFrame(results, given.tables)
    runtimes = ["Scorer", "Node.js", "browser"]
    spelt = table.assign(**{name: table[name].map("{:.1e}".format) for name in runtimes})
    show("The largest difference from Python's probabilities", spelt)
    if not (table[runtimes] <= TOLERANCE).all(axis=None):
        sys.exit(f"Some are over {TOLERANCE:g}.")


if __name__ == "__main__":
    main()
