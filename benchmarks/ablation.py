"""What each part of the defaults is worth on the suite: one thing is changed at a time."""

import pandas as pd

from benchmarks import tables
from benchmarks.harness import arguments, cached, show
from keras_csvae import CSVAEClassifier, SMOTESDAEClassifier

VARIANTS = {
    "CSVAE": CSVAEClassifier(),
    "no VAE terms": CSVAEClassifier(reconstruction_weight=0, kl_weight=0),
    "no cost weighting": CSVAEClassifier(alpha=1),
    "no embeddings": CSVAEClassifier(waves=0),
    "one member": CSVAEClassifier(members=1),
    "no calibration": CSVAEClassifier(calibrate=False),
    "SMOTE-SDAE": SMOTESDAEClassifier(),
    "no pretraining": SMOTESDAEClassifier(pretrain_epochs=0),
    "no SMOTE": SMOTESDAEClassifier(smote_rate=0),
}


def main():
    options, scores = arguments(__doc__, tables=tables.SUITE, variants=list(VARIANTS)), {}
    for name in options.tables:
        x, y = tables.load(options.data, name)
        for variant in options.variants:
            estimator = VARIANTS[variant].set_params(random_state=0)
            found = cached(
                "ablation",
                f"{name}, {variant}",
                lambda e=estimator, x=x, y=y: tables.out_of_fold(e, x, y, tables.folds(x, y))[0],
            )
            scores[name, variant] = tables.scores(y, found)
    show(
        f"Means over {len(options.tables)} tables",
        pd.DataFrame(scores).T.groupby(level=1, sort=False).mean(),
    )


if __name__ == "__main__":
    main()
