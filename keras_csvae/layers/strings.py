"""From TensorFlow's strings to category codes and word ids. No other backend has strings."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf

from csvae_core.columns.categories import UNSEEN, Category, Code
from csvae_core.columns.patterns import bit_patterns
from csvae_core.columns.texts import NO_WORD, UNKNOWN_WORD, Text
from csvae_core.tables.keys import AMBIGUOUS, AS_CASED, NUMERAL, SPACES
from csvae_core.tables.words import SEPARATORS, UNSPACED

_ABSENT = -1


class _Table:
    """Integers by the 63-bit fingerprints of strings.

    Unlike a hash table, which is a resource, constants go wherever a graph is traced or saved.
    """

    def __init__(self, values: Mapping[str, int]) -> None:
        with tf.init_scope():
            prints = np.asarray(_fingerprints(tf.constant(list(values), tf.string)))
        self._prints, kept = np.unique(prints, return_index=True)
        self._values = np.array(list(values.values()), np.int32)[kept]

    def look_up(self, texts: tf.Tensor, default: int) -> tf.Tensor:
        """For a vector of strings."""
        known, prints = tf.constant(self._prints), _fingerprints(texts)
        places = tf.minimum(tf.searchsorted(known, prints), len(self._prints) - 1)
        is_known = tf.equal(tf.gather(known, places), prints)
        return tf.where(is_known, tf.gather(self._values, places), default)


_CODES: WeakKeyDictionary[Code, _Table] = WeakKeyDictionary()
_WORDS: WeakKeyDictionary[Text, _Table] = WeakKeyDictionary()


def _fingerprints(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(texts, 2**63 - 1)


def codes(column: Category, cells: tf.Tensor) -> tf.Tensor:
    """`column.code` of each cell."""
    texts, places = tf.unique(tf.reshape(cells, [-1]))
    found = _by_keys(column, texts) if isinstance(column, Code) else _by_patterns(column, texts)
    return tf.reshape(tf.gather(found, places), tf.shape(cells))


def _by_patterns(column: Category, texts: tf.Tensor) -> tf.Tensor:
    amounts = [
        tf.where(tf.strings.regex_full_match(texts, pattern), amount, 0)
        for pattern, amount in bit_patterns(column)
    ]
    return UNSEEN + tf.add_n(amounts)


def _by_keys(column: Code, texts: tf.Tensor) -> tf.Tensor:
    if column not in _CODES:
        _CODES[column] = _Table(column.key_table)
    keys = _keys_of(texts)
    by_key = _CODES[column].look_up(tf.concat(keys, axis=0), _ABSENT)
    found = UNSEEN
    for own in reversed(tf.split(by_key, len(keys))):
        found = tf.where(tf.equal(own, _ABSENT), found, own)
    return found


def _keys_of(texts: tf.Tensor) -> list[tf.Tensor]:
    """As `csvae_core.tables.keys.keys_of`."""
    replace = tf.strings.regex_replace
    spaced = replace(replace(texts, f"[{SPACES}]+", " "), "^ | $", "")
    lowered = tf.strings.lower(spaced)
    is_numeral = tf.strings.regex_full_match(lowered, NUMERAL)
    digits = replace(tf.where(is_numeral, lowered, ""), r"\.0+$", "")
    unpadded = replace(replace(digits, r"^(-?)0+([0-9])", r"\1\2"), r"(\..*[1-9])0+$", r"\1")
    key, numeral = (tf.where(is_numeral, own, lowered) for own in (digits, unpadded))
    return [AS_CASED + spaced, key, AMBIGUOUS + numeral, numeral]


def word_ids(column: Text, cells: tf.Tensor) -> tf.Tensor:
    """`column.word_ids`, for one cell a row."""
    if column not in _WORDS:
        _WORDS[column] = _Table(column.ids_by_spelling)
    texts = tf.strings.regex_replace(tf.strings.lower(tf.reshape(cells, [-1])), SEPARATORS, " ")
    words = tf.strings.split(tf.strings.regex_replace(texts, UNSPACED, r" \0 "))
    ids = words.with_values(_WORDS[column].look_up(words.values, UNKNOWN_WORD))
    return ids.to_tensor(NO_WORD, shape=[None, column.length])
