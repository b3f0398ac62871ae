"""From the tensors of a Keras graph to raw numbers, category codes and word ids."""

import math
from collections.abc import Mapping
from weakref import WeakKeyDictionary

import keras
import numpy as np
from keras import ops

from csvae_core.columns.base import Column
from csvae_core.columns.categories import BLANK, UNSEEN, Category
from csvae_core.columns.numbers import Numeric
from csvae_core.columns.texts import Text
from csvae_core.errors import InputError, listing
from csvae_core.schema import Schema
from csvae_core.tables.rows import CELLS, CODES, NUMERIC, WORDS
from csvae_core.tables.text import as_text, find_names
from keras_csvae.engine.backend import Tensor

_EXACT_IN_FLOAT32 = 2**24  # Whole numbers below it are.
_NUMBERED: WeakKeyDictionary[Category, dict[float, int]] = WeakKeyDictionary()


def is_tensor(x: object) -> bool:
    return isinstance(x, keras.KerasTensor) or bool(ops.is_tensor(x))


def is_encoded(inputs: object) -> bool:
    return isinstance(inputs, Mapping) and (NUMERIC in inputs or CODES in inputs)


def members_of(inputs: Tensor) -> int | None:
    """How many members have rows of their own in these inputs; None if all share the rows."""
    if not is_encoded(inputs):
        return None
    shape = inputs.get(NUMERIC, inputs.get(CODES)).shape
    return shape[0] if len(shape) == 3 else None


def encoded_cells(inputs: Tensor, schema: Schema) -> dict[str, Tensor]:
    """From encoded inputs, a dict with a tensor for each column, or one tensor [rows, columns]."""
    if is_encoded(inputs):
        return {key: inputs[key] for key in CELLS if key in inputs}
    check_columns(inputs, schema)
    count = len(schema.numeric)
    if isinstance(inputs, Mapping):
        columns = [ops.reshape(cells, (-1, 1)) for cells in _by_name(inputs, schema)]
        numbers = [centred(c, np.array(o)) for c, o in zip(columns, schema.offsets, strict=False)]
        categories = columns[count:]
    else:
        numbers = [centred(ops.take(inputs, schema.positions[:count], axis=1), schema.offsets)]
        categories = [inputs[:, position, None] for position in schema.positions[count:]]
    parts = {
        NUMERIC: numbers if count else [],
        CODES: list(map(category_codes, schema.categorical, categories)),
        WORDS: [_word_ids(column, categories[place]) for column, place, _ in schema.texts],
    }
    return {key: ops.concatenate(cells, axis=1) for key, cells in parts.items() if cells}


def centred(numbers: Tensor, offsets: np.ndarray) -> Tensor:
    """Numbers as float32, once their columns' offsets have been taken off at full precision."""
    if offsets.any():
        dtype = keras.backend.standardize_dtype(numbers.dtype)
        # An operator, since `ops.subtract` would narrow 64 bits to 32 on some backends.
        numbers = numbers - offsets.astype(dtype)
    return ops.cast(numbers, "float32")


def input_dtype(column: Column) -> str:
    """The narrowest usual type of tensor that tells the column's values apart."""
    if isinstance(column, Category):
        if isinstance(column, Text) or any(isinstance(value, str) for value in column.categories):
            return "string"
        is_long = any(abs(float(value)) >= _EXACT_IN_FLOAT32 for value in column.categories)
        return "float64" if is_long else "float32"
    return "float64" if isinstance(column, Numeric) and column.offset else "float32"


def check_columns(inputs: Tensor, schema: Schema) -> None:
    """Refuse tensors that cannot be the schema's columns."""
    if isinstance(inputs, Mapping):
        tensors = _by_name(inputs, schema)
    elif is_tensor(inputs) and tuple(inputs.shape[1:]) == (len(schema.columns),):
        tensors = [inputs] * len(schema.used)
    else:
        raise InputError(
            f"Pass one tensor with the model's {len(schema.columns)} columns, or a dict with a "
            f"tensor for each of {listing(column.name for column in schema.used)}."
        )
    for column, cells in zip(schema.used, tensors, strict=True):
        if isinstance(inputs, Mapping) and tuple(cells.shape[1:]) not in ((), (1,)):
            raise InputError(f"Column {column.name!r} needs one value a row; got {cells.shape}.")
        if not isinstance(column, Category) and _is_text(cells):
            unit = ": days since 1970" if column.kind == "date" else ""
            raise InputError(f"In a Keras graph, column {column.name!r} takes numbers{unit}.")
        dtype = keras.backend.standardize_dtype(cells.dtype)
        if input_dtype(column) == "float64" and dtype not in (
            "float64",
            "int32",
            "int64",
            "string",
        ):
            raise InputError(
                f"Column {column.name!r} has more digits than {dtype} keeps. Give it as float64, "
                "int32 or int64."
            )
        if isinstance(column, Category) and not _is_text(cells) and not _codes_of_numbers(column):
            raise InputError(
                f"Column {column.name!r} holds text, so it takes a tensor of dtype 'string' in a "
                "dict of columns. Only the TensorFlow backend has those."
            )


def _by_name(inputs: Mapping[str, Tensor], schema: Schema) -> list[Tensor]:
    names, offered = [column.name for column in schema.used], list(inputs)
    found = find_names(names, offered)
    if missing := [name for name, index in zip(names, found, strict=True) if index is None]:
        raise InputError(f"The inputs have no column {listing(missing)}.")
    return [inputs[offered[index]] for index in found if index is not None]


def _is_text(cells: Tensor) -> bool:
    return bool(keras.backend.standardize_dtype(cells.dtype) == "string")


def _codes_of_numbers(column: Category) -> dict[float, int]:
    """The categories that a number can spell."""
    if column in _NUMBERED:
        return _NUMBERED[column]
    codes = {}
    for category in () if isinstance(column, Text) else column.categories:
        try:
            number = int(category) if as_text(category).isdecimal() else float(category)
        except ValueError:
            continue
        code = column.code(category)
        if not math.isnan(number) and (
            code == column.code(number) or code == column.code(bool(number))
        ):
            codes[number] = code
    return _NUMBERED.setdefault(column, codes)


def category_codes(column: Category, cells: Tensor) -> Tensor:
    """`Category.code` for a tensor of strings or numbers."""
    if _is_text(cells):
        from keras_csvae.layers import strings  # Only TensorFlow has them.

        return strings.codes(column, cells)
    codes, dtype = _codes_of_numbers(column), keras.backend.standardize_dtype(cells.dtype)
    is_float = keras.backend.is_float_dtype(dtype)
    if not is_float:
        low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        codes = {int(n): code for n, code in codes.items() if n % 1 == 0 and low <= n <= high}
    codes = codes or {0: UNSEEN}
    numbers, kept = np.unique(np.array(list(codes), dtype), return_index=True)
    places, is_found = _search(numbers, cells)
    found = ops.take(np.array(list(codes.values()), np.int32)[kept], places)
    found = ops.where(is_found, found, UNSEEN)
    return ops.where(ops.isnan(cells), BLANK, found) if is_float else found


def _search(numbers: np.ndarray, cells: Tensor) -> tuple[Tensor, Tensor]:
    """Where each cell stands among sorted numbers, and whether it is there.

    A bisection written out, since `ops.searchsorted` does not convert to ONNX. It compares by
    operators, since `ops.equal` would narrow long codes to 32 bits.
    """
    if numbers.dtype == bool:
        numbers, cells = numbers.astype(np.int32), ops.cast(cells, "int32")
    known, places = ops.convert_to_tensor(numbers), ops.zeros_like(cells, "int32")
    for bit in reversed(range((len(numbers) - 1).bit_length())):
        further = ops.minimum(places + (1 << bit), len(numbers) - 1)
        places = ops.where(cells >= ops.take(known, further), further, places)
    return places, cells == ops.take(known, places)


def _word_ids(column: Text, cells: Tensor) -> Tensor:
    from keras_csvae.layers import strings

    return strings.word_ids(column, cells)
