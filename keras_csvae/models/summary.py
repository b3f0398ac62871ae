"""What training or calibration found: the figures in the logs and the summary, and warnings."""

from typing import Any, NamedTuple

import numpy as np

from csvae_core.errors import listing, warn
from csvae_core.reference import reference_rows
from csvae_core.tables.rows import Rows
from keras_csvae.engine import backend
from keras_csvae.engine.data import Blocks
from keras_csvae.engine.folds import Folds
from keras_csvae.engine.job import Review
from keras_csvae.models.network import Network
from keras_csvae.models.profile import Profile

FEW_ROWS = 10  # A class with fewer cannot be judged.
_MANY_COPIES = 0.25  # For each separate row.
_NEGLECT = 0.2  # Of a class's share of the rows: a smaller share of the answers is reported.


class Tally(NamedTuple):
    """What a model's policy makes of some rows, before any capacity, which is for a batch.

    Attributes:
        confusion: the weight of the rows, [true, answer].
        cost: the mean, with the classes in the shares that the policy expects.
    """

    confusion: np.ndarray
    cost: float

    @classmethod
    def of(cls, model: Network, rows: Rows, probabilities: np.ndarray) -> "Tally":
        policy, pricing = (p.with_amounts(rows.amounts) for p in (model.policy, model.pricing))
        decisions = policy.expected_costs(probabilities).argmin(axis=1)
        weights = rows.weights * policy.prior_ratios[rows.labels]
        confusion = np.zeros((len(policy.classes), len(policy.answers)))
        np.add.at(confusion, (rows.labels, decisions), weights)
        paid = pricing.prices(rows.labels)[np.arange(len(rows)), decisions]
        return cls(confusion, float(np.average(paid, weights=weights)))


def decision_rates(model: Network, confusion: np.ndarray) -> dict[str, float]:
    """Recall and precision, averaged over the classes that have rows, less training's largest."""
    rows, answers, hits = confusion.sum(axis=1), confusion.sum(axis=0), confusion.diagonal()
    answers = answers[: len(rows)]  # An action is no class.
    rare = rows > 0
    rare[model.class_totals.argmax()] = False
    count = max(1, rare.sum())
    return {
        "decision_recall": float(np.sum(hits[rare] / rows[rare]) / count),
        "decision_precision": float(np.sum(hits[rare] / np.maximum(answers[rare], 1e-30)) / count),
    }


def beats_constant(rows: Rows, probabilities: np.ndarray) -> bool:
    """Whether the log loss is lower, by a standard error, than that of the class shares."""
    weights = rows.weights / rows.weights.sum(dtype=float)
    own = np.maximum(probabilities[np.arange(len(rows)), rows.labels], 1e-30)
    gains = np.log(own / np.bincount(rows.labels, weights)[rows.labels])
    gain = weights @ gains
    # Within each class, since the sample takes a set number of rows from each.
    means = np.bincount(rows.labels, weights * gains) / np.maximum(
        np.bincount(rows.labels, weights), 1e-30
    )
    return bool(gain > 1e-6 + np.linalg.norm(weights * (gains - means[rows.labels])))


def write_summary(
    model: Network,
    blocks: Blocks,
    folds: Folds,
    review: Review | None,
    *,
    out_of_fold: bool,
    **facts: Any,
) -> None:
    """Describe the weights that the model holds now, in its record.

    Args:
        review: of `folds.judged` if `out_of_fold`, else of `folds.sample`; None if uncalibrated.
        facts: more for the summary.
    """
    rows = folds.judged if review and out_of_fold else folds.sample
    given = blocks.counts + blocks.copies
    summary = {"rows": int(given.sum()), "class_rows": given.tolist()} | facts
    summary["copies"] = int(blocks.copies.sum())
    if review is None:  # Nothing was held out, so the training rows must show the mix of answers.
        confusion, _ = Tally.of(model, rows, backend.run_once(model.probabilities, rows.inputs()))
    else:
        confusion, cost = Tally.of(model, rows, review.probabilities)
        summary |= {"oof_log_loss": review.log_loss, "oof_cost": cost}
        summary["beats_constant"] = beats_constant(rows, review.probabilities)
    summary["decision_shares"] = (confusion.sum(axis=0) / confusion.sum()).tolist()
    held_out = np.zeros((len(folds.held_out), len(folds.sample)), bool)
    for member, held in enumerate(folds.held_out if review and out_of_fold else []):
        held_out[member, held] = True
    record = model.record
    record.summary = summary | model.learn_statistics(folds.sample, held_out)
    record.reference = reference_rows(folds.sample, [part for *_, part in model.schema.texts])
    scored = (rows, review.probabilities) if review else None
    record.profile = Profile.learn(model, folds.sample, scored, by_member=out_of_fold).get_config()
    record.class_totals, record.digest = blocks.totals.tolist(), model.digest()
    record.folds_digest = record.digest if out_of_fold and folds.cuts is not None else None


def warn_of_surprises(model: Network, blocks: Blocks, unjudged: np.ndarray) -> None:
    classes, summary = model.classes, model.record.summary or {}
    if (copies := int(blocks.copies.sum())) > _MANY_COPIES * blocks.counts.sum():
        warn(
            f"{copies:,} rows are copies of others, so only {blocks.counts.sum():,} count as "
            "separate cases. If they all are separate cases, set find_copies=False."
        )
    small = (blocks.counts < FEW_ROWS) | unjudged
    if small.any():
        warn(
            "Too few rows, or groups, to judge these classes: "
            f"{class_sizes(classes[small], blocks.counts[small])}. "
            "Do not rely on their probabilities."
        )
    if not summary.get("beats_constant", True):
        warn(
            "On held-out rows the model is no better than a constant, which gives every row the "
            "classes' shares. The columns may say nothing of the label, the rows and labels may "
            "be out of step, or there may be too few rows or epochs."
        )
    elif "oof_cost" in summary and not (model.policy.actions or model.policy.prevalence):
        shares, answered = blocks.totals / blocks.totals.sum(), np.array(summary["decision_shares"])
        for note in neglected_classes(classes[~small], shares[~small], answered[~small]):
            warn(note)


def class_sizes(classes: np.ndarray, counts: np.ndarray) -> str:
    return ", ".join(f"{listing([name])} ({n})" for name, n in zip(classes, counts, strict=True))


def neglected_classes(classes: np.ndarray, shares: np.ndarray, answered: np.ndarray) -> list[str]:
    return [
        f"At these costs the cheapest policy almost never answers {listing([name])}: it is "
        f"{share:.1%} of rows and {chosen:.1%} of answers. "
        "If that is not what you want, revisit the costs."
        for name, share, chosen in zip(classes, shares, answered, strict=True)
        if chosen < _NEGLECT * share
    ]
