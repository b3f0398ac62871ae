"""What an evaluation found, as text, frames, JSON and a page."""

import datetime
import html
import json
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal, overload

import numpy as np
import pandas as pd
from sklearn import metrics

from csvae_core.errors import listing
from csvae_core.files import PathLike, write_text
from csvae_core.policy import Policy
from csvae_core.tables.labels import class_indices
from keras_csvae.evaluation import narrative, what_if
from keras_csvae.evaluation.assumptions import Basis
from keras_csvae.evaluation.binning import By, Segmenter, Segments
from keras_csvae.evaluation.intervals import Sampling, interval, with_interval
from keras_csvae.evaluation.judge import Judge
from keras_csvae.evaluation.probe import Probe
from keras_csvae.evaluation.scores import Outcomes
from keras_csvae.evaluation.segments import readable, segment_table
from keras_csvae.evaluation.wording import figure_text

MODEL, BASELINE, CONSTANT = "model", "boosted trees", "best constant"
_FACT_LETTERS = 36


@dataclass(repr=False, eq=False)
class Report:
    """Out-of-sample results under a policy. Print it, or take its frames.

    Intervals are 95%, and cover the luck of which rows were sampled. They do not cover a change
    in the world, nor all the luck of training.

    Attributes:
        summary: cost a row, savings as a share, and the amount `saved` a row, with intervals, and
            the other scores, for the model, the baseline and the best constant answer.
        difference: the model's cost less the baseline's, paired, with its interval.
        costs: those that were assumed, with true classes as rows and answers as columns.
        basis: "given", or else "balanced", "equal" or "levels", which are not money.
        per_class: rows, answers, precision, recall, F1, AUC and average precision.
        confusion: counts, with true classes as rows, and classes and then actions as columns.
        confusion_cost: the same cells, in total cost.
        segments: `by_segment` for the columns that `by=` named; None without any.
        predictions: every test row's position, fold, truth, decision, cost and probabilities.
        notes: what to know before trusting the figures.
        data: what the report calls the table. It may be assigned, as may `target` and `date`.
    """

    outcomes: Outcomes
    judge: Judge
    sampling: Sampling
    _: KW_ONLY
    method: str
    basis: Basis
    fixed_shares: bool
    baseline: Outcomes | None
    beta: float
    probe: Probe
    segmenter: Segmenter
    segmented: dict[str, Segments]
    model_name: str
    baseline_name: str
    data: str
    target: str | None
    date: datetime.date = field(default_factory=datetime.date.today)

    @property
    def policy(self) -> Policy:
        """For the test rows."""
        return self.judge.policy

    @property
    def classes(self) -> np.ndarray:
        return self.policy.classes

    @cached_property
    def costs(self) -> pd.DataFrame:
        return self.policy.to_frame()

    @cached_property
    def has_gains(self) -> bool:
        """Whether any answer has a negative cost."""
        return bool(self.outcomes.prices.min() < 0)

    @cached_property
    def _constant(self) -> int:
        return self.judge.best_constant(self.outcomes.prices)

    @property
    def constant_answer(self) -> Any:
        return self.policy.answers.tolist()[self._constant]

    @cached_property
    def _compared(self) -> dict[str, Outcomes]:
        own = self.outcomes
        shares = np.bincount(own.labels, own.weights, len(self.classes)) / own.weights.sum()
        constant = Outcomes(
            own.labels,
            np.broadcast_to(shares, own.probabilities.shape),
            np.full(len(own.labels), self._constant),
            own.weights,
            own.prices,
        )
        baseline = {self.baseline_name: self.baseline} if self.baseline else {}
        return {MODEL: own} | baseline | {CONSTANT: constant}

    @cached_property
    def _least(self) -> np.ndarray:
        """The cost at which savings are 100%: nothing, or with gains, the perfect answer's."""
        perfect = self.outcomes.prices.min(axis=1)
        return perfect if self.has_gains else np.zeros_like(perfect)

    def _draws(self, *paid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own, table = self.outcomes, np.column_stack(paid)
        return self.sampling.draws(table, own.prices, own.labels, fixed_shares=self.fixed_shares)

    @cached_property
    def summary(self) -> pd.DataFrame:
        rows, constant = {}, self._compared[CONSTANT]
        avoidable = constant.cost() - np.average(self._least, weights=constant.weights)
        for name, own in self._compared.items():
            cautious, plain = self._draws(own.paid, constant.paid, self._least)
            costs, constants, leasts = (plain if name == CONSTANT else cautious).T
            saved, savings, shares = constant.cost() - own.cost(), np.nan, np.full(1, np.nan)
            if avoidable > 0:
                savings, shares = saved / avoidable, (constants - costs) / (constants - leasts)
            rows[name] = {
                **with_interval("cost", own.cost(), costs),
                **with_interval("savings", savings, shares),
                "macro_f1": own.macro_f1(),
                "f_beta": own.f_beta(self.beta),
                "g_mean": own.g_mean(),
                "auc": own.auc(),
                "average_precision": own.average_precision(),
                "log_loss": own.log_loss(),
                "calibration_error": own.calibration_error(),
                **with_interval("saved", saved, constants - costs),
            }
        return pd.DataFrame(rows).T.round(14)

    @property
    def cost(self) -> float:
        """The model's mean cost a row."""
        return self.outcomes.cost()

    @property
    def savings(self) -> float:
        """The share of the best constant answer's cost that the model saves.

        With gains among the costs, it is the share of the way from that answer to perfect ones.
        """
        return float(self.summary["savings"][MODEL])

    @cached_property
    def difference(self) -> dict[str, float] | None:
        if self.baseline is None:
            return None
        _, draws = self._draws(self.outcomes.paid, self.baseline.paid)
        estimate = self.cost - self.baseline.cost()
        low, high = interval(draws[:, 0] - draws[:, 1], estimate)
        return {"cost": estimate, "low": low, "high": high}

    @cached_property
    def per_class(self) -> pd.DataFrame:
        own, every = self.outcomes, list(range(len(self.classes)))
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            own.labels, own.decisions, labels=every, sample_weight=own.weights, zero_division=np.nan
        )
        columns = {
            "rows": self.confusion.sum(axis=1).to_numpy(),
            "answers": self.confusion.sum(axis=0).to_numpy()[every],
            "precision": precision,
            "recall": recall,
            "f1": f1,
            "auc": [own.ranking(metrics.roc_auc_score, label) for label in every],
            "average_precision": [
                own.ranking(metrics.average_precision_score, label) for label in every
            ],
        }
        return pd.DataFrame(columns, index=pd.Index(self.classes, name="class"))

    def _grid(self, amounts: np.ndarray | float) -> pd.DataFrame:
        """A row that was tested in several repeats still counts once."""
        own, cells = self.outcomes, np.zeros(self.costs.shape)
        np.add.at(cells, (own.labels, own.decisions), own.weights * self.sampling.parts * amounts)
        return pd.DataFrame(cells, self.costs.index, self.costs.columns)

    @cached_property
    def confusion(self) -> pd.DataFrame:
        grid = self._grid(1.0)
        return grid.astype(int) if (grid % 1 == 0).all(axis=None) else grid

    @cached_property
    def confusion_cost(self) -> pd.DataFrame:
        return self._grid(self.outcomes.paid)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        own, judge = self.outcomes, self.judge
        columns = {
            "row": judge.rows,
            "repeat": judge.repeats,
            "fold": judge.folds,
            "true": self.classes[own.labels],
            "decision": self.policy.answers[own.decisions],
            "cost": own.paid,
        }
        columns |= {
            f"p_{name}": p for name, p in zip(self.classes, own.probabilities.T, strict=True)
        }
        return pd.DataFrame(columns).sort_values(["repeat", "row"], ignore_index=True)

    def by_segment(self, by: By, label: Any = None) -> pd.DataFrame:
        """Cost, error rates and calibration in each segment, with intervals.

        Args:
            by: a column's name, a value for each row of the table, or a list or dict of those.
            label: the class that misses, false alarms and calibration are about. By default all
                classes but the largest, taken together.
        """
        return self._segment_table(self.segmenter(by), label)

    @cached_property
    def segments(self) -> pd.DataFrame | None:
        return self._segment_table(self.segmented, None) if self.segmented else None

    def _segment_table(self, columns: dict[str, Segments], label: Any) -> pd.DataFrame:
        sought = self.outcomes.rare if label is None else class_indices([label], self.classes)
        return segment_table(columns, self.outcomes, self.sampling, self._constant, sought)

    @cached_property
    def notes(self) -> list[str]:
        return narrative.notes(self)

    @property
    def verdict(self) -> str:
        """How the model compares with the baseline, in one sentence."""
        return narrative.verdict(self)

    @property
    def headline(self) -> str:
        """How it compares with the best constant answer, and whether that is in money."""
        return f"{narrative.finding(self)} {narrative.caveat(self)}".strip()

    @property
    def facts(self) -> dict[str, str]:
        """What was evaluated, and when."""
        classes = listing(self.classes)
        classes = classes if len(classes) < _FACT_LETTERS else f"{len(self.classes)} classes"
        return {
            "Data": self.data,
            "Target": f"{self.target} ({classes})" if self.target else classes,
            "Model": self.model_name,
            "Date": str(self.date),
        }

    def floor(
        self, label: Any, *, precision: float | None = None, recall: float | None = None
    ) -> what_if.Floor:
        """Costs under which a class's precision or recall reaches a floor, and what that costs."""
        return what_if.floor(self.outcomes, self.judge, label, precision, recall)

    def cost_by_assumption(self) -> pd.DataFrame:
        """The cost a row if the rarer classes' mistakes cost some multiple of what was assumed."""
        return what_if.cost_by_assumption(self.outcomes, self.judge)

    def cost_by_capacity(self, label: Any) -> pd.DataFrame:
        """The cost a row under each capacity for a class or action. Other capacities stay.

        A capacity is a share of the rows, or a count if the policy has one for this answer.
        """
        return what_if.cost_by_capacity(self.outcomes, self.judge, label)

    @overload
    def importance(self, *, intervals: Literal[False] = False) -> pd.Series: ...

    @overload
    def importance(self, *, intervals: Literal[True]) -> pd.DataFrame: ...

    def importance(self, *, intervals: bool = False) -> pd.Series | pd.DataFrame:
        """How far each column moves the rarer classes' log odds, on the last fold's test rows.

        It is the mean size of the column's contributions, as `model.explain` gives them.

        Args:
            intervals: give a frame with `importance`, `low` and `high`.
        """
        return self.probe.importance.copy() if intervals else self.probe.importance["importance"]

    def to_dict(self) -> dict[str, Any]:
        frames = ("costs", "summary", "per_class", "confusion", "confusion_cost")
        segments = pd.DataFrame() if self.segments is None else self.segments.reset_index()
        return {
            "data": self.data,
            "target": self.target,
            "model": self.model_name,
            "date": str(self.date),
            "headline": self.headline,
            "method": self.method,
            "classes": self.classes.tolist(),
            "basis": self.basis.value,
            "remarks": narrative.remarks(self),
            "constant_answer": self.constant_answer,
            "baseline": self.baseline_name if self.baseline else None,
            "difference": self.difference,
            **{name: json.loads(getattr(self, name).to_json(orient="index")) for name in frames},
            "segments": json.loads(segments.to_json(orient="records")),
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
        tables = {
            " ".join(["Costs assumed.", *narrative.remarks(self)]): self.costs,
            "Scores": self.summary.T.rename({"f_beta": f"f_{self.beta:g}"}),
            "By class": self.per_class,
            "Confusion, in rows": self.confusion,
            "Confusion, in cost": self.confusion_cost,
        }
        for column, table in {} if self.segments is None else readable(self.segments).items():
            tables[f"By {column}"] = table.map(_figure_and_range)
        return {title: table.map(figure_text) for title, table in tables.items()}

    def _sentences(self) -> list[str]:
        facts = " ".join(f"{label}: {text}." for label, text in self.facts.items())
        notes = [f"Note: {note}" for note in self.notes]
        return list(filter(None, [self.headline, self.verdict, facts, self.method, *notes]))

    def __repr__(self) -> str:
        tables = (f"{title}\n{table.to_string()}" for title, table in self._tables().items())
        return "\n\n".join(["\n".join(self._sentences()), *tables])

    def _repr_html_(self) -> str:
        parts = [f"<p>{html.escape(sentence)}</p>" for sentence in self._sentences()]
        parts += [
            f"<h4>{html.escape(name)}</h4>{t.to_html()}" for name, t in self._tables().items()
        ]
        return "".join(parts)


def _figure_and_range(cell: tuple[str, str]) -> str:
    return f"{cell[0]} ({cell[1]})" if cell[1] else cell[0]
