"""What the package does to its process: telemetry, forks, interrupts and memory."""

import gc
import signal
import sys
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import keras
import numpy as np
import pytest
import tensorflow as tf

from csvae_core import interrupts
from csvae_core.onnx_graph import open_session
from keras_csvae import CSVAE
from keras_csvae.engine import backend
from tests.helpers import COSTS, ROOT, SMALL, python

SWITCH = "ORT_DISABLE_TELEMETRY"


@pytest.fixture
def stand_in_onnxruntime(tmp_path, monkeypatch):
    """An onnxruntime whose import exits with the value of the switch, which is at first unset."""
    (tmp_path / "onnxruntime.py").write_text(f"import os\nraise SystemExit(os.getenv('{SWITCH}'))")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    monkeypatch.delenv(SWITCH)


def test_telemetry_is_off_before_onnxruntime_is_imported(stand_in_onnxruntime):
    with pytest.raises(SystemExit, match=r"^1$"):
        open_session(b"")


@pytest.mark.parametrize(("switch", "calls"), [("1", 1), ("", 1), ("0", 0)])
def test_telemetry_is_turned_off_in_an_onnxruntime_imported_earlier(monkeypatch, switch, calls):
    monkeypatch.setitem(sys.modules, "onnxruntime", runtime := Mock())
    monkeypatch.setenv(SWITCH, switch)
    open_session(b"")
    names = [name for name, *_ in runtime.method_calls]
    assert names[: names.index("InferenceSession")].count("disable_telemetry_events") == calls


def test_one_module_imports_onnxruntime():
    sources = [*ROOT.glob("*csvae*/**/*.py"), *ROOT.glob("examples/*.py")]
    importers = [path.name for path in sources if "import onnxruntime" in path.read_text("utf-8")]
    assert importers == ["onnx_graph.py"]


FORKING = """
import gc, os, signal
import numpy as np
from keras_csvae import CSVAE
from keras_csvae.engine import backend

def in_child(name, action):
    if os.fork() == 0:
        signal.alarm(100)
        try:
            action()
            print(name, "works", flush=True)
        except RuntimeError as error:
            print(name, "refused" if "spawn" in str(error) else error, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0, name

def double():
    return backend.Program(lambda x: 2 * x, "double")(np.ones(3, np.float32))

in_child("early", double)
double()
x, y = np.arange(80.0).reshape(40, 2), np.arange(40) % 2
model = CSVAE(members=2, encoder=(4,))
model.adapt(x, y)
in_child("fit", lambda: model.fit(x, y, verbose=0))
in_child("predict", lambda: model.predict(x))
in_child("evaluate", lambda: model.evaluate(x, y))
in_child("freeing", lambda: (backend._shared_traces.clear(), gc.collect()))
double()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_works_or_is_told_what_to_do():
    lines = python("-c", FORKING).splitlines()
    refused = [f"{use} refused" for use in ("fit", "predict", "evaluate")]
    assert lines == ["early works", *refused, "freeing works"]


def interrupt_a_finalizer():
    class Garbage:
        def __del__(self):
            with suppress(BaseException):  # As TensorFlow's does.
                signal.raise_signal(signal.SIGINT)

    Garbage()


@pytest.fixture
def usual_ctrl_c():
    """A test run in the background ignores the signal."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


def test_a_ctrl_c_in_a_finalizer_stops_a_fit(usual_ctrl_c, table):
    epochs = []

    def on_epoch_end(epoch, logs):
        epochs.append(epoch)
        interrupt_a_finalizer()

    callback = keras.callbacks.LambdaCallback(on_epoch_end=on_epoch_end)
    with pytest.raises(KeyboardInterrupt):
        CSVAE(COSTS, seed=0, **SMALL).fit(*table, callbacks=[callback], verbose=0)
    assert epochs == [0]


def test_a_ctrl_c_is_raised_once(usual_ctrl_c):
    with pytest.raises(KeyboardInterrupt), interrupts.remembered(), interrupts.remembered():
        interrupt_a_finalizer()
    with pytest.raises(KeyboardInterrupt), interrupts.remembered():
        signal.raise_signal(signal.SIGINT)
    interrupts.raise_dropped()


def test_a_programs_own_handler_of_ctrl_c_is_obeyed(usual_ctrl_c):
    signal.signal(signal.SIGINT, handler := Mock())
    with interrupts.remembered():
        signal.raise_signal(signal.SIGINT)
    assert signal.signal(signal.SIGINT, signal.default_int_handler) is handler
    handler.assert_called_once()


@pytest.mark.skipif(bool(backend.accelerator_bytes()), reason="a GPU frees nothing")
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_evicted_programs_are_freed_and_the_others_reused(monkeypatch):
    def run(size):
        backend.Program(function, "sines")(np.ones(size, np.float32))

    def compiled_pieces():
        gc.collect()
        maps = map(str.split, Path("/proc/self/maps").read_text().splitlines())
        return sum("x" in fields[1] and len(fields) == 5 for fields in maps)  # Code from no file.

    sizes_traced = []

    def function(x):
        sizes_traced.append(x.shape[0])
        return tf.sin(x)

    monkeypatch.setattr(backend, "_shared_traces", OrderedDict())
    monkeypatch.setattr(backend, "_MAX_SHARED_TRACES", 2)
    none = compiled_pieces()
    run(3), run(2)
    two = compiled_pieces()
    for size in range(4, 10):
        run(size), run(2)
    assert none < compiled_pieces() <= two
    assert sizes_traced == [3, 2, *range(4, 10)]


def test_a_program_may_read_a_variable_that_it_was_not_given():
    factor = tf.Variable(2.0)
    program = backend.Program(lambda x: factor * x, None)
    assert program(np.array(3, np.float32)) == 6
    factor.assign(5)
    assert program(np.array(3, np.float32)) == 15
