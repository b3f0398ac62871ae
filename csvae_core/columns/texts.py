"""The kind of column that holds free text."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy
from pyarrow import compute

from csvae_core.columns.base import Column, Sample
from csvae_core.columns.categories import (
    BLANK,
    UNSEEN,
    Category,
    Code,
    fairly_chosen,
    is_fair_to_keep,
    plain_text,
)
from csvae_core.columns.spellings import Spellings
from csvae_core.tables import parse
from csvae_core.tables.text import FEWEST_ROWS, fold
from csvae_core.tables.words import ASCII_WORD, spellings_of, split_words

NO_WORD, UNKNOWN_WORD, FIRST_WORD = 0, 1, 2
MAX_WORDS = 30_000  # In a vocabulary, which has as many pairs.
MAX_LENGTH = 256  # Words that are read of a cell.
_FEWEST_TEXTS = 20
_PHRASES = 0.25  # The share of a column's texts that must have several words.
_RARE = 0.1  # The share of its rows that must have a text too rare to be a category.


@dataclass(frozen=True)
class Text(Code):
    """Words and pairs of words, each seen in at least five rows.

    A whole cell that five rows share, such as a job title, is also a code.

    Attributes:
        words: the commonest first. A word's id is `FIRST_WORD` plus its place here.
        pairs: the ids of words that follow one another, first and second by turns.
        length: how many words of a cell are read.
        unknown_words_rate: the mean share of a cell's words that are not among `words`.
    """

    kind = "text"

    words: tuple[str, ...] = ()
    pairs: tuple[int, ...] = ()
    length: int = 0
    unknown_words_rate: float = 0.0

    @classmethod
    def recognise(cls, sample: Sample) -> str | None:
        texts = sample.texts
        if isinstance(sample.cells.dtype, pd.CategoricalDtype):
            listed = sample.cells.cat.categories
            texts = [text for text in listed[:: 1 + len(listed) // 500] if isinstance(text, str)]
        if len(texts) <= _FEWEST_TEXTS:
            return None
        # An e-mail address or a reference has parts too, but no spaces.
        phrases = [t for t in texts if " " in t.strip() or not t.isascii()]
        several = np.count_nonzero(np.bincount(split_words(phrases)[1]) > 1) if phrases else 0
        if several < _PHRASES * len(texts):
            return None
        rows = sample.cells.value_counts().drop("", errors="ignore")
        is_free = rows[rows < FEWEST_ROWS].sum() > _RARE * rows.sum()
        return "it holds phrases that seldom repeat" if is_free else None

    @classmethod
    def learn(cls, sample: Sample, reason: str) -> Column:
        spellings = Spellings(sample)
        values, blank = spellings.values()
        whole = cls.of_values(sample, reason, spellings, fairly_chosen(values, sample), blank)
        codes = whole.codes_of(spellings.texts)
        texts = _TextRows(sample, spellings.indices, codes != BLANK)
        (found, owners), rows = split_words(spellings.texts), texts.rows
        words = _common_words(found, owners, texts)
        if not words:
            return Category.learn(sample, reason)
        lengths = np.bincount(owners, minlength=len(rows))
        longest = np.quantile(lengths, 0.99, weights=rows, method="inverted_cdf")
        # A power of two, so that the folds of one table share their programs.
        length = min(MAX_LENGTH, 1 << max(2, int(longest).bit_length()))
        column = replace(whole, words=words, length=length)
        ids = column.word_ids_of(spellings.texts)
        unseen = (codes == UNSEEN) & (ids.max(axis=1) < FIRST_WORD)
        shares = np.nan_to_num(unknown_shares(ids))
        return replace(
            column,
            unknown_words_rate=float(np.average(shares, weights=rows * (lengths > 0))),
            pairs=_common_pairs(ids, texts),
            unseen_rate=sample.rate(unseen[spellings.indices]),
        )

    @cached_property
    def ids_by_spelling(self) -> dict[str, int]:
        """For all that `split_words` may make of a known word."""
        numbered = reversed(list(enumerate(self.words, FIRST_WORD)))
        return {spelling: id_ for id_, word in numbered for spelling in spellings_of(word)}

    @cached_property
    def _lookup(self) -> tuple[pa.Array, np.ndarray]:
        ids = np.array([*self.ids_by_spelling.values(), UNKNOWN_WORD], np.int32)
        return pa.array(self.ids_by_spelling, pa.large_string()), ids

    def word_ids_of(self, texts: list[str]) -> np.ndarray:
        """int32 [texts, length], filled up with `NO_WORD`."""
        (words, owners), (spellings, ids) = split_words(texts), self._lookup
        found = ids[compute.index_in(words, spellings).fill_null(-1).to_numpy()]
        places = np.arange(len(owners)) - owners.searchsorted(owners)
        is_read = places < self.length
        table = np.full((len(texts), self.length), NO_WORD, np.int32)
        table[owners[is_read], places[is_read]] = found[is_read]
        return table

    def word_ids_of_cell(self, cell: object) -> list[int]:
        """One row of `word_ids`, without Arrow's cost for each call where the text is ASCII."""
        text = plain_text(cell)
        words = (
            ASCII_WORD.findall(text.lower()) if text.isascii() else split_words([text])[0].tolist()
        )
        ids = [self.ids_by_spelling.get(word, UNKNOWN_WORD) for word in words[: self.length]]
        return ids + [NO_WORD] * (self.length - len(ids))

    def word_ids(self, cells: pd.Series) -> np.ndarray:
        indices, texts = parse.distinct(cells)
        return np.asarray(self.word_ids_of(texts)[indices])

    def decode_words(self, codes: np.ndarray, ids: np.ndarray) -> pd.Series:
        """A known whole cell as it is, and any other as its known words."""
        cells, is_free = self.decode(codes).to_numpy(object, copy=True), codes == UNSEEN
        words = np.array(["", "", *self.words], object)[ids[is_free]].tolist()
        cells[is_free] = [" ".join(filter(None, own)) or None for own in words]
        return pd.Series(cells.tolist(), dtype="category" if self.dtype == "category" else None)

    def cast(self, decoded: pd.Series, like: pd.Series) -> pd.Series:
        """A categorical column has no place for a new text, and keeps its real ones there."""
        if not isinstance(like.dtype, pd.CategoricalDtype):
            return decoded.astype(like.dtype)
        decoded = decoded.astype(object)
        is_listed = decoded.isna() | decoded.isin(like.dtype.categories)
        return decoded.where(is_listed, like.astype(object)).astype(like.dtype)


def unknown_shares(ids: np.ndarray) -> np.ndarray:
    """The share of each cell's words that are unknown; NaN for a cell with no words."""
    words = np.count_nonzero(ids != NO_WORD, axis=1)
    return np.asarray((ids == UNKNOWN_WORD).sum(axis=1) / np.where(words, words, np.nan))


class _TextRows:
    """The rows of each distinct text of a sample, by class."""

    def __init__(self, sample: Sample, indices: np.ndarray, is_filled: np.ndarray) -> None:
        labels = np.zeros(len(indices), int) if sample.table.labels is None else sample.table.labels
        shape = (len(is_filled), labels.max() + 1)
        self._sample = sample
        self._rows = scipy.sparse.csr_array(
            (is_filled[indices].astype(int), (indices, labels)), shape
        )
        self.rows = self._rows.sum(axis=1)

    def common(self, items: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """The items that enough rows have, commonest first. `owners` are their texts."""
        places, distinct = pd.factorize(items, sort=True)
        shape = (len(distinct), len(self.rows))
        is_in = scipy.sparse.csr_array((np.ones(len(items), bool), (places, owners)), shape)
        by_class = is_in.astype(int) @ self._rows
        totals = by_class.sum(axis=1)
        kept = np.flatnonzero(totals >= FEWEST_ROWS)
        if self._sample.table.is_partial:
            kept = kept[is_fair_to_keep(by_class[kept].toarray(), self._sample)]
        return np.asarray(distinct[kept[np.argsort(-totals[kept], kind="stable")][:MAX_WORDS]])


def _common_words(words: pa.Array, owners: np.ndarray, texts: _TextRows) -> tuple[str, ...]:
    listed = words.dictionary_encode()
    spelt = np.array(listed.dictionary.to_pylist(), object)
    keys = pd.factorize(np.array([fold(word) for word in spelt], object), sort=True)[0]
    common = texts.common(keys[listed.indices.to_numpy()], owners)
    # Any of a word's spellings will do, so take one that no order of the rows changes.
    spellings = pd.Series(spelt, dtype="str").str.lower().groupby(keys).min()
    return tuple(spellings[common])


def _common_pairs(ids: np.ndarray, texts: _TextRows) -> tuple[int, ...]:
    first, second, base = ids[:, :-1], ids[:, 1:], FIRST_WORD + MAX_WORDS
    are_known = (first >= FIRST_WORD) & (second >= FIRST_WORD)
    items = first[are_known].astype(np.int64) * base + second[are_known]
    common = texts.common(items, np.nonzero(are_known)[0])
    return tuple(np.column_stack(np.divmod(common, base)).ravel().tolist())
