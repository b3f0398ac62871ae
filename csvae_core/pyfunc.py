"""The loader that an MLflow model names. A copy of this package travels inside that model."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from csvae_core.errors import InputError, listing
from csvae_core.scorer import Scorer
from csvae_core.tables.frames import Table
from csvae_core.tables.paths import is_files

ONNX_FILE = "model.onnx"


class ScoringModel:
    """MLflow's interface to a `Scorer`."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def predict(self, data: Table, params: Mapping[str, object] | None = None) -> pd.DataFrame:
        if params:
            raise InputError(f"The model takes no params, but got {listing(params)}.")
        # A scorer would open the files of those names, and a served model must not on request.
        if is_files(data):
            raise InputError("The model takes a table, not text. Send a frame or a row's dict.")
        return self._scorer.score(data)

    def get_raw_model(self) -> Scorer:
        return self._scorer


def _load_pyfunc(folder: str) -> ScoringModel:
    return ScoringModel(Scorer(Path(folder) / ONNX_FILE))
