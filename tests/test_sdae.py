from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import BorderlineSMOTE
from imblearn.under_sampling import RandomUnderSampler

from csvae_core.chunks import Chunk
from csvae_core.tables.rows import NUMERIC
from keras_csvae import SDAE, CSVAEClassifier, InputError, SMOTESDAEClassifier, cross_validate
from keras_csvae.engine.driver import pretrain
from keras_csvae.engine.feed import NOISE_KEY, WEIGHT
from keras_csvae.engine.lbfgs import Objective
from keras_csvae.engine.wave import Wave
from keras_csvae.resampling import Smote
from tests.helpers import SMALL, blobs, job_of


def test_each_layer_is_pretrained_alone():
    job = job_of(SMOTESDAEClassifier.paper(random_state=0, pretrain_epochs=3), *blobs())
    layers = [*job.model.encoder.layers, *job.model.decoder.layers, job.model.head]
    for level, stage in enumerate(job.stages[:-1], 1):
        before = [layer.kernel.numpy() for layer in layers]
        with Wave([replace(job, stages=[stage])]) as wave:
            [losses] = pretrain(wave, 1)
            wave.write_models()
        changed = {
            layer.name
            for layer, old in zip(layers, before, strict=True)
            if (layer.kernel.numpy() != old).any()
        }
        assert changed == {f"encoder_{level}", f"decoder_{level}"}
        assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    "settings", [{"corruption": 0}, {"corruption": 0.3}, {"corruption": 0.3, "masking": True}]
)
def test_a_layer_denoises_the_clean_codes_of_the_one_below(settings):
    from keras_csvae.layers.noise import Noise

    x, y = blobs()
    model, keys = SDAE.paper(seed=0, **settings), np.array([5], np.int32)
    model.adapt(x, y)

    def sigmoid(layer, h):
        return 1 / (1 + np.exp(-(h @ layer.kernel.numpy() + layer.bias.numpy())))

    codes = sigmoid(model.encoder.hidden[0], ((x - x.min(axis=0)) / np.ptp(x, axis=0))[None])
    corrupt = codes + settings["corruption"] * np.asarray(Noise(keys).normal(codes, "corruption"))
    if "masking" in settings:
        corrupt = codes * (np.asarray(Noise(keys).uniform(codes, "corruption")) >= 0.3)
    wanted = (
        0.5
        * (
            (sigmoid(model.decoder.layers[0], sigmoid(model.encoder.hidden[1], corrupt)) - codes)
            ** 2
        )
        .sum(axis=-1)
        .mean()
    )
    batch = {NUMERIC: keras.ops.array(x[None]), NOISE_KEY: keys, WEIGHT: np.ones((1, 400), "f")}
    assert float(model.denoising_loss(1, batch)) == pytest.approx(wanted, rel=1e-4)


def test_pretraining_leaves_a_network_that_can_learn_from_a_few_text_columns():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.choice(list("abcd"), 600) for name in "xyz"})
    is_risky = frame["x"] == "d"
    y = random.random(600) < np.where(is_risky, 0.53, 0.05)
    estimator = SMOTESDAEClassifier(members=2, epochs=10, random_state=0).fit(frame, y)
    risks = estimator.predict_proba(frame)[:, 1]
    assert risks[is_risky].mean() == pytest.approx(y[is_risky].mean(), abs=0.1)


def test_pretraining_on_unlabelled_rows_survives_a_save_and_is_not_repeated(table, tmp_path):
    model = SDAE(seed=0, **SMALL)
    [history] = model.pretrain(table[0], epochs=3)
    assert len(history.history["loss"]) == 3
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    loaded.fit(table[0][:300], table[1][:300], verbose=0)
    np.testing.assert_array_equal(loaded.decoder.get_weights()[0], model.decoder.get_weights()[0])
    assert (loaded.decide(table[0]) == table[1]).mean() > 0.7
    with pytest.raises(InputError, match="Pretrain before fit"):
        loaded.pretrain(table[0])


def test_lbfgs_never_lets_the_loss_rise_and_says_why_it_stopped():
    model = SDAE.paper(seed=0, pretrain_epochs=2, epochs=6)
    loss = model.fit(*blobs(), verbose=0).history["loss"]
    assert len(loss) == 6
    assert (np.diff(loss) <= 0).all()
    assert loss[-1] < 0.35
    assert "ITERATIONS REACHED LIMIT (after 30" in model.training_summary["lbfgs"][0]
    with pytest.raises(InputError, match="L-BFGS takes no batches"):
        model.fit(*blobs(), callbacks=[keras.callbacks.TerminateOnNaN()])


def test_lbfgs_gradients_summed_over_chunks_equal_the_whole_batchs():
    job = job_of(
        SMOTESDAEClassifier.paper(random_state=0, pretrain_epochs=0, weight_decay=1e-4), *blobs()
    )
    with Wave([job]) as wave:
        point = wave.weights()[0].astype(float)
        whole = Objective(wave, 0)
        (value, slope), chunked = whole(point), Objective(wave, 0, chunk_rows=128)(point)
        step = 1e-2 * slope / np.linalg.norm(slope)
        rise = (whole(point + step)[0] - whole(point - step)[0]) / 2
    assert chunked[0] == pytest.approx(value, rel=1e-5)
    np.testing.assert_allclose(chunked[1], slope, atol=1e-6)
    assert rise == pytest.approx(slope @ step, rel=1e-2)


def smoted(frame, labels, **options):
    model = SDAE(seed=0)
    model.adapt(frame, labels)
    rows = Chunk.of(frame, labels).encode(model.schema, model.classes)
    kept, new = Smote(model, **options)(rows, 0)
    return rows[kept], new, model


@pytest.mark.parametrize(
    "columns", [["amount", "score"], ["amount", "score", "city", "code"], ["city", "code"]]
)
def test_smote_makes_rate_times_the_rows_within_what_the_class_showed(table, columns):
    frame, labels = table[0][columns], table[1]
    rows, new, model = smoted(frame, labels, rate=2)
    counts = np.bincount(rows.labels)
    assert np.bincount(new.labels).tolist() == [2 * counts[0], 0, 2 * counts[2]]
    made, real = model.schema.decode(new[new.labels == 0]), frame[labels == "fraud"]
    for name in columns:
        if pd.api.types.is_numeric_dtype(real[name]):
            assert (
                made[name].dropna().between(real[name].min() - 1e-3, real[name].max() + 1e-3).all()
            )
        else:
            assert set(made[name].dropna()) <= set(real[name].dropna())
    assert "score" not in made or 0 < made["score"].isna().mean() < 0.3


def test_smote_copes_with_classes_of_three_rows_and_one():
    _, new, _ = smoted(blobs(104)[0], np.repeat([0, 1, 2], [100, 3, 1]))
    assert np.bincount(new.labels, minlength=3).tolist() == [0, 97, 0]


@pytest.mark.parametrize("sampler", [BorderlineSMOTE(), RandomUnderSampler()])
def test_any_sampler_can_stand_in_for_smote(table, sampler):
    kept, new, _ = smoted(*table, sampler=sampler)
    assert np.ptp(np.bincount(np.concatenate([kept.labels, new.labels]))) == 0


@pytest.mark.parametrize(
    "estimator",
    [
        SMOTESDAEClassifier(smote_rate=None, pretrain_epochs=1),
        SMOTESDAEClassifier.paper(pretrain_epochs=1),
        CSVAEClassifier(),
        CSVAEClassifier(generated_rate=10),
    ],
    ids=["smote", "paper", "csvae", "generated rows"],
)
def test_pure_noise_stays_noise_outside_and_inside(estimator):
    x, y = blobs(2000, share=0.05, gap=0)
    estimator.set_params(random_state=0, **SMALL | {"epochs": 15} if estimator.calibrate else {})
    report = cross_validate(estimator, x, y, cv=3, baseline=False)
    assert report.summary.loc["model", "auc"] == pytest.approx(0.5, abs=0.08)
    if estimator.calibrate:  # A synthetic child of a held-out row would beat the class rate.
        rate = y.mean()
        no_skill = -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
        assert estimator.fit(x, y).model_.training_summary["oof_log_loss"] > 0.95 * no_skill


def test_smote_sees_only_the_members_own_training_rows(table):
    seen = []

    class Spy(SMOTESDAEClassifier):
        def resampler(self, model):
            return lambda rows, member: (
                seen.append(set(map(bytes, rows.numeric))),
                (slice(None), rows[:0]),
            )[1]

    folds = job_of(Spy(random_state=0), *table).feed.folds
    assert len(seen) == 8
    for own, held in zip(seen, folds.held_out, strict=True):
        assert len(held) > 60
        assert own.isdisjoint(map(bytes, folds.sample[held].numeric))
