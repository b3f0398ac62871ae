"""What each part of the defaults is worth: one thing is changed at a time.

--tables takes those of the suite, which are cross-validated, or business tables, the default.
"""

import pandas as pd

from benchmarks import business_tables, tables
from benchmarks.harness import arguments, cached, show
from keras_csvae import CSVAEClassifier, SMOTESDAEClassifier

VARIANTS = {
    "CSVAE": CSVAEClassifier(),
    "no VAE terms": CSVAEClassifier(reconstruction_weight=0, kl_weight=0),
    "no cost weighting": CSVAEClassifier(alpha=1),
    "AdamW": CSVAEClassifier(solver="adamw"),
    "no waves or thresholds": CSVAEClassifier(waves=0, thresholds=0),
    "one member": CSVAEClassifier(members=1),
    "no calibration": CSVAEClassifier(calibrate=False),
    "SMOTE-SDAE": SMOTESDAEClassifier(),
    "no pretraining": SMOTESDAEClassifier(pretrain_epochs=0),
    "no SMOTE": SMOTESDAEClassifier(smote_rate=0),
}


def scores(name, folder, variant):
    estimator = VARIANTS[variant].set_params(random_state=0)
    if name in tables.SUITE:
        x, y = tables.load(folder, name)

        def compute():
            return tables.out_of_fold(estimator, x, y, tables.folds(x, y))[0]
    else:
        x, x_test, y_train, y = business_tables.split(name)

        def compute():
            return estimator.fit(x, y_train).predict_proba(x_test)

    return tables.scores(y, cached("ablation", f"{name}, {variant}", compute))


def main():
    options = arguments(__doc__, tables=list(business_tables.BUSINESS), variants=list(VARIANTS))
    found = {(t, v): scores(t, options.data, v) for t in options.tables for v in options.variants}
    frame = pd.DataFrame(found).T
    show("Log loss", frame["log loss"].unstack(sort=False))
    show(f"Means over {len(options.tables)} tables", frame.groupby(level=1, sort=False).mean())


if __name__ == "__main__":
    main()
