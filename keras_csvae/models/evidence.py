"""What codes and words say of the classes, as shrunken log odds ratios and linear weights."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import sparse
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from csvae_core.tables.rows import Rows
from keras_csvae.autologging import unlogged
from keras_csvae.engine import backend

_COUNT_GAIN, RATIO_GAIN = 0.4, 0.5  # They bring the features to a spread of about 1.
_LEAST_PRIOR_ROWS, _MOST_PRIOR_ROWS = 1, 10_000
_INVERSE_PENALTY, _ITERATIONS = 2.0, 30


class Scores:
    """From a value for each class to a fixed number of scores."""

    def __init__(self, classes: int, scores: int) -> None:
        self.classes, self.count = classes, scores
        if classes == 2:
            self._matrix = np.outer([-0.5, 0.5], np.eye(scores)[0])
        elif classes <= scores:
            self._matrix = np.eye(classes, scores)
        else:  # A random projection keeps the distances between values, and needs no labels.
            self._matrix = np.linalg.qr(np.random.default_rng(0).normal(size=(classes, scores)))[0]

    def __call__(self, by_class: np.ndarray) -> np.ndarray:
        return np.asarray(by_class @ self._matrix)


def code_statistics(
    counts: np.ndarray, subsets: np.ndarray, ends: np.ndarray, rare: np.ndarray, scores: Scores
) -> np.ndarray:
    """[subsets, slots, scores + 1]: each slot's log odds ratios, and its centred log count.

    Args:
        counts: the rows in each [fold, slot, class].
        subsets: booleans [subsets, folds].
        ends: where each column's slots end.
        rare: the slots that pool rare values.
    """
    tables = np.empty((len(subsets), counts.shape[1], scores.count + 1), np.float32)
    for table, subset in zip(tables, subsets, strict=True):
        own = counts[subset].sum(axis=0, dtype=float)
        rows = own.sum(axis=1)
        logs = np.log1p(rows)
        logs[rare] = 0
        for part in map(slice, [0, *ends], ends):
            table[part, :-1] = scores(log_odds_ratios(own[part]))
            usual = logs[part] @ rows[part] / max(rows[part].sum(), 1e-9)
            table[part, -1] = _COUNT_GAIN * (logs[part] - usual)
    return tables


def log_odds_ratios(counts: np.ndarray) -> np.ndarray:
    """Of each class among a value's rows against all rows, from counts [values, classes].

    Each is shrunk by a beta prior whose strength is found by the method of moments: a column
    whose values differ no more than chance explains gets ratios of nearly 0.
    """
    rows = counts.sum(axis=1, keepdims=True)
    total, values = max(rows.sum(), 1e-9), np.count_nonzero(rows)
    shares = (counts.sum(axis=0) + 0.5) / (total + 0.5 * counts.shape[1])
    deviations = np.square(counts - rows * shares) / np.maximum(rows, 1e-9)
    excess = deviations.sum(axis=0) / (shares * (1 - shares)) - (values - 1)
    correlation = excess / max(total - np.square(rows).sum() / total - values + 1, 1)
    prior_rows = np.clip(1 / np.maximum(correlation, 1e-9) - 1, _LEAST_PRIOR_ROWS, _MOST_PRIOR_ROWS)
    return np.asarray(logit((counts + prior_rows * shares) / (rows + prior_rows)) - logit(shares))


def word_weights(
    terms: sparse.csr_array, rows: Rows, folds: np.ndarray, subsets: np.ndarray, scores: Scores
) -> np.ndarray:
    """[subsets, terms, 2 * scores]: the weights of a logistic regression, and of naive Bayes.

    The first weighs words against each other; the second is steadier for a class of few rows.
    """

    def fit(subset: np.ndarray) -> np.ndarray:
        own = np.flatnonzero(subset[folds])
        models = [model(terms[own], rows[own], scores.classes) for model in (_logistic, _bayes)]
        return np.hstack(list(map(scores, models)), dtype=np.float32)

    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        backend.one_blas_thread(),
        ThreadPoolExecutor(backend.cores()) as pool,
    ):
        return np.stack(list(pool.map(fit, subsets)))


@unlogged
def _logistic(terms: sparse.csr_array, rows: Rows, classes: int) -> np.ndarray:
    """On tf-idf, with the classes balanced, so that a rare class's words are learned too."""
    weights, totals = np.zeros((terms.shape[1], classes)), np.bincount(rows.labels, rows.weights)
    if np.count_nonzero(totals) < 2 or not terms.nnz:
        return weights
    having = np.bincount(terms.indices, minlength=terms.shape[1])
    idf = 1 + np.log(len(rows) / np.maximum(1, having))
    idf /= np.average(idf, weights=having)
    balanced = rows.weights / totals[rows.labels]
    model = LogisticRegression(C=_INVERSE_PENALTY, max_iter=_ITERATIONS)
    scaled = sparse.csr_matrix(terms * idf.astype(np.float32))
    model.fit(scaled, rows.labels, balanced / balanced.mean())
    found = model.coef_.T if len(model.classes_) > 2 else model.coef_.T * [-1, 1]
    weights[:, model.classes_] = found * idf[:, None]
    return weights


def _bayes(terms: sparse.csr_array, rows: Rows, classes: int) -> np.ndarray:
    """The log of how many of a term's rows each class has, against how many chance gives it."""
    one_hot = np.eye(classes, dtype=np.float32)[rows.labels]
    counts = (terms > 0).T @ one_hot
    expected = counts.sum(axis=1, keepdims=True) * one_hot.sum(axis=0) / max(1, len(rows))
    return np.asarray(RATIO_GAIN * np.log((counts + 1) / (expected + 1)))
