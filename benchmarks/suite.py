"""Decision quality at default settings, beside the peers. Add --models TabM to run that too."""

import pandas as pd
from sklearn.metrics import f1_score

from benchmarks import peers, tables
from benchmarks.harness import arguments, cached, show
from keras_csvae import CSVAEClassifier

MODELS = {
    "CSVAE": CSVAEClassifier,
    "CatBoost": peers.CatBoost,
    "bagged CatBoost": peers.BaggedCatBoost,
    "LightGBM": peers.lightgbm,
    "SMOTE + LightGBM": peers.smote_lightgbm,
    "balanced forest": peers.balanced_forest,
    "TabM": peers.tabm,
}


def probabilities(name, model, x, y, seed):
    """The seed deals the folds, and starts our model."""

    def compute():
        estimator = CSVAEClassifier(random_state=seed) if model == "CSVAE" else MODELS[model]()
        return tables.out_of_fold(estimator, x, y, tables.folds(x, y, seed))[0]

    return cached("suite", f"{name}, {model}, seed {seed}", compute, peer=model != "CSVAE")


def main():
    options = arguments(__doc__, tables=tables.SUITE, models=list(MODELS)[:-1], seeds=[0])
    for seed in options.seeds:
        scores = {}
        for name in options.tables:
            x, y = tables.load(options.data, name)
            for model in options.models:
                found = probabilities(name, model, x, y, seed)
                scores[name, model] = tables.scores(y, found, rebalanced=model in peers.REBALANCED)
                if name == "alloys":
                    answers = (
                        pd.Series(y)
                        .drop_duplicates()
                        .sort_values()
                        .to_numpy()[found.argmax(axis=1)]
                    )
                    print(
                        f"alloys F1 (BMG, CRA, RMG), {model}:",
                        f1_score(y, answers, average=None).round(4),
                    )
        frame = pd.DataFrame(scores).T
        costs = frame["cost"].unstack(sort=False)
        show(f"Cost, seed {seed}", costs)
        means = frame.groupby(level=1, sort=False).mean()
        means[f"{options.models[0]} is cheaper on"] = costs.gt(costs.iloc[:, 0], axis=0).sum()
        show(f"Means over {len(costs)} tables", means, 4)


if __name__ == "__main__":
    main()
