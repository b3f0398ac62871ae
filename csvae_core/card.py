"""The JSON that describes an exported file: its inputs, its columns and its policy."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from csvae_core.columns import KINDS
from csvae_core.columns.base import Column, Ignored
from csvae_core.columns.categories import Category
from csvae_core.costs import CostMatrix
from csvae_core.errors import InputError, listing
from csvae_core.policy import Policy
from csvae_core.schema import Schema
from csvae_core.tables.rows import Rows
from csvae_core.tables.text import as_text, find_names

CARD_VERSION = 2
METADATA_KEY = "keras_csvae"
# With an input for each column, the graph's own tensors have this before their names.
INNER = "keras_csvae/"
_UNKNOWN_RATES = {"blank_rate": 1.0, "unseen_rate": 1.0}  # No batch is then far from training.


@dataclass(frozen=True)
class Card:
    """All that it takes to get from raw rows to a graph's tensors, and from its probabilities on.

    Attributes:
        class_totals: each class's share of training; None in format 1.
        inputs: "packed", "columns", or "centred" for packed numbers less their `offsets`.
        is_ordered: whether the order of training's columns is known, as an array needs.
    """

    schema: Schema
    policy: Policy
    class_totals: np.ndarray | None
    part: str = "classifier"
    inputs: str = "packed"
    is_ordered: bool = True

    @cached_property
    def numeric(self) -> list[str]:
        """The columns of the tensor `numeric`: the model's, then any others that costs name."""
        own = [column.name for column in self.schema.numeric]
        named = self.policy.columns if self.part == "classifier" else []
        return own + [n for n, at in zip(named, find_names(named, own), strict=True) if at is None]

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.pad(self.schema.offsets, (0, len(self.numeric) - len(self.schema.numeric)))

    @cached_property
    def numeric_dtype(self) -> str:
        """float64 only if a column has more digits than float32 keeps."""
        return "float64" if self.schema.offsets.any() and self.inputs != "centred" else "float32"

    def tensors(self, rows: Rows) -> dict[str, np.ndarray]:
        """`numeric`, `codes` and `words`, as far as there are any, with 0 in columns of costs."""
        numeric = rows.numeric
        if len(self.numeric) > numeric.shape[1]:
            numeric = np.pad(numeric, ((0, 0), (0, len(self.numeric) - numeric.shape[1])))
        if self.numeric_dtype == "float64":
            numeric = numeric + self.offsets
        tensors = {"numeric": numeric, "codes": rows.codes, "words": rows.words}
        return {name: np.ascontiguousarray(t) for name, t in tensors.items() if t.shape[1]}

    def describe(self) -> dict[str, Any]:
        schema, policy = self.schema, self.policy
        fixed, slopes = policy.terms
        assert self.class_totals is not None
        return {
            "format_version": CARD_VERSION,
            "part": self.part,
            "inputs": self.inputs,
            "classes": policy.classes.tolist(),
            "answers": policy.answers.tolist(),
            "numeric": self.numeric,
            "categorical": [column.name for column in schema.categorical],
            "costs": fixed[0].tolist(),
            "column_costs": dict(zip(policy.columns, slopes.tolist(), strict=True)),
            "numeric_dtype": self.numeric_dtype,
            "offsets": [own if self.inputs == "centred" else 0 for own in self.offsets.tolist()],
            "kinds": [column.kind for column in schema.numeric]
            + ["number"] * (len(self.numeric) - len(schema.numeric)),
            "ranges": [[column.low, column.high] for column in schema.numeric],
            "categories": [list(map(as_text, column.categories)) for column in schema.categorical],
            "class_shares": (self.class_totals / self.class_totals.sum()).tolist(),
            "prior_ratios": policy.prior_ratios.tolist(),
            # Outside Python, JSON does not tell the share 1.0 from the count 1.
            "capacities": [
                {"answer": answer, "share": limit}
                if isinstance(limit, float)
                else {"answer": answer, "rows": int(limit)}
                for answer, limit in policy.limits.items()
            ],
            "policy": policy.get_config(),
            "schema": schema.get_config() | {"columns": list(map(_lean, schema.columns))},
        }

    @classmethod
    def read(cls, text: str) -> "Card":
        saved = json.loads(text)
        if saved["format_version"] > CARD_VERSION:
            raise InputError(
                f"The file has format {saved['format_version']}, and this keras-csvae reads up to "
                f"{CARD_VERSION}. Upgrade keras-csvae."
            )
        if saved["format_version"] == 1:
            return _from_format_1(saved)
        categories = dict(zip(saved["categorical"], saved["categories"], strict=True))
        columns = [
            column | {"categories": categories.get(column["name"], [])}
            for column in saved["schema"]["columns"]
        ]
        if unknown := {column["kind"] for column in columns} - set(KINDS):
            raise InputError(
                f"The model has columns of the kind {listing(unknown)}. Add its class to "
                "csvae_core.columns.KINDS first, as in training."
            )
        shares = np.array(saved["class_shares"])
        policy = Policy.from_config(saved["policy"]).for_classes(saved["classes"], shares)
        schema = Schema.from_config(saved["schema"] | {"columns": columns})
        return cls(schema, policy, shares, saved["part"], saved["inputs"])


def _lean(column: Column) -> dict[str, Any]:
    """Without what the card has elsewhere, or only the graph needs."""
    return {k: v for k, v in column.describe().items() if k not in ("categories", "pairs")}


def _from_format_1(saved: Mapping[str, Any]) -> Card:
    """It has the columns' kinds, ranges and categories, but not their notation or their order."""
    columns: list[Column] = [
        KINDS[kind](name, "", low=low, high=high, **_UNKNOWN_RATES)  # type: ignore[call-arg]
        for name, kind, (low, high) in zip(
            saved["numeric"], saved["kinds"], saved["ranges"], strict=True
        )
    ]
    columns += [
        Category(name, "", categories=tuple(values), **_UNKNOWN_RATES)  # type: ignore[arg-type]
        for name, values in zip(saved["categorical"], saved["categories"], strict=True)
    ]
    by_name = {column.name: column for column in columns}
    numbers = [list(map(int, saved[k])) for k in ("numeric", "categorical") if _are_places(by_name)]
    is_array = bool(numbers) and all(own == sorted(own) for own in numbers)
    if is_array:
        places = map(str, range(1 + max(map(int, by_name))))
        columns = [by_name.get(place, Ignored(place, "")) for place in places]
    policy = Policy(CostMatrix(saved["costs"], classes=saved["classes"]))
    return Card(
        Schema(columns, named=not is_array),
        policy.for_classes(saved["classes"]),
        None,
        saved["part"],
        is_ordered=is_array or not (saved["numeric"] and saved["categorical"]),
    )


def _are_places(names: Mapping[str, Column]) -> bool:
    """As the columns of an array are named."""
    return all(n.isdecimal() and str(int(n)) == n and int(n) < 2 * len(names) + 9 for n in names)
