"""What the private calls in keras_csvae/internals.py buy, against the public way to do the same."""

from functools import partial
from unittest import mock

import keras
import pandas as pd
import tensorflow as tf

from benchmarks import tables
from benchmarks.harness import arguments, median_seconds, show
from keras_csvae import CSVAE, internals
from keras_csvae.engine import backend


def fit(x, y, optimizer="auto", callbacks=()):
    model = CSVAE(seed=0)
    model.compile(optimizer, jit_compile=True)
    model.fit(x, y, callbacks=list(callbacks), verbose=0)
    return model


def checked_call(function):
    signature = function.structured_input_signature[0]
    return lambda leaves: function(*tf.nest.pack_sequence_as(signature, leaves))


def with_the_call(x, y):
    backend._shared_traces.clear()
    one_row = partial(fit(x, y).predict, x[:1])
    return median_seconds(partial(fit, x, y), 5), median_seconds(one_row, 200)


def main():
    options = arguments(__doc__, tables=["heart"])
    x, y = tables.load(options.data, options.tables[0])
    private = with_the_call(x, y)
    with mock.patch.multiple(internals, unchecked_call=checked_call, session_call=checked_call):
        public = with_the_call(x, y)
    backend._shared_traces.clear()
    stock_step = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: None)
    rows = {
        "a refit, with unchecked calls": (private[0], public[0]),
        "one row predicted, likewise": (private[1], public[1]),
        "a refit with Adam, with the optimizer in the loop": (
            median_seconds(partial(fit, x, y, "adam"), 3),
            median_seconds(partial(fit, x, y, "adam", [stock_step]), 3),
        ),
    }
    show("Milliseconds", 1000 * pd.DataFrame(rows, ["private", "public"]).T, 1)


if __name__ == "__main__":
    main()
