"""Matplotlib figures that need no display, and in which users' text stays text."""

import io
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit

from csvae_core.errors import check_number
from csvae_core.files import PathLike, replacing

_STYLE: Any = {
    "text.parse_math": False,  # Or a class called "$5 to $10" would be read as a formula.
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def figure(width: float = 5.2, height: float = 3.6) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The reader's browser has the fonts.
        yield Figure(figsize=(width, height), layout="constrained")


def as_svg(drawn: Figure) -> str:
    """An <svg> element to put in a page. Matplotlib escapes the text in it."""
    out = io.StringIO()
    drawn.savefig(out, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return out.getvalue()[out.getvalue().index("<svg") :]


def short(name: object, most: int = 28) -> str:
    text = _one_line(name)
    return text if len(text) <= most else text[: most - 1] + "…"


def short_names(names: Iterable[object], most: int = 28) -> list[str]:
    """Labels that all differ: names that start alike keep the part that tells them apart."""
    texts = list(map(_one_line, names))
    labels = [short(text, most) for text in texts]
    counts, head = Counter(labels), most // 3
    for index, text in enumerate(texts):
        if counts[labels[index]] > 1 and len(text) > most:
            others = texts[:index] + texts[index + 1 :]
            shared = max(_letters_in_common(text, other) for other in others)
            word = text.rfind(" ", 0, shared) + 1
            start = min(max(word, shared - head), len(text) - (most - head - 1))
            start = text.find(" ", start - 1, shared) + 1 or start  # At a word, if one is near.
            labels[index] = short(f"{text[:head]}…{text[start:]}", most)
    if len(set(labels)) < len(labels):
        return [f"{number}. {label}" for number, label in enumerate(labels, 1)]
    return labels


def _letters_in_common(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _one_line(name: object) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in str(name)).split())


def waterfall(
    base: float, steps: pd.Series, label: object, most: int, path: PathLike | None
) -> Figure:
    """Bars end to end, the longest first, from a base to the log odds that they add up to."""
    check_number("most", most, 1, whole=True)
    steps = steps.sort_values(key=abs, ascending=False)
    names, lengths = short_names(steps.index[:most], 40), steps.to_numpy()[:most]
    if len(steps) > most:
        names.append(f"{len(steps) - most} more")
        lengths = np.append(lengths, steps.iloc[most:].sum())
    ends = base + np.cumsum(lengths)
    with figure(7.5, 1.4 + 0.34 * len(names)) as canvas:
        axes, places = canvas.subplots(), np.arange(len(names))
        bars = axes.barh(
            places, lengths, left=ends - lengths, color=np.where(lengths > 0, "C3", "C0")
        )
        behind = {"facecolor": "white", "edgecolor": "none", "pad": 1}  # Clear of the bars.
        axes.bar_label(bars, [f"{length:+.2f}" for length in lengths], padding=3, bbox=behind)
        for at, name, style in ((base, "typical rows", ":"), (ends[-1], "this row", "--")):
            axes.axvline(at, color="0.4", linestyle=style, label=f"{name}: {100 * expit(at):.4g}%")
        axes.set_yticks(places, names)
        axes.invert_yaxis()
        axes.use_sticky_edges = False
        axes.margins(x=0.12)
        axes.set_xlabel(f"log odds of {short(label)}")
        canvas.legend(loc="outside upper right", ncols=2)
        if path is not None:
            with replacing(path) as draft:
                canvas.savefig(draft, dpi=110)
        return canvas
