"""Mapping a column back to training's distribution, changing as few of its cells as will do."""

from dataclasses import replace

import numpy as np

from csvae_core.columns.categories import BLANK, FIRST_CATEGORY, UNSEEN, Category
from csvae_core.columns.numbers import Numeric
from csvae_core.columns.texts import FIRST_WORD, NO_WORD, UNKNOWN_WORD, Text
from csvae_core.columns.times import Date
from csvae_core.tables.rows import Rows
from keras_csvae.evaluation.monitoring.columns import Comparison
from keras_csvae.models.aspects import HOUR, LENGTH, VALUES, WEEKDAY, WORDS, numbers_as_rows
from keras_csvae.models.histograms import Histogram

Random = np.random.Generator


def mapped_back(
    comparison: Comparison, random: Random, order: np.ndarray | None, *, is_lost: bool = False
) -> Rows:
    """The column's rows, distributed as in training.

    Args:
        order: how the rows would rank by the column, as far as other columns tell.
        is_lost: whether its own values say nothing of that.
    """
    column, histogram = comparison.column, comparison.reference.histograms.get(VALUES)
    if histogram is None or not histogram.rows:
        return comparison.rows
    if isinstance(column, Date):
        return numbers_as_rows(_dates(comparison, histogram, random))
    if isinstance(column, Numeric):
        order = random.random(len(comparison.rows)) if order is None else order
        values = _numbers(comparison, histogram, order, is_lost, random)
        return numbers_as_rows(values.round() if column.whole else values)
    assert isinstance(column, Category)
    codes, is_redrawn = _codes(comparison, column, histogram, random)
    rows = replace(comparison.rows, codes=codes[:, None])
    if isinstance(column, Text):
        rows = replace(rows, words=_words(comparison, column, codes, is_redrawn, random))
    return rows


def _rebinned(histogram: Histogram, values: np.ndarray, random: Random) -> np.ndarray:
    """Each row's bin, once rows have gone from the bins with too many to those with too few."""
    bins, counts = histogram.bins(values), histogram.count(values)
    excess = counts - histogram.expected(counts) * len(values)
    wanted = np.maximum(-excess, 0)
    leaves = random.random(len(bins)) * counts[bins] < excess[bins]
    if wanted.any():
        bins[leaves] = random.choice(len(counts), leaves.sum(), p=wanted / wanted.sum())
    return bins


def _blanks(comparison: Comparison, histogram: Histogram, random: Random) -> np.ndarray:
    """Which rows to leave blank."""
    is_blank, draws = np.isnan(comparison.values), random.random(len(comparison.rows))
    now, then = is_blank.mean(), histogram.shares[-1]
    if now > then:
        return np.asarray(is_blank & (draws * now < then))
    return np.asarray(is_blank | (draws * (1 - now) < then - now))


def _numbers(
    comparison: Comparison, histogram: Histogram, order: np.ndarray, is_lost: bool, random: Random
) -> np.ndarray:
    """Quantile mapping. Cells that say nothing are drawn anew, in `order`."""
    values, mode = comparison.values, comparison.mode
    is_unknown = np.isnan(values) | is_lost
    if mode and comparison.moved(mode) and mode.share > 10 * mode.usual:
        is_unknown |= mode.rows
    is_filled, mapped = ~_blanks(comparison, histogram, random), np.full_like(values, np.nan)
    for rows, keys in (
        (is_filled & is_unknown, (order,)),
        (is_filled & ~is_unknown, (order, values)),
    ):
        ranks = np.lexsort([key[rows] for key in keys]).argsort()
        mapped[rows] = histogram.quantiles((ranks + 0.5) / max(1, len(ranks)))
    # The histogram knows nothing finer than its bins.
    stays = ~is_unknown & (histogram.bins(mapped) == histogram.bins(values))
    return np.where(stays, values, mapped)


def _dates(comparison: Comparison, histogram: Histogram, random: Random) -> np.ndarray:
    values = comparison.values.astype(float)
    is_unknown = np.isnan(values) | comparison.rates.odd["out_of_range"][:, 0]
    if comparison.mode and comparison.moved(comparison.mode):
        is_unknown |= comparison.mode.rows
    sound = values[~is_unknown]
    if len(sound) > len(values) / 10:
        values[is_unknown] = random.choice(sound, is_unknown.sum())
    else:
        values[is_unknown] = histogram.quantiles(random.random(is_unknown.sum()))
    for aspect, days in ((HOUR, 1 / 24), (WEEKDAY, 1)):
        drawn = Comparison(comparison.reference, numbers_as_rows(values), comparison.cells)
        if (shift := drawn.shifts.get(aspect)) and drawn.moved(shift):
            counted = np.flatnonzero(~np.isnan(drawn.aspects[aspect]))
            now = drawn.aspects[aspect][counted]
            bins = _rebinned(shift.histogram, now, random)
            wanted = np.append(shift.histogram.points, [np.nan] * 2)[bins]
            values[counted] += np.nan_to_num(wanted - now) * days
    return np.where(_blanks(comparison, histogram, random), np.nan, values)


def _codes(
    comparison: Comparison, column: Category, histogram: Histogram, random: Random
) -> tuple[np.ndarray, np.ndarray]:
    """The codes, and which of them were drawn anew."""
    values, other = comparison.values, len(histogram.points)
    bins = _rebinned(histogram, values, random)
    is_redrawn = bins != histogram.bins(values)
    # Within the bin for all other values, too many may be unseen, or one and the same.
    if "unseen" in comparison.oddities:
        is_redrawn |= comparison.rates.odd["unseen"][:, 0]
    if comparison.mode and comparison.moved(comparison.mode):
        is_redrawn |= comparison.mode.rows & (bins == other)
    rare = np.setdiff1d(FIRST_CATEGORY + np.arange(len(column.categories)), histogram.points)
    codes = np.append(histogram.points, [UNSEEN, BLANK])[bins]
    if len(rare) and not isinstance(column, Text):
        is_known = random.random(len(codes)) * histogram.shares[other] > column.unseen_rate
        codes = np.where((bins == other) & is_known, random.choice(rare, len(codes)), codes)
    return np.where(is_redrawn, codes, comparison.rows.codes[:, 0]).astype(np.int32), is_redrawn


def _words(
    comparison: Comparison, column: Text, codes: np.ndarray, is_redrawn: np.ndarray, random: Random
) -> np.ndarray:
    """No text of training is kept, so a cell becomes a bag of its words."""
    histograms, words = comparison.reference.histograms, comparison.rows.words.copy()
    if WORDS not in histograms or not histograms[WORDS].rows:
        return words
    is_moved = any(comparison.moved(comparison.shifts.get(a)) for a in (WORDS, LENGTH))
    if is_moved or "unknown_words" in comparison.oddities:
        is_redrawn = is_redrawn | (codes == UNSEEN)
    named, shares = histograms[WORDS].points.astype(int), histograms[WORDS].shares
    # The vocabulary has its commonest words first, so Zipf's law gives the rest their shares.
    chances = np.append(np.zeros(FIRST_WORD), 1 / (1 + np.arange(len(column.words))))
    chances[named] = 0
    chances *= max(shares[-2] - column.unknown_words_rate, 0) / max(chances.sum(), 1e-12)
    chances[named], chances[UNKNOWN_WORD] = shares[:-2], column.unknown_words_rate + 1e-12
    drawn = random.choice(len(chances), words[is_redrawn].shape, p=chances / chances.sum())
    lengths = histograms[LENGTH].quantiles(random.random(len(drawn))).round()
    words[is_redrawn] = np.where(np.arange(column.length) < lengths[:, None], drawn, NO_WORD)
    for code in np.unique(codes[is_redrawn & (codes != UNSEEN)]):
        text = None if code == BLANK else column.categories[code - FIRST_CATEGORY]
        words[is_redrawn & (codes == code)] = column.word_ids_of_cell(text)
    return words
