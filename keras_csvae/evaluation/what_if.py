"""What the decisions would cost under other costs, capacities or floors."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from csvae_core.column_costs import column_cost, spelt_cost
from csvae_core.costs import CostMatrix
from csvae_core.errors import InputError, check_number, listing
from csvae_core.policy import Policy
from csvae_core.tables.labels import class_indices
from keras_csvae.evaluation.judge import Judge
from keras_csvae.evaluation.scores import Outcomes

# Under a capacity each point needs the places shared out anew, so there are fewer.
_POINTS, _RATIONED_POINTS, _BISECTIONS = 61, 21, 12


@dataclass(frozen=True)
class Floor:
    """The cheapest policy that met a floor on the test rows. On new rows it holds on average.

    Attributes:
        costs: pass these to `decide`, or assign them to `model.policy` before an export. They are
            a `Policy` if the report's was more than a matrix, and keep all the rest of it.
        price: the extra real cost a row, against the cheapest policy with no floor.
    """

    costs: CostMatrix | Policy
    precision: float
    recall: float
    price: float


class _Thresholds(NamedTuple):
    """Surcharges on one answer, and the precision, recall and real cost that each gives."""

    surcharges: np.ndarray
    precisions: np.ndarray
    recalls: np.ndarray
    costs: np.ndarray

    def meeting(self, precision: float, recall: float) -> np.ndarray:
        return np.flatnonzero((self.precisions >= precision) & (self.recalls >= recall))


def _ranked(
    outcomes: Outcomes, expected: np.ndarray, answer: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows by their expected gain from one answer: the order, the gains, and the mean cost of
    giving that answer to the first 0, 1, 2 ... of them and the best other answer to the rest."""
    others = expected.copy()
    others[:, answer] = np.inf
    gains = others.min(axis=1) - expected[:, answer]
    otherwise = replace(outcomes, decisions=others.argmin(axis=1))
    order = np.argsort(-gains, kind="stable")
    changes = (outcomes.weights * (outcomes.prices[:, answer] - otherwise.paid))[order]
    costs = otherwise.cost() + np.append(0, changes.cumsum()) / outcomes.weights.sum()
    return order, gains[order], costs


def floor(
    outcomes: Outcomes, judge: Judge, name: object, precision: float | None, recall: float | None
) -> Floor:
    policy = judge.policy
    if precision is None and recall is None:
        raise InputError("A floor needs a precision or a recall.")
    if len(policy.terms[0]) > 1:
        raise InputError(
            "A cost for each row holds for one batch, so no floor can follow from it. Put it in "
            'a column, and name that: {"fraud": {"ok": "amount"}, ...}.'
        )
    least = precision or 0, recall or 0
    check_number("A floor", list(least), 0, 1 + 1e-9, many=True)
    label = int(class_indices([name], policy.classes)[0])
    expected = judge.expected_costs(outcomes.probabilities)
    found = _thresholds(outcomes, expected, label)
    if policy.capacity:
        found = _rationed_thresholds(outcomes, judge, expected, label, found.surcharges, least)
    if not len(allowed := found.meeting(*least)):
        raise InputError(
            f"No threshold reaches that floor for {listing([name])}"
            f"{' within the capacity' * bool(policy.capacity)}; the best precision is "
            f"{found.precisions.max():.3f}, and the best recall {found.recalls.max():.3f}."
        )
    # Move the threshold no further than the floor requires; picking by realised cost would overfit.
    natural = np.count_nonzero(found.surcharges > 0)
    best = allowed[np.abs(allowed - natural).argmin()]
    return Floor(
        _with_surcharge(policy, label, float(found.surcharges[best])),
        float(found.precisions[best]),
        float(found.recalls[best]),
        float(found.costs[best] - found.costs[natural]),
    )


def _thresholds(outcomes: Outcomes, expected: np.ndarray, label: int) -> _Thresholds:
    """One for each place between unequal gains, from the highest. One of them is 0."""
    order, gains, costs = _ranked(outcomes, expected, label)
    hits = np.append(0, np.cumsum((outcomes.weights * (outcomes.labels == label))[order]))
    answers = np.append(0, np.cumsum(outcomes.weights[order]))
    above, below = np.append(abs(gains[0]) + 1, gains), np.append(gains, -abs(gains[-1]) - 1)
    surcharges, possible = (above + below) / 2, above > below
    # With no surcharge, a tie goes to the first answer, so the rows that get it are counted.
    natural = np.count_nonzero(expected.argmin(axis=1) == label)
    surcharges[natural], possible[natural] = 0, True
    precisions, recalls = hits / np.maximum(answers, 1e-300), hits / max(hits[-1], 1e-300)
    return _Thresholds(*(own[possible] for own in (surcharges, precisions, recalls, costs)))


def _rationed_thresholds(
    outcomes: Outcomes,
    judge: Judge,
    expected: np.ndarray,
    label: int,
    unrationed: np.ndarray,
    least: tuple[float, float],
) -> _Thresholds:
    """A coarse grid of surcharges, refined between 0 and the nearest one that meets the floor."""
    is_true, tried = outcomes.labels == label, dict[float, tuple[float, float, float]]()
    cases = max(outcomes.weights @ is_true, 1e-300)

    def attempt(*surcharges: float) -> _Thresholds:
        for surcharge in surcharges:
            decisions = judge.cheapest(expected + surcharge * np.eye(expected.shape[1])[label])
            answers = outcomes.weights * (decisions == label)
            hits, cost = answers @ is_true, replace(outcomes, decisions=decisions).cost()
            tried[surcharge] = (hits / max(answers.sum(), 1e-300), hits / cases, cost)
        rows = sorted(((at, *figures) for at, figures in tried.items()), reverse=True)
        return _Thresholds(*np.array(rows).T)

    # Rare classes' thresholds lie among the first rows, so the grid is finest there.
    places = np.geomspace(1, len(unrationed), 2 * _RATIONED_POINTS).round().astype(int) - 1
    widest = 1 + float(np.ptp(expected, axis=1).max())
    found = attempt(0.0, -widest, *np.unique(unrationed[places]))
    for _ in range(_BISECTIONS):
        allowed, natural = found.meeting(*least), np.count_nonzero(found.surcharges > 0)
        if not len(allowed) or natural in allowed:
            break
        best = allowed[np.abs(found.surcharges[allowed]).argmin()]
        found = attempt(found.surcharges[[best, best + np.sign(natural - best)]].mean())
    return found


def _with_surcharge(policy: Policy, label: int, surcharge: float) -> CostMatrix | Policy:
    cells, answer = policy.as_dict(), policy.classes.tolist()[label]
    for row in cells.values():
        if cost := column_cost(row[answer]):
            row[answer] = spelt_cost(cost.column, cost.factor, cost.constant + surcharge)
        else:
            row[answer] = float(row[answer]) + surcharge
    if policy.is_matrix:
        return CostMatrix(cells)
    return policy.but(costs=cells).with_amounts(None)


def cost_by_capacity(outcomes: Outcomes, judge: Judge, name: object) -> pd.DataFrame:
    policy, weights = judge.policy, outcomes.weights
    answer = int(class_indices(np.array([name], object), policy.answers)[0])
    expected = judge.expected_costs(outcomes.probabilities)
    order, gains, cost_at = _ranked(outcomes, expected, answer)
    shares = np.append(0, weights[order].cumsum()) / weights.sum()
    wanted = np.count_nonzero(gains > 0)
    most = shares[min(len(gains), int(1.5 * wanted) + 10)]
    if not policy.capacity:
        places = np.unique(shares.searchsorted(np.linspace(0, most, _POINTS)))
        return pd.DataFrame({"capacity": shares[places], "cost": cost_at[places.clip(max=wanted)]})
    if len(policy.limits.keys() | {answer}) == len(policy.answers):
        raise InputError(f"{listing([name])} is the only answer without a capacity; it needs none.")
    limits = _limits_around(policy.limits.get(answer), min(1.0, most))
    rationed = (judge.cheapest(expected, policy.limits | {answer: limit}) for limit in limits)
    costs = [replace(outcomes, decisions=decisions).cost() for decisions in rationed]
    return pd.DataFrame({"capacity": limits, "cost": costs})


def _limits_around(own: float | None, most: float) -> list[float]:
    """Up to four times an answer's capacity, in the same unit; without one, shares to `most`."""
    if not own:
        return np.linspace(0, most, _RATIONED_POINTS).tolist()
    limits = np.linspace(0, 4, _RATIONED_POINTS) * own
    limits = limits.clip(max=1) if isinstance(own, float) else limits.round().astype(int)
    return np.unique(limits).tolist()


def cost_by_assumption(outcomes: Outcomes, judge: Judge) -> pd.DataFrame:
    """What is scaled is how much more a wrong class costs than the right one. Actions stay."""
    table, rare, count = judge.policy.table, outcomes.rare, len(judge.policy.classes)
    regrets = np.zeros_like(table)
    regrets[:, rare, :count] = table[:, rare, :count] - table[:, rare, rare][..., None]
    regrets = np.broadcast_to(regrets, (len(outcomes.labels), *table.shape[1:]))
    expected = judge.expected_costs(outcomes.probabilities)
    expected_regrets = np.einsum("rt,rta->ra", outcomes.probabilities, regrets)
    real_regrets = regrets[np.arange(len(regrets)), outcomes.labels]
    rows = []
    for factor in 2.0 ** np.arange(-3, 3.1, 0.5):
        kept = replace(outcomes, prices=outcomes.prices + (factor - 1) * real_regrets)
        again = replace(kept, decisions=judge.cheapest(expected + (factor - 1) * expected_regrets))
        constant = np.average(kept.prices[:, judge.best_constant(kept.prices)], 0, kept.weights)
        rows.append((factor, kept.cost(), again.cost(), constant))
    return pd.DataFrame(
        rows, columns=["factor", "same decisions", "decided again", "best constant"]
    )
