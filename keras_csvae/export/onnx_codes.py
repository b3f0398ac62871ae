"""`Code.code` in standard ONNX operators: the keys of `keys_of`, and one hash table a column."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from csvae_core.columns.categories import UNSEEN, Code
from csvae_core.tables.keys import AMBIGUOUS, AS_CASED, MOST_DECIMALS, NUMERAL, SPACES
from keras_csvae.export.onnx_nodes import Nodes, strings

_ABSENT = -1
_END = np.iinfo(np.int64).max  # Of a slice.
_MOST_REPEATS = 500  # RE2 takes no count above 1,000.


def code_columns(nodes: Nodes, cells: str, columns: Sequence[Code]) -> str:
    """From strings to int32 codes, both [rows, columns]."""
    most_spaces = max(key.count(" ") for column in columns for key in column.key_table)
    keys = _keys_of(nodes, nodes.with_spare(cells), most_spaces)
    # Columns go last: of a block of strings, onnxruntime's Gather may copy only the first.
    shaped = [nodes.add("Reshape", nodes.without_spare(key), [1, -1, len(columns)]) for key in keys]
    stacked = nodes.add("Concat", *shaped, axis=0)
    parts = [
        nodes.look_up(nodes.add("Gather", stacked, [index], axis=2), column.key_table, _ABSENT)
        for index, column in enumerate(columns)
    ]
    by_key = nodes.add("Cast", nodes.add("Concat", *parts, axis=2), to=TensorProto.INT32)
    found = nodes.add("Identity", np.int32(UNSEEN))
    for index in reversed(range(len(keys))):
        own = nodes.add("Gather", by_key, index, axis=0)
        found = nodes.add("Where", nodes.add("Equal", own, np.int32(_ABSENT)), found, own)
    return found


def _keys_of(nodes: Nodes, texts: str, most_spaces: int) -> list[str]:
    spaced = _spaced(nodes, texts, most_spaces)
    lowered = nodes.lower(spaced)
    is_numeral = nodes.add("RegexFullMatch", lowered, pattern=NUMERAL)
    digits = nodes.add("Where", is_numeral, lowered, strings("0"))
    parts = nodes.split(nodes.concat(digits, strings(".")), ".")
    whole, fraction = (nodes.add("Gather", parts, index, axis=1) for index in (0, 1))
    # No fraction has so many zeros inside it, so the first such run starts at its trailing zeros.
    zeros = "0" * MOST_DECIMALS
    pieces = nodes.split(nodes.concat(fraction, strings(zeros)), zeros)
    fraction = nodes.add("Gather", pieces, 0, axis=1)
    is_whole = nodes.add("Equal", fraction, strings(""))
    number = nodes.add(
        "Cast", nodes.add("Cast", whole, to=TensorProto.INT64), to=TensorProto.STRING
    )
    unpadded = nodes.add("Where", is_whole, number, nodes.concat(number, strings("."), fraction))
    key = nodes.add("Where", nodes.add("And", is_numeral, is_whole), whole, lowered)
    numeral = nodes.add("Where", is_numeral, unpadded, lowered)
    return [
        nodes.concat(strings(AS_CASED), spaced),
        key,
        nodes.concat(strings(AMBIGUOUS), numeral),
        numeral,
    ]


def _spaced(nodes: Nodes, texts: str, most_spaces: int) -> str:
    """With one space between words and none around them. Few cells need the slow work."""

    def respaced(body: Nodes, words: str) -> str:
        for space in SPACES:
            pieces = body.add("Reshape", body.split(words, space), [-1])
            is_word = body.add("Not", body.add("Equal", pieces, strings("")))
            words = body.add("Compress", pieces, is_word, axis=0)
        first, rest = (body.add("Slice", words, [a], [b]) for a, b in ((0, 1), (1, _END)))
        return body.joined(body.add("Concat", first, body.concat(strings(" "), rest), axis=0))

    # A cell with more words than any code matches none, however it is spaced.
    space, word = f"[{SPACES}]", f"[^{SPACES}]"
    repeats = f"{{0,{most_spaces}}}" if most_spaces <= _MOST_REPEATS else "*"
    is_short, is_well_spaced = (
        nodes.add("RegexFullMatch", texts, pattern=pattern)
        for pattern in (
            f"{space}*(?:{word}+{space}+){repeats}{word}*{space}*",
            f"(?:{word}+(?: {word}+)*)?",
        )
    )
    is_odd = nodes.add("And", is_short, nodes.add("Not", is_well_spaced))
    places = nodes.add("Reshape", nodes.add("NonZero", is_odd), [-1])
    mended = nodes.for_each(nodes.add("Gather", texts, places), respaced, TensorProto.STRING, 1)
    return nodes.add("ScatterElements", texts, places, nodes.add("Reshape", mended, [-1]))
