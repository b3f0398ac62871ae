"""Migrating the files of format 1.

They hold the training record in the build config, the hyperparameters as weights, and the
encoder's and decoder's layers at the top level. The layers' names have not changed.
"""

import json
import zipfile
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from csvae_core.files import PathLike
from keras_csvae.internals import sublayers
from keras_csvae.layers.members import MemberLayer
from keras_csvae.models.network import Network

_SMOOTH = 4  # The place among the scaler's weights of what is now the embedding's last.
_UNKNOWN_DIGEST = -1  # The summary is of the file's weights, which are yet to be read.


def settings(saved: Mapping[str, Any]) -> dict[str, Any]:
    """There were no thresholds, and an SDAE's corruption was always absolute."""
    return {**saved, "thresholds": 0} | (
        {"relative_corruption": False} if "corruption" in saved else {}
    )


def build_state(state: Mapping[str, Any]) -> dict[str, Any]:
    memory = state["memory"]
    summary = memory["summary"] or {"rows": round(sum(memory["class_totals"] or [1]))}
    record = memory | {"schema": state["schema"], "costs": state["costs"]}
    record |= {"rows": max(1, summary["rows"]), "digest": _UNKNOWN_DIGEST}
    record["is_trained"] = memory["summary"] is not None
    return {"record": record, "seed": state["seed"], "frozen": []}


def saved_state(path: PathLike) -> tuple[dict[str, Any], Any] | None:
    """The record and the costs, if this is a `.keras` file of format 1."""
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        saved = json.loads(archive.read("config.json"))
    if saved["config"].get("format_version") != 1:
        return None
    record = build_state(json.loads(saved["build_config"]["state"]))["record"]
    return record | {"data_seed": saved["config"]["seed"] or 0}, saved["config"]["costs"]


def compile_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """A function given as the loss was saved inside a class of ours."""
    loss = config.get("loss")
    if isinstance(loss, dict) and loss.get("registered_name") == "keras_csvae>FunctionLoss":
        return {**config, "loss": loss["config"]["fn"]}
    return config


def load_weights(model: Network, saved: h5py.Group) -> None:
    by_layer: dict[str, list[np.ndarray]] = {}

    def collect(path: str, group: h5py.Group) -> None:
        if path.endswith("/vars"):
            by_layer[group.attrs.get("name")] = [group[str(n)][()] for n in range(len(group))]

    saved.visititems(collect)
    smooth = by_layer["scaler"].pop(_SMOOTH)
    by_layer["scaler"].append(np.ones((1, 1), np.float32))  # It is adapted.
    if "embedding" in by_layer and smooth.size:
        by_layer["embedding"].append(smooth)
    for layer in sublayers(model):
        if isinstance(layer, MemberLayer) and layer.name in by_layer:
            layer.migrate(by_layer[layer.name])
    if model.record.digest == _UNKNOWN_DIGEST:
        record = model.record
        record.digest = model.digest() if record.summary else None
        record.folds_digest = record.digest if record.fold_cuts else None
