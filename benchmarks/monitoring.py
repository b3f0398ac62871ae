"""The monitor's false alarms, and the faults that it catches, on the business tables.

It needs no data folder. Models and results are kept in benchmarks/results/monitoring, so a run goes
on where it stopped.
"""

import argparse
import itertools
import warnings
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import business_tables
from benchmarks.harness import RESULTS, cached, show
from keras_csvae import CSVAE, InputError, load_model, monitor

TABLES = [name for name in business_tables.BUSINESS if not name.endswith("_later")]
FRESH_BATCHES = {200: 60, 1000: 20, 5000: 6, 20_000: 3, 100_000: 1}  # By their rows.
FAULTY_ROWS = (200, 2000, 100_000)
COSTLY, PRICED_ROWS, MOST_SWAPS = 1.1, 10_000, 30


def model_of(name, x, y):
    path = RESULTS / "monitoring" / f"{name}.keras"
    if not path.exists():
        model = CSVAE(seed=0)
        model.fit(x, y, verbose=0)
        path.parent.mkdir(parents=True, exist_ok=True)
        model.save(path)
    return load_model(path, compile=False)


def drawn(total, size, seed):
    """Distinct test rows; all of them, if there are too few."""
    return np.random.default_rng([size, seed]).permutation(total)[:size]


def false_alarms(model, x, y, size):
    """Whether each batch of fresh rows, with its labels, raises any alert."""
    alarms = []
    for seed in range(FRESH_BATCHES[size] if size < len(x) else 1):
        rows = drawn(len(x), size, seed)
        alarms.append((drift := monitor(model, x.iloc[rows], y[rows])).drifted)
        if drift.drifted:
            print(f"False alarm in {size:,} rows:", *drift.alerts)
    return alarms


def faults_of(model, x):
    """(kind, columns, new cells) for every column, and for a sample of the pairs."""
    names = [column.name for column in model.schema.used]
    for column in model.schema.used:
        name = column.name
        if column.kind == "number":
            for factor in (100, 1 / 2.54):
                yield "unit", [name], {name: pd.to_numeric(x[name]) * factor}
            yield "stuck", [name], {name: 0}
        yield "stuck", [name], {name: x[name].dropna().iloc[0]}
    pairs = []
    for first, second in itertools.combinations(names, 2):
        try:
            model.schema.encode(x[:200].rename(columns={first: second, second: first}))
        except InputError:
            continue  # As with text in a column of numbers, which `predict` refuses by name.
        pairs.append((first, second))
    for place in drawn(len(pairs), MOST_SWAPS, 0):
        first, second = pairs[place]
        yield "swapped", [first, second], {first: x[second], second: x[first]}


def cost_ratios(model, x, y, faults):
    """What each fault multiplies the test rows' cost by."""

    def cost(frame):
        return model.costs.mean_cost(y[:PRICED_ROWS], model.decide(frame[:PRICED_ROWS]))

    return np.array([cost(x.assign(**cells)) for _, _, cells in faults]) / cost(x)


def catches(model, x, faults, size):
    """For each fault, without labels: an alert, its columns first, and its kind."""
    found = np.zeros((len(faults), 3))
    for seed, (kind, names, cells) in enumerate(faults):
        drift = monitor(model, x.assign(**cells).iloc[drawn(len(x), size, seed)])
        first = drift.columns.head(len(names))
        is_named = set(first.index[first["alert"]]) == set(names)
        found[seed] = drift.drifted, is_named, is_named and (first["fault"] == kind).all()
        if not found[seed].all():
            print(f"Missed in {size:,} rows: {kind} {names}.", *drift.alerts[:2])
    return found


def sizes_for(sizes, total):
    """Up to the first that takes all the test rows."""
    return [size for n, size in enumerate(sizes) if n == 0 or sizes[n - 1] < total]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--parts", nargs="+", default=["fresh", "faults"])
    options, fresh, caught = parser.parse_args(), [], []
    warnings.simplefilter("ignore")
    for name in options.tables:
        x_train, x, y_train, y = business_tables.split(name)
        model = model_of(name, x_train, y_train)
        for size in sizes_for(list(FRESH_BATCHES), len(x)) if "fresh" in options.parts else ():
            compute = partial(false_alarms, model, x, y, size)
            alarms = cached("monitoring", f"{name}, fresh, {size}", compute)
            fresh += [(size if size < len(x) else "all test rows", alarm) for alarm in alarms]
        if "faults" not in options.parts:
            continue
        faults = list(faults_of(model, x))
        ratios = cached("monitoring", f"{name}, costs", partial(cost_ratios, model, x, y, faults))
        costly = list(itertools.compress(faults, ratios >= COSTLY))
        for size in FAULTY_ROWS if len(x) > FAULTY_ROWS[-1] / 2 else FAULTY_ROWS[:-1]:
            compute = partial(catches, model, x, costly, size)
            found = cached("monitoring", f"{name}, faults, {size}", compute)
            caught += [(f[0], size, 1, *own) for f, own in zip(costly, found, strict=True)]
    if fresh:
        alarms = pd.DataFrame(fresh, columns=["rows", "alarm"]).groupby("rows", sort=False)["alarm"]
        show("Fresh rows", pd.DataFrame({"batches": alarms.size(), "alarms": alarms.sum()}), 0)
    if caught:
        columns = ["fault", "rows", "faults", "caught", "columns named first", "kind named"]
        show("Faults", pd.DataFrame(caught, columns=columns).groupby(columns[:2]).sum(), 0)


if __name__ == "__main__":
    main()
