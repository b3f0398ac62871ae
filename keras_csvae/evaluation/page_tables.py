"""The tables of a report's page, in a reader's words."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from keras_csvae.evaluation import narrative
from keras_csvae.evaluation.segments import readable
from keras_csvae.evaluation.wording import figure_text, percent_text, range_text

if TYPE_CHECKING:
    from keras_csvae.evaluation.report import Report

_MOST_COLUMNS, _MOST_PAIRINGS = 7, 12  # What fits across a printed page, and is still read.
_PHONE_LETTERS, _LONG_HEADING = 40, 24


class Section(NamedTuple):
    title: str
    text: str
    frames: list[pd.DataFrame]


def is_wide(frame: pd.DataFrame) -> bool:
    """Whether it would not fit across a phone, even with its headings wrapped."""

    def longest_word(name: object) -> int:
        return max(map(len, str(name).split()), default=0)

    def letters(cell: object) -> int:
        if isinstance(cell, tuple):
            return max(len(cell[0]), longest_word(cell[1]))
        return len(figure_text(cell))

    widths = [max(longest_word(name), *map(letters, own)) + 2 for name, own in frame.items()]
    has_long_heading = any(len(str(name)) > _LONG_HEADING for name in frame.columns)
    return has_long_heading or sum(widths) + max(map(longest_word, frame.index)) > _PHONE_LETTERS


def _headed(grid: pd.DataFrame) -> pd.DataFrame:
    return grid.rename(index="truly {}".format, columns="answer {}".format)


def assumed_costs(report: "Report") -> Section:
    grid, count = _headed(report.costs), len(report.classes)
    cells = grid.to_numpy()[:, :count]
    wrong = cells[~np.eye(count, dtype=bool)].reshape(count, -1)
    if grid.shape[1] > _MOST_COLUMNS and (wrong == wrong[:, :1]).all():
        ends = {"right answer": cells.diagonal(), "any wrong class": wrong[:, 0]}
        grid = pd.concat([pd.DataFrame(ends, grid.index), grid.iloc[:, count:]], axis=1)
    starts = range(0, grid.shape[1], _MOST_COLUMNS)
    return Section(
        "The costs that were assumed",
        " ".join(["What each answer costs for one row.", *narrative.remarks(report)]),
        [grid.iloc[:, start : start + _MOST_COLUMNS] for start in starts],
    )


def spending(report: "Report") -> Section:
    title, spent, rows = "Where the cost comes from", report.confusion_cost, report.confusion
    if spent.shape[1] > _MOST_COLUMNS:
        sizes = spent.abs().to_numpy()
        order = np.argsort(-sizes, axis=None, kind="stable")[:_MOST_PAIRINGS]
        pairings = {
            f"truly {spent.index[true]}, answer {spent.columns[answer]}": {
                "total cost": spent.iat[true, answer],
                "rows": rows.iat[true, answer],
            }
            for true, answer in zip(*np.unravel_index(order, sizes.shape), strict=True)
            if sizes[true, answer]
        }
        text = "The pairings of truth and answer with the largest totals."
        return Section(title, text, [pd.DataFrame(pairings).T] if pairings else [])
    cells = [
        [(figure_text(cost), _rows_text(count)) for cost, count in zip(*pair, strict=True)]
        for pair in zip(spent.to_numpy(), rows.to_numpy(), strict=True)
    ]
    text = "The total cost of each pairing of truth and answer, with the number of rows."
    return Section(title, text, [_headed(pd.DataFrame(cells, spent.index, spent.columns))])


def _rows_text(count: float) -> str:
    rounded = round(count) if count >= 10 else round(count, 1)
    return f"{figure_text(rounded)} row{'s' * int(rounded != 1)}"


def segments(report: "Report") -> list[Section]:
    if report.segments is None:
        return []
    common = report.classes[np.setdiff1d(report.outcomes.present, report.outcomes.rare)].item()
    cases = f"those that are not {common!r}"
    if len(rare := report.outcomes.rare) == 1:
        cases = f"those of {report.classes[rare].item()!r}"
    text = (
        f"Savings are against the best constant answer. The cases to find are {cases}. Misses are "
        "a share of them, and false alarms a share of the other rows. A calibration gap above 0 "
        "means more cases than the model expects."
    )
    if report.policy.actions:
        text += " A row that gets another action is neither a miss nor a false alarm."
    return [
        Section(f"By {column}", "" if place else text, [table])
        for place, (column, table) in enumerate(readable(report.segments).items())
    ]


def by_class(report: "Report") -> Section:
    table = report.per_class.rename(columns={"f1": "F1", "auc": "AUC"})
    table = table.rename(columns=lambda name: name.replace("_", " "))
    for name in ("precision", "recall"):
        table[name] = table[name].map(percent_text)
    text = "Precision is the share of answers that are right; recall, of true cases that are found."
    return Section("By class", text, [table])


def scores(report: "Report") -> Section:
    summary, rows = report.summary, {}
    savings = "share of a perfect saving" if report.has_gains else "saving"
    for name, heading, spell in (
        ("cost", "cost a row", figure_text),
        ("saved", "saved a row", figure_text),
        ("savings", savings, percent_text),
    ):
        figures = summary[[name, f"{name}_low", f"{name}_high"]].to_numpy()
        rows[heading] = [
            (spell(at), range_text(low, high, spell) if low < high else "")
            for at, low, high in figures
        ]
    plain = {
        "macro_f1": "macro F1",
        "f_beta": f"F{report.beta:g}",
        "g_mean": "G-mean",
        "auc": "AUC",
        "average_precision": "average precision",
        "log_loss": "log loss",
        "calibration_error": "calibration error",
    }
    table = pd.DataFrame(rows, summary.index).join(summary[list(plain)].rename(columns=plain))
    return Section("All scores", "", [table.T])
