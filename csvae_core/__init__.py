"""Tables, costs, decisions, files and the scorer: all of keras-csvae that needs no Keras.

Its names are imported on first use, so that the command's help does not wait for pandas.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from csvae_core.chunks import LabelledFile
    from csvae_core.costs import CostMatrix
    from csvae_core.errors import DataWarning, InputError
    from csvae_core.partitions import PartitionScorer
    from csvae_core.policy import Policy
    from csvae_core.scorer import Scorer
    from csvae_core.tables.read import read_table

_HOMES = {
    "CostMatrix": "costs",
    "DataWarning": "errors",
    "InputError": "errors",
    "LabelledFile": "chunks",
    "PartitionScorer": "partitions",
    "Policy": "policy",
    "Scorer": "scorer",
    "read_table": "tables.read",
}

__all__ = [
    "CostMatrix",
    "DataWarning",
    "InputError",
    "LabelledFile",
    "PartitionScorer",
    "Policy",
    "Scorer",
    "read_table",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
