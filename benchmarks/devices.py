"""Default fit and predict on the backend's device. Run again with JAX_PLATFORMS=cpu to compare."""

from functools import partial

import pandas as pd

from benchmarks import tables
from benchmarks.harness import arguments, median_seconds, show, timed
from keras_csvae import CSVAE
from keras_csvae.engine import backend


def main():
    options, rows = arguments(__doc__, tables=["alloys", "credit"]), {}
    for name in options.tables:
        x, y = tables.load(options.data, name)
        models = CSVAE(seed=0), CSVAE(seed=1)
        rows[name] = [timed(partial(model.fit, x, y, verbose=0))[0] for model in models]
        many = x.sample(200_000, replace=True, random_state=0)
        rows[name].append(
            len(many) / median_seconds(partial(models[1].predict, many, verbose=0), 1)
        )
    figures = pd.DataFrame(rows, ["fit, s", "fit again, s", "rows a second"]).T
    show(f"On {backend.device_name()}", figures, 1)


if __name__ == "__main__":
    main()
