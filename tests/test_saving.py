import json
import zipfile

import keras
import numpy as np
import pytest

from keras_csvae import CSVAE, InputError, load_model
from tests.helpers import SMALL, python


def test_a_new_process_gives_the_same_answers_and_trains_on(fitted, table, tmp_path):
    frame, labels = table
    fitted.save(tmp_path / "m.keras")
    frame.assign(label=labels).to_parquet(tmp_path / "t.parquet")
    script = """
import json, keras, pandas, keras_csvae
model, frame = keras.saving.load_model("m.keras"), pandas.read_parquet("t.parquet")
found = [model.predict(frame).tolist(), model.decide(frame).tolist()]
found.append(model.generate("fraud", 5, seed=0).to_csv())
steps = int(model.optimizer.iterations)
loss = model.fit(frame.drop(columns="label"), frame["label"], epochs=1, verbose=0).history["loss"]
print(json.dumps([*found, steps, loss[0]]))
"""
    probabilities, decisions, made, steps, loss = json.loads(python("-c", script, cwd=tmp_path))
    np.testing.assert_array_equal(np.float32(probabilities), fitted.predict(frame))
    assert decisions == fitted.decide(frame).tolist()
    assert made == fitted.generate("fraud", 5, seed=0).to_csv()
    assert steps == int(fitted.optimizer.iterations) > 0
    assert loss < 0.7 * fitted.history.history["loss"][0]


@pytest.mark.parametrize("optimizer", ["auto", "adam"])
def test_training_goes_on_from_a_file_exactly_as_from_memory(table, tmp_path, optimizer):
    model = CSVAE(seed=0, **SMALL | {"epochs": 1})
    model.compile(optimizer, metrics=None if optimizer == "auto" else ["accuracy"])
    model.fit(*table, verbose=0)
    model.save(tmp_path / "m.keras")
    loaded = load_model(tmp_path / "m.keras")
    assert loaded.fit(*table, verbose=0).history == model.fit(*table, verbose=0).history


def test_an_interrupted_fit_goes_on_from_its_checkpoint(table, tmp_path):
    def interrupt(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    def fit(*callbacks):
        return (
            CSVAE(seed=0, **SMALL).fit(*table, callbacks=list(callbacks), verbose=0).history["loss"]
        )

    with pytest.raises(KeyboardInterrupt):
        fit(
            keras.callbacks.BackupAndRestore(str(tmp_path)),
            keras.callbacks.LambdaCallback(on_epoch_begin=interrupt),
        )
    assert fit(keras.callbacks.BackupAndRestore(str(tmp_path))) == pytest.approx(
        fit()[2:], rel=1e-5
    )


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(files["config.json"])
    change(config)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (files | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:2000]), "cut short or damaged"),
        (
            lambda path: keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save(path),
            "not one from keras-csvae",
        ),
        (
            lambda path: rewrite(path, lambda c: c["config"].update(format_version=99)),
            "format 99.*Upgrade",
        ),
        (
            lambda path: rewrite(
                path,
                lambda c: c["compile_config"].update(
                    loss={"class_name": "__lambda__", "config": {"value": []}}
                ),
            ),
            "lambda",
        ),
        (lambda path: path.unlink(), "no file"),
    ],
    ids=["truncated", "foreign", "newer", "code", "absent"],
)
def test_a_file_that_cannot_be_trusted_gets_one_clear_line(fitted, tmp_path, damage, message):
    fitted.save(tmp_path / "m.keras")
    damage(tmp_path / "m.keras")
    with pytest.raises(InputError, match=message) as caught:
        load_model(tmp_path / "m.keras")
    assert "\n" not in str(caught.value)


def test_a_full_disk_leaves_the_older_model(fitted, tmp_path, monkeypatch):
    def fill(self, *arguments, **options):
        raise OSError(28, "No space left on device")

    fitted.save(tmp_path / "m.keras")
    older = (tmp_path / "m.keras").read_bytes()
    monkeypatch.setattr(zipfile.ZipFile, "_writecheck", fill)
    with pytest.raises(OSError, match="No space"):
        fitted.save(tmp_path / "m.keras")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [older]


def test_jax_trains_on_two_devices_without_tensorflow_and_the_model_exports(table, tmp_path):
    """Rounding can tip a ReLU, after which two fits part ways. With this seed it tips none."""
    pytest.importorskip("jax")
    script = """
import sys
sys.modules["tensorflow"] = None
import keras, numpy, keras_csvae
from tests.helpers import SMALL, mixed_table
frame, labels = mixed_table(601)
keras.distribution.set_distribution(keras.distribution.DataParallel())
assert len(keras_csvae.engine.backend.devices()) == 2
model = keras_csvae.CSVAE(seed=2, **SMALL)
model.fit(frame, labels, validation_data=mixed_table(33), verbose=0)
numpy.save("two.npy", model.predict(frame))
model.save("m.keras")
keras.distribution.set_distribution(None)
for metrics, callbacks in [(["accuracy"], []), (None, [keras.callbacks.TerminateOnNaN()])]:
    other = keras_csvae.CSVAE(seed=2, **SMALL)
    other.compile(metrics=metrics)
    other.fit(frame, labels, callbacks=callbacks, verbose=0)
    numpy.testing.assert_allclose(other.predict(frame), numpy.load("two.npy"), atol=2e-4)
found = []
for eagerly in (False, True):
    other = keras_csvae.CSVAE(seed=2, **SMALL | {"epochs": 1})
    other.compile("adamw", jit_compile=not eagerly)
    other.adapt(frame, labels)
    other.encoder.hidden[0].kernel.regularizer = keras.regularizers.L2(0.01)
    other.fit(frame, labels, verbose=0)
    found.append(other.predict(frame))
numpy.testing.assert_allclose(*found, atol=2e-4)
"""
    python("-c", script, cwd=tmp_path, env={"KERAS_BACKEND": "jax", "JAX_NUM_CPU_DEVICES": "2"})
    from tests.helpers import mixed_table

    (frame, labels), model = mixed_table(601), CSVAE(seed=2, **SMALL)
    model.fit(frame, labels, verbose=0)
    np.testing.assert_allclose(np.load(tmp_path / "two.npy"), model.predict(frame), atol=2e-4)
    load_model(tmp_path / "m.keras").export(tmp_path / "m.onnx", format="onnx")
    assert (tmp_path / "m.onnx").exists()


def test_a_fit_resumed_after_its_last_epoch_is_still_calibrated(table, tmp_path):
    for _ in range(2):
        model, backup = (
            CSVAE(seed=0, **SMALL),
            keras.callbacks.BackupAndRestore(str(tmp_path), delete_checkpoint=False),
        )
        history = model.fit(*table, class_weight={"fraud": 50}, callbacks=[backup], verbose=0)
    assert history.epoch == []
    np.testing.assert_allclose(model.predict(table[0]).mean(axis=0), [0.1, 0.7, 0.2], atol=0.04)
