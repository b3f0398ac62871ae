"""Cost-sensitive classifiers for tables with rare classes, on Keras 3."""

from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

from keras_csvae.costs import CostMatrix
from keras_csvae.decisions import decide
from keras_csvae.errors import DataWarning, DivergedError, ExportError, InputError
from keras_csvae.models.csvae import CSVAE
from keras_csvae.models.losses import CostSensitiveCrossentropy, MeanCost
from keras_csvae.models.saving import load_model
from keras_csvae.models.sdae import SDAE
from keras_csvae.tables.chunks import LabelledFile
from keras_csvae.tables.read import read_table

if TYPE_CHECKING:
    from keras_csvae import export, tuning  # noqa: F401
    from keras_csvae.estimators import CSVAEClassifier, CSVAESampler, SMOTESDAEClassifier
    from keras_csvae.evaluation.monitor import monitor
    from keras_csvae.evaluation.preview import preview_costs
    from keras_csvae.evaluation.report import Report
    from keras_csvae.evaluation.validate import cross_validate, score

# Imported on first use, so that a script that only loads a model does not wait for them.
_LATER = {
    **dict.fromkeys(["CSVAEClassifier", "CSVAESampler", "SMOTESDAEClassifier"], "estimators"),
    **dict.fromkeys(["cross_validate", "score"], "evaluation.validate"),
    "monitor": "evaluation.monitor",
    "preview_costs": "evaluation.preview",
    "Report": "evaluation.report",
}

__all__ = [
    "CSVAE",
    "SDAE",
    "CSVAEClassifier",
    "CSVAESampler",
    "CostMatrix",
    "CostSensitiveCrossentropy",
    "DataWarning",
    "DivergedError",
    "ExportError",
    "InputError",
    "LabelledFile",
    "MeanCost",
    "Report",
    "SMOTESDAEClassifier",
    "cross_validate",
    "decide",
    "load_model",
    "monitor",
    "preview_costs",
    "read_table",
    "score",
]


def __getattr__(name: str) -> Any:
    if name in ("export", "tuning"):
        return import_module(f"{__name__}.{name}")
    if name == "__version__":
        return metadata.version("keras-csvae")
    if name not in _LATER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LATER[name]}"), name)
