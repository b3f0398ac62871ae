"""The kinds of rule. Their fields are plain JSON, and their columns are those of `Cells`."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    """Something that is true of every training row. It says nothing of a blank's value."""


@dataclass(frozen=True)
class Levels(Rule):
    """A column takes only these values, which are sorted."""

    column: int
    values: Sequence[float]


@dataclass(frozen=True)
class OneHot(Rule):
    """Of these columns of 0 and 1, at most one is 1; exactly one, if `is_complete`."""

    columns: Sequence[int]
    is_complete: bool


@dataclass(frozen=True)
class Lookup(Rule):
    """Where `key` is `levels[i]`, `targets[j]` is `values[i][j]`, unless that is None."""

    key: int
    levels: Sequence[float]
    targets: Sequence[int]
    values: Sequence[Sequence[float | None]]


@dataclass(frozen=True)
class Bands(Rule):
    """`target` is `values[i]` where `number` has passed `i` of the edges."""

    number: int
    edges: Sequence[float]
    target: int
    values: Sequence[float]


@dataclass(frozen=True)
class Exclusion(Rule):
    """Two columns never hold any of these pairs of values."""

    columns: Sequence[int]
    pairs: Sequence[Sequence[float]]


@dataclass(frozen=True)
class Order(Rule):
    """`column` minus `earlier[i]` is at least `least[i]`, and at most `most[i]` unless None."""

    column: int
    earlier: Sequence[int]
    least: Sequence[float]
    most: Sequence[float | None]


@dataclass(frozen=True)
class Shares(Rule):
    """These columns, which are never negative, add up to `total`."""

    columns: Sequence[int]
    total: float


@dataclass(frozen=True)
class Formula(Rule):
    """target = constant + sum(source * factor), or constant * prod(source ** factor)."""

    target: int
    sources: Sequence[int]
    factors: Sequence[float]
    constant: float
    is_product: bool
