"""The SMOTE-SDAE paper's Tables 3 to 5, ten times ten folds: soundly, and with SMOTE first."""

from functools import partial

import numpy as np
import pandas as pd
from imblearn.metrics import geometric_mean_score
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from scipy.special import expit
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from benchmarks import peers, tables
from benchmarks.harness import FIGURES, arguments, cached, show
from keras_csvae import SMOTESDAEClassifier
from keras_csvae.plotting import figure

NAN = np.nan
PRINTED = {  # AUC, F-value and G-mean, each in the order of tables.SDAE_PAPER.
    "SVM": [
        [0.7277, NAN, 0.8295, 0.9391, 0.6571, 0.8555, 0.7077, 0.6618],
        [0.8391, 0.8230, 0.8432, 0.9538, 0.7856, 0.8655, 0.7835, 0.8750],
        [0.5071, NAN, 0.8128, 0.9322, 0.4235, 0.8462, 0.5726, 0.4830],
    ],
    "SMOTE-SVM": [
        [0.7479, 0.7179, 0.8736, 0.9679, 0.7045, 0.9585, 0.8878, 0.7900],
        [0.5844, 0.4681, 0.7428, 0.9489, 0.3908, 0.8414, 0.4892, 0.7737],
        [0.6582, 0.5656, 0.8000, 0.9596, 0.5082, 0.8574, 0.5701, 0.8008],
    ],
    "SAE": [
        [0.6253, 0.7133, 0.7412, 0.9267, 0.6765, 0.8073, 0.8318, 0.5784],
        [0.4322, 0.4946, 0.7205, 0.8648, 0.5300, 0.7612, 0.8028, 0.2857],
        [0.5725, 0.6041, 0.7465, 0.8812, 0.6287, 0.7722, 0.8380, 0.4677],
    ],
    "SDAE": [
        [0.6536, 0.7313, 0.7809, 0.9136, 0.6890, 0.8318, 0.8346, 0.6386],
        [0.4191, 0.8084, 0.7618, 0.8836, 0.5236, 0.7997, 0.8085, 0.4255],
        [0.5494, 0.7002, 0.7795, 0.9098, 0.6196, 0.8258, 0.8426, 0.5872],
    ],
    "SMOTE-SDAE": [
        [0.7845, 0.7412, 0.9113, 0.9792, 0.7371, 0.9767, 0.8871, 0.8949],
        [0.8319, 0.8144, 0.9492, 0.9842, 0.8367, 0.9787, 0.9186, 0.9021],
        [0.7297, 0.7082, 0.8450, 0.9689, 0.6440, 0.9177, 0.7747, 0.8824],
    ],
}
MEASURES, LEAK, OURS = ["AUC", "F-value", "G-mean"], "SMOTE first", "our default"


class MarginSVC(SVC):
    """Its margin as a probability, which keeps both its ranking and its decisions."""

    def predict_proba(self, X):
        return expit(self.decision_function(X)[:, None] * [-1, 1])


def numbers():
    return [peers.one_hot(peers.filled()), MinMaxScaler()]


paper = partial(SMOTESDAEClassifier.paper, random_state=0)
METHODS = {
    "SVM": make_pipeline(*numbers(), MarginSVC()),
    "SMOTE-SVM": make_pipeline(*numbers(), SMOTE(random_state=0), MarginSVC()),
    "SAE": paper(smote_rate=0, corruption=0),
    "SDAE": paper(smote_rate=0),
    "SMOTE-SDAE": paper(),
    LEAK: paper(smote_rate=0),
    OURS: SMOTESDAEClassifier(random_state=0),
}


def measure(folder, name, method):
    """The three measures in each of the ten repeats. The smaller class is the positive one."""
    x, y = tables.load(folder, name)
    y = (y == pd.Series(y).value_counts().idxmin()).astype(int)
    threshold = y.mean() if method == OURS else 0.5  # Least expected cost at balanced costs.
    if method == LEAK:
        x, y = make_pipeline(*numbers(), SMOTE(random_state=0)).fit_resample(x, y)
    splits = list(RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0).split(x, y))
    return [
        [
            roc_auc_score(y, risk),
            f1_score(y, risk > threshold),
            geometric_mean_score(y, risk > threshold),
        ]
        for risk in tables.out_of_fold(METHODS[method], x, y, splits)[..., 1]
    ]


def main():
    options = arguments(__doc__, tables=tables.SDAE_PAPER, methods=list(METHODS))
    found = {
        method: np.transpose(
            [
                cached(
                    "sdae paper",
                    f"{name}, {method}",
                    partial(measure, options.data, name, method),
                    peer="SVM" in method,
                ).mean(axis=0)
                for name in options.tables
            ]
        )
        for method in options.methods
    }
    places = [tables.SDAE_PAPER.index(name) for name in options.tables]
    for index, title in enumerate(MEASURES):
        rows = {}
        for method, own in found.items():
            rows[method] = own[index]
            if method in PRINTED:
                rows[f"{method}, as printed"] = np.array(PRINTED[method])[index, places]
        frame = pd.DataFrame(rows, options.tables).T
        show(title, frame.assign(mean=frame.mean(axis=1, skipna=False)))
    if found.keys() == METHODS.keys() and options.tables == tables.SDAE_PAPER:
        lines = {
            "as printed": PRINTED["SMOTE-SDAE"],
            LEAK: found[LEAK],
            "sound folds": found["SMOTE-SDAE"],
            OURS: found[OURS],
        }
        with figure(11, 3.6) as canvas:
            for index, axes in enumerate(canvas.subplots(1, 3, sharey=True)):
                for (name, values), style in zip(
                    lines.items(), ("kx", "C3^", "C0o", "C2s"), strict=True
                ):
                    axes.plot(values[index], options.tables, style, label=name)
                axes.set_xlabel(MEASURES[index])
            canvas.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
            FIGURES.mkdir(exist_ok=True)
            canvas.savefig(FIGURES / "sdae_leak.png", dpi=80)


if __name__ == "__main__":
    main()
