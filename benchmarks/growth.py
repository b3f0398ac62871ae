"""How memory grows with the shapes fitted in one process, and time with the rows to be rationed."""

import resource
import sys
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import arguments, median_seconds, show, timed
from keras_csvae import CSVAE, decide


def fit_and_predict(columns):
    x = np.random.default_rng(0).normal(size=(300, columns))
    model = CSVAE(seed=0, epochs=2)
    model.fit(x, x[:, 0] > 0.5, verbose=0)
    model.predict(x, verbose=0)


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def memory(counts):
    rows = {}
    for count in range(1, max(counts) + 1):
        seconds, _ = timed(partial(fit_and_predict, 3 + count))
        if count in counts:
            rows[count] = peak_gigabytes(), seconds, timed(partial(fit_and_predict, 3 + count))[0]
    frame = pd.DataFrame(rows, ["peak GB", "seconds, new shape", "seconds, again"]).T
    show("Fits of different shapes", frame.rename_axis("shapes"), 2)


def rationing_seconds(rows, limits):
    """Half of the rows get a limited answer."""
    random, classes = np.random.default_rng(0), limits + 1
    probabilities = random.dirichlet(np.ones(classes), rows)
    costs = random.uniform(1, 10, (classes, classes)) * (1 - np.eye(classes))
    capacity = dict.fromkeys(range(1, classes), 0.5 / limits)
    return median_seconds(partial(decide, probabilities, costs, capacity=capacity, fill=True), 1)


def main():
    options = arguments(
        __doc__, shapes=[1, 10, 20, 30, 40, 50], rows=[10_000, 100_000, 1_000_000], limits=[2, 3, 5]
    )
    memory(options.shapes)
    seconds = {
        f"{limits} capacities": {f"{n:,}": rationing_seconds(n, limits) for n in options.rows}
        for limits in options.limits
    }
    show("Seconds to decide", pd.DataFrame(seconds).rename_axis("rows"), 2)


if __name__ == "__main__":
    main()
