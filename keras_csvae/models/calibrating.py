"""Calibrating a model whose weights were changed outside `fit`."""

import numpy as np

from csvae_core.errors import InputError, listing, warn
from keras_csvae.engine.data import Source
from keras_csvae.engine.folds import Folds, has_marks
from keras_csvae.engine.job import Review
from keras_csvae.models import fitting, summary
from keras_csvae.models.network import Network


def calibrate(model: Network, source: Source) -> None:
    record, seed = model.record, fitting.data_seed(model)
    blocks = fitting.blocks_of(model, source, model.classes)
    if (missing := (blocks.totals == 0) & (model.class_totals > 0)).any():
        raise InputError(f"Calibration needs rows of class {listing(model.classes[missing])} too.")
    folds = Folds(blocks, model.members, seed, None)
    # Only the same rows have the same quantiles.
    is_first_table = folds.cuts is not None and folds.cuts.tolist() == record.fold_cuts
    out_of_fold = is_first_table and record.folds_digest == model.digest()
    was_seen = is_first_table or bool(
        record.row_marks and has_marks(blocks, seed, record.row_marks)
    )
    is_flattered = was_seen and not out_of_fold
    review = None
    model.forget_programs()
    if model.settings.calibrate:
        review = _review(model, folds, out_of_fold=out_of_fold, keep_scale=is_flattered)
        model.calibration.set(review.calibration)
        record.costs = fitting.mean_costs(model.given_costs, model.classes, blocks)
    summary.write_summary(model, blocks, folds, review, out_of_fold=out_of_fold)
    if review and is_flattered and record.summary:
        for claim in ("oof_log_loss", "oof_cost", "beats_constant"):
            del record.summary[claim]
        warn(
            "These are the rows that the model was adapted or fitted on, so they cannot show how "
            "sure it should be. Only the class shares were corrected. Calibrate on held-out rows."
        )
    summary.warn_of_surprises(model, blocks, np.zeros(len(model.classes), bool))


def _review(model: Network, folds: Folds, *, out_of_fold: bool, keep_scale: bool) -> Review:
    by_member = model.infer(model.logits_by_row, folds.sample)
    rows, logits = folds.sample, by_member.mean(axis=1)
    if out_of_fold:
        rows = folds.judged
        logits = np.concatenate([by_member[held, m] for m, held in enumerate(folds.held_out)])
    start = model.calibration.get()
    return Review(*start.refit(logits, rows.labels, rows.weights, keep_scale=keep_scale), logits)
