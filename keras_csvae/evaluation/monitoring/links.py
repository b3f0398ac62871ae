"""Faults that leave each column's histogram as it was, but not how the columns go together."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from keras_csvae.evaluation.monitoring.columns import Comparison
from keras_csvae.evaluation.monitoring.faults import DETACHED, Fault, swap_of, swapped_back
from keras_csvae.evaluation.monitoring.shifts import CHECK_CHANCE, is_beyond, surprise_of
from keras_csvae.models.profile import Profile
from keras_csvae.models.relations import Link, Numbers

_JUDGED_ROWS, _FEWEST_ROWS, _TRIED_SWAPS = 5000, 30, 8
# Shares of training's agreement. A swap makes it -1, and rows that are out of step 0.
_REVERSED, _LOST = -0.5, 0.25


class Links:
    """A profile's relations, applied to a batch.

    Args:
        profile: for training's own mix of classes, by which the ranks were learned.
    """

    def __init__(self, profile: Profile, comparisons: Mapping[str, Comparison]) -> None:
        self._profile, self._relations = profile, profile.relations
        # A policy may since have stopped naming a column.
        is_whole = set(profile.relations.names) <= set(comparisons)
        self._columns = [comparisons[name] for name in profile.relations.names if is_whole]

    def faults(self, explained: Collection[str], *, is_same_mix: bool) -> Iterator[Fault]:
        """
        Args:
            explained: the columns whose faults are known.
            is_same_mix: whether the classes are expected in training's shares.
        """
        if not self._relations.links or not self._columns:
            return
        if (size := len(self._columns[0].rows)) < _FEWEST_ROWS:
            return
        rows = np.random.default_rng(0).permutation(size)[:_JUDGED_ROWS]
        moved = {own.column.name for own in self._columns if own.has_moved}
        if swap := self._swap(rows, moved, explained, is_same_mix):
            yield swap
        elif is_same_mix and not moved and not explained:  # Another population has other links.
            numbers = self._numbers(self._columns, rows)
            for link in self._relations.links:
                if len(link.places) == 1 and self._is_below(link, numbers, _LOST, link.agreement):
                    name = self._relations.names[link.places[0]]
                    sentence = (
                        f"Column {name!r} has its usual values, but they no longer go with the "
                        "other columns', as after a wrong join or sort."
                    )
                    yield Fault(DETACHED, sentence, {name: None})

    def _swap(
        self, rows: np.ndarray, moved: set[str], explained: Collection[str], is_same_mix: bool
    ) -> Fault | None:
        numbers, suspects = self._numbers(self._columns, rows, explained), []
        for link in self._relations.links:
            names = {self._relations.names[place] for place in link.places}
            # Once more has changed, a weaker link proves nothing: it must be the wrong way round.
            least = link.agreement if is_same_mix and moved <= names else 0
            is_open = len(names) == 2 and names.isdisjoint(explained)
            if is_open and self._is_below(link, numbers, _REVERSED, least):
                suspects.append(link)
        best, misfit = None, self._misfit(numbers) / 2
        for link in sorted(suspects, key=lambda own: -self._fall(own, numbers, 0))[:_TRIED_SWAPS]:
            first, second = link.places
            if undone := swapped_back(self._columns[first], self._columns[second]):
                columns = list(self._columns)
                columns[first], columns[second] = undone
                if (left := self._misfit(self._numbers(columns, rows, explained))) < misfit:
                    best, misfit = swap_of(*undone), left
        return best

    def _numbers(
        self, columns: list[Comparison], rows: np.ndarray | slice, muted: Collection[str] = ()
    ) -> Numbers:
        numbers = self._profile.numbers([(own.column, own.rows[rows]) for own in columns])
        numbers.ranks[:, [own.column.name in muted for own in columns]] = 0
        return numbers

    def _fall(self, link: Link, numbers: Numbers, level: float) -> float:
        """How far the agreement is below a level, as a z-score."""
        agreements = link.agreements(numbers)
        variance = max(link.variance, agreements.var(), 1e-12)
        error = np.sqrt(variance * (1 / len(agreements) + 1 / self._relations.rows))
        return float((level - agreements.mean()) / error)

    def _is_below(self, link: Link, numbers: Numbers, share: float, level: float) -> bool:
        if link.agreements(numbers).mean() >= share * link.agreement:
            return False
        surprise = surprise_of(self._fall(link, numbers, level), len(self._relations.links))
        return is_beyond(surprise, CHECK_CHANCE)

    def _misfit(self, numbers: Numbers) -> float:
        """The chi-square of all the links, less what chance alone would give."""
        links = self._relations.links
        return sum(self._fall(link, numbers, link.agreement) ** 2 - 1 for link in links)

    def likely_order(
        self, name: str, moved: Collection[str], random: np.random.Generator
    ) -> np.ndarray | None:
        """A draw of each row's rank in a column, given the sound ones. None if they do not tell."""
        for link in self._relations.links if self._columns else ():
            if [self._relations.names[place] for place in link.places] == [name]:
                guess = link.guess(self._numbers(self._columns, slice(None), moved))
                spread = np.sqrt(max(1 / 3 - guess.var(), 1e-3))  # Ranks have a variance of 1/3.
                return np.asarray(random.normal(guess, spread))
        return None
