"""The ONNX nodes between text and category codes or word ids, which tf2onnx cannot write."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto

from csvae_core.columns.categories import UNSEEN, Category, Code
from csvae_core.columns.patterns import bit_patterns, exact_codes
from csvae_core.columns.texts import FIRST_WORD, NO_WORD, UNKNOWN_WORD, Text
from csvae_core.schema import Schema
from csvae_core.tables.words import WORD
from keras_csvae.export.onnx_codes import code_columns
from keras_csvae.export.onnx_nodes import Nodes

TOKENIZER_DOMAIN = "com.microsoft"  # No standard operator splits at a pattern.


def text_to_codes(schema: Schema) -> list[onnx.NodeProto]:
    """`categorical` to `codes`, and to `words` if there is free text."""
    nodes, columns = Nodes("text"), schema.categorical
    codes = {at: column for at, column in enumerate(columns) if isinstance(column, Code)}
    categories = {at: column for at, column in enumerate(columns) if at not in codes}

    def cells_of(places: list[int]) -> str:
        is_all = len(places) == len(columns)
        return "categorical" if is_all else nodes.add("Gather", "categorical", places, axis=1)

    parts = []
    if categories:
        parts.append(_category_columns(nodes, cells_of([*categories]), [*categories.values()]))
    if codes:
        parts.append(code_columns(nodes, cells_of([*codes]), [*codes.values()]))
    if categories and codes:
        joined = nodes.add("Concat", *parts, axis=1)
        parts = [nodes.add("Gather", joined, np.argsort([*categories, *codes]), axis=1)]
    nodes.add("Identity", *parts, output="codes")
    if schema.texts:
        ids = [_word_ids(nodes, cells_of([at]), column) for column, at, _ in schema.texts]
        nodes.add("Cast", nodes.add("Concat", *ids, axis=1), output="words", to=TensorProto.INT32)
    return nodes


def _word_ids(nodes: Nodes, cells: str, column: Text) -> str:
    """A cell at a time, since in a batch every cell would be padded to the longest."""

    def ids_of(body: Nodes, cell: str) -> str:
        words = body.add(
            "Tokenizer",
            cell,
            domain=TOKENIZER_DOMAIN,
            tokenexp=WORD,
            mark=0,
            mincharnum=1,
            pad_value="",
        )
        read = body.add("Slice", body.add("Reshape", words, [-1]), [0], [column.length])
        ids = body.look_up(read, column.ids_by_spelling, UNKNOWN_WORD)
        padded = body.add("Concat", ids, np.full(column.length, NO_WORD, np.int64), axis=0)
        return body.add("Slice", padded, [0], [column.length])

    lowered = nodes.lower(nodes.with_spare(cells))
    return nodes.without_spare(nodes.for_each(lowered, ids_of, TensorProto.INT64, column.length))


def _category_columns(nodes: Nodes, cells: str, columns: Sequence[Category]) -> str:
    """One lookup for all cells, and patterns only if one is odd."""
    exact = [exact_codes(column) for column in columns]
    # Number every spelling of any column; then a table gives its code in each column, or -1.
    spellings = list(dict.fromkeys(text for codes in exact for text in codes))
    table = [[*(codes.get(text, -1) for text in spellings), -1] for codes in exact]
    numbered = nodes.look_up(cells, {text: n for n, text in enumerate(spellings)}, len(spellings))
    places = nodes.add(
        "Add", numbered, np.arange(len(columns), dtype=np.int64) * (len(spellings) + 1)
    )
    looked_up = nodes.add("Gather", np.array(table, np.int32).ravel(), places)
    odd = nodes.add("Less", nodes.add("ReduceMin", looked_up, keepdims=0), np.int32(0))

    usual, matched, parts = Nodes("usual"), Nodes("matched"), []
    for index, column in enumerate(columns):
        own = matched.add("Gather", cells, [index], axis=1)
        terms = [
            matched.add(
                "Where",
                matched.add("RegexFullMatch", own, pattern=pattern),
                np.float32(amount),
                np.float32(0),
            )
            for pattern, amount in bit_patterns(column)
        ]
        parts.append(matched.add("Sum", np.float32(UNSEEN), *terms))
    slow = matched.add("Cast", matched.add("Concat", *parts, axis=1), to=TensorProto.INT32)
    return nodes.add(
        "If",
        odd,
        then_branch=matched.branch(slow),
        else_branch=usual.branch(usual.add("Identity", looked_up)),
    )


def codes_to_text(schema: Schema, spellings: Sequence[Sequence[str]]) -> list[onnx.NodeProto]:
    """`codes` and `words` to `categorical`, for the generator."""
    nodes, texts = Nodes("text"), [text for column in spellings for text in column]
    starts = np.cumsum([0, *map(len, spellings)], dtype=np.int64)[:-1]
    places = nodes.add("Add", nodes.add("Cast", "codes", to=TensorProto.INT64), starts)
    cells = nodes.spell(places, texts)
    for column, place, part in schema.texts:
        sentences = _sentences(
            nodes, nodes.add("Slice", "words", [part.start], [part.stop], [2]), column
        )
        is_own = np.arange(len(spellings)) == place
        is_free = nodes.add("And", nodes.add("Equal", "codes", np.int32(UNSEEN)), is_own)
        cells = nodes.add("Where", is_free, sentences, cells)
    nodes.add("Identity", cells, output="categorical")
    return nodes


def _sentences(nodes: Nodes, ids: str, column: Text) -> str:
    """The known words with spaces between them: [rows, members, 1]."""
    ids = nodes.add("Cast", ids, to=TensorProto.INT64)
    is_known = nodes.add("Cast", nodes.add("GreaterOrEqual", ids, FIRST_WORD), to=TensorProto.INT64)
    follows = nodes.add("Greater", nodes.add("CumSum", is_known, 2, exclusive=1), 0)
    first = [""] * FIRST_WORD + list(column.words)
    later = [word and f" {word}" for word in first]
    pieces = nodes.spell(
        nodes.add("Where", follows, nodes.add("Add", ids, len(first)), ids), first + later
    )
    width = column.length  # A power of two.
    while width > 1:
        halves = (nodes.add("Gather", pieces, np.arange(at, width, 2), axis=2) for at in (0, 1))
        pieces, width = nodes.concat(*halves), width // 2
    return pieces
