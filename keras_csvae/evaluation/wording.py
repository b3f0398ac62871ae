"""Figures as a reader sees them, in text and on pages."""

import math
from collections.abc import Callable

import numpy as np

_NO_FIGURE = "\N{EN DASH}"


def figure_text(value: object) -> str:
    """Four significant digits, and every digit from 1,000 up. Text stays as it is."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.number):
        return _NO_FIGURE if value is None else str(value)
    number = float(value) + 0.0  # Adding 0 turns -0.0 into 0.0.
    if math.isnan(number):
        return _NO_FIGURE
    return f"{number:,.0f}" if 999.95 <= abs(number) < 1e15 else f"{number:.4g}"


def percent_text(share: float) -> str:
    return _NO_FIGURE if math.isnan(share) else f"{share:z.1%}"


def range_text(low: float, high: float, spell: Callable[[float], str] = figure_text) -> str:
    return "" if math.isnan(low) else f"{spell(low)} to {spell(high)}"
