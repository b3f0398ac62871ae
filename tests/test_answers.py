import numpy as np

from csvae_core import Policy
from csvae_core.answers import decisions
from csvae_core.schema import Schema
from csvae_core.tables.frames import as_frame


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
