"""Finding what a category, a blank or a much-used number says for certain of other columns."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from csvae_core.rules.cells import Cells, is_beyond_chance
from csvae_core.rules.kinds import Bands, Exclusion, Formula, Levels, Lookup, OneHot
from csvae_core.tables.blur import COMMON_ROWS, power_of_ten_below

_MOST_LEVELS, _MOST_BANDS, _MOST_PAIRED, _MOST_PAIRS = 1000, 30, 30, 200
_MOST_PAIRED_LEVELS = 100  # Of a column, the commonest. The others would seldom meet anyway.
_NEARLY_ALL = 0.99  # Of the rows.
_SEARCHED_CELLS = 100_000_000  # Each key may take a pass over the table.
_MOST_TARGETS = 400  # Of all lookups together, since each slows generation a little.


class _Groups:
    """The rows of each value of a key column, and the range of other columns within them."""

    def __init__(self, cells: Cells, key: int) -> None:
        self.cells, self.key = cells, key
        levels, counts = cells.levels[key]
        self._rows = np.argsort(cells.values[:, key])[: counts.sum()]
        self._starts = np.cumsum(counts) - counts
        self.levels, self.counts = levels, counts
        # The schema holds only categories that may be named, however few a sample has of one.
        self.is_named = (counts >= COMMON_ROWS) | cells.is_text(key)

    def glance(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest of a few rows of each named level, [levels, columns]."""
        starts, counts = self._starts[self.is_named, None], self.counts[self.is_named, None]
        rows = self._rows[starts + np.arange(COMMON_ROWS) * counts // COMMON_ROWS]
        values = self.cells.values[rows[..., None], columns]
        return np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)

    def ranges(self, column: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each level: a column's least value, its greatest, and how many are not blank."""
        values, starts = self.cells.values[:, column][self._rows], self._starts
        filled = np.add.reduceat(~np.isnan(values), starts, dtype=int)
        return np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts), filled

    def rows_holding(self, column: int, values: np.ndarray) -> np.ndarray:
        """As `Cells.rows_holding`, but among the rows that have a key."""
        if len(self._rows) == len(self.cells):
            return self.cells.rows_holding(column, values)
        ordered = np.sort(self.cells.values[:, column][self._rows])
        return np.asarray(ordered.searchsorted(values, "right") - ordered.searchsorted(values))


def find_lookups(
    cells: Cells, one_hots: Sequence[OneHot]
) -> tuple[list[Levels], list[Bands], list[Lookup]]:
    """Lookups come finest key first, so that a town sets its region before that sets the tax."""
    keys = [k for k, (_, n) in cells.levels.items() if n.max() >= COMMON_ROWS or cells.is_text(k)]
    keys.sort(key=lambda key: (not cells.holds_codes(key), len(cells.levels[key][0])))
    keys = keys[: _SEARCHED_CELLS // max(1, len(cells) * len(cells.varied))]
    groups = [_Groups(cells, key) for key in keys]
    groups = [g for g in groups if cells.holds_codes(g.key) or g.is_named.sum() <= _MOST_LEVELS]
    groups.sort(key=lambda g: (-g.is_named.sum(), not cells.holds_codes(g.key), g.counts.min()))
    bands = [rule for group in groups if (rule := _bands(group))]
    known = {(rule.number, rule.target) for rule in bands}
    known |= {pair for rule in one_hots for pair in itertools.permutations(rule.columns, 2)}
    levels = {rule.column: rule for rule in _common_levels(cells)}
    lookups: list[Lookup] = []
    for group in groups:
        if sum(len(rule.targets) for rule in lookups) >= _MOST_TARGETS:
            break
        found, determined, is_safe = _entries(group, known)
        # What a determined column determines, the key has determined already.
        known |= set(itertools.product(determined, [group.key, *determined]))
        if found:
            table = np.column_stack(list(found.values()))
            used = ~np.isnan(table).all(axis=1)
            values = np.where(np.isnan(table), None, table)[used].tolist()  # type: ignore[call-overload]
            lookups.append(Lookup(group.key, group.levels[used].tolist(), list(found), values))
        others = np.arange(len(is_safe)) != group.counts.argmax()
        covers = group.counts[is_safe & others].sum() >= group.counts[others].sum() / 2
        if determined and covers and (group.key < cells.numbers or not is_safe.all()):
            levels[group.key] = Levels(group.key, group.levels[is_safe].tolist())
    return list(levels.values()), bands, lookups


def _entries(
    group: _Groups, known: set[tuple[int, int]]
) -> tuple[dict[int, np.ndarray], list[int], np.ndarray]:
    """What a key says of other columns.

    Returns:
        Each target's value at each level, or NaN; the targets that the key determines outright;
        and the levels at which all of those have a value that may be named.
    """
    cells, found, determined, is_safe = group.cells, {}, [], group.is_named.copy()
    pairs = len(cells.varied) ** 2
    glanced = np.equal(*group.glance(cells.varied)).any(axis=0)
    for target in cells.varied[glanced].tolist():
        if target == group.key or (group.key, target) in known:
            continue
        low, high, filled = group.ranges(target)
        is_fixed = low == high
        holding = np.maximum(1, group.rows_holding(target, low))
        # The first row of a level could have had any value; the rest had to match it.
        log_chances = np.where(is_fixed, (filled - 1) * np.log(holding / filled.sum()), 0)
        is_named = group.is_named & ((holding >= COMMON_ROWS) | (target >= cells.numbers))
        if (is_fixed | (filled == 0)).all() and is_beyond_chance(log_chances.sum(), pairs):
            determined.append(target)
            if cells.is_text(group.key) and np.array_equal(filled, group.counts):
                is_named = group.is_named  # A sample may have few of a code's five rows.
            is_safe &= is_named | (filled == 0)
        else:
            is_fixed &= is_beyond_chance(log_chances, pairs * group.is_named.sum())
        if (is_fixed & is_named).any():
            found[target] = np.where(is_fixed & is_named, low, np.nan)
    return found, determined, is_safe


def is_looked_up(formula: Formula, lookups: Sequence[Lookup], cells: Cells) -> bool:
    """Whether one key gives all of a formula's columns, in nearly every row."""
    columns = {formula.target, *formula.sources}
    for rule in lookups:
        if columns <= {rule.key, *rule.targets}:
            table = np.array(rule.values, float)[:, np.isin(rule.targets, list(columns))]
            levels = np.array(rule.levels)[~np.isnan(table).any(axis=1)]
            if np.isin(cells.values[:, rule.key], levels).mean() >= _NEARLY_ALL:
                return True
    return False


def _bands(group: _Groups) -> Bands | None:
    """The first number, if any, of which the key is a binning."""
    cells, levels = group.cells, len(group.levels)
    if levels > _MOST_BANDS or not group.is_named.all():
        return None
    numbers = np.array([c for c in cells.quantities if len(cells.levels[c][0]) > levels], int)
    low, high = (np.sort(end, axis=0) for end in group.glance(numbers))
    for number in numbers[~(low[1:] <= high[:-1]).any(axis=0)].tolist():
        low, high, filled = group.ranges(number)
        rising = np.argsort(low)
        ends, starts = high[rising][:-1].astype(float), low[rising][1:].astype(float)
        if filled.min() < COMMON_ROWS or (starts <= ends).any() or (low == high).all():
            continue
        gammaln = scipy.special.gammaln  # Loaded only now: most commands never need it.
        arrangements = gammaln(filled.sum() + 1) - gammaln(filled + 1).sum()
        if is_beyond_chance(gammaln(levels + 1) - arrangements, len(cells.varied) ** 2):
            steps = power_of_ten_below((starts - ends) / 2)
            edges = np.round((starts + ends) / 2 / steps) * steps
            return Bands(number, edges.tolist(), group.key, group.levels[rising].tolist())
    return None


def _common_levels(cells: Cells) -> Iterator[Levels]:
    """Numbers such as 12, 36 and 60, with none between, where rounding would not see to that."""
    for column, (values, counts) in cells.levels.items():
        are_few = counts.min() >= COMMON_ROWS and len(values) <= _MOST_LEVELS
        if column >= cells.numbers or not are_few:
            continue
        if not cells.whole[column] or np.ptp(values) >= len(values):
            yield Levels(column, values.tolist())


def find_exclusions(cells: Cells, lookups: Sequence[Lookup]) -> Iterator[Exclusion]:
    """Pairs of values that never meet, where neither leaves the other only one value."""
    columns = [c for c, (v, _) in cells.levels.items() if cells.is_text(c) or 2 < len(v) <= 10]
    columns = sorted(columns, key=lambda column: not cells.is_text(column))[:_MOST_PAIRED]
    paired, places = {}, {}
    for column in columns:
        levels, counts = cells.levels[column]
        paired[column] = np.sort(levels[np.argsort(-counts, kind="stable")[:_MOST_PAIRED_LEVELS]])
        values = cells.values[:, column]
        known = np.where(np.isin(values, paired[column]), values, np.nan)
        places[column] = paired[column].searchsorted(known)
    fixed = {
        (rule.key, level, target)
        for rule in lookups
        for level, values in zip(rule.levels, rule.values, strict=True)
        for target, value in zip(rule.targets, values, strict=True)
        if value is not None and target in places
    }
    for first, second in itertools.combinations(columns, 2):
        levels, other_levels = paired[first], paired[second]
        shape = (len(levels) + 1, len(other_levels) + 1)  # A NaN sorts to the extra place.
        both = np.bincount(places[first] * shape[1] + places[second], minlength=shape[0] * shape[1])
        both = both.reshape(shape)[:-1, :-1]
        expected = np.outer(both.sum(axis=1), both.sum(axis=0)) / max(1, both.sum())
        never = (both == 0) & is_beyond_chance(-expected, both.size * len(columns) ** 2)
        pairs = [
            [a, b]
            for a, b in ((float(levels[i]), float(other_levels[j])) for i, j in np.argwhere(never))
            if (first, a, second) not in fixed and (second, b, first) not in fixed
        ]
        if pairs:
            yield Exclusion([first, second], pairs[:_MOST_PAIRS])
