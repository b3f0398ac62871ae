"""A `Drift` as one self-contained HTML page."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from keras_csvae.evaluation import pages
from keras_csvae.evaluation.monitoring.evidence import Bars, Evidence
from keras_csvae.evaluation.monitoring.findings import consequence, rough_text
from keras_csvae.evaluation.wording import figure_text, percent_text
from keras_csvae.plotting import short_names

_MOST_EFFECTS = 12
_BAR, _MARGIN = 0.26, 0.6  # Inches.
_NOW, _THEN = "#1f6fb4", "#b4bcc6"


def render(
    evidence: Evidence,
    columns: pd.DataFrame,
    checks: pd.DataFrame,
    notes: list[str],
    facts: Mapping[str, str],
) -> str:
    ranking = None
    if len(evidence.effects) > 1:
        ranking = pages.chart(
            "What matters most",
            "The estimated cost of each shift alone",
            partial(_effects, evidence),
            _MARGIN + _BAR * (1 + min(len(evidence.effects), _MOST_EFFECTS)),
        )
    has_moved = columns["alert"] | columns["decisions_changed"].notna()
    subject = "Together they change" if len(evidence.effects) > 1 else "That changes"
    return pages.render(
        "monitoring/page.html",
        evidence=evidence,
        faulty=columns.index[columns["alert"]].tolist(),
        consequence=evidence.effect and consequence(evidence.effect, subject),
        facts={**facts, "Checked": evidence.day.isoformat()},
        notes=notes,
        charts=[ranking, *map(_chart, [*evidence.columns, *evidence.scores])],
        moved=_column_table(columns[has_moved]),
        steady=columns.index[~has_moved].tolist(),
        checks=_check_table(checks),
        costs=evidence.costs.rename(index="truly {}".format, columns="answered {}".format),
    )


def _chart(bars: Bars) -> pages.Chart | None:
    height = _MARGIN + _BAR * min(max(len(bars.shares), 3), 14)
    return pages.chart(bars.title, bars.text, partial(_distribution, bars.shares), height)


def _distribution(shares: pd.DataFrame, axes: Axes) -> None:
    places = np.arange(len(shares))
    drawn = [
        axes.barh(places + shift, shares[name], 0.4, color=colour)[0]
        for name, shift, colour in (("training", -0.2, _THEN), ("now", 0.2, _NOW))
    ]
    axes.set_yticks(places, short_names(shares.index, 22))
    axes.set(ylim=(len(shares) - 0.4, -0.6), xlabel="share of rows")
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    pages.legend(axes, drawn, ["training", "this batch"])


def _effects(evidence: Evidence, axes: Axes) -> None:
    names = list(evidence.effects)[:_MOST_EFFECTS]
    costs = [evidence.effects[name].cost for name in names]
    bars = axes.barh(range(len(names)), costs, 0.6, color=_NOW, tick_label=short_names(names, 22))
    axes.bar_label(bars, list(map(rough_text, costs)), padding=3)
    axes.margins(x=0.2)
    axes.invert_yaxis()
    axes.set(xlabel="extra cost a row")


def _column_table(columns: pd.DataFrame) -> pd.DataFrame:
    verdicts = np.where(columns["alert"], columns["fault"].replace("", "moved"), "moved a little")
    table = pd.DataFrame({"Finding": verdicts}, columns.index)
    table["Distance"] = columns["distance"].map(percent_text)
    if columns["decisions_changed"].notna().any():
        table["Decisions changed"] = columns["decisions_changed"].map(percent_text)
        table["Extra cost a row"] = columns["extra_cost"].map(rough_text)
    for what in ("blank", "unseen"):
        rates = columns[[what, f"{what}_in_training"]]
        if rates.to_numpy().max(initial=0) >= 0.0005:
            pairs = rates.map(percent_text).to_numpy()
            table[what.capitalize()] = [a if a == b else (a, f"was {b}") for a, b in pairs]
    return table


def _check_table(checks: pd.DataFrame) -> pd.DataFrame:
    rows = {
        name[0].upper() + name[1:]: map(
            percent_text if name.startswith("share") else figure_text, own
        )
        for name, own in zip(checks.index, checks.to_numpy(), strict=True)
    }
    return pd.DataFrame(map(list, rows.values()), list(rows), ["This batch", "Expected"])
