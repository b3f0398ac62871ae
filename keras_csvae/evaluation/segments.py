"""Cost, error rates and calibration in each segment of the test rows."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from keras_csvae.evaluation.binning import Segments
from keras_csvae.evaluation.intervals import Sampling, with_interval
from keras_csvae.evaluation.scores import Outcomes
from keras_csvae.evaluation.wording import figure_text, percent_text, range_text

_FEWEST_UNITS = 10
_SHOWN: dict[str, tuple[str, Callable[[float], str]]] = {
    "cost": ("cost a row", figure_text),
    "saved": ("saved a row", figure_text),
    "miss_rate": ("missed", percent_text),
    "false_alarm_rate": ("false alarms", percent_text),
    "action_rate": ("other actions", percent_text),
    "calibration_gap": ("calibration gap", percent_text),
}


def segment_table(
    columns: Mapping[str, Segments],
    outcomes: Outcomes,
    sampling: Sampling,
    constant: int,
    sought: np.ndarray,
) -> pd.DataFrame:
    """A row for each column and segment that has test rows.

    Args:
        constant: the answer that savings are against.
        sought: the classes that can be missed, or be false alarms.
    """
    found = {}
    for column, (names, indices) in columns.items():
        for index, name in enumerate(names):
            inside = (indices[sampling.rows] == index) & (outcomes.weights > 0)
            if inside.any():
                figures = _figures(outcomes[inside], sampling[inside], constant, sought)
                size = {
                    "rows": len(np.unique(sampling.rows[inside])),
                    "share": outcomes.weights[inside].sum() / outcomes.weights.sum(),
                }
                found[column, name] = size | figures
    index_ = pd.MultiIndex.from_tuples(list(found), names=["column", "segment"])
    return pd.DataFrame(list(found.values()), index_)


def _figures(
    own: Outcomes, sampling: Sampling, constant: int, sought: np.ndarray
) -> dict[str, float]:
    # A segment that is one group or period is asked about as it is, so its rows are what varies.
    if len(np.unique(sampling.units)) < _FEWEST_UNITS:
        sampling = sampling.by_row()
    paid = np.column_stack([own.paid, own.prices[:, constant]])
    draws, _ = sampling.draws(paid, own.prices, own.labels)
    cost, usual = np.average(paid, axis=0, weights=own.weights)
    figures = with_interval("cost", cost, draws[:, 0])
    figures |= with_interval("saved", usual - cost, draws[:, 1] - draws[:, 0])

    def mean(name: str, values: np.ndarray, among: np.ndarray, least: np.ndarray) -> None:
        """Of values that are either `least` or one more."""
        if not among.any():
            figures.update(with_interval(name, np.nan, np.full(1, np.nan)))
            return
        values, bounds = values[among].astype(float), least[among, None] + [0, 1]
        draws, _ = sampling[among].draws(values[:, None], bounds, np.zeros(len(values), int))
        figures.update(
            with_interval(name, np.average(values, weights=own.weights[among]), draws[:, 0])
        )

    every, zeros = np.ones(len(own.labels), bool), np.zeros(len(own.labels))
    is_class = own.decisions < own.probabilities.shape[1]
    is_sought, is_flagged = np.isin(own.labels, sought), np.isin(own.decisions, sought)
    mean("error_rate", is_class & (own.decisions != own.labels), every, zeros)
    mean("miss_rate", is_class & ~is_flagged, is_sought, zeros)
    mean("false_alarm_rate", is_flagged, ~is_sought, zeros)
    if own.prices.shape[1] > own.probabilities.shape[1]:
        mean("action_rate", ~is_class, every, zeros)
    predicted = own.probabilities[:, sought].sum(axis=1)
    figures["predicted"] = float(np.average(predicted, weights=own.weights))
    figures["observed"] = float(np.average(is_sought, weights=own.weights))
    mean("calibration_gap", is_sought - predicted, every, -predicted)
    return figures


def readable(segments: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For each column, a table whose cells are a figure and its interval, as text."""
    cells = {"rows": [(figure_text(rows), "") for rows in segments["rows"]]}
    for name, (heading, spell) in _SHOWN.items():
        if name in segments:
            figures = segments[[name, f"{name}_low", f"{name}_high"]].to_numpy()
            cells[heading] = [
                (spell(at), range_text(low, high, spell)) for at, low, high in figures
            ]
    table = pd.DataFrame(cells, segments.index)
    columns = table.index.unique("column")
    return {name: pd.DataFrame(table.xs(name)).rename_axis(None) for name in columns}
