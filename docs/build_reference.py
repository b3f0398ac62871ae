"""Write docs/api.md from the docstrings: python docs/build_reference.py"""

import inspect
import re
import textwrap
from pathlib import Path

import keras_csvae
from keras_csvae import export, settings, tuning
from keras_csvae.estimators import TableEstimator
from keras_csvae.evaluation.monitor import Drift
from keras_csvae.evaluation.what_if import Floor
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.resampling import Smote
from keras_csvae.tables.schema import Schema
from keras_csvae.tuning.hypermodels import TableHyperModel

SHARED = [TableClassifier, settings.Settings, settings.CSVAESettings, settings.SDAESettings]
SHARED += [TableEstimator, TableHyperModel, Smote, Schema, Drift, Floor]
METHODS = {
    "CostMatrix": "from_levels from_file balanced equal expected decide mean_cost to_frame",
    "CSVAE": "paper generate latent novelty",
    "SDAE": "paper pretrain",
    "TableClassifier": "compile fit adapt evaluate predict decide save export",
    "TableEstimator": "fit predict_proba predict",
    "CSVAESampler": "fit_resample",
    "Report": "floor cost_by_assumption cost_by_capacity importance to_json to_html",
    "WaveTuner": "search trials_frame get_best_models",
    "SearchResult": "plot",
    "Schema": "describe",
}
RESULTS = {"Report", "Drift", "Floor", "SearchResult", "Exported", "Distilled", "Schema"}


def entry(name, thing, depth):
    call = ""
    if name.split(".")[-1] not in RESULTS and not name.endswith(
        ("Error", "Warning", "TableClassifier")
    ):
        given = inspect.signature(thing).parameters.values()
        plain = [p.replace(annotation=p.empty) for p in given if p.name != "self"]
        call = textwrap.fill(name + str(inspect.Signature(plain)), 96, subsequent_indent="    ")
    text = inspect.cleandoc(thing.__doc__ or "")
    text = re.sub(r"^(Args|Attributes):$", r"\1:\n", text, flags=re.M)
    text = re.sub(r"^    ([\w*]+): ", r"- `\1`: ", text, flags=re.M)
    text = re.sub(r"^(>>> .*)", r"```pycon\n\1\n```", text, flags=re.M | re.S)
    return "\n\n".join(
        filter(None, [f"{'#' * depth} {name}", call and f"```text\n{call}\n```", text])
    )


def reference():
    things = [(name, getattr(keras_csvae, name)) for name in keras_csvae.__all__]
    for module in (tuning, export):
        prefix = module.__name__.split(".")[-1]
        things += [(f"{prefix}.{name}", getattr(module, name)) for name in module.__all__]
    parts = ["# API reference", "Built from the docstrings by `docs/build_reference.py`."]
    for name, thing in things + [(shared.__name__, shared) for shared in SHARED]:
        parts.append(entry(name, thing, 2))
        for method in METHODS.get(thing.__name__, "").split():
            parts.append(entry(f"{thing.__name__}.{method}", getattr(thing, method), 3))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
