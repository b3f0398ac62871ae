"""What the page shows, as figures that no longer need the batch or the model."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from csvae_core.errors import listing
from keras_csvae.evaluation.assumptions import policy_remarks
from keras_csvae.evaluation.monitoring.batch import Batch, Effect
from keras_csvae.evaluation.monitoring.findings import (
    SUBJECTS,
    Finding,
    main_aspect,
    sound_cells,
    value_text,
)
from keras_csvae.evaluation.monitoring.outcomes import Outcomes
from keras_csvae.evaluation.monitoring.shifts import Shift
from keras_csvae.models.aspects import HOUR, VALUES, WEEKDAY

_MOST_COLUMNS, _MOST_SCORES = 6, 2
_RANGES, _MOST_VALUES = 6, 8  # Bars in a chart.


class Bars(NamedTuple):
    """`shares` has a row for each value or range, and the columns "training" and "now"."""

    title: str
    text: str
    shares: pd.DataFrame


@dataclass(frozen=True)
class Evidence:
    """
    Attributes:
        effect: of all the columns with an alert together.
        effects: of each, by the names of its columns.
        costs, remarks: the policy.
    """

    day: date
    column_alerts: list[str]
    other_alerts: list[str]
    effect: Effect | None
    effects: dict[str, Effect]
    columns: list[Bars]
    scores: list[Bars]
    costs: pd.DataFrame
    remarks: list[str]

    @classmethod
    def of(
        cls, batch: Batch, findings: list[Finding], outcomes: Outcomes, alerts: list[str]
    ) -> "Evidence":
        raised = [finding for finding in findings if finding.is_alert]
        effects = {" and ".join(f.sound): f.effect for f in raised if f.effect}
        effect = next(iter(effects.values()), None)
        if len(effects) > 1:
            effect = batch.trial({}).effect_against(batch.trial(sound_cells(raised)))
        columns = []
        for comparison in [own for f in raised for own in f.comparisons][:_MOST_COLUMNS]:
            if aspect := main_aspect(comparison):
                name, spell = comparison.column.name, partial(value_text, comparison, aspect)
                shift, title = comparison.shifts[aspect], name
                if aspect != VALUES:
                    title = f"{name}: {SUBJECTS[aspect]}"
                shares = _shares(shift, spell, is_cycle=aspect in (HOUR, WEEKDAY))
                columns.append(Bars(title, comparison.column.kind.capitalize(), shares))
        scores = [
            Bars(
                f"Scores for class {listing([name])}",
                "The model's probability, before any prevalence",
                _shares(shift, _probability_text),
            )
            for name, shift in sorted(outcomes.scores.items(), key=lambda own: -own[1].surprise)
        ]
        return cls(
            date.today(),
            alerts,
            outcomes.alerts,
            effect,
            effects,
            columns,
            scores[:_MOST_SCORES],
            batch.pricing.to_frame(),
            policy_remarks(batch.pricing),
        )


def _probability_text(log_odds: float) -> str:
    probability = special.expit(float(log_odds))
    return f"{100 * probability:.2g}%" if 1e-5 < probability < 0.95 else f"{probability:.2%}"


def _shares(shift: Shift, spell: Callable[[float], str], *, is_cycle: bool = False) -> pd.DataFrame:
    """The histogram with few enough bins to read."""
    points, both = shift.histogram.points, np.column_stack([shift.then, shift.now])
    if shift.histogram.ordered and len(points):
        bars = _ranges(shift, spell, both[:-1])
    else:
        largest = np.argsort(-np.abs(shift.now - shift.then)[: len(points)], kind="stable")
        shown = np.arange(len(points)) if is_cycle else largest[:_MOST_VALUES]
        bars = [(spell(points[at]), both[at]) for at in shown]
        rest = np.delete(both[:-1], shown, axis=0).sum(axis=0)
        bars.append(("(others)" if len(points) else "(filled)", rest))
    bars = [bar for bar in [*bars, ("(blank)", both[-1])] if bar[1].max() >= 0.002]
    return pd.DataFrame([bar[1] for bar in bars], [bar[0] for bar in bars], ["training", "now"])


def _ranges(
    shift: Shift, spell: Callable[[float], str], both: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    points = shift.histogram.points
    is_single = np.concatenate([[False], np.diff(points) == 0, [False]])
    # Runs of about equal shares in training; but a common value, and all beyond its ends, apart.
    runs = np.floor((np.cumsum(both[:, 0]) - both[:, 0] / 2) * _RANGES)
    are_few = is_single.sum() <= _RANGES and both[is_single, 0].sum() > both[:, 0].sum() / 2
    is_apart = is_single & ((both.max(axis=1) > 1 / _RANGES) | are_few)
    is_apart[[0, -1]] = True
    starts = np.flatnonzero(np.append(True, (np.diff(runs) > 0) | is_apart[1:] | is_apart[:-1]))
    bars = []
    for start, stop in zip(starts, [*starts[1:], len(both)], strict=True):
        filled = start + np.flatnonzero(both[start:stop].any(axis=1))
        if not len(filled):
            continue
        first, last = filled[0], filled[-1]
        low = f"{'over ' * bool(first and is_single[first - 1])}{spell(points[max(0, first - 1)])}"
        if first == 0:
            label = f"under {spell(points[0])}"
        elif last == len(points):
            label = low if is_single[-2] else f"{low} or more"
        else:
            label = " to ".join(dict.fromkeys([low, spell(points[last])]))
        bars.append((label, both[start:stop].sum(axis=0)))
    return bars
