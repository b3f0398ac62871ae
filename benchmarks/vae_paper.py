"""The cost-sensitive VAE paper's Tables 3, 4 and A2 and Figure 6, soundly and with its leak.

DATA is the folder with alloys.csv, or the authors' own Full_Dataset-Dmax-TTT.csv.
"""

import itertools
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import precision_recall_fscore_support
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from benchmarks import tables
from benchmarks.dbrf import DensityForest
from benchmarks.harness import FIGURES, arguments, cached, show
from keras_csvae import CSVAE, CostMatrix, CSVAEClassifier
from keras_csvae.plotting import figure

CLASSES, ALPHAS = ["BMG", "CRA", "RMG"], [1, 2, 5, 10, 15, 20, 25]
BASELINES = {  # With the F1 that the paper prints.
    "random forest": (RandomForestClassifier(10, random_state=0), (0.9427, 0.8016, 0.9184)),
    "SVM": (SVC(), (0.8017, 0.6408, 0.8604)),
    "k-NN": (KNeighborsClassifier(), (0.9210, 0.7497, 0.8968)),
    "decision tree": (DecisionTreeClassifier(random_state=0), (0.8835, 0.7417, 0.8790)),
    "naive Bayes": (GaussianNB(), (0.4619, 0.5784, 0.6167)),
    "weighted forest": (
        RandomForestClassifier(10, class_weight={"BMG": 12, "CRA": 5, "RMG": 2}, random_state=0),
        (0.9380, 0.7826, 0.9038),
    ),
    "weighted SVM": (SVC(class_weight="balanced"), (0.75, 0.6536, 0.7844)),
    "DBRF": (DensityForest(), (0.9430, 0.8225, 0.9163)),
}
PRINTED_VAE = (0.9432, 0.8809, 0.9213)
# The levels of BMG, CRA and RMG in the order of Table A1, and the mean of each row's printed F1.
ASSIGNMENTS = ["".join(levels) for levels in itertools.product("HLM", "MLH", "LMH")]
PRINTED_A2 = [
    *(0.905, 0.846, 0.823, 0.830, 0.824, 0.758, 0.890, 0.744, 0.749),
    *(0.738, 0.746, 0.766, 0.832, 0.846, 0.842, 0.778, 0.828, 0.767),
    *(0.852, 0.852, 0.829, 0.860, 0.774, 0.802, 0.795, 0.770, 0.769),
]


def costs(levels="HML", alpha=25, low=15):
    return CostMatrix.from_levels(dict(zip(CLASSES, levels, strict=True)), alpha=alpha, low=low)


class Study:
    def __init__(self, path):
        self.name = "vae paper" if path.is_dir() else f"vae paper, {path.stem}"
        if path.is_dir():
            self.x, self.y = tables.load(path, "alloys")
        else:
            frame = pd.read_csv(path)
            self.x, self.y = frame.iloc[:, :94], frame["Phase Formation"].to_numpy(str)
        self.folds = tables.folds(self.x, self.y)

    def scores(self, probabilities):
        """Precision, recall and F1 of the most probable class, each for BMG, CRA and RMG."""
        answers = np.array(CLASSES)[probabilities.argmax(axis=1)]
        return np.array(precision_recall_fscore_support(self.y, answers, zero_division=0)[:3])

    def sound(self, name, estimators):
        return cached(
            self.name,
            name,
            lambda: tables.trials_out_of_fold(estimators, self.x, self.y, self.folds),
        )

    def leaky(self, name, all_costs):
        """As the authors' script runs: one set of weights goes on through every fold and cell."""

        def compute():
            model, found = (
                CSVAE.paper(all_costs[0], seed=0),
                np.zeros((len(all_costs), len(self.y), 3)),
            )
            model.adapt(self.x, self.y)
            for cell, own in enumerate(all_costs):
                model.costs = own
                for train, test in self.folds:
                    model.fit(self.x.iloc[train], self.y[train], verbose=0)
                    found[cell, test] = model.predict(self.x.iloc[test], verbose=0)
            return found

        return cached(self.name, name, compute)

    def by_alpha(self):
        steep, mild = ([costs(alpha=alpha, low=low) for alpha in ALPHAS] for low in (15, 1))
        return {
            "paper preset, low 15": self.sound(
                "alpha, paper", [CSVAEClassifier.paper(c, random_state=0) for c in steep]
            ),
            "paper preset, low 1": self.sound(
                "alpha, paper, low 1", [CSVAEClassifier.paper(c, random_state=0) for c in mild]
            ),
            "paper preset, low 15, with the leak": self.leaky("alpha, leak", steep),
        }

    def default_by_alpha(self):
        return self.sound(
            "alpha, default", [CSVAEClassifier(costs(), alpha=a, random_state=0) for a in ALPHAS]
        )

    def default_by_assignment(self):
        return self.sound(
            "A2, default", [CSVAEClassifier(costs(a), random_state=0) for a in ASSIGNMENTS]
        )

    def paper_by_assignment(self):
        return self.sound(
            "A2, paper", [CSVAEClassifier.paper(costs(a), random_state=0) for a in ASSIGNMENTS]
        )

    def baselines(self):
        def run(estimator):
            return tables.out_of_fold(
                make_pipeline(MinMaxScaler((-1, 1)), estimator), self.x, self.y, self.folds
            )[0]

        return {
            name: cached(self.name, name, partial(run, estimator), peer=True)
            for name, (estimator, _) in BASELINES.items()
        }

    def report(self):
        curves = self.by_alpha() | {"our default": self.default_by_alpha()}
        ours = {
            f"{name}, alpha {ALPHAS[k]}": curves[name][k]
            for name, k in [("paper preset, low 15", -1), ("paper preset, low 1", 1)]
        }
        ours |= {
            "paper preset, low 15, alpha 25, leak across folds": self.leaky("leak", [costs()])[0]
        }
        ours |= {
            "the same, leak across folds and cells": curves["paper preset, low 15, with the leak"][
                -1
            ]
        }
        # In the authors' script the cost cannot vary by row, so in effect it has no costs.
        plain, carried = (
            [CSVAEClassifier.paper(random_state=0)],
            self.leaky("leak, no costs", [CostMatrix.equal(CLASSES)] * 4),
        )
        ours |= {"paper preset, no costs": self.sound("no costs", plain)[0]}
        ours |= {
            "no costs, leak across folds": carried[0],
            "no costs, leak across folds and four cells": carried[-1],
        }
        ours |= {"our default": self.default_by_assignment()[0]}
        rows = {}
        for name, found in (self.baselines() | ours).items():
            precision, recall, f1 = map(tuple, self.scores(found).tolist())
            printed = BASELINES[name][1] if name in BASELINES else PRINTED_VAE
            rows[name] = {"printed F1": printed, "F1": f1, "recall": recall, "precision": precision}
        show(
            "Tables 3 and 4; each cell is BMG, CRA, RMG",
            pd.DataFrame.from_dict(rows, orient="index"),
        )

        columns = {
            "paper preset": self.paper_by_assignment(),
            "our default": self.default_by_assignment(),
        }
        frame = pd.DataFrame(
            {
                name: [tuple(self.scores(p)[2].tolist()) for p in found]
                for name, found in columns.items()
            },
            ASSIGNMENTS,
        )
        frame.insert(0, "printed mean F1", PRINTED_A2)
        frame.insert(1, "paper preset's mean", frame["paper preset"].map(np.mean))
        show("Table A2; F1 of BMG, CRA, RMG", frame)

        with figure(11, 7) as canvas:
            grid = canvas.subplots(3, len(curves), sharex=True, sharey=True)
            for column, (name, found) in zip(grid.T, curves.items(), strict=True):
                for axes, values in zip(
                    column,
                    np.transpose([self.scores(p)[::-1] for p in found], (1, 0, 2)),
                    strict=True,
                ):
                    axes.plot(ALPHAS, values, "o-", label=CLASSES)
                column[0].scatter([25] * 3, PRINTED_VAE, 90, ["C0", "C1", "C2"], "x")
                column[0].set_title(name, fontsize=10)
                column[-1].set_xlabel("alpha")
            for axes, name in zip(
                grid[:, 0], ["F1 (x: as printed)", "recall", "precision"], strict=True
            ):
                axes.set_ylabel(name)
            grid[-1, -1].legend()
            FIGURES.mkdir(exist_ok=True)
            canvas.savefig(FIGURES / "vae_alpha.png", dpi=80)


if __name__ == "__main__":
    options = arguments(__doc__, parts=["report"])  # Or any other method, to fill the cache apart.
    for part in options.parts:
        getattr(Study(options.data), part)()
