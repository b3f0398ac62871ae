"""A report as one self-contained HTML page, and its charts."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import precision_recall_curve

from csvae_core.errors import listing
from keras_csvae.evaluation import narrative, page_tables, pages
from keras_csvae.plotting import short_names

if TYPE_CHECKING:
    from keras_csvae.evaluation.report import Report

_MOST_CLASSES, _MOST_COLUMNS = 8, 15
_COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9")
_GREY = "C7"


def render(report: "Report") -> str:
    charts = [
        (
            "If the costs are wrong",
            "Cost a row if mistakes on the rarer classes really cost some multiple of what was "
            "assumed. Where the two solid lines are close, the exact costs matter little.",
            _assumptions,
        ),
        (
            "If the team is limited",
            "Cost a row when only so many rows can be given an answer. "
            "A line goes flat where more capacity buys nothing.",
            _capacity,
        ),
        (
            "Precision and recall",
            "How many answers are right, against how many real cases are found. "
            "Dots mark the decisions made.",
            _precision_recall,
        ),
        (
            "Can the probabilities be trusted?",
            "Points on the diagonal mean that a stated chance comes true that often.",
            _reliability,
        ),
        (
            "Which columns matter",
            "How far each column moves the odds of the rarer classes, on average. This is what the "
            "model relies on, which need not be a cause.",
            _importance,
        ),
        (
            "How the model sees the rows",
            "Test rows in one member's latent space. "
            "Where colours mix, the classes are hard to tell apart.",
            _latent,
        ),
    ]
    return pages.render(
        "page.html",
        report=report,
        title=narrative.title(report),
        finding=narrative.finding(report),
        caveat=narrative.caveat(report),
        leading=[
            page_tables.assumed_costs(report),
            page_tables.spending(report),
            *page_tables.segments(report),
        ],
        charts=[pages.chart(title, text, partial(draw, report)) for title, text, draw in charts],
        closing=[page_tables.by_class(report), page_tables.scores(report)],
        is_wide=page_tables.is_wide,
    )


def _shown(report: "Report") -> dict[int, str]:
    """The rarer classes that cost most, each with the colour that it has in every chart."""
    spent = report.confusion_cost.sum(axis=1).abs().to_numpy()
    dearest = sorted(report.outcomes.rare.tolist(), key=lambda k: -spent[k])[:_MOST_CLASSES]
    return dict(zip(sorted(dearest), _COLOURS, strict=False))


def _names(report: "Report", answers: Sequence[int] | dict[int, str]) -> list[object]:
    names = [report.policy.answers[answer] for answer in answers]
    return [name if isinstance(name, str) else f"class {name}" for name in names]


def _assumptions(report: "Report", axes: Axes) -> None:
    table = report.cost_by_assumption().set_index("factor")
    styles = zip(table, ("k-", "C0-", f"{_GREY}--"), strict=True)
    lines = [axes.plot(table.index, table[name], style)[0] for name, style in styles]
    axes.set_xscale("log", base=2)
    axes.set_xticks(2.0 ** np.arange(-3, 4), ["1/8", "1/4", "1/2", "1", "2", "4", "8"])
    axes.set(xlabel="real cost, as a multiple of that assumed", ylabel="cost a row")
    pages.legend(axes, lines, list(table))


def _capacity(report: "Report", axes: Axes) -> None:
    """The answers that have a capacity, if any has; otherwise the rarer classes and the actions."""
    policy, colours = report.policy, _shown(report)
    actions = range(len(policy.classes), len(policy.answers))
    answers = list(policy.limits) or [*colours, *actions][: len(_COLOURS)]
    spare = [colour for colour in _COLOURS if colour not in colours.values()] + list(_COLOURS)
    colours |= dict(zip([a for a in answers if a not in colours], spare, strict=False))
    tables = {a: report.cost_by_capacity(policy.answers[a]) for a in answers if a in colours}
    if not tables:
        return
    unit = next(iter(tables.values())).capacity.dtype  # Counts and shares cannot share an axis.
    tables = {answer: table for answer, table in tables.items() if table.capacity.dtype == unit}
    lines = [axes.plot(t.capacity, t.cost, colours[answer])[0] for answer, t in tables.items()]
    names = _names(report, list(tables))
    if today := [policy.limits[answer] for answer in tables if policy.limits.get(answer)]:
        lines += axes.plot(today, [report.cost] * len(today), "ko")
        names.append("as assumed")
    if unit.kind == "f":
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    per = f" per {listing(policy.group_columns, 1)}" if policy.per is not None else ""
    axes.set(xlabel=f"most rows that may get the answer{per}", ylabel="cost a row")
    pages.legend(axes, lines, names)


def _precision_recall(report: "Report", axes: Axes) -> None:
    own, colours, lines = report.outcomes, _shown(report), []
    for label, colour in colours.items():
        precision, recall, _ = precision_recall_curve(
            own.labels == label, own.probabilities[:, label], sample_weight=own.weights
        )
        points = np.unique(np.linspace(0, len(recall) - 2, 3000).astype(int))
        points = points[np.unique(recall[points].round(2), return_index=True)[1]]
        lines += axes.plot(recall[points], precision[points], colour)
        axes.plot(*report.per_class.iloc[label][["recall", "precision"]], f"{colour}o")
    _share_axes(axes, "real cases found (recall)", "right answers (precision)")
    pages.legend(axes, lines, _names(report, colours))


def _reliability(report: "Report", axes: Axes) -> None:
    colours, lines = _shown(report), []
    axes.plot([0, 1], [0, 1], f"{_GREY}--")
    for label, colour in colours.items():
        table = report.outcomes.reliability(label)
        table = table[table.rows >= 5]
        lines += axes.plot(table.predicted, table.observed, f"{colour}o-")
    _share_axes(axes, "stated chance", "how often it came true")
    pages.legend(axes, lines, _names(report, colours))


def _share_axes(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _importance(report: "Report", axes: Axes) -> None:
    if not report.probe.has_quick_importance:
        return
    top = report.importance(intervals=True).head(_MOST_COLUMNS).iloc[::-1]
    if top.importance.any():
        spread = [top.importance - top.low, top.high - top.importance]
        axes.barh(range(len(top)), top.importance, xerr=spread, tick_label=short_names(top.index))
        axes.set(xlabel="mean change in log odds", ylim=(-0.7, len(top) - 0.3))


def _latent(report: "Report", axes: Axes) -> None:
    if found := report.probe.latent():
        points, labels = found
        own = report.outcomes
        colours = {int(np.bincount(own.labels, own.weights).argmax()): _GREY} | _shown(report)
        dots = [
            axes.plot(*points[labels == label].T, f"{colour}.", alpha=0.6, markersize=4)[0]
            for label, colour in colours.items()
        ]
        axes.set(xticks=[], yticks=[])
        pages.legend(axes, dots, _names(report, colours), markerscale=3)
