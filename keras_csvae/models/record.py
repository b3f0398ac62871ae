"""What a model knows of its training besides its weights. It is saved with them."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from csvae_core.costs import CostMatrix
from csvae_core.reference import reference_config, reference_from
from csvae_core.rules import rule_config, rule_from
from csvae_core.rules.kinds import Rule
from csvae_core.schema import Schema
from csvae_core.tables.rows import Rows


@dataclass
class TrainingRecord:
    """All of it is plain JSON once saved.

    Attributes:
        costs: for the table's own classes.
        class_totals: each class's total weight in the rows that the model is calibrated to.
        data_seed: deals the rows into folds; `fold_cuts` are for this seed. See `Folds`.
        row_marks: the smallest hashes among the training rows, by which to know that table again.
        folds_digest: of the latest weights that no member's held-out rows can have reached.
        digest: of the weights that `summary`, and a generator's statistics, describe.
        rules: what every training row keeps, and so generated rows must.
        statistics_rows: how many rows the class statistics were learned from.
        reference: the made-up typical rows that reasons are measured against.
        profile: the distributions that `monitor` compares a batch with; a `Profile`'s config.
    """

    schema: Schema | None = None
    costs: CostMatrix | None = None
    class_totals: list[float] | None = None
    rows: int = 1
    data_seed: int | None = None
    row_marks: list[float] | None = None
    fold_cuts: list[list[float]] | None = None
    is_trained: bool = False
    pretrained: bool = False
    diverged: bool = False
    summary: dict[str, Any] | None = None
    digest: int | None = None
    folds_digest: int | None = None
    rules: Iterable[Rule] = ()
    statistics_rows: int = 0
    reference: Rows | None = None
    profile: dict[str, Any] | None = None

    def untrained(self) -> "TrainingRecord":
        """Only what it takes to build a model of the same shape."""
        return TrainingRecord(
            self.schema, self.costs, self.class_totals, self.rows, self.data_seed, self.row_marks
        )

    def get_config(self) -> dict[str, Any]:
        return vars(self) | {
            "schema": self.schema and self.schema.get_config(),
            "costs": self.costs and self.costs.get_config(),
            "rules": list(map(rule_config, self.rules)),
            "reference": self.reference and reference_config(self.reference),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "TrainingRecord":
        learned: dict[str, Any] = {
            "schema": config["schema"] and Schema.from_config(config["schema"]),
            "costs": config["costs"] and CostMatrix.from_config(config["costs"]),
            "rules": tuple(map(rule_from, config.get("rules", ()))),
            "reference": config.get("reference") and reference_from(config["reference"]),
        }
        return cls(**{**config, **learned})


def digest_of(weights: Iterable[keras.Variable]) -> int:
    digest = 0
    for weight in weights:
        digest = zlib.crc32(np.ascontiguousarray(weight.numpy()).data, digest)
    return digest
