"""What moved among the columns, why, and with what effect, in order of that effect."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from csvae_core.columns.categories import FIRST_CATEGORY, Category
from csvae_core.columns.numbers import Boolean, Numeric
from csvae_core.columns.texts import FIRST_WORD, Text
from csvae_core.tables.rows import Rows
from csvae_core.tables.text import as_text
from keras_csvae.evaluation.monitoring import faults
from keras_csvae.evaluation.monitoring.batch import Batch, Effect
from keras_csvae.evaluation.monitoring.columns import Comparison
from keras_csvae.evaluation.monitoring.faults import Fault
from keras_csvae.evaluation.monitoring.links import Links
from keras_csvae.evaluation.monitoring.repairs import mapped_back
from keras_csvae.evaluation.wording import figure_text
from keras_csvae.models.aspects import HOUR, LENGTH, VALUES, WEEKDAY, WORDS

_COSTLY = 0.02  # Of the cost of mistakes: a small shift that adds as much is an alert too.
_MOST_MEASURED = 40  # Each effect takes a run of the model.
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
SUBJECTS = {HOUR: "hours", WEEKDAY: "weekdays", LENGTH: "lengths", WORDS: "words"}


@dataclass(frozen=True)
class Finding:
    """A column that has moved beyond chance, or two that were swapped.

    Attributes:
        sound: by name, the cells mapped back to training's distribution.
        effect: None if too many other columns have moved further.
    """

    comparisons: list[Comparison]
    fault: Fault | None
    sound: Mapping[str, Rows]
    effect: Effect | None = None

    @property
    def is_alert(self) -> bool:
        is_costly = self.effect is not None and self.effect.share >= _COSTLY
        return bool(self.fault) or is_costly or self.comparisons[0].is_large

    @property
    def description(self) -> str:
        comparison, sentences = self.comparisons[0], [self.fault.sentence] if self.fault else []
        if len(self.comparisons) > 1:
            return sentences[0]
        odd = ["blank"] * comparison.blanks_moved + comparison.oddities
        sentences += [
            comparison.rates.sentence(what, 0, lambda _: comparison.cells) for what in odd
        ]
        explained = sum(
            abs(comparison.rates.odd[o].mean() - comparison.rates.usual[o][0]) for o in odd
        )
        if not self.fault and explained < comparison.distance / 2:
            sentences.insert(0, _shift_sentence(comparison))
        return " ".join(sentences)

    @property
    def sentence(self) -> str:
        return " ".join(filter(None, [self.description, self.effect and consequence(self.effect)]))


def consequence(effect: Effect, subject: str = "That changes") -> str:
    if effect.changed < 0.0005:
        return f"{subject} hardly any decision."
    return (
        f"{subject} {effect.changed:.1%} of decisions, at an estimated cost of "
        f"{rough_text(effect.cost)} a row ({effect.share:+,.0%})."
    )


def rough_text(estimate: float) -> str:
    rounded = float(f"{estimate:.2g}")
    return np.format_float_positional(rounded) if 0 < abs(rounded) < 1 else figure_text(rounded)


def find(batch: Batch, comparisons: Mapping[str, Comparison], links: Links) -> list[Finding]:
    """The costliest first."""
    moved = sorted((c for c in comparisons.values() if c.has_moved), key=lambda c: -c.distance)
    known = list(faults.swaps(comparisons))
    for comparison in moved:
        is_open = not any(comparison.column.name in fault.undone for fault in known)
        if is_open and (fault := faults.own_fault(comparison)):
            known.append(fault)
    known += links.faults(_names(known), is_same_mix=not batch.policy.prevalence)
    explained, random = _names(known), np.random.default_rng(0)
    findings: list[Finding] = []
    cases: list[tuple[Fault | None, Mapping[str, Rows | None]]] = [(f, f.undone) for f in known]
    cases += [(None, {c.column.name: None}) for c in moved if c.column.name not in explained]
    unsound = explained | {comparison.column.name for comparison in moved}
    for fault, undone in cases:
        involved, sound = [comparisons[name] for name in undone], {}
        if len(findings) < _MOST_MEASURED:
            is_lost = fault is not None and fault.kind == faults.DETACHED
            for name, rows in undone.items():
                if rows is None:
                    order = links.likely_order(name, unsound, random)
                    rows = mapped_back(comparisons[name], random, order, is_lost=is_lost)
                sound[name] = rows
        findings.append(Finding(involved, fault, sound))
    return sorted(_measured(batch, findings), key=lambda f: -f.effect.cost if f.effect else np.inf)


def _measured(batch: Batch, findings: list[Finding]) -> Iterator[Finding]:
    """Each shift is tried with all the others undone, since a gross one would hide the rest."""
    undone = sound_cells(findings)
    sound = batch.trial(undone)
    for finding in findings:
        if finding.sound:
            alone = batch.trial({k: rows for k, rows in undone.items() if k not in finding.sound})
            finding = replace(finding, effect=alone.effect_against(sound))
        yield finding


def sound_cells(findings: list[Finding]) -> dict[str, Rows]:
    return {name: rows for finding in findings for name, rows in finding.sound.items()}


def _names(known: list[Fault]) -> set[str]:
    return {name for fault in known for name in fault.undone}


def main_aspect(comparison: Comparison) -> str | None:
    """The one that has most surely moved."""
    return max(comparison.shifts, key=lambda a: comparison.shifts[a].surprise, default=None)


def value_text(comparison: Comparison, aspect: str, value: float) -> str:
    """One of a histogram's points, in the user's own terms."""
    column = comparison.column
    if aspect == HOUR:
        return f"{value:02.0f}:00"
    if aspect == WEEKDAY:
        return _WEEKDAYS[int(value)]
    if aspect == WORDS and isinstance(column, Text):
        return column.words[int(value) - FIRST_WORD]
    if aspect == VALUES and isinstance(column, Category):
        return as_text(column.categories[int(value) - FIRST_CATEGORY])
    if aspect == VALUES and isinstance(column, Boolean):
        return as_text(bool(value))
    if aspect == VALUES and isinstance(column, Numeric):
        return column.quote(float(value) + column.offset)
    return f"{value:g}"


def _shift_sentence(comparison: Comparison) -> str:
    """Where the batch and training are furthest apart."""
    name, aspect, mode = comparison.column.name, main_aspect(comparison), comparison.mode
    if aspect is None or (mode and not comparison.moved(comparison.shifts[aspect])):
        assert mode is not None
        value = faults.quoted(comparison.cells.iloc[mode.rows.argmax()])
        return (
            f"Column {name!r} has moved: {mode.share:.1%} are {value}, against at most "
            f"{mode.usual:.1%} in training."
        )
    shift = comparison.shifts[aspect]
    points, now, then = shift.histogram.points, shift.now[:-1], shift.then[:-1]
    is_cumulative = shift.histogram.ordered and not isinstance(comparison.column, Boolean)
    if is_cumulative and len(points):
        now, then = np.cumsum(now)[:-1], np.cumsum(then)[:-1]
    at = int(np.abs(now - then).argmax())
    if not len(points) or (at == len(points) and not shift.histogram.ordered):
        which = "are among the rarer ones"
    elif is_cumulative:
        bound = "at most" if at and points[at] == points[at - 1] else "below"
        which = f"are {bound} {value_text(comparison, aspect, points[at])}"
    else:
        point = points[max(0, at - 1)] if shift.histogram.ordered else points[at]
        which = f"are {faults.quoted(value_text(comparison, aspect, point))}"
    subject = f"Column {name!r} has"
    if aspect != VALUES:
        subject = f"The {SUBJECTS[aspect]} of column {name!r} have"
    return f"{subject} moved: {now[at]:.1%} {which}, against {then[at]:.1%} in training."
