"""GPU memory, the device's name, and what a command lets libraries print."""

import logging
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import tensorflow as tf

from csvae_core.command.notices import only_our_logs
from keras_csvae import CSVAE, internals
from keras_csvae.engine import backend
from tests.helpers import AS_SHIPPED, ROOT

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


@pytest.fixture
def before_the_start(monkeypatch):
    monkeypatch.setattr(internals, "runtime_has_started", lambda: False)
    monkeypatch.setattr(os, "environ", {})


@pytest.fixture
def two_gpus(monkeypatch):
    """TensorFlow as the backend module sees it, with each GPU's memory growth and partition."""
    fake, growth, partitions = MagicMock(), dict.fromkeys("ab"), dict.fromkeys("ab")
    fake.config.get_visible_devices.return_value = list(growth)
    fake.config.get_logical_device_configuration = partitions.get
    fake.config.experimental.get_memory_growth = growth.get
    fake.config.experimental.set_memory_growth = growth.__setitem__
    monkeypatch.setattr(backend, "tf", fake)
    return SimpleNamespace(tf=fake, growth=growth, partitions=partitions)


def test_making_a_model_has_tensorflow_take_memory_as_needed(before_the_start, two_gpus):
    CSVAE()
    assert two_gpus.growth == {"a": True, "b": True}


@pytest.mark.parametrize("choice", ["variable", "growth", "partition", "started"])
def test_tensorflows_memory_is_left_as_the_user_set_it(
    before_the_start, two_gpus, monkeypatch, choice
):
    if choice == "variable":
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "false"
    elif choice == "growth":
        two_gpus.growth["b"] = False
    elif choice == "partition":
        two_gpus.partitions["b"] = [tf.config.LogicalDeviceConfiguration(memory_limit=1024)]
    else:
        monkeypatch.setattr(internals, "runtime_has_started", lambda: True)
    before = dict(two_gpus.growth)
    backend.take_memory_as_needed()
    assert two_gpus.growth == before


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, "false"), ({PREALLOCATE: "true"}, "true"), ({"XLA_CLIENT_MEM_FRACTION": ".5"}, None)],
)
def test_jax_takes_memory_as_needed_unless_told(before_the_start, monkeypatch, given, expected):
    monkeypatch.setattr(backend, "ON_JAX", True)
    os.environ.update(given)
    backend.take_memory_as_needed()
    assert os.environ.get(PREALLOCATE) == expected


def test_a_gpus_memory_and_name_are_those_that_tensorflow_reports(two_gpus, monkeypatch):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        cpu = session.list_devices()[0]
    gpu = type(cpu)("/device:GPU:0", "GPU", 5 * 2**30, 0)
    two_gpus.tf.compat.v1.Session().__enter__().list_devices.return_value = [cpu, gpu]
    two_gpus.tf.config.experimental.get_device_details.return_value = {"device_name": "Card"}
    monkeypatch.setattr(backend, "accelerator_bytes", backend.accelerator_bytes.__wrapped__)
    assert backend.accelerator_bytes() == 5 * 2**30
    assert backend.device_name() == "Card (TensorFlow)"


def test_a_command_shows_our_logs_once_and_no_others(capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])  # pytest has its own there.
    ours, theirs = logging.getLogger("keras_csvae.part"), logging.getLogger("a.library")
    with only_our_logs():
        ours.info("ours"), ours.info("ours"), theirs.warning("hidden")
    ours.info("over"), theirs.warning("shown again")
    assert capsys.readouterr().err.splitlines() == ["ours", "shown again"]


def test_the_demo_names_its_device_and_prints_no_librarys_notices(tmp_path):
    unset = ("TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    done = subprocess.run(
        [sys.executable, "-m", "csvae_core.command", "demo"],
        env=environment | AS_SHIPPED | {"PYTHONPATH": str(ROOT)},
        cwd=tmp_path,
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert done.stderr.splitlines() == [
        "Training on 369 rows...",
        f"Device: {backend.device_name()}.",
    ]
    lines = done.stdout.splitlines()
    assert lines[0].startswith("Wisconsin") and lines[3].startswith("The model saves")
    assert lines[-4].startswith("malignant") and "on 200 of 200 test rows" in lines[-2]
