"""Finding sums, products and one-hot groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from csvae_core.rules.cells import Cells, is_beyond_chance
from csvae_core.rules.kinds import Formula, OneHot, Shares
from csvae_core.tables.blur import COMMON_ROWS

_MOST_COLUMNS, _FITTED_ROWS, _MOST_RELATIONS = 500, 3000, 100
# What rounding in the table may leave unexplained, as shares of a column's spread.
_USUAL_ERROR, _GREATEST_ERROR = 2e-3, 2e-2
_HALF_STEP, _FLOAT_ERROR = 0.49, 5e-7  # Of a column's finest step, and of its greatest size.
_SPARE_ROWS = 20  # Beyond two for each column, so that no fit is exact by chance.


@dataclass(frozen=True)
class _Relation:
    """sum(factors * columns) = constant. The last column is in no earlier relation."""

    columns: np.ndarray
    factors: np.ndarray
    constant: float
    spreads: np.ndarray  # Of each term.
    error: float  # In the worst row.


def find_sums(cells: Cells) -> list[OneHot | Shares | Formula]:
    # A relation among the few rows where sparse columns are not zero would describe those rows.
    usable = [
        column
        for column, (_, counts) in cells.levels.items()
        if column < cells.numbers and counts.sum() - counts.max() >= 2 * COMMON_ROWS
    ]
    rules: list[OneHot | Shares | Formula] = []
    settled: set[int] = set()
    columns = np.array(sorted({*usable, *cells.indicators}), int)[:_MOST_COLUMNS]
    for relation in _relations(cells.values[:, columns].astype(float), columns, cells):
        own = relation.columns.tolist()
        is_total = len(own) > 1 and (relation.factors == 1).all()
        if is_total and relation.constant == 1 and set(own) <= set(cells.indicators):
            rules.append(OneHot(own, is_complete=True))
        elif not set(own) <= set(usable):
            continue
        elif is_total and (cells.low[own] >= 0).all() and settled.isdisjoint(own):
            rules.append(Shares(own, relation.constant))
        else:
            rules.append(_formula(relation, settled, cells, is_product=False))
        settled.update(own)
    # The logarithms of a product's columns have a sum.
    targets = {column for rule in rules for column in _written(rule)}
    positive = [c for c in cells.quantities if cells.low[c] >= 0 and not cells.origins[c]]
    columns = np.array([c for c in positive if c in usable], int)[:_MOST_COLUMNS]
    values, products = cells.values[:, columns].astype(float), []
    for relation in _relations(np.log(np.where(values > 0, values, np.nan)), columns):
        if (2 * relation.factors % 1 == 0).all() and np.abs(relation.factors).sum() > 2:
            products.append(_formula(relation, targets, cells, is_product=True))
            targets.update(relation.columns.tolist())
    grouped = {column for rule in rules if isinstance(rule, OneHot) for column in rule.columns}
    exclusive = _exclusive_groups(cells, [c for c in cells.indicators if c not in grouped])
    return _sources_first([*exclusive, *rules, *(p for p in products if _holds(p, cells))])


def _written(rule: OneHot | Shares | Formula) -> Sequence[int]:
    return [rule.target] if isinstance(rule, Formula) else rule.columns


def _sources_first(rules: list[OneHot | Shares | Formula]) -> list[OneHot | Shares | Formula]:
    """Each formula after the rules that write its sources. One that would undo another goes."""
    ordered, left, used = [], list(rules), set[int]()
    while left:
        pending = {column for rule in left for column in _written(rule)}
        ready = (r for r in left if not isinstance(r, Formula) or pending.isdisjoint(r.sources))
        left.remove(rule := next(ready, left[0]))
        if not isinstance(rule, Formula) or rule.target not in used:
            ordered.append(rule)
            used.update(_written(rule), rule.sources if isinstance(rule, Formula) else ())
    return ordered


def _relations(
    values: np.ndarray, columns: np.ndarray, cells: Cells | None = None
) -> Iterator[_Relation]:
    """Each column of `values` that is a linear function of those before it.

    With `cells`, it must be so up to the rounding of their columns: an end that comes minutes after
    its start is all but that start, in a table of years.
    """
    is_blank, complete = np.isnan(values), np.ones(len(values), bool)
    kept: list[int] = []
    for place in np.argsort(is_blank.sum(axis=0), kind="stable"):  # While enough rows have all.
        remaining = complete & ~is_blank[:, place]
        if remaining.sum() >= max(2 * len(kept) + _SPARE_ROWS, len(values) / 10):
            kept.append(place)
            complete = remaining
    if len(kept) < 2:
        return
    kept.sort()
    values, columns = values[:, kept], columns[kept]
    fitted = values[complete][:: 1 + complete.sum() // _FITTED_ROWS]
    spreads = fitted.std(axis=0)
    standard = (fitted - fitted.mean(axis=0)) / np.where(spreads > 0, spreads, np.inf)
    # The diagonal of R is what the columns before leave unexplained of each.
    triangle = np.asarray(np.linalg.qr(standard / np.sqrt(len(fitted)), mode="r"))
    errors = np.abs(triangle.diagonal())
    # QR gives a dependent column an arbitrary direction, which can only lower later errors.
    is_free = errors >= _USUAL_ERROR
    for place in np.flatnonzero(~is_free & (spreads > 0))[:_MOST_RELATIONS]:
        basis = np.flatnonzero(is_free[:place])
        weights = np.linalg.lstsq(triangle[:, basis], triangle[:, place], rcond=None)[0]
        error = np.linalg.norm(triangle[:, basis] @ weights - triangle[:, place])
        own = np.append(basis[np.abs(weights) > max(3 * error, 1e-6)], place)
        relation = _fit(values[:, own], columns[own]) if len(own) > 1 else None
        if relation and (cells is None or relation.error <= _rounding_error(relation, cells)):
            yield relation
        else:
            is_free[place] = True


def _rounding_error(relation: _Relation, cells: Cells) -> float:
    levels = [cells.levels[column][0].astype(float) for column in relation.columns]
    errors = [_HALF_STEP * np.diff(v).min() + _FLOAT_ERROR * np.abs(v).max() for v in levels]
    return float(np.abs(relation.factors) @ errors)


def _fit(values: np.ndarray, columns: np.ndarray) -> _Relation | None:
    """The relation among these columns, in the roundest numbers that fit, if all rows keep it."""
    values = values[~np.isnan(values).any(axis=1)]
    centred = values - values.mean(axis=0)
    exact = np.append(-np.linalg.lstsq(centred[:, :-1], centred[:, -1], rcond=None)[0], 1)
    # From the median, since one outlier would make any two columns look proportional.
    deviations = np.abs(values[:, -1] - np.median(values[:, -1]))
    spread, best = np.median(deviations[deviations > 0]), np.std(centred @ exact)
    for decimals in range(13):
        factors = exact.round(decimals)
        if np.std(centred @ factors) <= 1.5 * best + 1e-7 * spread:
            break
    sums = values @ factors
    for decimals in range(13):
        constant = round(float(np.median(sums)), decimals)
        if abs(constant - np.median(sums)) <= best + 1e-7 * spread:
            break
    error = float(np.abs(sums - constant).max())
    if error > _GREATEST_ERROR * spread:
        return None
    return _Relation(columns, factors, constant, np.abs(factors) * values.std(axis=0), error)


def _formula(relation: _Relation, settled: set[int], cells: Cells, *, is_product: bool) -> Formula:
    """Solve for a total rather than a part, which could come out below zero."""
    columns, factors = relation.columns, relation.factors
    is_total = np.array([np.sum(factors * factor > 0) == 1 for factor in factors])
    is_free = ~np.isin(columns, list(settled))
    needs_no_rounding = ~cells.whole[columns] | (cells.whole[columns].all() & (abs(factors) == 1))
    place = np.lexsort((relation.spreads, is_total, needs_no_rounding, is_free))[-1]
    constant = relation.constant / factors[place]
    return Formula(
        int(columns[place]),
        np.delete(columns, place).tolist(),
        (-np.delete(factors, place) / factors[place]).tolist(),
        float(np.exp(constant) if is_product else constant),
        is_product,
    )


def _holds(product: Formula, cells: Cells) -> bool:
    """Whether a product is also right in the rows with a zero, which have no logarithm."""
    with np.errstate(all="ignore"):
        powers = cells.values[:, product.sources].astype(float) ** np.array(product.factors)
        made, real = product.constant * powers.prod(axis=1), cells.values[:, product.target]
        return not (np.abs(made - real) > _GREATEST_ERROR * (real + np.nanmedian(real))).any()


def _exclusive_groups(cells: Cells, columns: list[int]) -> Iterator[OneHot]:
    """Indicators of which no two are ever 1, as when a one-hot group has lost its first column."""
    columns = columns[:_MOST_COLUMNS]
    raised = (cells.values[:, columns] == 1).astype(np.float32)
    together, left = raised.T @ raised, list(range(len(columns)))
    while left:
        group: list[int] = []
        for place in left:
            if not together[place, group].any():
                group.append(place)
        counts = together.diagonal()[group]
        expected = (counts.sum() ** 2 - counts @ counts) / (2 * len(cells))
        if is_beyond_chance(-expected, len(columns) ** 2):
            yield OneHot([columns[place] for place in group], bool(counts.sum() == len(cells)))
            left = [place for place in left if place not in group]
        else:
            left = left[1:]
