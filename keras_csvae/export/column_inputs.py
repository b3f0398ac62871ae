"""A file with an input for each column: their names and types, and packing them for the graph."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from csvae_core.card import INNER, Card
from csvae_core.errors import InputError, listing
from csvae_core.tables.cells import NO_VALUE

_TAKEN_NAMES = {
    *("probabilities", "expected_costs", "decision", "label", "blank", "unseen", "out_of_range"),
    *("costs", "row_costs", "latent", "novelty", ""),
}
_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"  # There is no year 0.
_FOURS = "(?:0[48]|[2468][048]|[13579][26])"  # From 04 to 96.
_LEAP_YEAR = rf"(?:\d\d{_FOURS}|{_FOURS}00)"
_DAY = (
    rf"{_YEAR}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)"
    rf"|(?:0[13578]|1[02])-31)|{_LEAP_YEAR}-02-29"
)
_HOUR, _SIXTY = r"(?:[01]\d|2[0-3])", r":[0-5]\d"
_SECOND = rf"{_SIXTY}(?:\.\d{{1,9}})?"
_ZONE = rf"Z|[-+]{_HOUR}(?:{_SIXTY})?"
# What a cell of each kind must match. Its numbers, in order, are its fields.
PATTERNS = {
    "date": rf"(?:{_DAY})(?:[ T]{_HOUR}{_SIXTY}(?:{_SECOND})?(?:{_ZONE})?)?",
    "duration": rf"-?\d{{1,9}} days?(?: \+?{_HOUR}{_SIXTY}{_SECOND})?",
}
# Besides "", such words as "NaT" and "None", which is what onnxruntime makes of None.
BLANK_PATTERN = f"(?i:{'|'.join(map(re.escape, sorted(NO_VALUE)))})"
EXAMPLES = {"date": "2024-01-31 23:00:00+02:00", "duration": "2 days 01:30:00"}
# A date's fields are year, month, day, hour, minute, second, the hours and minutes ahead of UTC,
# and those behind. A duration's are days, hours, minutes and seconds. A blank's first is NaN.
FIELDS = {"date": 10, "duration": 4}
_SECONDS = {"date": [0, 0, 0, 3600, 60, 1, -3600, -60, 3600, 60], "duration": [0, 3600, 60, 1]}


class ColumnInput(NamedTuple):
    """`kind` is "number", "boolean", "date", "duration" or "text"; the last three are strings."""

    name: str
    column: str
    kind: str

    @property
    def dtype(self) -> str:
        return {"number": "float64", "boolean": "bool"}.get(self.kind, "string")


def column_inputs(card: Card) -> list[ColumnInput]:
    """Those of `numeric`, then those of `categorical`. A name that is taken gets an underscore."""
    kinds = dict.fromkeys(card.numeric, "number")
    for column in card.schema.numeric:
        # A boolean that may be blank needs a NaN.
        if column.kind in FIELDS or (column.kind == "boolean" and not column.blank_rate):
            kinds[column.name] = column.kind
    texts = [column.name for column in card.schema.categorical]
    if both := kinds.keys() & texts:
        raise InputError(
            f"Column {listing(both)} is a category to the model and a number to its costs, and "
            'one input cannot be both. Use inputs="packed".'
        )
    kinds |= dict.fromkeys(texts, "text")
    inputs, taken = [], _TAKEN_NAMES | kinds.keys()
    for name, kind in kinds.items():
        own = name
        if name in _TAKEN_NAMES or name.startswith(INNER):
            own = next(new for n in range(1, len(taken)) if (new := name + "_" * n) not in taken)
            taken.add(own)
        inputs.append(ColumnInput(own, name, kind))
    return inputs


def feed_of(inputs: Sequence[ColumnInput], frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """A frame as the docs feed it."""
    return {
        own.name: frame[own.column].astype("string").fillna("").to_numpy(object)
        if own.dtype == "string"
        else frame[own.column].to_numpy(own.dtype)
        for own in inputs
    }


def numeric_specs(inputs: Sequence[ColumnInput]) -> list[tuple[ColumnInput, tf.TensorSpec]]:
    """What `packed` takes: a column as it comes, or the fields that a format has split it into."""
    return [
        (own, tf.TensorSpec((None, FIELDS[own.kind]), tf.float64, f"column_{place}"))
        if own.kind in FIELDS
        else (own, tf.TensorSpec((None,), own.dtype, f"column_{place}"))
        for place, own in enumerate(inputs)
        if own.kind != "text"
    ]


def packed(card: Card, columns: Mapping[ColumnInput, tf.Tensor]) -> tf.Tensor:
    """The tensor `numeric`."""
    numbers = [
        _days(own.kind, cells) if own.kind in FIELDS else tf.cast(cells, tf.float64)
        for own, cells in columns.items()
    ]
    return tf.cast(tf.stack(numbers, axis=1), card.numeric_dtype)


def _days(kind: str, fields: tf.Tensor) -> tf.Tensor:
    days, month, day = (tf.gather(fields, place, axis=1) for place in range(3))
    if kind == "date":
        days = _days_since_1970(days, month, day)
    seconds = tf.reduce_sum(fields * np.array(_SECONDS[kind], float), axis=1)
    return (days * 86_400 + seconds) / 86_400


def _days_since_1970(year: tf.Tensor, month: tf.Tensor, day: tf.Tensor) -> tf.Tensor:
    """In years that begin with March, so that a leap day comes last."""
    back = tf.floor((month - 2.5) / 12)
    year, month = year + back, month - 3 - 12 * back
    # The halves keep a rounded quotient on the right side of a whole number.
    leap_days = sum(s * tf.floor((year + 0.5) / n) for s, n in ((1, 4), (-1, 100), (1, 400)))
    return 365 * year + leap_days + tf.floor(30.6 * month + 0.5) + day - 719_469


def tf_fields(own: ColumnInput, cells: tf.Tensor) -> tf.Tensor:
    """The fields of dates or durations. A cell in any other form stops the call."""
    is_blank = tf.strings.regex_full_match(cells, BLANK_PATTERN)
    is_sound = is_blank | tf.strings.regex_full_match(cells, PATTERNS[own.kind])
    # Without quotes, which TensorFlow would escape.
    message = f"Column {own.column} needs cells such as {EXAMPLES[own.kind]}, and has"
    with tf.control_dependencies(
        [tf.Assert(tf.reduce_all(is_sound), [message, tf.boolean_mask(cells, ~is_sound)])]
    ):
        cells = tf.identity(cells)
    clock = r"(?:[ T]\+?(\d+):(\d+)(?::([\d.]+))?)?"
    pattern, fields = rf"^(-?\d+) days?{clock}$", r"\1 0\2 0\3 0\4"
    if own.kind == "date":
        # A rewrite has only nine groups, so the zone's minutes are parted from its hours after.
        pattern = rf"^(\d+)-(\d+)-(\d+){clock}Z?(?:\+([\d:]+))?(?:-([\d:]+))?$"
        fields = r"\1 \2 \3 0\4 0\5 0\6 0\7:0 0\8:0"
    spelt = tf.strings.regex_replace(cells, pattern, fields)
    spelt = tf.strings.regex_replace(spelt, r":(\d+)(?::0)?", r" \1")
    spelt = tf.where(is_blank, "nan" + " 0" * (FIELDS[own.kind] - 1), spelt)
    numbers = tf.strings.to_number(tf.strings.split(spelt).values, tf.float64)
    return tf.reshape(numbers, (-1, FIELDS[own.kind]))
