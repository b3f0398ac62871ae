"""Generated rows keep the rules of the real ones, and give away no row's own values."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from csvae_core.chunks import Chunk
from csvae_core.rules import learn_rules, rule_config, rule_from
from csvae_core.rules.kinds import Formula, Lookup, Order
from csvae_core.schema import Schema
from csvae_core.tables.blur import blurred, blurred_range
from csvae_core.tables.rows import Rows
from keras_csvae import CSVAE, load_model
from keras_csvae.resampling import Generated
from tests.helpers import SMALL

KINDS = ["kind_a", "kind_b", "kind_c"]
SHARES = ["iron", "zinc", "tin"]


def bookings(rows=800, seed=0):
    random = np.random.default_rng(seed)
    y = (random.random(rows) < 0.25).astype(int)
    town, age = random.integers(12, size=rows), random.integers(18, 80, rows)
    start = pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(700, size=rows), "D")
    net, tax = (random.gamma(3, scale, rows).round(2) for scale in (30 + 20 * y, 4))
    price, count = random.uniform(2, 9, rows).round(2), random.integers(1, 12, rows)
    is_single, paid = random.random(rows) < 0.4, random.choice(["card", "cash", "free"], rows)
    frame = pd.DataFrame(
        {
            "start": start,
            "end": start + pd.to_timedelta(random.integers(1, 30, rows), "D"),
            "town": [f"town {n}" for n in town],
            "country": [f"country {n % 4}" for n in town],
            "people": np.array([5, 81, 12, 230, 47, 9, 150, 33, 61, 700, 18, 95])[town] * 1000,
            "gross": (net + tax).round(2),
            "net": net,
            "tax": tax,
            "price": price,
            "count": count,
            "bill": (price * count).round(2),
            "age": age,
            "band": np.array(["young", "middle", "old"])[np.digitize(age, [30, 60])],
            "partner_age": np.where(is_single, np.nan, random.integers(18, 80, rows)),
            "partner_job": pd.Series(random.choice(["paid", "unpaid"], rows)).mask(is_single),
            "paid": paid,
            "fee": np.where(paid == "free", 0, random.uniform(1, 5, rows).round(2)),
            "desk": np.where(
                paid == "cash",
                random.choice(["a", "b"], rows),
                random.choice(["a", "b", "web"], rows),
            ),
            "term": random.choice([12, 36, 60], rows),
        }
    )
    frame[KINDS] = np.eye(3, dtype=int)[random.choice(3, rows, p=[0.6, 0.3, 0.1])]
    frame[["plan_b", "plan_c"]] = np.eye(3, dtype=bool)[random.integers(3, size=rows), 1:]
    frame[SHARES] = (
        np.array([random.multinomial(1000, p) for p in random.dirichlet([4, 2, 1], rows)]) / 10
    )
    return frame, y


def kept_rules(frame):
    """The share of the rows that keep each rule of `bookings`."""
    real = bookings()[0].drop_duplicates("town").set_index("town")
    bands = np.array(["young", "middle", "old"])[np.digitize(frame["age"], [30, 60])]
    kept = {
        "order": (frame["end"] - frame["start"]).dt.days.between(1, 29),
        "category": frame["country"] == frame["town"].map(real["country"]),
        "number": frame["people"] == frame["town"].map(real["people"]),
        "sum": np.isclose(frame["gross"], frame["net"] + frame["tax"], atol=0.005),
        "product": np.isclose(frame["bill"], frame["price"] * frame["count"], atol=0.005),
        "bands": frame["band"] == bands,
        "blanks": frame["partner_age"].isna() == frame["partner_job"].isna(),
        "one value": (frame["paid"] != "free") | (frame["fee"] == 0),
        "exclusion": (frame["paid"] != "cash") | (frame["desk"] != "web"),
        "levels": frame["term"].isin([12, 36, 60]),
        "one-hot": frame[KINDS].sum(axis=1) == 1,
        "at most one": ~(frame["plan_b"] & frame["plan_c"]),
        "shares": np.isclose(frame[SHARES].sum(axis=1), 100, atol=0.005),
    }
    return {name: float(np.mean(rows)) for name, rows in kept.items()}


@pytest.fixture(scope="module")
def model():
    model = CSVAE(seed=0, **SMALL)
    model.fit(*bookings(), verbose=0)
    return model


def rules_of(frame):
    schema = Schema.infer(frame)
    return learn_rules(schema.encode(frame), schema)


def test_generated_rows_keep_every_rule_and_the_marginals(model, tmp_path):
    model.save(tmp_path / "m.keras")
    made = load_model(tmp_path / "m.keras").generate(1, 2000, seed=0)
    assert made.equals(model.generate(1, 2000, seed=0))
    assert set(kept_rules(made).values()) == {1.0}, kept_rules(made)
    frame, y = bookings()
    unruled = model.generate_by_member(np.arange(2), 1, 1000, np.random.default_rng(0), rules=())
    unruled = model.schema.decode(Rows.join(unruled))
    assert max(kept_rules(unruled).values()) < 0.95
    for name in ("gross", "net", "bill", "iron", "age"):
        distances = [ks_2samp(x[name], frame[name][y == 1]).statistic for x in (made, unruled)]
        assert distances[0] < distances[1] + 0.1, name
    np.testing.assert_allclose(made[KINDS].mean(), frame[KINDS][y == 1].mean(), atol=0.07)
    assert made["partner_job"].isna().mean() == pytest.approx(0.4, abs=0.1)
    assert (made["end"] - made["start"]).dt.days.value_counts(normalize=True).max() < 0.1


def test_an_exported_generator_keeps_them_too(model, tmp_path):
    import onnxruntime

    from keras_csvae import export  # Only TensorFlow has it.

    export.to_onnx(model, tmp_path / "m.onnx", part="generator", text=False)
    shape = json.loads((tmp_path / "m.onnx.json").read_text("utf-8"))["noise"]
    noise = np.random.default_rng(0).standard_normal((300, *shape), np.float32)
    numeric, codes, confidence = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        ["numeric", "codes", "confidence"], {"noise": noise, "label": np.array(1)}
    )
    is_sound = confidence > 0
    assert is_sound.mean() > 0.6
    made = model.schema.decode(Rows.of(numeric[is_sound], codes[is_sound]))
    assert set(kept_rules(made).values()) == {1.0}


def test_a_member_follows_the_rules_of_its_own_rows_alone(model):
    frame, y = bookings()
    own = Chunk.of(frame.assign(term=np.arange(len(frame)) % 700 / 15 + 12), y).encode(
        model.schema, model.classes
    )
    made = model.schema.decode(Generated(model, 2)(own, 0)[1])
    kept = kept_rules(made)
    assert kept.pop("levels") < 0.95
    assert set(kept.values()) == {1.0}


@pytest.mark.parametrize("rows", [12, 60, 2000])
@pytest.mark.parametrize("seed", range(4))
def test_independent_columns_have_no_rules(rows, seed):
    random = np.random.default_rng(seed)
    columns = [
        *(random.normal(shift, 1, rows) for shift in (0, 2, 4, 6)),
        *(random.choice(list("abcdefgh")[:size], rows) for size in (2, 3, 8)),
        *(random.random(rows) < share for share in (0.02, 0.05, 0.1, 0.5)),
        *(np.where(random.random(rows) < 0.1, np.nan, random.random(rows)) for _ in range(3)),
        *(random.lognormal(0, 3, rows) * (random.random(rows) < 0.05) for _ in range(3)),
    ]
    assert rules_of(pd.DataFrame({f"c{n}": cells for n, cells in enumerate(columns)})) == []


def test_an_order_is_found_between_columns_of_different_origins():
    random = np.random.default_rng(0)
    seconds = random.integers(0, 10**6, 500) + [[0], [1]] * random.integers(-500, 900, 500).clip(0)
    frame = pd.DataFrame({"start": seconds[0], "end": seconds[1]}) / 10 + 1.7e9
    schema = Schema.infer(frame)
    [order] = learn_rules(schema.encode(frame), schema)
    start, end = schema.offsets
    assert 0 < start != end
    assert (order.column, order.earlier, order.least) == (1, [0], [start - end])


def test_a_short_stay_in_a_long_table_is_no_rounding_error():
    random = np.random.default_rng(0)
    start, stay = random.integers(10**6, size=500), random.integers(1, 90, 500)
    frame = pd.DataFrame({"start": start, "end": start + stay, "stay": stay})
    [total] = [rule for rule in rules_of(frame) if isinstance(rule, Formula)]
    assert total == Formula(1, [0, 2], [1, 1], 0, is_product=False)
    assert [type(rule) for rule in rules_of(frame[["start", "end"]])] == [Order]


def test_a_formula_gives_way_to_a_lookup_that_has_its_exact_values():
    day = np.arange(2000) % 200
    rules = rules_of(pd.DataFrame({"day": day, "year": (2016 + day / 366).round(4)}))
    assert Lookup in map(type, rules)
    assert Formula not in map(type, rules)


def test_no_rule_names_a_rare_number():
    random = np.random.default_rng(0)
    shop = np.append(random.integers(1, 9, 400), [9] * 4)
    rent, start = random.uniform(1e3, 9e3, 10)[shop].round(2), random.uniform(0, 1e4, 404)
    stay = random.uniform(100, 900, 404)
    rules = rules_of(
        pd.DataFrame({"shop": shop, "rent": rent, "start": start, "end": start + stay})
    )
    assert [rule_from(json.loads(json.dumps(rule_config(rule)))) for rule in rules] == rules
    [lookup] = [rule for rule in rules if isinstance(rule, Lookup)]
    assert len(lookup.levels) == 8
    assert not np.isclose(np.append(lookup.levels, lookup.values), rent[-1]).any()
    [order] = [rule for rule in rules if isinstance(rule, Order)]
    assert stay.min() + 0.001 < order.least[0] < 120
    assert 880 < order.most[0] < stay.max() - 0.001


@given(st.lists(st.floats(-1e6, 1e6, width=32, allow_subnormal=False), min_size=1, max_size=60))
def test_blurred_quantiles_rise_within_a_range_that_holds_every_value(values):
    ordered = np.sort(values)
    quantiles = blurred(ordered[:, None], np.linspace(0, 1, 9))[:, 0]
    low, high = blurred_range(ordered)
    assert low <= ordered[0] <= ordered[-1] <= high
    assert (np.diff(quantiles) >= 0).all()
    assert ordered[0] <= quantiles[0] <= quantiles[-1] <= ordered[-1] or not np.ptp(ordered)


def test_blurring_keeps_common_values_and_rounds_the_rest():
    ordered = np.array([0.25] * 5 + [1234.5, 2345.6, 3456.7, 4567.8, 5678.9, np.nan])
    assert blurred(ordered[:, None], np.array([0, 5 / 9, 1]))[:, 0].tolist() == [0.25, 1000, 5000]
    assert blurred_range(ordered[:-1]) == (0.25, 6000)


@pytest.mark.parametrize("size", [5, 15, 40])
def test_a_model_neither_holds_nor_returns_a_small_classs_values(size):
    random = np.random.default_rng(size)
    y = (np.arange(400) < size).astype(int)
    x = random.uniform(1e5, 9e5, (400, 4)).round()
    x[:, 1] = random.lognormal(8 + y, 1)
    if size < 20:  # Consecutive numbers, which are also the column's greatest.
        x[:size, 2] = 950_001 + np.arange(size)
    model = CSVAE(seed=0, **SMALL)
    model.fit(x, y, verbose=0)
    # Enough rows that two whole numbers which match by chance stay below the limit.
    made, own = model.generate(1, 2000, seed=0).to_numpy(), x[:size].astype(np.float32)
    assert np.isin(made.astype(np.float32), own).mean() < 0.001
    assert not any(np.isin(weight.numpy(), own).any() for weight in model.generator.weights)
    if size <= 10:  # Nor do the scaler and the schema, which describe all classes together.
        assert not any(np.isin(weight.numpy(), own).any() for weight in model.scaler.weights)
        assert not np.isin(model.schema.ranges(), own).any()
    # The other class lies 1 lower, and generation prefers rows that are far from it.
    assert -0.4 < np.log(np.median(made[:, 1]) / np.median(own[:, 1])) < 0.7
