"""Matplotlib figures that need no display, and in which users' text stays text."""

import io
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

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
            shared = max(len(os.path.commonprefix([text, other])) for other in others)
            word = text.rfind(" ", 0, shared) + 1
            start = min(max(word, shared - head), len(text) - (most - head - 1))
            labels[index] = short(f"{text[:head]}…{text[start:]}", most)
    if len(set(labels)) < len(labels):
        return [f"{number}. {label}" for number, label in enumerate(labels, 1)]
    return labels


def _one_line(name: object) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in str(name)).split())
