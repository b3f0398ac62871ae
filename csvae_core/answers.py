"""From a model and a table to decisions, and to the frame that `keras-csvae predict` writes."""

import pickle
import tempfile
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from csvae_core.chunks import frames, is_stream
from csvae_core.errors import check_number
from csvae_core.policy import Policy
from csvae_core.reasons import Explainer, main_reasons
from csvae_core.schema import Schema
from csvae_core.tables.frames import Table, find_columns
from csvae_core.tables.rows import Rows
from csvae_core.tables.text import unlike

_BYTES_IN_MEMORY = 2**28


class Predictor(Protocol):
    """A Keras model or a `Scorer`."""

    @property
    def schema(self) -> Schema: ...

    @property
    def classes(self) -> np.ndarray: ...

    @property
    def class_totals(self) -> np.ndarray | None: ...

    @property
    def policy(self) -> Policy: ...

    def predict_rows(self, rows: Rows) -> np.ndarray: ...

    def explainer(self) -> Explainer: ...


def decisions(
    predict: Callable[[Table], np.ndarray], policy: Policy, schema: Schema, x: Any
) -> np.ndarray:
    """Each row's answer, for a table or a stream. A capacity is shared by all of its batches."""
    if not is_stream(x) or not (policy.columns or policy.group_columns):
        return policy.for_table(x, schema).decide(predict(x))
    parts = [(policy.for_table(frame, schema), predict(frame)) for frame in frames(x)]
    expected = np.concatenate([own.expected_costs(found) for own, found in parts])
    return np.asarray(policy.answers[policy.cheapest(expected, _joined([p for p, _ in parts]))])


def _joined(policies: Sequence[Policy]) -> np.ndarray | None:
    groups = [policy.groups for policy in policies if policy.groups is not None]
    return np.concatenate(groups) if groups else None


class Batch(NamedTuple):
    """Some rows of a table: the columns that the model reads, and all that the table has."""

    features: pd.DataFrame
    table: pd.DataFrame


class _ToExplain(NamedTuple):
    cells: pd.DataFrame
    rows: Rows
    probabilities: np.ndarray  # The model's own, whatever the policy's prevalence.
    costs: np.ndarray


class _Scored(NamedTuple):
    kept: pd.DataFrame
    probabilities: np.ndarray
    to_explain: _ToExplain | None


def answer_frames(
    model: Predictor,
    batches: Iterable[Batch],
    policy: Policy,
    keep: Sequence[Hashable] = (),
    reasons: int = 0,
) -> Iterator[pd.DataFrame]:
    """For each batch: any kept columns, `decision`, `p_CLASS`, `saving`, `rank` and any reasons.

    Ranks and capacities are over all the batches, which wait in a temporary file if they are many.
    """
    check_number("reasons", reasons, 0, whole=True)
    explainer, reasons = (
        model.explainer() if reasons else None,
        min(reasons, len(model.schema.used)),
    )
    with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as spool:
        queue = _Queue(policy)
        for features, table in batches:
            kept = table.iloc[:, find_columns(table, list(keep))]
            own = policy.for_table(_with_both(features, table, policy), model.schema)
            rows = model.schema.read(features)
            probabilities = model.predict_rows(rows)
            queue.add(own.expected_costs(probabilities), own.groups)
            corrected = own.probabilities(probabilities).astype(np.float32)
            to_explain = None
            if reasons:
                cells = model.schema.used_cells(features)
                to_explain = _ToExplain(cells, rows, probabilities, own.table)
            pickle.dump(_Scored(kept, corrected, to_explain), spool, pickle.HIGHEST_PROTOCOL)
        spool.seek(0)
        # With actions the decision is text, whichever answers a batch has.
        answers = pd.Series(policy.answers.astype(str) if policy.actions else policy.answers)
        for chosen, saving, rank in queue.results():
            kept, corrected, to_explain = pickle.load(spool)
            columns = {"decision": answers.take(chosen).array}
            columns |= zip((f"p_{name}" for name in model.classes), corrected.T, strict=True)
            columns |= {"saving": saving, "rank": rank}
            if explainer is not None:
                cells, rows, probabilities, costs = to_explain
                labels = _classes_behind(chosen, corrected, costs, policy.usual_answer)
                values = explainer.contributions(rows, labels, probabilities)
                columns |= main_reasons(cells, values, reasons)
            names = [unlike(name, kept.columns) for name in columns]
            found = pd.DataFrame(dict(zip(names, columns.values(), strict=True)), kept.index)
            yield pd.concat([kept, found], axis=1) if len(keep) else found


def _classes_behind(
    chosen: np.ndarray, probabilities: np.ndarray, costs: np.ndarray, usual: int
) -> np.ndarray:
    """Each decision's class; for an action, the class on which it is expected to save the most."""
    costs = np.broadcast_to(costs, (len(chosen), *costs.shape[1:]))
    savings = probabilities * (costs[:, :, usual] - costs[np.arange(len(chosen)), :, chosen])
    return np.where(chosen < probabilities.shape[1], chosen, savings.argmax(axis=1))


def _with_both(features: pd.DataFrame, table: pd.DataFrame, policy: Policy) -> pd.DataFrame:
    """In a file with no header, a policy may name a column as training did or by its number."""
    if features is table or not (policy.columns or policy.group_columns):
        return table
    return features.join(table.drop(columns=features.columns, errors="ignore"))


class _Queue:
    """Decides and ranks the rows of all batches, keeping as little of each as the policy allows."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._parts: list[tuple[np.ndarray, ...]] = []
        self._groups: list[np.ndarray] = []

    def add(self, expected: np.ndarray, groups: np.ndarray | None) -> None:
        self._groups += [] if groups is None else [groups]
        self._parts.append((expected,) if self._policy.capacity else self._decided(expected, None))

    def _decided(self, expected: np.ndarray, groups: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """Each row's answer, its saving, and its place in line: higher comes first."""
        chosen, usual = self._policy.cheapest(expected, groups), self._policy.usual_answer
        savings = expected[:, [usual]] - expected
        saving = savings[np.arange(len(chosen)), chosen]
        next_best = np.delete(savings, usual, axis=1).max(axis=1)
        return chosen, saving.astype(np.float32), np.where(chosen == usual, next_best, saving)

    def results(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each batch: the answers, their savings and their ranks."""
        if not self._parts:
            return
        groups = np.concatenate(self._groups) if self._groups else None
        joined = tuple(map(np.concatenate, zip(*self._parts, strict=True)))
        if self._policy.capacity:
            joined = self._decided(joined[0], groups)
        chosen, saving, merit = joined
        rank = _ranks(merit, chosen == self._policy.usual_answer, groups)
        ends = np.cumsum([len(part[0]) for part in self._parts])[:-1]
        yield from zip(*(np.split(own, ends) for own in (chosen, saving, rank)), strict=True)


def _ranks(merit: np.ndarray, is_usual: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """From 1 in each group: the rows that get an unusual answer, and then the next in line."""
    order = np.lexsort([-merit, is_usual, *([] if groups is None else [groups])])
    ranks, places = np.empty(len(order), int), np.arange(1, len(order) + 1)
    ranks[order] = places if groups is None else places - groups[order].searchsorted(groups[order])
    return ranks
