"""Cost-sensitive classifiers for tables with rare classes, on Keras 3."""

from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

from csvae_core.chunks import LabelledFile
from csvae_core.costs import CostMatrix
from csvae_core.errors import DataWarning, DivergedError, ExportError, InputError
from csvae_core.policy import Policy, decide
from csvae_core.preview import preview_costs
from csvae_core.scorer import Scorer
from csvae_core.tables.read import read_table
from keras_csvae.layers.per_member import PerMember
from keras_csvae.losses import CostSensitiveCrossentropy, MeanCost
from keras_csvae.models.csvae import CSVAE
from keras_csvae.models.loading import load_model
from keras_csvae.models.sdae import SDAE

if TYPE_CHECKING:
    from keras_csvae import export, mlflow, tuning  # noqa: F401
    from keras_csvae.estimators import CSVAEClassifier, CSVAESampler, SMOTESDAEClassifier
    from keras_csvae.evaluation.monitor import monitor
    from keras_csvae.evaluation.report import Report
    from keras_csvae.evaluation.validate import cross_validate, score

# Imported on first use, so that a script that only loads a model does not wait for them.
_LATER = {
    **dict.fromkeys(["CSVAEClassifier", "SMOTESDAEClassifier"], "estimators"),
    "CSVAESampler": "estimators",
    **dict.fromkeys(["cross_validate", "score"], "evaluation.validate"),
    "monitor": "evaluation.monitor",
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
    "PerMember",
    "Policy",
    "Report",
    "SMOTESDAEClassifier",
    "Scorer",
    "cross_validate",
    "decide",
    "load_model",
    "monitor",
    "preview_costs",
    "read_table",
    "score",
]


def __getattr__(name: str) -> Any:
    if name in ("export", "mlflow", "tuning"):
        return import_module(f"{__name__}.{name}")
    if name == "__version__":
        return metadata.version("keras-csvae")
    if name not in _LATER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LATER[name]}"), name)
