"""Costs per row, grouped and time-ordered folds, the monitor, and whether intervals cover."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd

from benchmarks import peers, tables
from benchmarks.harness import arguments, cached, show
from keras_csvae import CSVAE, CostMatrix, CSVAEClassifier, Policy, cross_validate, monitor, score

COSTS = ["cost", "cost_low", "cost_high"]
POLICY = Policy({0: {0: "tn_cost", 1: "fp_cost"}, 1: {0: "fn_cost", 1: "tp_cost"}})
LOSS_GIVEN_DEFAULT = 0.75  # Of a loan, as in empulse.
WEIGHTED = "CSVAE, weighted by stake"
MODELS = {
    "churn": ["CSVAE", "small LightGBM", "empulse CSBoost"],  # Its stakes are much alike.
    "loans": ["CSVAE", "small LightGBM", "empulse CSBoost", WEIGHTED],
}
SEEDS = range(5)


def priced_table(folder, name):
    """The features, the labels as 0 and 1, and each row's costs under empulse's names for them."""
    if name == "churn":
        x, y = tables.load(folder, "churn")
        costs = pd.read_csv(next(folder.glob("churn_costs.csv*")))
        costs = costs.rename(columns=lambda cell: f"{cell.removeprefix('C_').lower()}_cost")
        return x, (y == "churn").astype(int), costs

    from empulse.datasets import load_vub_credit_scoring

    loans = load_vub_credit_scoring(backend=pd)
    costs = {
        "fp_cost": np.asarray(loans.instance_costs["fp_cost"]),
        "fn_cost": LOSS_GIVEN_DEFAULT * np.asarray(loans.instance_costs["cl"]),
        "tp_cost": 0.0,
        "tn_cost": 0.0,
    }
    return loans.data.reset_index(drop=True), np.asarray(loans.target, int), pd.DataFrame(costs)


def small_lightgbm():
    return peers.lightgbm(
        peers.one_hot(peers.filled()),
        n_estimators=150,
        learning_rate=0.03,
        num_leaves=6,
        min_child_samples=50,
        reg_lambda=5,
    )


def csboost_answers(x, y, costs, folds):
    """It trains on the costs, and makes its own decisions."""
    from empulse.models import CSBoostClassifier

    answers = np.zeros(len(y))
    for train, test in folds:
        encoder, trees = small_lightgbm()
        own = {name: cells.to_numpy() for name, cells in costs.iloc[train].items()}
        model = CSBoostClassifier(trees).fit(encoder.fit_transform(x.iloc[train]), y[train], **own)
        answers[test] = model.predict(encoder.transform(x.iloc[test]))
    return answers


def answers_of(model, x, y, costs, seed):
    """Each row's answer, from the fold that held it out. No model has the costs as features."""
    folds = tables.folds(x, y, seed)
    if model == "empulse CSBoost":
        return csboost_answers(x, y, costs, folds)
    if model == "small LightGBM":
        [probabilities] = tables.out_of_fold(small_lightgbm(), x, y, folds)
    else:
        ours = CSVAEClassifier(POLICY, columns=dict.fromkeys(costs, "ignore"), random_state=seed)
        # What the two wrong answers would lose, so it does not depend on the row's label.
        stakes = (costs.fp_cost - costs.tn_cost).abs() + (costs.fn_cost - costs.tp_cost).abs()
        weights = stakes.to_numpy() if model == WEIGHTED else None
        [probabilities] = tables.out_of_fold(ours, x.join(costs), y, folds, weights)
    return POLICY.decide(probabilities, costs)


def saved_share(answers, y, costs):
    """Of the cost of the better constant answer."""
    prices = POLICY.for_table(costs).prices(y)
    return 1 - prices[np.arange(len(y)), answers.astype(int)].mean() / prices.mean(axis=0).min()


def savings(folder):
    columns = {name: {} for name in MODELS}
    for name, models in MODELS.items():
        x, y, costs = priced_table(folder, name)
        for model in models:
            found = []
            for seed in SEEDS:
                run = partial(answers_of, model, x, y, costs, seed)
                answers = cached(
                    "decisions", f"{name}, {model}, {seed}", run, peer="CSVAE" not in model
                )
                found.append(saved_share(answers, y, costs))
            columns[name][model] = (np.mean(found), "±", np.std(found, ddof=1))
    show(f"Savings: the mean and deviation over {len(SEEDS)} seeds", pd.DataFrame(columns))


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
    options = arguments(__doc__, parts=["savings", "splits", "drift", "coverage"])
    for part in options.parts:
        globals()[part](options.data)
