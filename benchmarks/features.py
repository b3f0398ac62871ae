"""Every feature through every interface, on a small and a large table that set no default.

The small one is 1,470 rows of `attrition`, and DATA is the folder of held-out tables. The large one
is 100,004 rows of `ratings`, with codes and dates. Times include any compiling that the rows above
have not done. `page` is timed if `npm install` has been run in export/.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import tensorflow as tf

import keras_csvae
from benchmarks import business_tables, tables
from benchmarks.harness import arguments, in_new_process, median_seconds, show, timed
from csvae_core.card import Card
from keras_csvae import (
    CSVAE,
    SDAE,
    CSVAEClassifier,
    LabelledFile,
    Scorer,
    cross_validate,
    export,
    load_model,
    monitor,
    tuning,
)

MANY_ROWS = {"small": 1000, "large": 1_000_000}  # To predict and to generate.
EXPLAINED_ROWS = 1000
NODE_MODULES = Path(__file__).parents[1] / "export" / "node_modules"


class Run:
    """One table, its files in a scratch folder, and the times that were taken on it."""

    def __init__(self, x, y, rows, folder):
        self.x, self.y, self.folder, self.times = x, y, folder, {}
        self.many = x.sample(rows, replace=True, random_state=0, ignore_index=True)
        self.few = self.many[:EXPLAINED_ROWS]
        self.rarest = pd.Series(y).value_counts().index[-1]
        x.assign(label=y).to_csv(folder / "data.csv", index=False)
        x.assign(label=y).to_parquet(folder / "data.parquet", index=False)
        self.many.to_csv(folder / "many.csv", index=False)
        self.many.to_parquet(folder / "many.parquet", index=False)
        self.few.to_csv(folder / "few.csv", index=False)

    def note(self, name, value):
        self.times[name] = value
        print(f"{name}: {value:.2f}", file=sys.stderr, flush=True)

    def time(self, name, action, *given, **options):
        seconds, result = timed(lambda: action(*given, **options))
        self.note(name, seconds)
        return result

    def one_row(self, name, action, *given):
        self.note(f"{name}: one row, ms", 1e3 * median_seconds(lambda: action(*given), 200))

    def command(self, name, line, statuses=(0,)):
        words = [sys.executable, "-m", "csvae_core.command", *line.split()]
        options = {"cwd": self.folder, "capture_output": True, "text": True}
        done = self.time(f"command: {name}", subprocess.run, words, **options)
        if done.returncode not in statuses:
            raise RuntimeError(f"keras-csvae {line}: {done.stderr[-2000:]}")


def first_fit_and_refit(estimator, path):
    x, kind = pd.read_parquet(path), getattr(keras_csvae, estimator)
    y = x.pop("label")
    return [timed(lambda: kind(random_state=0).fit(x, y))[0] for _ in range(2)]


def both_models(run):
    """Like for like: each in a process of its own."""
    for estimator in ("CSVAEClassifier", "SMOTESDAEClassifier"):
        first, again = in_new_process(first_fit_and_refit, estimator, run.folder / "data.parquet")
        run.note(f"{estimator}: first fit", first)
        run.note(f"{estimator}: fit again", again)


def through_keras(run):
    model, x, y, folder = CSVAE(seed=0), run.x, run.y, run.folder
    run.time("Keras: first fit", model.fit, x, y, verbose=0)
    run.time("Keras: predict", model.predict, run.many, verbose=0)
    run.time("Keras: decide, from Parquet", model.decide, LabelledFile(folder / "many.parquet"))
    run.one_row("Keras", model.predict, x[:1])
    run.time("Keras: explain", model.explain, run.few, run.rarest)
    run.time("Keras: evaluate", model.evaluate, x, y, verbose=0)
    run.time("Keras: save", model.save, folder / "m.keras")
    loaded = run.time("Keras: load", load_model, folder / "m.keras")
    run.time("Keras: calibrate", loaded.calibrate, x, y)
    run.time("Keras: generate", model.generate, run.rarest, len(run.many))
    run.time("Keras: monitor", monitor, model, x, y)
    run.time("Keras: SDAE.paper, by L-BFGS", SDAE.paper(seed=0).fit, x, y, verbose=0)
    return model


def through_scikit_learn(run):
    classifier, x, y = CSVAEClassifier(random_state=0), run.x, run.y
    report = run.time(
        "cross_validate, 3 folds and baseline", cross_validate, classifier, x, y, cv=3
    )
    run.time("the report's page", report.to_html)
    options = {"max_trials": 3, "cv": 2, "refit": False, "verbose": False}
    run.time("search, 3 trials of 2 folds", tuning.search, classifier, x, y, **options)
    classifier.fit(x, y)
    run.time("scikit-learn: predict", classifier.predict, run.many)
    run.one_row("scikit-learn", classifier.predict_proba, x[:1])
    run.time("scikit-learn: explain", classifier.explain, run.few, run.rarest)


def through_exports(run, model):
    folder = run.folder
    run.time("export: ONNX", export.to_onnx, model, folder / "m.onnx")
    run.time("export: SavedModel", export.to_saved_model, model, folder / "served", text=False)
    small = run.time("export: distil a compact model", export.distil, model, run.x, verbose=False)
    run.time("export: compact ONNX", export.to_onnx, small, folder / "compact.onnx")

    scorer = run.time("Scorer: open", Scorer, folder / "m.onnx")
    run.time("Scorer: score", scorer.score, run.many)
    run.time("Scorer: score, compact", Scorer(folder / "compact.onnx").score, run.many)
    run.time("Scorer: score with reasons", scorer.score, run.few, reasons=3)
    run.one_row("Scorer", scorer.predict_proba, run.x.iloc[0].to_dict())

    card = Card.read((folder / "served.json").read_text("utf-8"))
    tensors, served = (
        card.tensors(model.schema.encode(run.many)),
        tf.saved_model.load(folder / "served"),
    )

    def serve(start, rows):
        feed = {name: tf.constant(cells[start : start + rows]) for name, cells in tensors.items()}
        return served.signatures["serving_default"](**feed)

    starts = range(0, len(run.many), 1024)
    run.time("SavedModel: 1,024 encoded rows a call", lambda: [serve(n, 1024) for n in starts])
    run.one_row("SavedModel", serve, 0, 1)


def through_the_command(run):
    (run.folder / "costs.csv").write_text(",a,b\na,0,1\nb,5,0\n")
    run.command("--help", "--help")
    run.command("--version", "--version")
    run.command("a usage error", "fit data.csv", statuses=(2,))
    run.command("a missing file", "fit none.csv --target label -o c.keras", statuses=(2,))
    run.command("costs", "costs costs.csv")
    run.command("describe", "describe data.csv --target label")
    if NODE_MODULES.exists():
        (run.folder / "node_modules").symlink_to(NODE_MODULES)
        run.command("page", "page m.onnx -o site")
    run.command("predict, .onnx", "predict m.onnx many.csv -o out.csv")
    run.command("predict, .onnx with reasons", "predict m.onnx few.csv --reasons 3 -o out.csv")
    run.command("predict, .keras", "predict m.keras many.csv -o out.csv")
    run.command("fit", "fit data.csv --target label -o c.keras")
    run.command("export", "export m.keras -o c.onnx")
    run.command("monitor", "monitor m.keras data.csv --target label", statuses=(0, 1))


def through_the_slower_commands(run):
    """They add only the imports to what is timed above, so the small table is enough."""
    run.command("generate", f"generate m.keras --label {run.rarest} -n {len(run.many)} -o out.csv")
    run.command("evaluate, 3 folds", "evaluate data.csv --target label --folds 3")
    run.command("tune, 3 trials", "tune data.csv --target label --trials 3 --folds 2 -o c.keras")


def table(size, folder):
    if size == "small":
        return tables.load(folder, "attrition")
    x, y = business_tables.ratings()
    return x, y.to_numpy()


def main():
    options, columns = arguments(__doc__, sizes=list(MANY_ROWS)), {}
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            run = Run(*table(size, options.data), MANY_ROWS[size], Path(folder))
            both_models(run)
            model = through_keras(run)
            through_scikit_learn(run)
            through_exports(run, model)
            through_the_command(run)
            if size == "small":
                through_the_slower_commands(run)
            columns[size] = run.times
    show(
        "Seconds, but for one row. Predict, score and generate: 1,000 rows or a million. "
        f"Reasons: {EXPLAINED_ROWS:,} rows.",
        pd.DataFrame(columns),
        2,
    )


if __name__ == "__main__":
    main()
