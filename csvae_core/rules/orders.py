"""Finding numbers that are never below another, such as an end and its start."""

import numpy as np

from csvae_core.rules.cells import Cells, is_beyond_chance
from csvae_core.rules.kinds import Order
from csvae_core.tables.blur import COMMON_ROWS, blurred

_MOST_COLUMNS, _SCREENED_ROWS = 500, 200
_MOST_EARLIER = 8  # For each column, the nearest. The farther ones mostly follow from those.


def find_orders(cells: Cells) -> list[Order]:
    """From the least column to the greatest, so that each rule builds on settled ones."""
    columns = np.array(cells.quantities[:_MOST_COLUMNS], int)
    real = cells.values[:, columns] + cells.origins[columns]
    rising = np.argsort(np.nanmean(real, axis=0))
    columns, real = columns[rising], real[:, rising]
    low, high = np.fmin.reduce(real), np.fmax.reduce(real)
    # Equal values that were encoded from different origins may differ by float32's rounding.
    sizes = np.maximum(-cells.low[columns], cells.high[columns])
    errors = np.where(cells.origins.any() & ~cells.whole[columns], np.spacing(sizes), 0)
    screened, tests, rules = real[:: 1 + len(real) // _SCREENED_ROWS], len(columns) ** 2, []
    for place, column in enumerate(columns.tolist()):
        slack = errors + errors[place]
        is_possible = ~(screened > screened[:, [place]] + slack).any(axis=0) & (high > low[place])
        is_possible[place] = False
        found: dict[int, tuple[float, float | None]] = {}
        for other in np.flatnonzero(is_possible)[::-1][: 2 * _MOST_EARLIER]:
            gaps = _gap_limits(real[:, other], real[:, place], slack[other], tests)
            if gaps is not None and len(found) < _MOST_EARLIER:
                shift = float(cells.origins[column] - cells.origins[columns[other]])
                found[int(columns[other])] = (
                    gaps[0] - shift,
                    None if gaps[1] is None else gaps[1] - shift,
                )
        if found:
            least, most = zip(*found.values(), strict=True)
            rules.append(Order(column, list(found), list(least), list(most)))
    return rules


def _gap_limits(
    earlier: np.ndarray, later: np.ndarray, slack: float, tests: int
) -> tuple[float, float | None] | None:
    """The least and greatest of `later - earlier`, as far as chance does not explain them."""
    both = ~np.isnan(later - earlier)
    earlier, later = earlier[both], later[both]
    gaps = np.sort(np.where(np.abs(later - earlier) <= slack, 0, later - earlier))
    if len(gaps) < 2 * COMMON_ROWS or gaps[0] < 0:
        return None
    # A shuffle would break a rule in a Poisson number of rows: in none with chance exp(-mean).
    earlier = np.sort(earlier)
    below = np.sum(1 - earlier.searchsorted(later, "right") / len(gaps))
    above = np.sum(earlier.searchsorted(later - gaps[-1]) / len(gaps))
    if not is_beyond_chance(-below, tests):
        return None
    least, most = blurred(gaps[:, None], np.array([0.0, 1.0]))[:, 0].tolist()
    return least, most if is_beyond_chance(-above, tests) else None
