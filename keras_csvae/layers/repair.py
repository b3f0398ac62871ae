"""Making generated rows keep the rules of `csvae_core.rules`, in operations that export.

Conditions are held as floats of 0 and 1, since runtimes cannot select among booleans.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, singledispatch

import numpy as np
import pandas as pd
from keras import ops

from csvae_core.columns.categories import BLANK
from csvae_core.columns.numbers import LARGEST, Number, Numeric
from csvae_core.columns.times import Timed
from csvae_core.rules.kinds import (
    Bands,
    Exclusion,
    Formula,
    Levels,
    Lookup,
    OneHot,
    Order,
    Rule,
    Shares,
)
from csvae_core.schema import Schema
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.clock import Clock

Changes = Mapping[int, Tensor]
_ROUNDING = 1e-6  # Of a column's greatest size: what float32 may leave of a kept rule.
_BRANCHES = 32  # Of the tree in which a value is looked for among many.


class Draft:
    """Generated rows, laid out as `Cells`. A blank cell too has a value, in case it is filled.

    Args:
        cells: [members, rows, columns].
        odds: for some indicator columns, each one's chance of being 1, and one uniform draw.
        clocks: for the date columns, by which one that is moved keeps its hour and weekday.
    """

    def __init__(
        self,
        cells: Tensor,
        schema: Schema,
        odds: Callable[[Sequence[int]], tuple[Tensor, Tensor]],
        clocks: Mapping[int, Clock],
    ) -> None:
        self.clocks = clocks
        self.odds, self._cells, self._changes = odds, cells, dict[int, Tensor]()
        self._column = cache(lambda column: cells[..., column : column + 1])
        self._ones = ops.ones_like(self._column(0))
        self._gappy = {n for n, column in enumerate(schema.used) if column.blank_rate}
        self.numbers, self._used = len(schema.numeric), len(schema.used)
        self.whole = [column.whole for column in schema.numeric]
        self.low, self.high = schema.ranges()
        self.grids = [_grid(column) for column in schema.numeric]

    def __getitem__(self, column: int) -> Tensor:
        """One column, [members, rows, 1]."""
        return self._changes[column] if column in self._changes else self._column(column)

    def take(self, columns: Sequence[int]) -> Tensor:
        width, changed = self._cells.shape[-1], [c for c in columns if c in self._changes]
        if not changed:
            return ops.take(self._cells, _indices(columns), axis=-1)
        if len(columns) < width:
            return ops.concatenate([self[column] for column in columns], axis=-1)
        places = {column: width + place for place, column in enumerate(changed)}
        both = ops.concatenate([self._cells, *(self[column] for column in changed)], axis=-1)
        return ops.take(both, _indices([places.get(c, c) for c in columns]), axis=-1)

    def filled(self, *columns: int) -> Tensor:
        """1 where none of these columns is blank."""
        flags = [column + self._used for column in columns if column in self._gappy]
        if not flags:
            return self._ones
        return 1 - ops.max(self.take(flags), axis=-1, keepdims=True)

    def each_filled(self, columns: Sequence[int]) -> Tensor:
        if self._gappy.isdisjoint(columns):
            return self._ones
        return ops.concatenate([self.filled(column) for column in columns], axis=-1)

    def repair(self, rules: Sequence[Rule]) -> Tensor:
        """Repair by each rule in turn. Returns how many each row still breaks, [members, rows]."""
        for rule in rules:
            self._changes.update(repaired(rule, self))
        numbers = self.take(range(2 * self._used))[..., : self.numbers]
        slack = _ROUNDING * np.maximum(np.abs(self.low), np.abs(self.high))
        inside = _number((numbers >= self.low - slack) & (numbers <= self.high + slack))
        faults = ops.concatenate([1 - inside, *(broken(rule, self) for rule in rules)], axis=-1)
        return ops.sum(_number(faults > 0), axis=-1)

    def rounded(self, column: int, values: Tensor | None = None) -> Tensor:
        """A column, or other values for it, rounded as decoding will round them."""
        values = self[column] if values is None else values
        grid = self.grids[column] if column < self.numbers else None
        if grid is None:
            return values
        steps = ops.floor(values * grid + 0.5)
        # This is `grid`. XLA would multiply by a constant's reciprocal, and miss a level by a bit.
        return steps / ops.maximum(ops.minimum(steps, 0.0), grid)

    def slack(self, column: int) -> float:
        size = max(-self.low[column], self.high[column]) if column < self.numbers else 0
        return float(_ROUNDING * size)

    def differs(self, column: int, values: Tensor) -> Tensor:
        return (ops.abs(values - self[column]) - self.slack(column)) * self.filled(column)

    def encoded(self) -> tuple[Tensor, Tensor]:
        """The numbers, with NaN for blank, and the codes."""
        cells, numbers = self.take(range(2 * self._used)), self.numbers
        values, is_blank = cells[..., : self._used], cells[..., self._used :] > 0.5
        numeric = ops.minimum(ops.maximum(values[..., :numbers], self.low), self.high)
        codes = ops.where(is_blank[..., numbers:], float(BLANK), values[..., numbers:])
        return ops.where(is_blank[..., :numbers], np.nan, numeric), ops.cast(codes, "int32")


def _grid(column: Numeric) -> float | None:
    """How many steps a column's values take to a unit, if they come in steps."""
    if column.whole:
        return 1.0
    if isinstance(column, Timed):
        return float(pd.Timedelta(days=1) / pd.Timedelta(1, column.step))
    if isinstance(column, Number) and column.decimals is not None:
        return 10.0**column.decimals
    return None


@singledispatch
def repaired(rule: Rule, draft: Draft) -> Changes:
    """The columns as they must be for the rule to hold. Some rules can only be checked."""
    return {}


@singledispatch
def broken(rule: Rule, draft: Draft) -> Tensor:
    """Above 0 where the rule does not hold, [members, rows, any]: where a repair would act."""
    changes = repaired(rule, draft).items()
    return ops.concatenate([draft.differs(*change) for change in changes], axis=-1)


@repaired.register
def _nearest_level(rule: Levels, draft: Draft) -> Changes:
    if rule.column >= draft.numbers:  # No category is nearer than another.
        return {}
    values = _floats(rule.values)
    return {rule.column: _step(draft[rule.column], (values[1:] + values[:-1]) / 2, values)}


@broken.register
def _has_no_level(rule: Levels, draft: Draft) -> Tensor:
    is_missing = ops.equal(_entry(draft[rule.column], _floats(rule.values)), 0)
    return _number(is_missing) * draft.filled(rule.column)


@repaired.register
def _one_drawn(rule: OneHot, draft: Draft) -> Changes:
    chances, uniform = draft.odds(rule.columns)
    running = ops.cumsum(chances, axis=-1)
    total = running[..., -1:] if rule.is_complete else ops.maximum(running[..., -1:], 1.0)
    drawn = _total(_number(running < uniform * total))
    return _split(rule.columns, _number(ops.equal(drawn, _floats(range(len(rule.columns))))))


@broken.register
def _is_not_one_hot(rule: OneHot, draft: Draft) -> Tensor:
    excess = _total(draft.take(rule.columns)) - 1
    return (ops.abs(excess) if rule.is_complete else excess) * draft.filled(*rule.columns)


@repaired.register
def _looked_up(rule: Lookup, draft: Draft) -> Changes:
    return _split(rule.targets, _look_up(rule, draft, draft.take(rule.targets)))


@broken.register
def _is_not_as_listed(rule: Lookup, draft: Draft) -> Tensor:
    cells = draft.take(rule.targets)
    return ops.abs(_look_up(rule, draft, cells) - cells) * draft.each_filled(rule.targets)


def _look_up(rule: Lookup, draft: Draft, cells: Tensor) -> Tensor:
    table = _floats([[None] * len(rule.targets), *rule.values])  # First, for any other key.
    entry = _entry(draft.rounded(rule.key), _floats(rule.levels))
    entry = (entry * ops.cast(draft.filled(rule.key), "int32"))[..., 0]
    is_listed = ops.take(_floats(~np.isnan(table)), entry, axis=0) > 0
    listed = ops.take(np.nan_to_num(table), entry, axis=0)
    return ops.where(is_listed, listed, cells)


@repaired.register
def _banded(rule: Bands, draft: Draft) -> Changes:
    band = _step(draft.rounded(rule.number), _floats(rule.edges), _floats(rule.values))
    return {rule.target: ops.where(draft.filled(rule.number) > 0, band, draft[rule.target])}


@broken.register
def _is_excluded(rule: Exclusion, draft: Draft) -> Tensor:
    first, second = (
        ops.equal(draft[column], values)
        for column, values in zip(rule.columns, _floats(rule.pairs).T, strict=True)
    )
    return _total(_number(first & second)) * draft.filled(*rule.columns)


@repaired.register
def _folded(rule: Order, draft: Draft) -> Changes:
    """A value out of bounds is reflected between them, where clipping would heap up on one."""
    column = rule.column
    lower, upper = _bounds(rule, draft)
    value, width = draft[column], ops.maximum(upper - lower, 0.0)
    distance, period = ops.abs(value - lower), 2 * width
    distance -= period * ops.floor(distance / ops.where(width > 0, period, 1.0))
    folded = lower + ops.maximum(width - ops.abs(distance - width), 0.0)
    if column in draft.clocks:
        folded = draft.clocks[column].moved(folded, lower, upper)
    return {column: ops.where((value >= lower) & (value <= upper), value, folded)}


@broken.register
def _is_out_of_bounds(rule: Order, draft: Draft) -> Tensor:
    gaps, most = draft[rule.column] - draft.take(rule.earlier), _floats(rule.most)
    excess = ops.maximum(_floats(rule.least) - gaps, gaps - np.nan_to_num(most, nan=LARGEST))
    filled = draft.each_filled(rule.earlier) * draft.filled(rule.column)
    return (excess - draft.slack(rule.column)) * filled


def _bounds(rule: Order, draft: Draft) -> tuple[Tensor, Tensor]:
    earlier, is_filled = draft.take(rule.earlier), draft.each_filled(rule.earlier) > 0
    least, most = float(draft.low[rule.column]), float(draft.high[rule.column])
    lower = ops.where(is_filled, earlier + _floats(rule.least), least)
    upper = ops.where(is_filled, earlier + np.nan_to_num(_floats(rule.most), nan=LARGEST), most)
    lower = ops.maximum(ops.max(lower, axis=-1, keepdims=True), least)
    upper = ops.minimum(ops.min(upper, axis=-1, keepdims=True), most)
    return (ops.ceil(lower), ops.floor(upper)) if draft.whole[rule.column] else (lower, upper)


@repaired.register
def _rescaled(rule: Shares, draft: Draft) -> Changes:
    parts = draft.take(rule.columns)
    shares = parts * (rule.total / ops.maximum(_total(parts), 1e-20))
    grids = [draft.grids[column] or np.inf for column in rule.columns]
    is_coarse = np.array(grids) < max(grids)
    if is_coarse.any():  # The finest parts share what the others leave.
        fixed = ops.concatenate([draft.rounded(column) for column in rule.columns], axis=-1)
        left = rule.total - _total(fixed * _floats(is_coarse))
        fine = parts * _floats(~is_coarse)
        shares = ops.where(is_coarse, fixed, fine * left / ops.maximum(_total(fine), 1e-20))
    if np.isfinite(max(grids)):  # Rounding the running sum keeps the total.
        running = draft.rounded(rule.columns[grids.index(max(grids))], ops.cumsum(shares, axis=-1))
        shares = running - ops.concatenate([0 * running[..., :1], running[..., :-1]], axis=-1)
    return _split(rule.columns, ops.where(draft.filled(*rule.columns) > 0, shares, parts))


@broken.register
def _misses_total(rule: Shares, draft: Draft) -> Tensor:
    error = ops.abs(_total(draft.take(rule.columns)) - rule.total)
    return _number(error > 10 * _ROUNDING * rule.total) * draft.filled(*rule.columns)


@repaired.register
def _computed(rule: Formula, draft: Draft) -> Changes:
    sources = [draft.rounded(source) for source in rule.sources]
    if rule.is_product:
        value = rule.constant
        for source, factor in zip(sources, rule.factors, strict=True):
            # A division by zero must end out of range, not as a NaN.
            base = ops.maximum(source, 0.0 if factor > 0 else 1e-9)
            value = value * ops.power(base, factor)
    else:
        value = _total(ops.concatenate(sources, axis=-1) * _floats(rule.factors)) + rule.constant
    value = draft.rounded(rule.target, value)
    value = ops.where(draft.filled(*rule.sources) > 0, value, draft[rule.target])
    return {**dict(zip(rule.sources, sources, strict=True)), rule.target: value}


def _step(x: Tensor, edges: np.ndarray, values: np.ndarray) -> Tensor:
    return ops.take(values, _rank(x, edges))


def _rank(x: Tensor, edges: np.ndarray) -> Tensor:
    """How many of the sorted edges lie below `x`. Runtimes have no `searchsorted`."""
    if len(edges) <= _BRANCHES:
        return ops.cast(_total(_number(x > edges)), "int32")
    padding = _BRANCHES - len(edges) % _BRANCHES
    blocks = np.pad(edges, (0, padding), constant_values=LARGEST).reshape(-1, _BRANCHES)
    block = _rank(x, blocks[:-1, -1])
    inside = _total(_number(x > ops.take(blocks, block[..., 0], axis=0)))
    return block * _BRANCHES + ops.cast(inside, "int32")


def _entry(x: Tensor, levels: np.ndarray) -> Tensor:
    """Which of the sorted levels `x` is, counted from 1; or 0."""
    place = _rank(x, levels[:-1])
    return (place + 1) * ops.cast(ops.equal(ops.take(levels, place), x), "int32")


def _split(columns: Sequence[int], cells: Tensor) -> Changes:
    return dict(zip(columns, ops.split(cells, len(columns), axis=-1), strict=True))


def _total(x: Tensor) -> Tensor:
    return ops.sum(x, axis=-1, keepdims=True)


def _number(condition: Tensor) -> Tensor:
    return ops.cast(condition, "float32")


def _floats(values: object) -> np.ndarray:
    return np.array(values, np.float32)


def _indices(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.int32)
