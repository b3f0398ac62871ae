"""Costs per row, grouped and time-ordered folds, the monitor, and whether intervals cover."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from benchmarks import peers, tables
from benchmarks.harness import arguments, show
from keras_csvae import CSVAE, CostMatrix, CSVAEClassifier, cross_validate, monitor, score

COSTS = ["cost", "cost_low", "cost_high"]


def churn(folder):
    from empulse.models import CSBoostClassifier, CSLogitClassifier

    x, y = tables.load(folder, "churn")
    given = pd.read_csv(next(folder.glob("churn_costs.csv*")))
    fp, fn, tp, tn = given[["C_FP", "C_FN", "C_TP", "C_TN"]].to_numpy().T
    costs = {"churn": {"churn": tp, "stay": fn}, "stay": {"churn": fp, "stay": tn}}
    small = peers.lightgbm(
        n_estimators=150, learning_rate=0.03, num_leaves=6, min_child_samples=50, reg_lambda=5
    )
    models = {
        "CSVAE": CSVAEClassifier(random_state=0),
        "CatBoost": peers.CatBoost(),
        "small LightGBM": small,
    }
    rows = {
        name: cross_validate(model, x, y, costs=costs, baseline=False).summary.iloc[0]
        for name, model in models.items()
    }
    rivals = {
        "empulse CSLogit": CSLogitClassifier,
        "empulse CSBoost": lambda: CSBoostClassifier(small[-1]),
    }
    for name, make in rivals.items():  # They train on the costs, and give decisions.
        answers = np.zeros(len(y), int)
        for train, test in tables.folds(x, y):
            own = {
                "tp_cost": tp[train],
                "fp_cost": fp[train],
                "fn_cost": fn[train],
                "tn_cost": tn[train],
            }
            answers[test] = (
                make()
                .fit(x.iloc[train], (y[train] == "churn").astype(int), **own)
                .predict(x.iloc[test])
            )
        paid = np.where(y == "churn", np.where(answers, tp, fn), np.where(answers, fp, tn)).mean()
        constant = min(np.where(y == "churn", *pair).mean() for pair in ((tp, fp), (fn, tn)))
        rows[name] = pd.Series({"savings": 1 - paid / constant})
    show(
        "churn with its costs per row",
        pd.DataFrame(rows).T[["savings", "savings_low", "savings_high"]],
    )


def splits(folder):
    alloys, bank = tables.load(folder, "alloys"), tables.load(folder, "bank")
    systems = pd.read_csv(folder / "alloys_formulas.csv")["system"]
    runs = {
        "alloys, random": (alloys, {}),
        "alloys, by chemical system": (alloys, {"groups": systems}),
        "bank, random": (bank, {}),
        "bank, in time order": (bank, {"times": np.arange(len(bank[1]))}),
    }
    rows = {}
    for name, (data, options) in runs.items():
        summary = cross_validate(CSVAEClassifier(random_state=0), *data, **options).summary
        rows[name] = [*summary.iloc[0][COSTS], *summary["cost"].iloc[1:]]
    show(
        "Five folds, balanced costs",
        pd.DataFrame(rows, [*COSTS, "boosted trees", "best constant"]).T,
    )


def drift(folder):
    x, y = tables.load(folder, "bank")
    later = np.arange(len(y)) >= 0.7 * len(y)
    held = ~later & (np.random.default_rng(0).random(len(y)) < 0.2)
    model = CSVAE(seed=0)
    model.fit(x[~later & ~held], y[~later & ~held], verbose=0)
    for name, rows in (
        ("a random sample held out of the first 70%", held),
        ("the last 30%", later),
    ):
        print(f"\nbank, {name}:", monitor(model, x[rows], y[rows]).alerts or "no alerts")


def coverage(folder, trials=400):
    """Rows have one of three known risks, so the true cost of the cheapest policy is known."""
    risks, random, rows = np.array([0.005, 0.1, 0.7]), np.random.default_rng(0), {}
    knows = SimpleNamespace(
        classes_=np.array([0, 1]), predict_proba=lambda x: np.hstack([1 - x, x])
    )
    for name, size, shares, miss, cluster in [
        ("200 rows, 20% positive", 200, [0.5, 0.25, 0.25], 3, 1),
        ("1,000 rows, 2% positive, misses cost 50", 1000, [0.93, 0.06, 0.01], 50, 1),
        ("20,000 rows, 2% positive", 20_000, [0.93, 0.06, 0.01], 20, 1),
        ("100 groups of 10 like rows", 100, [0.6, 0.3, 0.1], 5, 10),
    ]:
        costs, covered = CostMatrix([[0, 1], [miss, 0]]), []
        true_cost = np.minimum(miss * risks, 1 - risks) @ shares
        constant = min(miss * risks @ shares, 1 - risks @ shares)
        for _ in range(trials):
            risk = random.choice(risks, size, p=shares)
            labels, risk, groups = (
                np.repeat(a, cluster)
                for a in ((random.random(size) < risk).astype(int), risk, range(size))
            )
            own = score(knows, risk[:, None], labels, costs=costs, groups=groups).summary.iloc[0]
            covered.append(
                [
                    own.cost_low <= true_cost <= own.cost_high,
                    own.savings_low <= 1 - true_cost / constant <= own.savings_high,
                ]
            )
        rows[name] = np.mean(covered, axis=0)
    show(
        f"Share of {trials} intervals that cover the truth",
        pd.DataFrame(rows, ["cost", "savings"]).T,
    )


if __name__ == "__main__":
    options = arguments(__doc__, parts=["churn", "splits", "drift", "coverage"])
    for part in options.parts:
        globals()[part](options.data)
