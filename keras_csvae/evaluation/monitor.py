"""Comparing a new batch with the summary of training that a model carries."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from csvae_core.chunks import Chunk
from csvae_core.columns.drift import Rates
from csvae_core.errors import InputError, listing
from csvae_core.policy import Policy
from csvae_core.schema import Schema
from csvae_core.tables.rows import Rows
from keras_csvae.estimators import keras_model_of
from keras_csvae.evaluation.folds import Fitted
from keras_csvae.layers.calendar import dates_of
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.models.csvae import CSVAE

# A change must be both unlikely by chance and large enough to matter.
_CHANCE, _RISE, _RATIO = 1e-4, 0.05, 1.5


@dataclass(repr=False)
class Drift:
    """What `monitor` found.

    Attributes:
        columns: each column's blank, unseen and out-of-range rates, now and in training.
        checks: reconstruction error, the mix of decisions and cost, now and as expected.
        alerts: a sentence for each change that is both significant and large.
    """

    rows: int
    columns: pd.DataFrame
    checks: pd.DataFrame
    alerts: list[str]

    @property
    def drifted(self) -> bool:
        return bool(self.alerts)

    def to_json(self) -> str:
        frames = {
            name: json.loads(getattr(self, name).to_json(orient="index"))
            for name in ("columns", "checks")
        }
        return json.dumps(
            {"rows": self.rows, "drifted": self.drifted, "alerts": self.alerts} | frames, indent=2
        )

    def __repr__(self) -> str:
        verdict = f"{'Drift' if self.drifted else 'No drift'} in {self.rows:,} rows."
        odd = self.columns[self.columns.any(axis=1)]
        tables = [
            table.to_string(float_format="{:.4f}".format)
            for table in (self.checks, odd)
            if len(table)
        ]
        return "\n\n".join(
            ["\n".join([verdict, *(f"- {alert}" for alert in self.alerts)]), *tables]
        )


def monitor(model: Fitted, X: Any, y: Any = None) -> Drift:
    """Check a batch for signs that the model no longer fits it. Labels add a check on cost."""
    model = keras_model_of(model)
    if not isinstance(model, TableClassifier):
        raise InputError(
            f"Monitoring takes a fitted model or estimator of this package, not {model!r}."
        )
    model.require_fitted("monitor")
    summary = model.training_summary
    rows = (
        model.schema.encode(X) if y is None else Chunk.of(X, y).encode(model.schema, model.classes)
    )
    if summary is None or not len(rows):
        raise InputError(
            "Monitoring needs at least one row, and a model that was fitted or calibrated with its "
            "present weights."
        )
    size, trained = len(rows), summary["rows"] - summary.get("copies", 0)
    rates = Rates.of(model.schema.used, rows, model.schema.oddities(rows))
    alerts, checks = list(rates.complaints(partial(_has_moved, trained=trained))), {}

    if isinstance(model, CSVAE):
        errors = model.infer(model.member_errors, rows)
        share = float((errors > summary["reconstruction_error_95"]).mean())
        checks["reconstruction error"] = (errors.mean(), summary["reconstruction_error"])
        checks["share of unusual rows"] = (share, 0.05)
        if share > 0.05 + 2 * _RISE and _is_significant(share, size, 0.05, trained):
            alerts.append(
                f"{share:.0%} of rows reconstruct as badly as the worst 5% did in training."
            )

    probabilities = model.predict_rows(rows)
    decisions = model.policy.choose(probabilities)
    mix = np.bincount(decisions, minlength=len(model.classes)) / size
    usual = summary.get("decision_shares", ())  # There are none for costs that were assigned.
    is_later, shares = _is_later(model.schema, rows), model.class_totals / model.class_totals.sum()
    for label, (name, now, then) in enumerate(zip(model.classes, mix, usual, strict=False)):
        checks[f"share answered {name}"] = (now, then)
        # Knowing less of later dates changes the answers, but not the mean of the probabilities.
        if is_later and not _is_large(probabilities[:, label].mean(), shares[label]):
            continue
        if _is_large(now, then) and _is_significant(now, size, then, trained):
            alerts.append(
                f"{listing([name])} is {now:.1%} of answers, against {then:.1%} in training."
            )

    pricing, chosen = Policy(model.costs), (np.arange(size), decisions)
    expected = pricing.expected_costs(probabilities)[chosen]
    checks["expected cost"] = (expected.mean(), summary.get("oof_cost", np.nan))
    if y is not None:
        paid = pricing.prices(rows.labels)[chosen]
        checks["realised cost"] = (paid.mean(), expected.mean())
        excess = paid - expected
        # The calibration too came from a sample, and is off by that sample's luck.
        error = excess.std() * np.sqrt(1 / size + 1 / trained)
        beyond_chance = excess.mean() > stats.norm.isf(_CHANCE * 10) * error
        if size > 10 and beyond_chance and excess.mean() > 0.25 * abs(expected.mean()):
            alerts.append(
                f"Decisions cost {paid.mean():.4g} a row, where the model expected "
                f"{expected.mean():.4g}."
            )
    compared = pd.DataFrame(checks, index=["now", "expected"], dtype=float).T
    return Drift(size, rates.to_frame(), compared, alerts)


def _has_moved(counts: np.ndarray, rows: int, usual: np.ndarray, trained: int) -> np.ndarray:
    moved = np.abs(counts / rows - usual) > _RISE
    for index in np.flatnonzero(moved):
        moved[index] = _is_significant(counts[index] / rows, rows, usual[index], trained)
    return np.asarray(moved)


def _is_large(now: float, then: float) -> bool:
    return max(now, then) > _RATIO * min(now, then) or abs(now - then) > 3 * _RISE


def _is_later(schema: Schema, rows: Rows) -> bool:
    """Whether a fair share of the rows have a date that the model reads only in part."""
    ends = {at: date.span[1] - date.offset for at, date in dates_of(schema).items() if date.span}
    return bool((rows.numeric[:, list(ends)] > list(ends.values())).any(axis=1).mean() > _RISE)


def _is_significant(now: float, rows: int, then: float, trained: int) -> bool:
    counts = np.round([[now * rows, (1 - now) * rows], [then * trained, (1 - then) * trained]])
    if counts.min() > 100:  # The exact test is slow, and no different, on large counts.
        return bool(stats.chi2_contingency(counts).pvalue < _CHANCE)
    return bool(stats.fisher_exact(counts.astype(int)).pvalue < _CHANCE)
