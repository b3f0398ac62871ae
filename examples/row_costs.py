"""Made-up payments in which a missed fraud costs its amount, and reviewers are few."""

import numpy as np
import pandas as pd

from keras_csvae import CSVAE, score

random = np.random.default_rng(0)
payments = pd.DataFrame(
    {"amount": random.lognormal(4, 1, 6000), "abroad": random.random(6000) < 0.2}
)
risk = np.where(payments["abroad"], 0.12, 0.01)
labels = np.where(random.random(6000) < risk, "fraud", "fine")

model = CSVAE(seed=0)
model.fit(payments[:4000], labels[:4000], verbose=0)

new = payments[4000:]
costs = {"fraud": {"fine": new["amount"]}, "fine": {"fraud": 8}}
print(score(model, new, labels[4000:], costs=costs).headline)

answers = model.decide(new, costs, actions={"review": 2}, capacity={"review": 50})
print(new.groupby(answers)["amount"].agg(["size", "median"]))
