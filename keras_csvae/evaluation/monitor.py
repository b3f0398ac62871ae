"""Comparing a new batch with what a model remembers of its training."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from csvae_core.chunks import Chunk, LabelledFile
from csvae_core.columns.numbers import Numeric
from csvae_core.costs import Costs
from csvae_core.errors import InputError, listing
from csvae_core.files import PathLike, write_text
from csvae_core.policy import Policy, as_policy
from csvae_core.tables.align import row_index
from csvae_core.tables.frames import Table, as_frame
from csvae_core.tables.paths import Files, is_files
from keras_csvae.estimators import keras_model_of
from keras_csvae.evaluation.assumptions import NOT_MONEY, cost_basis
from keras_csvae.evaluation.folds import Fitted
from keras_csvae.evaluation.monitoring.batch import Batch
from keras_csvae.evaluation.monitoring.columns import Comparison, Reference
from keras_csvae.evaluation.monitoring.evidence import Evidence
from keras_csvae.evaluation.monitoring.findings import Finding, find
from keras_csvae.evaluation.monitoring.links import Links
from keras_csvae.evaluation.monitoring.older import rough_profile
from keras_csvae.evaluation.monitoring.outcomes import Outcomes, later_dates
from keras_csvae.evaluation.monitoring.shifts import COLUMNS_CHANCE
from keras_csvae.evaluation.wording import figure_text
from keras_csvae.models.aspects import VALUES, watched
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.models.profile import Profile

_MOST_NAMED = 20  # Columns with an alert of their own.
_MAIN_FIGURES = ["fault", "distance", "decisions_changed", "extra_cost"]


@dataclass(repr=False)
class Drift:
    """What `monitor` found.

    Attributes:
        columns: a row for each, the costliest shift first. It has `alert`, the `fault` if one was
            recognised, the `distance` from training and its `p_value`, the share of
            `decisions_changed` and their `extra_cost` a row, and the rates of odd cells.
        checks: reconstruction error, the mix of answers and labels, and cost, now and as expected.
        alerts: one for each change that is both beyond chance and large or costly.
        scores: each class's `distance` from training's scores, and its `p_value`.
        notes: what could not be checked or was allowed for, and whether the costs are not money.
    """

    rows: int
    columns: pd.DataFrame
    checks: pd.DataFrame
    alerts: list[str]
    scores: pd.DataFrame
    notes: list[str]
    _evidence: Evidence = field(compare=False)

    @property
    def drifted(self) -> bool:
        return bool(self.alerts)

    def to_json(self) -> str:
        frames = {
            name: json.loads(getattr(self, name).to_json(orient="index"))
            for name in ("columns", "checks", "scores")
        }
        verdict = {"rows": self.rows, "drifted": self.drifted, "alerts": self.alerts}
        return json.dumps(verdict | {"notes": self.notes} | frames, indent=2)

    def to_html(self, path: PathLike | None = None, *, data: str = "", model: str = "") -> str:
        """One self-contained page, which is also written to `path`.

        Args:
            data, model: what the page calls the batch and the model.
        """
        from keras_csvae.evaluation.monitoring.page import render  # Matplotlib is slow to import.

        facts = {"Data": data, "Model": model, "Rows": f"{self.rows:,}"}
        page = render(self._evidence, self.columns, self.checks, self.notes, facts)
        if path is not None:
            write_text(path, page)
        return page

    def __repr__(self) -> str:
        verdict = f"{'Drift' if self.drifted else 'No drift'} in {self.rows:,} rows."
        moved = self.columns.loc[self.columns["decisions_changed"].notna(), _MAIN_FIGURES]
        tables = [
            table.to_string(float_format=figure_text, na_rep="")
            for table in (moved, self.checks)
            if len(table)
        ]
        summary = "\n".join([verdict, *(f"- {alert}" for alert in self.alerts)])
        return "\n\n".join([summary, *tables, *self.notes])


def monitor(
    model: Fitted,
    X: Table | Files | LabelledFile,
    y: Any = None,
    *,
    costs: Costs | Policy | None = None,
) -> Drift:
    """Check a batch for signs that the model no longer fits it, and name the columns at fault.

    Args:
        X: the batch, or the files that hold it. A `LabelledFile` may bring the labels.
        y: the labels, which add checks on the classes' shares and on the realised cost.
        costs: costs or a `Policy`, in place of the model's.
    """
    model = keras_model_of(model)
    if not isinstance(model, TableClassifier):
        raise InputError(
            f"Monitoring takes a fitted model or estimator of this package, not {model!r}."
        )
    model.require_fitted("monitor")
    if is_files(X) or isinstance(X, LabelledFile):
        X, labels = (X if isinstance(X, LabelledFile) else LabelledFile(X)).read()
        y = labels if y is None else y
    summary, frame = model.training_summary, as_frame(X)
    if summary is None or not len(frame):
        raise InputError(
            "Monitoring needs at least one row, and a model that was fitted or calibrated with its "
            "present weights."
        )
    batch = _batch(model, X, y, costs)
    trained = summary["rows"] - summary.get("copies", 0)
    learned, expected = _profiles(batch, trained)
    if "oof_log_loss" not in summary:  # The scores were of rows that the model had trained on.
        expected = replace(expected, scores={})
    comparisons = _compare(batch, frame, expected, summary["rows"])
    findings = find(batch, comparisons, Links(learned, comparisons))

    own = summary if costs is None else {}  # Some of its figures are for the model's own policy.
    sampled = [c[VALUES].rows for c in expected.columns.values()] if model.record.profile else []
    outcomes = Outcomes(batch, max(sampled, default=trained))
    outcomes.check_reconstruction(summary)
    shares = np.array(own["decision_shares"]) if "decision_shares" in own else None
    outcomes.check_scores(expected, comparisons, shares)
    outcomes.checks["expected cost"] = (batch.expected_costs.mean(), own.get("oof_cost", np.nan))
    if y is not None:
        outcomes.check_classes()
        outcomes.check_cost(comparisons)

    alerts = _column_alerts(findings)
    scores = {k: (s.distance, np.exp(-s.surprise)) for k, s in outcomes.scores.items()}
    return Drift(
        len(frame),
        _column_table(comparisons, findings),
        pd.DataFrame(outcomes.checks, index=["now", "expected"], dtype=float).T,
        alerts + outcomes.alerts,
        pd.DataFrame(scores, index=["distance", "p_value"], dtype=float).T,
        _notes(batch, comparisons, is_labelled=y is not None, knows_answers=shares is not None),
        Evidence.of(batch, findings, outcomes, alerts),
    )


def _batch(model: TableClassifier, x: Table, y: Any, costs: Costs | Policy | None) -> Batch:
    schema, policy, pricing = model.schema, model.policy, model.pricing
    if costs is not None:
        policy = pricing = as_policy(costs).for_classes(model.classes, model.class_totals)
        policy.check()
    rows = schema.encode(x) if y is None else Chunk.of(x, y).encode(schema, model.classes)
    amounts = pricing.amounts(x, schema, fill=True)  # Blank costs are a fault to be reported.
    policy, pricing = (
        own.for_rows(row_index(x)).with_amounts(amounts, own.groups_in(x))
        for own in (policy, pricing)
    )
    return Batch(model, rows, policy, pricing, amounts)


def _profiles(batch: Batch, trained: int) -> tuple[Profile, Profile]:
    """For training's mix of classes, and for the one that the policy expects."""
    model, ratios = batch.model, batch.policy.prior_ratios
    if model.record.profile is None:
        rough = rough_profile(model, trained)
        # It cannot follow a prevalence, under which sound columns move too.
        return rough, replace(rough, columns={}) if batch.policy.prevalence else rough
    profile = Profile.from_config(model.record.profile)
    learned = profile.mixed(model.class_totals)
    if not batch.policy.prevalence:
        return learned, learned
    return learned, profile.mixed(model.class_totals * ratios, growth=ratios.max())


def _compare(
    batch: Batch, frame: pd.DataFrame, profile: Profile, trained: int
) -> dict[str, Comparison]:
    schema, rows = batch.model.schema, batch.rows
    if batch.amounts is not None:
        rows = replace(rows, amounts=batch.amounts)
    columns, given = watched(schema, rows, batch.pricing.columns), schema.used_cells(frame)
    chance, comparisons = COLUMNS_CHANCE / len(columns), {}
    for place, (column, own) in enumerate(columns):
        cells = given.iloc[:, place] if place < given.shape[1] else pd.Series(own.numeric[:, 0])
        reference = Reference(column, profile.columns.get(column.name, {}), trained, chance)
        comparisons[column.name] = Comparison(reference, own, cells)
    return comparisons


def _column_alerts(findings: list[Finding]) -> list[str]:
    raised = [finding for finding in findings if finding.is_alert]
    alerts = [finding.sentence for finding in raised[:_MOST_NAMED]]
    if rest := [own.column.name for finding in raised[_MOST_NAMED:] for own in finding.comparisons]:
        alerts.append(f"{len(rest):,} more columns have moved: {listing(rest)}.")
    return alerts


def _column_table(comparisons: Mapping[str, Comparison], findings: list[Finding]) -> pd.DataFrame:
    found = {own.column.name: finding for finding in findings for own in finding.comparisons}
    rest = sorted(comparisons.keys() - found, key=lambda name: (-comparisons[name].surprise, name))
    table = {}
    for name in [*found, *rest]:
        comparison, finding = comparisons[name], found.get(name)
        effect, rates = finding and finding.effect, comparison.rates.by_name()
        table[name] = {
            "kind": comparison.column.kind,
            "alert": bool(finding and finding.is_alert),
            "fault": finding.fault.kind if finding and finding.fault else "",
            "distance": comparison.distance,
            "p_value": np.exp(-comparison.surprise),
            "decisions_changed": effect.changed if effect else np.nan,
            "extra_cost": effect.cost if effect else np.nan,
            **{what: by_column[0] for what, by_column in rates.items()},
        }
    frame = pd.DataFrame.from_dict(table, orient="index")
    return frame.fillna({"unknown_words": 0.0, "unknown_words_in_training": 0.0})


def _notes(
    batch: Batch, comparisons: Mapping[str, Comparison], *, is_labelled: bool, knows_answers: bool
) -> list[str]:
    model, notes = batch.model, []
    unknown = [
        name
        for name, own in comparisons.items()
        if isinstance(own.column, Numeric) and not own.reference.histograms
    ]
    if model.record.profile is None:
        notes.append(
            "This model was saved without training's distributions, so only gross changes can be "
            "seen. To add them, call model.calibrate(x, y) with its training rows."
        )
    elif unknown:
        notes.append(
            f"Training did not read {listing(unknown)}, which the costs name, so a change there "
            "cannot be seen. Call model.calibrate(x, y) under this policy."
        )
    if later := [own.column.name for own, _ in later_dates(comparisons)]:
        notes.append(
            f"Time has moved on in {listing(later)}, as expected. The model knows less of later "
            "dates, so scores and answers were judged as if the dates were training's."
        )
    if not knows_answers:
        notes.append(
            "A policy was given after training, so the shares of answers were not judged. Once it "
            "is the model's own, model.calibrate(x, y) adds that check."
        )
    if not model.settings.calibrate:
        unjudged = "its scores and the cost that it expects" if is_labelled else "its scores"
        notes.append(f"The model is not calibrated, so {unjudged} were not judged.")
    elif "oof_log_loss" not in (model.training_summary or {}):
        notes.append(
            "The model was calibrated on rows that it had trained on, so its scores were not "
            "judged. Call model.calibrate(x, y) with held-out rows."
        )
    if caveat := NOT_MONEY.get(cost_basis(batch.pricing, model.class_totals)):
        notes.append(caveat)
    return notes
