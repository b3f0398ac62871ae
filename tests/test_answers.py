import numpy as np
from scipy.special import logit

from csvae_core import Policy
from csvae_core.answers import Batch, answer_frames, decisions
from csvae_core.schema import Schema
from csvae_core.tables.frames import as_frame
from keras_csvae import CSVAEClassifier
from tests.helpers import COSTS, SMALL


def test_a_stream_shares_a_capacity_per_its_first_column():
    x = np.array([[1, 0.9], [1, 0.8], [2, 0.7], [1, 0.95], [2, 0.6]])
    costs = {"bad": {"good": 5}, "good": {"bad": 1}}
    policy = Policy(costs, capacity={"bad": 1}, per=0)
    policy = policy.for_classes(np.array(["bad", "good"]), np.ones(2))

    def predict(table):
        risk = as_frame(table).to_numpy()[:, 1]
        return np.c_[risk, 1 - risk]

    found = decisions(predict, policy, Schema.infer(as_frame(x)), iter([x[:3], x[3:]]))
    assert found.tolist() == ["good", "good", "bad", "bad", "good"]


def test_reasons_take_the_probabilities_that_the_answers_took(fitted, table, monkeypatch):
    frame, policy = table[0][:30], fitted.policy.but(prevalence={"fraud": 0.3})
    explainer, predicted = fitted.explainer(), []
    predict = explainer._predict
    monkeypatch.setattr(explainer, "_predict", lambda rows: predicted.append(rows) or predict(rows))
    [found] = answer_frames(fitted, [Batch(frame, frame)], policy, reasons=1)
    assert predicted and len(frame) not in map(len, predicted)
    effects = fitted.explain(frame, found["decision"]).drop(columns="base").max(axis=1)
    np.testing.assert_allclose(found["effect_1"], effects.where(effects > 0), atol=1e-4)


def test_an_estimator_explains_by_its_present_weights(table):
    (frame, labels), few = table, table[0][:5]
    estimator = CSVAEClassifier(COSTS, random_state=0, **SMALL).fit(frame, labels)
    model = estimator.model_
    first = model.explainer()
    assert model.explainer() is first is not model.explainer(frame)
    assert model.explainer() is first
    model.output_layer().kernel.assign(0.5 * model.output_layer().kernel.numpy())
    base = logit(model.predict_rows(model.record.reference)[:, 0].astype(float)).mean()
    found = estimator.explain(few, "fraud")
    np.testing.assert_allclose(found["base"], base, atol=1e-3)
    np.testing.assert_allclose(
        found.sum(axis=1), logit(estimator.predict_proba(few)[:, 0]), atol=1e-3
    )
