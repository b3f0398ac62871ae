"""A report's findings in sentences."""

from typing import TYPE_CHECKING

import numpy as np

from csvae_core.errors import listing
from csvae_core.tables.labels import class_indices
from keras_csvae.evaluation.assumptions import NOT_MONEY, Basis, policy_remarks
from keras_csvae.evaluation.wording import figure_text, percent_text, range_text
from keras_csvae.models.summary import FEW_ROWS, class_sizes, neglected_classes

if TYPE_CHECKING:
    from keras_csvae.evaluation.report import Report

_ERRORS = {Basis.BALANCED: "weighted error", Basis.EQUAL: "error"}
_DECISIVE_ROWS, _OTHER_MIX = 5, 1.5


def caveat(report: "Report") -> str:
    if report.basis is Basis.GIVEN:
        return ""
    return f"{NOT_MONEY[report.basis]} Real costs give other decisions and another saving."


def title(report: "Report") -> tuple[str, str]:
    """The finding in a few words, which must hold if nothing else is read, and their sequel."""
    own, usual = report.summary.iloc[0], f"always answering {report.constant_answer!r}"
    is_better, share = own["saved"] >= 0, percent_text(abs(own["savings"]))
    less, better = ("less", "better") if is_better else ("more", "worse")
    if report.has_gains or np.isnan(own["savings"]):
        unit = "a row" if report.basis is Basis.GIVEN else "points a row"
        return f"{figure_text(abs(own['saved']))} {unit} {better}", f"than {usual}"
    if report.basis is Basis.GIVEN:
        return f"Costs {share} {less}", f"than {usual}, at the costs below"
    return f"{share} {less} {_ERRORS.get(report.basis, 'weighted error')}", f"than {usual}"


def finding(report: "Report") -> str:
    own, usual = report.summary.iloc[0], f"always answering {report.constant_answer!r}"
    cost, saved, savings = (
        own[[name, f"{name}_low", f"{name}_high"]].to_numpy(float)
        for name in ("cost", "saved", "savings")
    )
    decisions = f"cost {_a_row(cost)}" if cost[0] >= 0 else f"gain {_a_row(_negated(cost))}"
    if np.isnan(savings[0]):
        return f"The model's decisions {decisions}. No answers could do better than {usual}."
    is_better = saved[0] >= 0
    share = _share(savings if is_better else _negated(savings))
    if report.has_gains:
        amount = _a_row(saved if is_better else _negated(saved))
        lead = f"The model is {'better' if is_better else 'worse'} than {usual} by {amount}."
        lead += f" That is {share} of what perfect answers would add." * bool(is_better)
    elif report.basis in _ERRORS:
        error = _ERRORS[report.basis]
        lead = f"The model has {share} {'less' if is_better else 'more'} {error} than {usual}."
        return f"{lead} Its {error} is {_a_row(cost)}."
    else:
        lead = f"The model {'saves' if is_better else 'loses'} {share} against {usual}."
    return f"{lead} Its decisions {decisions}."


def _negated(figures: np.ndarray) -> np.ndarray:
    """An estimate and its interval, with the other sign."""
    return -figures[[0, 2, 1]]


def _a_row(figures: np.ndarray) -> str:
    return f"{figure_text(figures[0])} a row ({range_text(*figures[1:])})"


def _share(figures: np.ndarray) -> str:
    return f"{percent_text(figures[0])} ({range_text(figures[1], figures[2], percent_text)})"


def verdict(report: "Report") -> str:
    if report.difference is None:
        return ""
    cost, low, high = report.difference.values()
    finding = "is not clearly different from"
    if high < 0 or low > 0:
        finding = "is cheaper than" if high < 0 else "is dearer than"
    difference = f"{_signed(cost)} a row ({range_text(low, high, _signed)})"
    return f"The model {finding} {report.baseline_name}: {difference}."


def _signed(value: float) -> str:
    return f"{'+' if value > 0 else ''}{figure_text(value)}"


def remarks(report: "Report") -> list[str]:
    """What the table of costs leaves unsaid."""
    policy = report.policy
    said = ["A negative cost is a gain."] * report.has_gains
    said += policy_remarks(policy)
    if policy.capacity and policy.per is None:
        said.append("A batch is the whole table.")
    if report.judge.is_reweighted:
        said.append("Rows are weighed to that mix, so counts of rows are estimates.")
    elif (report.outcomes.weights != 1).any():
        said.append("Rows count by their weights, except in the size of a segment.")
    return said


def notes(report: "Report") -> list[str]:
    own, classes, policy = report.outcomes, report.classes, report.policy
    counts = np.bincount(own.labels, report.sampling.parts, len(classes)).round().astype(int)
    said, small = [], counts < FEW_ROWS
    if small.any():
        sizes = class_sizes(classes[small], counts[small])
        said.append(f"Too few test rows to judge these classes: {sizes}.")
    said += _decisive_rows(report)
    total = report.per_class["rows"].sum()
    shares, answered = (report.per_class[key].to_numpy() / total for key in ("rows", "answers"))
    if not (policy.actions or policy.capacity):  # Either may be why a class is seldom the answer.
        said += neglected_classes(classes[~small], shares[~small], answered[~small])
    said += _other_mix(report, shares)
    if not report.summary["saved_low"].iloc[0] > 0:
        said.append(
            f"The model is not clearly cheaper than always answering {report.constant_answer!r}."
        )
    return said


def _decisive_rows(report: "Report") -> list[str]:
    own, sampling = report.outcomes, report.sampling
    regret = own.weights * sampling.parts * (own.paid - own.prices.min(axis=1))
    by_row = np.sort(np.bincount(sampling.rows, regret))[::-1]
    few = int(np.searchsorted(by_row.cumsum(), by_row.sum() / 2)) + 1
    if by_row.sum() <= 0 or few > _DECISIVE_ROWS:
        return []
    culprit = report.classes[own.labels[regret.argmax()]]
    return [
        f"A few rows decide this result: {few} of them make up "
        f"{by_row[:few].sum() / by_row.sum():.0%} of the avoidable cost, the dearest being of "
        f"class {listing([culprit])}."
    ]


def _other_mix(report: "Report", shares: np.ndarray) -> list[str]:
    """A test table is taken as it is, even where the policy expects another mix of classes."""
    stated = report.policy.prevalence or {}
    found = shares[class_indices(np.array(list(stated), object), report.classes)]
    return [
        f"{listing([name])} is {percent_text(now)} of the test rows, but the policy expects "
        f"{percent_text(share)}. The figures are for the rows as they are."
        for (name, share), now in zip(stated.items(), found, strict=True)
        if max(now, share) > _OTHER_MIX * min(now, share)
    ]
