"""A picture of a search."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import FuncFormatter

from keras_csvae.plotting import figure, short
from keras_csvae.tuning.hypermodels import OBJECTIVES


def draw(trials: pd.DataFrame, objective: str) -> Any:
    scores, lower = trials[objective], OBJECTIVES[objective] == "min"
    with figure(10, 4) as canvas:
        surface, progress = canvas.subplots(1, 2)
        _surface(
            canvas, surface, trials[scores.notna()], objective, "viridis_r" if lower else "viridis"
        )
        progress.plot(trials.index, scores, "C7.", label="trial")
        progress.step(
            trials.index,
            (scores.cummin() if lower else scores.cummax()).ffill(),
            where="post",
            label="best so far",
        )
        progress.axhline(scores.iloc[0], color="C1", linestyle="--", label="as given")
        progress.set(xlabel="trial", ylabel=objective)
        progress.legend()
        return canvas


def _surface(canvas: Any, axes: Any, trials: pd.DataFrame, objective: str, colours: str) -> None:
    searched = trials.iloc[:, : trials.columns.get_loc("status")]
    names = [*searched.columns[:2], objective][:2]
    trials = trials.dropna(subset=names)
    places = []
    for name, axis in zip(names, (axes.xaxis, axes.yaxis), strict=False):
        values = pd.to_numeric(trials[name].astype(str), errors="coerce")
        if values.isna().any():
            codes, labels = pd.factorize(trials[name].astype(str))
            places.append(codes.astype(float))
            axis.set_ticks(range(len(labels)), list(map(short, labels)))
        elif values.min() > 0:
            places.append(np.log10(values.to_numpy()))
            axis.set_major_formatter(FuncFormatter(lambda place, _: f"{10**place:.3g}"))
        else:
            places.append(values.to_numpy())
        axis.set_label_text(short(name))
    x, y, scores = places[0], places[-1], trials[objective].to_numpy()
    if len(x) > 3 and np.linalg.matrix_rank([x - x[0], y - y[0]]) == 2 and np.ptp(scores):
        axes.tricontourf(x, y, scores, levels=12, cmap=colours, alpha=0.6)
    canvas.colorbar(axes.scatter(x, y, c=scores, cmap=colours, edgecolors="white"), label=objective)
    chosen = trials["chosen"].to_numpy()
    axes.scatter(
        x[chosen], y[chosen], s=160, facecolors="none", edgecolors="crimson", clip_on=False
    )
    axes.set_title("rings mark the chosen trials", fontsize=10)
