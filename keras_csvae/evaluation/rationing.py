"""A policy's capacities on test rows, which may have weights or be only part of their batch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from csvae_core.capacity import count_places, ration

_PRICE_ROUNDS = 30


class Batch(NamedTuple):
    """Test rows that share a capacity.

    Attributes:
        rows: their positions among all the test rows.
        coverage: the share of the batch's rows that they are, and so of its places that they get.
    """

    rows: np.ndarray
    coverage: float


def find_batches(groups: np.ndarray, rows: np.ndarray, repeats: np.ndarray) -> list[Batch]:
    """One for each group in each repeat.

    Args:
        groups: a key for each row of the table.
        rows: each test row's position in the table.
    """
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    # In the table's order, since that settles ties when the model is in use.
    order = np.argsort(rows, kind="stable")
    keys = pd.Series(repeats * len(sizes) + codes[rows]).iloc[order]
    members = [order[places] for places in keys.groupby(keys.to_numpy()).indices.values()]
    return [Batch(own, len(own) / sizes[codes[rows[own[0]]]]) for own in members]


def ration_batches(
    expected: np.ndarray,
    weights: np.ndarray,
    batches: Sequence[Batch],
    limits: Mapping[int, float],
    fill: bool,
) -> np.ndarray:
    """Each row's answer. A row takes a place for each case that its weight stands for."""
    chosen, limited = expected.argmin(axis=1), np.array(list(limits))
    weights = weights / min(1.0, weights.mean())  # Weights that small are shares, not counts.
    is_weighted, random = not np.allclose(weights, 1), np.random.default_rng(0)
    owed = np.zeros(len(limited))  # Parts of a place, which wait for a later batch.
    for rows, coverage in batches:
        cases = weights[rows].sum()
        owed += [coverage * count_places(n, round(cases / coverage)) for n in limits.values()]
        places = np.floor(owed + 1e-9).astype(int)
        owed -= places
        wanted = np.bincount(chosen[rows], weights[rows], expected.shape[1])[limited]
        if fill:
            places = np.diff(np.minimum(places.cumsum(), round(cases)), prepend=0)
        elif (wanted <= places + 1e-9).all():
            continue
        if is_weighted:
            room = dict(zip(limited.tolist(), places.tolist(), strict=True))
            chosen[rows] = _ration_by_weight(expected[rows], weights[rows], room, fill, random)
        else:
            chosen[rows] = ration(expected[rows], limited, places, fill)
    return np.asarray(chosen)


def _ration_by_weight(
    expected: np.ndarray,
    weights: np.ndarray,
    room: Mapping[int, int],
    fill: bool,
    random: np.random.Generator,
) -> np.ndarray:
    """Each limited answer in turn goes to the rows that gain most from it, until it is full."""
    priced = expected + _place_prices(expected, weights, room, fill)
    chosen = np.full(len(expected), -1)
    for answer, places in room.items():
        priced[:, answer] = np.inf
        gains = priced.min(axis=1) - expected[:, answer]
        queue = np.argsort(-gains, kind="stable")
        queue = queue[(chosen[queue] < 0) & (fill | (gains[queue] > 0))]
        # The last row's chance is the part of it that fits. Any fixed rule would favour the light
        # or the heavy rows, and under a prevalence a row's weight tells its class.
        taken = weights[queue].cumsum() - random.random() * weights[queue] <= places
        chosen[queue[taken]] = answer
    return np.where(chosen < 0, priced.argmin(axis=1), chosen)


def _place_prices(
    expected: np.ndarray, weights: np.ndarray, room: Mapping[int, int], fill: bool
) -> np.ndarray:
    """A surcharge on each answer at which its demand meets its places: dual coordinate ascent."""
    prices = np.zeros(expected.shape[1])
    for _ in range(_PRICE_ROUNDS if len(room) > 1 else 0):
        before = prices.copy()
        for answer, places in room.items():
            gains = np.delete(expected + prices, answer, axis=1).min(axis=1) - expected[:, answer]
            queue = np.argsort(-gains)
            first_left_out = np.searchsorted(weights[queue].cumsum(), places, side="right")
            price = gains[queue[min(int(first_left_out), len(queue) - 1)]]
            prices[answer] = price if fill else max(price, 0)
        if np.allclose(prices, before):
            break
    return prices
