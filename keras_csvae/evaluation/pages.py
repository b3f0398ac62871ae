"""What pages share: templates that escape all text, and charts.

A page's template extends `base.html`, and takes its tables and charts from `parts.html`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jinja2
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from keras_csvae.evaluation.wording import figure_text, percent_text
from keras_csvae.plotting import as_svg, figure, short_names

_WIDTH, _HEIGHT, _LEGEND_LINE = 4.6, 3.0, 0.21  # Inches. At this width, text is legible on a phone.
_LEGEND_LETTERS = 48  # What fits across a chart.
_KEY_LETTERS = 8  # The room that an entry's line and gaps take.


class Chart(NamedTuple):
    title: str
    text: str
    svg: str


def render(template: str, **values: object) -> str:
    """Fill a template of this folder. It has the filters `figure` and `percent`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_csvae", "evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(figure=figure_text, percent=percent_text)
    return environment.get_template(template).render(**values)


def chart(
    title: str, text: str, draw: Callable[[Axes], object], height: float = _HEIGHT
) -> Chart | None:
    """None if `draw` leaves the axes empty."""
    with figure(_WIDTH, height) as canvas:
        axes = canvas.subplots()
        draw(axes)
        return Chart(title, text, as_svg(canvas)) if axes.has_data() else None


def legend(
    axes: Axes, handles: Sequence[Artist], names: Sequence[object], markerscale: float = 1
) -> None:
    """A legend below the chart, where it hides nothing. The chart grows to hold it."""
    canvas = axes.get_figure(root=True)
    if not handles or canvas is None:
        return
    labels = short_names(names, _LEGEND_LETTERS - _KEY_LETTERS)
    across = max(1, (_LEGEND_LETTERS + _KEY_LETTERS) // (max(map(len, labels)) + _KEY_LETTERS))
    lines = -(-len(labels) // across)
    canvas.set_figheight(canvas.get_figheight() + lines * _LEGEND_LINE)
    canvas.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=across,
        columnspacing=1,
        markerscale=markerscale,
    )
