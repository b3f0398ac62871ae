"""How finely a column's numbers are given, and whether float32 can keep that."""

import numpy as np

from csvae_core.tables.blur import TABLE_REACH, blurred

_MOST_DECIMALS = 6
_CROWDED_SHARE = 0.01  # Fewer crowded values are chance.
_NEEDED_STEPS = 10_000  # Between the quartiles: with so many, what float32 rounds away is noise.


def offset_for(values: np.ndarray, whole: bool) -> float:
    """A whole number to subtract if float32 would run these values together, or else 0."""
    if (values.astype(np.float32) == values).all():
        return 0.0
    distinct = np.unique(values)
    crowded = _crowded(distinct, 0)
    if len(crowded) <= _CROWDED_SHARE * len(distinct):
        return 0.0
    level = np.sum(values < crowded[len(crowded) // 2]) / (len(values) - 1)
    centre = blurred(np.sort(values)[:, None], np.array([level]), TABLE_REACH).round().item()
    spread = np.ptp(np.quantile(distinct, [0.25, 0.75]))
    if not whole and spread > _NEEDED_STEPS * _step(np.array(centre)):
        return 0.0
    return centre if len(_crowded(distinct, centre)) < len(crowded) / 2 else 0.0


def _crowded(distinct: np.ndarray, offset: float) -> np.ndarray:
    """The values that lie within a step of float32 of the one before."""
    return np.asarray(distinct[1:][np.diff(distinct) < _step(distinct[1:] - offset)])


def _step(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.spacing(np.abs(values).astype(np.float32)))


def decimals_of(values: np.ndarray, dtype: str | None) -> int | None:
    """The fewest decimals that spell every value; None if they have many."""
    kept = np.float32 if (dtype or "").lower() == "float32" else np.float64
    for decimals in range(_MOST_DECIMALS + 1):
        # The head settles most columns, at a fraction of the cost.
        if all((part.round(decimals).astype(kept) == part).all() for part in (values[:50], values)):
            return decimals
    return None
