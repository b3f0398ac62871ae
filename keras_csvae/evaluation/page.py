"""A report as one self-contained HTML page."""

from collections.abc import Callable
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from sklearn.metrics import precision_recall_curve

from keras_csvae.plotting import as_svg, figure, short

if TYPE_CHECKING:
    from keras_csvae.evaluation.report import Report

_MOST_CLASSES, _MOST_COLUMNS = 8, 15


def render(report: "Report") -> str:
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    charts = [
        (
            "If the costs are wrong",
            "Cost a row if mistakes on the rarer classes really cost some multiple of what was "
            "assumed. Where the two solid lines are close, the exact costs matter little.",
            _assumptions,
        ),
        (
            "If the team is limited",
            "Cost a row when only some share of the rows can be given an answer. "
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
            "The rise in cost a row when a column is shuffled. "
            "Columns that repeat each other can all look small.",
            _importance,
        ),
        (
            "How the model sees the rows",
            "Test rows in one member's latent space. "
            "Where colours mix, the classes are hard to tell apart.",
            _latent,
        ),
    ]
    drawn = [(title, text, svg) for title, text, draw in charts if (svg := _drawn(draw, report))]
    spent = report.confusion_cost.abs()
    return (
        jinja2.Environment(autoescape=True)
        .from_string(template)
        .render(
            report=report,
            charts=drawn,
            shade=(spent / max(spent.max(axis=None), 1e-300)).to_numpy(),
        )
    )


def _drawn(draw: Callable[[Axes, "Report"], None], report: "Report") -> str | None:
    with figure() as canvas:
        axes = canvas.subplots()
        draw(axes, report)
        return as_svg(canvas) if axes.has_data() else None


def _shown(report: "Report") -> list[int]:
    """The rarer classes that cost most."""
    spent = report.confusion_cost.sum(axis=1).to_numpy()
    return sorted(sorted(report.outcomes.rare.tolist(), key=lambda k: -spent[k])[:_MOST_CLASSES])


def _legend(axes: Axes, handles: list[Any], report: "Report", labels: list[int]) -> None:
    if handles:
        axes.legend(handles, [short(report.classes[label]) for label in labels])


def _assumptions(axes: Axes, report: "Report") -> None:
    table = report.cost_by_assumption().set_index("factor")
    for name, style in zip(table, ("k-", "C0-", "C7--"), strict=True):
        axes.plot(table.index, table[name], style, label=name)
    axes.set_xscale("log", base=2)
    axes.set_xticks(2.0 ** np.arange(-3, 4), ["1/8", "1/4", "1/2", "as assumed", "2", "4", "8"])
    axes.set(xlabel="real cost, as a multiple", ylabel="cost a row")
    axes.legend()


def _capacity(axes: Axes, report: "Report") -> None:
    labels = _shown(report)
    tables = [report.cost_by_capacity(report.classes[label]) for label in labels]
    lines = [axes.plot(t.capacity, t.cost, f"C{k}")[0] for k, t in zip(labels, tables, strict=True)]
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="most rows that may get the answer", ylabel="cost a row")
    _legend(axes, lines, report, labels)


def _precision_recall(axes: Axes, report: "Report") -> None:
    own, labels, lines = report.outcomes, _shown(report), []
    for label in labels:
        precision, recall, _ = precision_recall_curve(
            own.labels == label, own.probabilities[:, label], sample_weight=own.weights
        )
        points = np.unique(np.linspace(0, len(recall) - 2, 3000).astype(int))
        points = points[np.unique(recall[points].round(2), return_index=True)[1]]
        lines += axes.plot(recall[points], precision[points], f"C{label}")
        axes.plot(*report.per_class.iloc[label][["recall", "precision"]], f"C{label}o")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    _legend(axes, lines, report, labels)


def _reliability(axes: Axes, report: "Report") -> None:
    labels, lines = _shown(report), []
    axes.plot([0, 1], [0, 1], "C7--")
    for label in labels:
        table = report.outcomes.reliability(label)
        table = table[table.weight >= 5 * report.outcomes.weights.mean()]
        lines += axes.plot(table.predicted, table.observed, f"C{label}o-")
    axes.set(xlabel="stated chance", ylabel="how often it came true")
    _legend(axes, lines, report, labels)


def _importance(axes: Axes, report: "Report") -> None:
    top = report.importance().head(_MOST_COLUMNS).iloc[::-1]
    axes.barh(range(len(top)), top.to_numpy(), tick_label=[short(name) for name in top.index])
    axes.set(xlabel="rise in cost a row")


def _latent(axes: Axes, report: "Report") -> None:
    if found := report.probe and report.probe.latent():
        points, labels = found
        largest = int(np.bincount(report.outcomes.labels).argmax())
        shown = [largest, *(label for label in _shown(report) if label != largest)]
        dots = [
            axes.plot(*points[labels == k].T, f"C{k}.", alpha=0.6, markersize=4)[0] for k in shown
        ]
        axes.set(xticks=[], yticks=[])
        _legend(axes, dots, report, shown)
