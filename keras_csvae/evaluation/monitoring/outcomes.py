"""Checks on what the model makes of a batch: its scores, its answers and their cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from csvae_core.columns.drift import deviates
from csvae_core.columns.times import Date
from csvae_core.errors import listing
from csvae_core.tables.rows import Rows
from keras_csvae.evaluation.monitoring.batch import Batch
from keras_csvae.evaluation.monitoring.columns import Comparison, last_day
from keras_csvae.evaluation.monitoring.shifts import (
    CHECK_CHANCE,
    LARGE,
    Shift,
    is_beyond,
    surprise_of,
)
from keras_csvae.evaluation.wording import figure_text
from keras_csvae.models.aspects import VALUES, WEEKDAY, numbers_as_rows, watched_scores
from keras_csvae.models.csvae import CSVAE
from keras_csvae.models.profile import Profile

_RATIO, _POINTS = 1.5, 0.15  # A share has changed much if it has by either.
_UNUSUAL, _TOO_MANY_UNUSUAL = 0.05, 0.15
_DEARER = 0.1  # Of the expected cost of the mistakes.
_FEWEST_PRICED = 11
_LATER = 0.05  # The share of the rows from which a date is taken to move on.


@dataclass
class Outcomes:
    """
    Attributes:
        trained: how many independent rows training's figures are from.
        checks: by name, a figure now and what was expected.
        scores: by class.
    """

    batch: Batch
    trained: float
    checks: dict[str, tuple[float, float]] = field(default_factory=dict)
    scores: dict[object, Shift] = field(default_factory=dict)
    alerts: list[str] = field(default_factory=list)

    def check_reconstruction(self, summary: Mapping[str, float]) -> None:
        batch, model = self.batch, self.batch.model
        if not isinstance(model, CSVAE):
            return
        errors = model.infer(model.member_errors, batch.rows[batch.sample])
        share = float((errors > summary["reconstruction_error_95"]).mean())
        self.checks["reconstruction error"] = (errors.mean(), summary["reconstruction_error"])
        self.checks["share of unusual rows"] = (share, _UNUSUAL)
        # A class that was rare in training may well reconstruct badly.
        usual = min(1, _UNUSUAL * batch.policy.prior_ratios.max())
        is_high = share > usual + _TOO_MANY_UNUSUAL - _UNUSUAL
        if is_high and self._differ(np.array([share]), len(errors), np.array([usual])).any():
            self.alerts.append(
                f"{share:.0%} of rows reconstruct as badly as the worst 5% did in training."
            )

    def check_scores(
        self, profile: Profile, comparisons: Mapping[str, Comparison], usual: np.ndarray | None
    ) -> None:
        """
        Args:
            usual: the answers' shares in training, if they are known for this policy.
        """
        batch, classes = self.batch, self.batch.model.classes
        past = batch.with_cells(_rewound(comparisons))[batch.sample]
        probabilities = _by_one_member(past) if profile.by_member else past.probabilities
        for label, histogram in profile.scores.items():
            self.scores[classes[label]] = Shift.of(
                histogram, watched_scores(probabilities[:, label])
            )
        chance = CHECK_CHANCE / max(1, len(self.scores))
        moved = {
            name: shift.distance
            for name, shift in self.scores.items()
            if shift.distance >= LARGE and is_beyond(shift.surprise, chance)
        }
        if moved:
            self.alerts.append(
                f"The scores for class {listing(sorted(moved, key=lambda name: -moved[name]), 5)} "
                f"have moved, by as much as {max(moved.values()):.0%} of rows."
            )
        self._check_answers(past.policy.expected_costs(probabilities).argmin(axis=1), usual)

    def _check_answers(self, comparable: np.ndarray, usual: np.ndarray | None) -> None:
        """Before any capacity, as in training. `comparable` were reached as training's were."""
        batch, answers = self.batch, self.batch.policy.answers
        wanted = batch.policy.expected_costs(batch.probabilities).argmin(axis=1)
        now, alike = (np.bincount(a, minlength=len(answers)) / len(a) for a in (wanted, comparable))
        then = np.full(len(answers), np.nan) if usual is None else usual
        for name, own, before in zip(answers, now, then, strict=True):
            self.checks[f"share answered {name}"] = (own, before)
        if batch.policy.capacity:
            self.checks["share changed by capacity"] = (np.mean(wanted != batch.decisions), np.nan)
        if usual is not None:
            moved = _is_large(now, usual) & _is_large(alike, usual)
            moved &= self._differ(alike, len(comparable), usual)
            source = "in training" + ", both before any capacity" * bool(batch.policy.capacity)
            self._alert_of_shares(answers[moved], now[moved], usual[moved], "answer", source)

    def check_classes(self) -> None:
        batch, classes = self.batch, self.batch.model.classes
        usual = batch.model.class_totals * batch.policy.prior_ratios
        usual /= usual.sum()
        now = np.bincount(batch.rows.labels, minlength=len(classes)) / len(batch.rows)
        for name, own, before in zip(classes, now, usual, strict=True):
            self.checks[f"share labelled {name}"] = (own, before)
        moved = _is_large(now, usual) & self._differ(now, len(batch.rows), usual)
        source = "by the policy" if batch.policy.prevalence else "in training"
        self._alert_of_shares(classes[moved], now[moved], usual[moved], "label", source)

    def _alert_of_shares(
        self, names: np.ndarray, now: np.ndarray, then: np.ndarray, what: str, source: str
    ) -> None:
        is_pair = len(names) == 2 and np.isclose(then.sum(), 1)  # Each mirrors the other.
        shown = [then.argmin()] if is_pair else np.argsort(-np.abs(now - then), kind="stable")[:3]
        sentences = [
            f"The {what} {listing([names[at]])} is {now[at]:.1%} of {what}s, against "
            f"{then[at]:.1%} {source}."
            for at in shown
        ]
        if len(names) > 3:
            sentences.append(f"{len(names) - 3} more have moved too.")
        if sentences:
            self.alerts.append(" ".join(sentences))

    def _differ(self, now: np.ndarray, rows: int, then: np.ndarray) -> np.ndarray:
        scores = np.abs(deviates(now * rows, rows, then, self.trained))
        return np.array([is_beyond(surprise_of(z, 2 * len(now)), CHECK_CHANCE) for z in scores])

    def check_cost(self, comparisons: Mapping[str, Comparison]) -> None:
        """What the decisions cost, against what calibrated probabilities say that they should."""
        batch, rows = self.batch, np.arange(len(self.batch.rows))
        paid = batch.pricing.prices(batch.rows.labels)[rows, batch.decisions]
        expected = batch.expected_costs
        self.checks["realised cost"] = (paid.mean(), expected.mean())
        excess = paid - expected
        if not batch.model.settings.calibrate or len(rows) < _FEWEST_PRICED:
            return
        # A batch without its rare, dear rows would understate its own variance.
        table = batch.pricing.table
        prices = table[rows if len(table) > 1 else 0, :, batch.decisions]
        squares = (
            batch.pricing.probabilities(batch.probabilities) * (prices - expected[:, None]) ** 2
        )
        variance = max(excess.var(), squares.sum(axis=1).mean())
        by_day = _variance_by_day(excess, comparisons)
        # The calibration too came from a sample, and is off by that sample's luck.
        error = np.sqrt(max(variance, by_day) / len(rows) + variance / self.trained)
        if excess.mean() > max(-special.ndtri(CHECK_CHANCE) * error, _DEARER * batch.stake):
            self.alerts.insert(
                0,
                f"Decisions cost {figure_text(paid.mean())} a row, where the model expected "
                f"{figure_text(expected.mean())}.",
            )


def _is_large(now: np.ndarray, then: np.ndarray) -> np.ndarray:
    is_multiple = np.maximum(now, then) > _RATIO * np.minimum(now, then)
    return np.asarray(is_multiple | (np.abs(now - then) > _POINTS))


def _by_one_member(batch: Batch) -> np.ndarray:
    """Probabilities as a held-out row got them. The ensemble's are less spread out."""
    model, rows = batch.model, np.arange(len(batch.rows))
    logits = model.infer(model.logits_by_row, batch.rows)[rows, rows % model.members]
    return model.calibration.get().probabilities(logits)


def later_dates(comparisons: Mapping[str, Comparison]) -> list[tuple[Comparison, np.ndarray]]:
    """The columns in which time has moved on, each with the rows that are later than training."""
    found = []
    for comparison in comparisons.values():
        if isinstance(column := comparison.column, Date):
            days = comparison.values.astype(float) + column.offset
            is_later = (days > last_day(column)) & (days < column.never)
            if is_later.mean() > _LATER:
                found.append((comparison, is_later))
    return found


def _rewound(comparisons: Mapping[str, Comparison]) -> dict[str, Rows]:
    """Later dates, taken back by whole weeks to random days of training.

    A model knows less of later dates, so their scores differ although nothing has gone wrong. A
    row's dates go back together, which keeps the gaps between them.
    """
    later = [pair for pair in later_dates(comparisons) if VALUES in pair[0].reference.histograms]
    if not later:
        return {}
    random, back = np.random.default_rng(0), np.zeros(len(later[0][1]))
    for comparison, is_later in later:
        # A batch of under a week must also stand for the other weekdays.
        step = 1 if np.isnan(comparison.aspects[WEEKDAY]).all() else 7
        past = comparison.reference.histograms[VALUES].quantiles(random.random(len(back)))
        own = step * np.round((comparison.values - past) / step)
        back = np.where(is_later & (back == 0), own, back)
    return {own.column.name: numbers_as_rows(own.values - back) for own, _ in later}


def _variance_by_day(excess: np.ndarray, comparisons: Mapping[str, Comparison]) -> float:
    """A row's variance, allowing for luck that all the rows of a day share (cluster-robust)."""
    greatest = 0.0
    for comparison in comparisons.values():
        if isinstance(comparison.column, Date):
            is_dated = np.isfinite(comparison.values)
            days, places = np.unique(np.floor(comparison.values[is_dated]), return_inverse=True)
            sums = np.bincount(places, excess[is_dated] - excess.mean())
            if len(days) > 1:
                greatest = max(greatest, sums @ sums / len(excess) * len(days) / (len(days) - 1))
    return greatest
