"""Shapley values of any classifier's log odds, by sampling the order in which columns change.

A walk turns a reference row into the row to be explained, a column at a time, and credits each
column with the step that it makes. It is paired with the walk in the opposite order, which makes it
exact for interactions of two columns. The steps always add up, and a column that changes nothing
gets nothing.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

# From [mixed rows, columns], the row that each cell is from, to probabilities. The reference rows
# are numbered first, and the rows to be explained after them.
Mixer = Callable[[np.ndarray], np.ndarray]

_FEWEST_WALKS = 4
_SURE = 1.0  # A first reason is settled once it leads every other by this many standard errors.
_CELLS_AT_ONCE = 4_000_000
_TINY = float(np.finfo(np.float32).tiny)


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    """Of each class against the rest, [rows, classes]. 1 - p would round a sure row to 0."""
    shares = probabilities.astype(float)
    rest = shares @ (1 - np.eye(shares.shape[1]))
    return np.asarray(np.log(np.maximum(shares, _TINY) / np.maximum(rest, _TINY)))


class SampledShapley:
    """Every row takes the same walks, so that its values depend on no other row of its batch.

    Args:
        mix_reference: a `Mixer` of the reference rows alone.
    """

    def __init__(self, mix_reference: Mixer, references: int, columns: int) -> None:
        self._mix_reference, self._references, self._columns = mix_reference, references, columns
        random = np.random.default_rng(0)
        self._orders = random.permuted(np.tile(np.arange(columns), (references, 1)), axis=1)
        own = np.arange(references)[:, None].repeat(columns, axis=1)
        self.reference_odds = log_odds(mix_reference(own))

    @cached_property
    def _reference_values(self) -> np.ndarray:
        """Rough values of the reference rows themselves, [references, columns, classes].

        A walk's steps are about its end's values less its start's. Adding the start's back takes
        out most of the luck of which reference row was drawn.
        """
        count = self._references
        partners = int(np.clip(160 // self._columns, 3, 16))
        ends = np.tile(np.arange(count), partners)
        starts = (ends + np.repeat(1 + np.arange(partners) ** 2, count)) % count
        odds = self.reference_odds
        orders = self._orders[(ends + 3 * starts) % count]
        steps = self._steps(self._mix_reference, starts, ends, orders, odds[ends], None)
        differences = np.eye(count)[ends] - np.eye(count)[starts]
        return np.asarray(np.tensordot(np.linalg.pinv(differences, rcond=1e-8), steps, 1))

    def values(self, mix: Mixer, odds: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """[rows, columns], for rows with these log odds of their own label."""
        shape = (len(labels), self._columns)
        sums, squares, walks = np.zeros(shape), np.zeros(shape), np.zeros((len(labels), 1))
        rows, done = np.arange(len(labels)), 0
        while len(rows) and done < self._references:
            new = np.arange(done, min(self._references, max(_FEWEST_WALKS, 2 * done)))
            ends, starts = rows.repeat(len(new)), np.tile(new, len(rows))
            walk = (starts, self._references + ends, self._orders[starts], odds[ends, None])
            steps = self._steps(mix, *walk, labels[ends])[..., 0]
            steps += self._reference_values[starts, :, labels[ends]]
            steps = steps.reshape(len(rows), len(new), -1)
            done += len(new)
            sums[rows] += steps.sum(axis=1)
            squares[rows] += np.square(steps).sum(axis=1)
            walks[rows] = done
            rows = rows[~_is_settled(sums[rows] / done, squares[rows] / done, done)]
        return sums / np.maximum(walks, 1)

    def _steps(
        self,
        mix: Mixer,
        starts: np.ndarray,
        ends: np.ndarray,
        orders: np.ndarray,
        end_odds: np.ndarray,
        labels: np.ndarray | None,
    ) -> np.ndarray:
        """The mean steps of both directions, [walks, columns, classes or the one of `labels`]."""
        columns, parts = self._columns, []
        size = max(1, _CELLS_AT_ONCE // (2 * columns**2))
        for part in (slice(first, first + size) for first in range(0, len(ends), size)):
            order, start, end = orders[part], starts[part], ends[part]
            # [walks, direction, stops between start and end, columns]
            has_changed = order[:, None] < np.arange(1, columns)[:, None]
            is_end = np.stack([has_changed, ~has_changed[:, ::-1]], axis=1)
            sources = np.where(is_end, end[:, None, None, None], start[:, None, None, None])
            first = self.reference_odds[start]
            between = np.empty((0, first.shape[1]))
            if columns > 1:
                between = log_odds(mix(sources.reshape(-1, columns)))
            between = between.reshape(len(end), 2, columns - 1, first.shape[1])
            if labels is not None:
                first = np.take_along_axis(first, labels[part, None], axis=1)
                between = np.take_along_axis(between, labels[part, None, None, None], axis=3)
            first, last = (own[:, None, None].repeat(2, axis=1) for own in (first, end_odds[part]))
            steps = np.diff(np.concatenate([first, between, last], axis=2), axis=2)
            by_place = (steps[:, 0] + steps[:, 1, ::-1]) / 2
            parts.append(np.take_along_axis(by_place, order[..., None], axis=1))
        return np.concatenate(parts)


def _is_settled(means: np.ndarray, squares: np.ndarray, walks: int) -> np.ndarray:
    """Whether it is clear which value is the greatest, and which the greatest in size."""
    variances = np.maximum(squares - means**2, 0) / max(1, walks - 1)
    is_settled, rows = np.ones(len(means), bool), np.arange(len(means))
    for values in (means, np.abs(means)):
        best = values.argmax(axis=1)
        leads = values[rows, best, None] - values
        is_clear = leads >= _SURE * np.sqrt(variances + variances[rows, best, None])
        is_clear[rows, best] = True
        is_settled &= is_clear.all(axis=1)
    return is_settled
