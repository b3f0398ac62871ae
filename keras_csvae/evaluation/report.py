"""What an evaluation found, as text, frames, JSON and a page."""

import html
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

from csvae_core.errors import listing
from csvae_core.files import PathLike, write_text
from csvae_core.policy import Policy
from keras_csvae.evaluation import what_if
from keras_csvae.evaluation.intervals import cost_draws, interval
from keras_csvae.evaluation.scores import Outcomes
from keras_csvae.models.summary import FEW_ROWS, class_sizes, neglected_classes

MODEL, BASELINE, CONSTANT = "model", "boosted trees", "best constant"


@dataclass(repr=False)
class Report:
    """Out-of-sample results under the least-expected-cost rule. Print it, or take its frames.

    Intervals are 95%, and cover the luck of which rows were sampled. They do not cover a change
    in the world, nor all the luck of training.

    Attributes:
        summary: cost a row and savings with intervals, and the other scores, for the model, the
            boosted trees and the best constant answer.
        difference: the model's cost less the boosted trees', paired, with its interval.
        per_class: rows, answers, precision, recall, F1, AUC and average precision.
        confusion: counts, with true classes as rows.
        confusion_cost: the same cells, in total cost.
        predictions: every test row's position, fold, truth, decision, cost and probabilities.
        notes: what to know before trusting the figures.
    """

    classes: np.ndarray
    outcomes: Outcomes
    policy: Policy  # For the test rows.
    where: pd.DataFrame  # Each test row's position, repeat and fold.
    units: np.ndarray
    method: str
    baseline: Outcomes | None = None
    fixed_shares: bool = False
    beta: float = 2.0
    probe: what_if.Probe | None = None

    @cached_property
    def _policies(self) -> dict[str, Outcomes]:
        own = self.outcomes
        shares = np.bincount(own.labels, own.weights, len(self.classes)) / own.weights.sum()
        totals = own.weights @ own.prices
        cheapest = np.isclose(totals, totals.min(), rtol=1e-6, atol=0)  # Balanced costs tie.
        answer = np.full(len(own.labels), np.where(cheapest, shares, -1).argmax())
        constant = Outcomes(
            own.labels,
            np.broadcast_to(shares, own.probabilities.shape),
            answer,
            own.weights,
            own.prices,
        )
        return (
            {MODEL: own}
            | ({BASELINE: self.baseline} if self.baseline else {})
            | {CONSTANT: constant}
        )

    @property
    def constant_answer(self) -> Any:
        return self.classes.tolist()[self._policies[CONSTANT].decisions[0]]

    @cached_property
    def _draws(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each policy, draws of its cost followed by every policy's; cautious, then plain."""
        own, paid = self.outcomes, [policy.paid for policy in self._policies.values()]
        rest = (own.prices, own.labels, self._weights, self.units)
        return {
            name: cost_draws(np.column_stack([first, *paid]), *rest, fixed_shares=self.fixed_shares)
            for name, first in zip(self._policies, paid, strict=True)
        }

    @cached_property
    def _weights(self) -> np.ndarray:
        """A row that was tested in several repeats still counts once."""
        return np.asarray(
            self.outcomes.weights / self.where.groupby("row")["row"].transform("size")
        )

    @cached_property
    def summary(self) -> pd.DataFrame:
        rows, constant = {}, self._policies[CONSTANT].cost()
        for name, policy in self._policies.items():
            (cautious, plain), cost = self._draws[name], policy.cost()
            draws = plain if name == CONSTANT else cautious
            savings = 1 - cost / constant if constant > 0 else np.nan
            ratios = 1 - draws[:, 0] / draws[:, -1] if constant > 0 else np.full(2, np.nan)
            figures = (cost, *interval(draws[:, 0], cost), savings, *interval(ratios, savings))
            names = ("cost", "cost_low", "cost_high", "savings", "savings_low", "savings_high")
            rows[name] = dict(zip(names, figures, strict=True)) | {
                "macro_f1": policy.macro_f1(),
                "f_beta": policy.f_beta(self.beta),
                "g_mean": policy.g_mean(),
                "auc": policy.auc(),
                "average_precision": policy.average_precision(),
                "log_loss": policy.log_loss(),
                "calibration_error": policy.calibration_error(),
            }
        return pd.DataFrame(rows).T.round(14)

    @property
    def cost(self) -> float:
        """The model's mean cost a row."""
        return self.outcomes.cost()

    @property
    def savings(self) -> float:
        """The share of the best constant answer's cost that the model saves."""
        return float(self.summary["savings"][MODEL])

    @cached_property
    def difference(self) -> dict[str, float] | None:
        if self.baseline is None:
            return None
        draws, estimate = self._draws[MODEL][1], self.cost - self.baseline.cost()
        low, high = interval(draws[:, 1] - draws[:, 2], estimate)
        return {"cost": estimate, "low": low, "high": high}

    @cached_property
    def per_class(self) -> pd.DataFrame:
        own, every = self.outcomes, list(range(len(self.classes)))
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            own.labels, own.decisions, labels=every, sample_weight=own.weights, zero_division=np.nan
        )
        columns = {
            "rows": self.confusion.sum(axis=1).to_numpy(),
            "answers": self.confusion.sum(axis=0).to_numpy(),
            "precision": precision,
            "recall": recall,
            "f1": f1,
            "auc": [own.ranking(metrics.roc_auc_score, label) for label in every],
            "average_precision": [
                own.ranking(metrics.average_precision_score, label) for label in every
            ],
        }
        return pd.DataFrame(columns, index=pd.Index(self.classes, name="class"))

    def _grid(self, amounts: np.ndarray) -> pd.DataFrame:
        size = len(self.classes)
        cells = np.bincount(self.outcomes.labels * size + self.outcomes.decisions, amounts, size**2)
        axes = (pd.Index(self.classes, name=name) for name in ("true", "answer"))
        return pd.DataFrame(cells.reshape(size, size), *axes)

    @cached_property
    def confusion(self) -> pd.DataFrame:
        grid = self._grid(self._weights)
        return grid.astype(int) if (grid % 1 == 0).all(axis=None) else grid

    @cached_property
    def confusion_cost(self) -> pd.DataFrame:
        return self._grid(self._weights * self.outcomes.paid)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        own = self.outcomes
        frame = self.where.assign(
            true=self.classes[own.labels], decision=self.classes[own.decisions], cost=own.paid
        )
        shares = pd.DataFrame(own.probabilities, columns=[f"p_{name}" for name in self.classes])
        return pd.concat([frame, shares], axis=1).sort_values(["repeat", "row"], ignore_index=True)

    @cached_property
    def notes(self) -> list[str]:
        own, notes = self.outcomes, []
        first = ~self.where["row"].duplicated().to_numpy()
        counts = np.bincount(own.labels[first], minlength=len(self.classes))
        small = counts < FEW_ROWS
        if small.any():
            sizes = class_sizes(self.classes[small], counts[small])
            notes.append(f"Too few test rows to judge these classes: {sizes}.")
        regret = self._weights * (own.paid - own.prices.min(axis=1))
        by_row = np.sort(np.bincount(self.where["row"], regret))[::-1]
        if (
            by_row.sum() > 0
            and (few := int(np.searchsorted(by_row.cumsum(), by_row.sum() / 2)) + 1) <= 5
        ):
            culprit = self.classes[own.labels[regret.argmax()]]
            notes.append(
                "A few rows decide this result: "
                f"{few} of them make up {by_row[:few].sum() / by_row.sum():.0%} "
                f"of the avoidable cost, the dearest being of class {listing([culprit])}."
            )
        shares, answered = (
            self.per_class[key].to_numpy() / self._weights.sum() for key in ("rows", "answers")
        )
        notes += neglected_classes(self.classes[~small], shares[~small], answered[~small])
        if not self.summary["savings_low"][MODEL] > 0:
            notes.append(
                f"The model is not clearly cheaper than always answering {self.constant_answer!r}."
            )
        return notes

    @property
    def verdict(self) -> str:
        """How the model compares with the boosted trees, in one sentence."""
        if self.difference is None:
            return ""
        cost, low, high = self.difference.values()
        finding = "is not clearly different from"
        if high < 0 or low > 0:
            finding = "is cheaper than" if high < 0 else "is dearer than"
        return f"The model {finding} boosted trees: {cost:+.4g} a row ({low:+.4g} to {high:+.4g})."

    @property
    def headline(self) -> str:
        own = self.summary.loc[MODEL]
        cost = f"{own['cost']:.4g} a row ({own['cost_low']:.4g} to {own['cost_high']:.4g})"
        if np.isnan(own["savings"]):
            return f"The model's decisions cost {cost}."
        return (
            f"The model saves {own['savings']:.1%} ({own['savings_low']:.1%} to "
            f"{own['savings_high']:.1%}) against always answering {self.constant_answer!r}. "
            f"Its decisions cost {cost}."
        )

    def floor(
        self, label: Any, *, precision: float | None = None, recall: float | None = None
    ) -> what_if.Floor:
        """Costs under which a class's precision or recall reaches a floor, and what that costs."""
        return what_if.floor(self.outcomes, self.policy, label, precision, recall)

    def cost_by_assumption(self) -> pd.DataFrame:
        """The cost a row if the rarer classes' costs are some multiple of those assumed."""
        return what_if.cost_by_assumption(self.outcomes, self.policy)

    def cost_by_capacity(self, label: Any) -> pd.DataFrame:
        """The cost a row if at most some share of the rows may get this answer."""
        return what_if.cost_by_capacity(self.outcomes, self.policy, label)

    def importance(self) -> pd.Series:
        """The rise in cost a row when a column is shuffled, on the last fold's test rows."""
        return pd.Series(dtype=float) if self.probe is None else self.probe.importance

    def to_dict(self) -> dict[str, Any]:
        frames = ("summary", "per_class", "confusion", "confusion_cost")
        return {
            "method": self.method,
            "classes": self.classes.tolist(),
            "constant_answer": self.constant_answer,
            "difference": self.difference,
            **{name: json.loads(getattr(self, name).to_json(orient="index")) for name in frames},
            "notes": self.notes,
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def to_html(self, path: PathLike | None = None) -> str:
        """One self-contained page for a reader who is not a modeller. Also written to `path`."""
        from keras_csvae.evaluation.page import render  # Matplotlib is slow to import.

        page = render(self)
        if path is not None:
            write_text(path, page)
        return page

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {
            "Scores": self.summary.T.rename({"f_beta": f"f_{self.beta:g}"}),
            "By class": self.per_class,
            "Confusion, in rows": self.confusion,
            "Confusion, in cost": self.confusion_cost,
        }

    def _sentences(self) -> list[str]:
        return list(
            filter(
                None,
                [self.headline, self.verdict, self.method, *(f"Note: {n}" for n in self.notes)],
            )
        )

    def __repr__(self) -> str:
        tables = (
            f"{title}\n{table.to_string(float_format=_figure)}"
            for title, table in self._tables().items()
        )
        return "\n\n".join(["\n".join(self._sentences()), *tables])

    def _repr_html_(self) -> str:
        parts = [f"<p>{html.escape(sentence)}</p>" for sentence in self._sentences()]
        parts += [
            f"<h4>{title}</h4>{t.to_html(float_format=_figure)}"
            for title, t in self._tables().items()
        ]
        return "".join(parts)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
