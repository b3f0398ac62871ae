"""The awkward rows on which a written file is compared with the model."""

import unicodedata

import numpy as np
import pandas as pd

from csvae_core.card import Card
from csvae_core.columns.categories import Category, Code
from csvae_core.columns.numbers import Boolean, Number, Numeric
from csvae_core.columns.spans import REAL_DAYS
from csvae_core.columns.texts import FIRST_WORD, Text
from csvae_core.columns.times import Date, Timed
from csvae_core.tables.text import as_text, find_names, unpadded
from keras_csvae.export.column_inputs import feed_of
from keras_csvae.export.graphs import Graph
from keras_csvae.layers.calendar import dates_of

_USUAL_ROWS = 300  # As many odd ones follow them.
# No subnormal number is among them: some runtimes take those for 0.
_ODD_NUMBERS = np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 0, 1e-30], np.float32)
_STAND_INS = (-719_162, *REAL_DAYS, 0, 2_932_896)  # From the year 1 to 9999.
_STRANGE = ("", " ", "NA", "None", "nan", "never seen", "ünsëen 未见")
_BETWEEN_WORDS = (" ", " ", " ", ", ", "\n", "-", " (", "\N{GRINNING FACE}", " 未见", " qzxq ")


def probe_frame(graph: Graph, random: np.random.Generator) -> pd.DataFrame:
    """Raw rows with blanks, extremes, and known, respelt and unseen text, in their own types."""
    card, schema = graph.card, graph.card.schema
    counts = [len(c.categories) for c in schema.categorical if not isinstance(c, Code)]
    size = max([_USUAL_ROWS, *counts])
    numbers = _numbers(graph, size, random) + schema.offsets
    cells = {c.name: _typed(c, own) for c, own in zip(schema.numeric, numbers.T, strict=True)}
    cells |= {c.name: pd.Series(_cells(c, size, random), dtype=object) for c in schema.categorical}
    places = find_names(card.policy.columns, list(cells))
    for name, place in zip(card.policy.columns, places, strict=True):
        name = name if place is None else list(cells)[place]
        if place is None or place >= len(schema.numeric):
            cells[name] = pd.Series(random.integers(1000, size=2 * size), dtype=float)
        else:  # A row without its costs has no decision.
            usual = cells[name][:size].to_numpy()
            cells[name] = pd.Series(np.tile(usual, 2), dtype=cells[name].dtype)
    for own in graph.columns:
        if own.kind == "boolean":
            cells[own.column] = cells[own.column] > 0.5
    for name in map(as_text, card.policy.group_columns):
        cells.setdefault(name, pd.Series(random.integers(3, size=2 * size)))
    frame = pd.DataFrame(cells)
    if schema.named:
        return frame
    return frame.reindex(columns=[c.name for c in schema.columns]).rename(columns=int)


def _typed(column: Numeric, values: np.ndarray) -> pd.Series:
    if isinstance(column, Number | Boolean):
        return pd.Series(values)
    if not isinstance(column, Timed):  # Only it knows how its cells are written.
        return column.decode(values)
    low, high = (_STAND_INS[0], _STAND_INS[-1]) if isinstance(column, Date) else (-1e5, 1e5)
    days = np.where(np.isfinite(values), values.clip(low, high), np.nan)
    lengths = pd.Series((days * 86_400e6).round().astype("timedelta64[us]"))
    if not isinstance(column, Date):
        return lengths
    return (lengths + np.datetime64(0, "us")).dt.tz_localize("UTC")


def columns_feed(graph: Graph, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """The frame as a file with an input for each column takes it."""
    named = frame.rename(columns=as_text)
    for column in graph.card.schema.numeric:
        if not isinstance(column, Number | Boolean | Timed):  # A file takes another kind encoded.
            named[column.name] = column.encode(named[column.name])
    return feed_of(graph.columns, named)


def packed_feed(graph: Graph, card: Card, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """The frame as a file with packed inputs takes it, by the file's own card."""
    feed, named = card.tensors(card.schema.encode(frame)), frame.rename(columns=as_text)
    for place in range(len(card.schema.numeric), len(card.numeric)):
        feed["numeric"][:, place] = named[card.numeric[place]]
    if graph.has_text:
        cells = named[[column.name for column in card.schema.categorical]]
        feed["categorical"] = cells.map(as_text).to_numpy(object)
        feed = {name: feed[name] for name in feed.keys() - {"codes", "words"}}
    return feed


def _numbers(graph: Graph, size: int, random: np.random.Generator) -> np.ndarray:
    schema, scaler = graph.model.schema, graph.model.scaler
    numeric = np.empty((2 * size, len(schema.numeric)), np.float32)
    # A long tail would leave evenly spread probes far from most rows, so follow the quantiles.
    spreads = [knots for knots, _ in scaler.curves()] if scaler else list(schema.ranges().T)
    for index, (column, knots) in enumerate(zip(schema.numeric, spreads, strict=True)):
        numeric[:, index] = np.interp(random.random(2 * size), np.linspace(0, 1, len(knots)), knots)
        if column.whole:
            numeric[::2, index] = numeric[::2, index].round()
    for number, (index, date) in enumerate(dates_of(schema).items()):
        days = _dates(date, numeric[:, index].astype(float) + date.offset, random)
        numeric[:, index] = days - date.offset
        if scaler and scaler.calendar and scaler.calendar.has_zones:
            changes = scaler.calendar.changes.numpy()[0, 0, 1:, number]
            rows = random.choice(2 * size, size // 3, replace=False)
            minutes = random.choice([-61, -1, 0, 1, 61], len(rows))
            numeric[rows, index] = random.choice(changes, len(rows)) + minutes / 1440
    odd = numeric[size:]
    odd[:] = np.where(random.random(odd.shape) < 0.2, random.choice(_ODD_NUMBERS, odd.shape), odd)
    odd[-len(_ODD_NUMBERS) :] = _ODD_NUMBERS[:, None]
    return numeric


def _dates(column: Date, usual: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Days since 1970: usual, later, earlier and stand-ins, and many on a midnight or an hour."""
    (first, last), count = column.span or (0, 0), len(usual)
    distance = np.exp(random.uniform(-3, 9, count))
    kinds = [usual, last + distance, first - distance, random.choice([*_STAND_INS, last], count)]
    days = np.choose(random.choice(4, count, p=[0.55, 0.25, 0.1, 0.1]), kinds)
    steps = random.choice([1, 24, 86_400], count)
    return np.asarray(np.round(days * steps) / steps)


def _cells(column: Category, size: int, random: np.random.Generator) -> np.ndarray:
    """Every category or a sample of the codes, and then as many respelt and unseen ones."""
    count = len(column.categories)
    chosen = np.linspace(0, count - 1, min(count, size)).round().astype(int)
    seen = [as_text(column.categories[index]) for index in chosen] or [""]
    respelt = [f" {text.swapcase()}\t".replace(" ", "\xa0 ") for text in seen]
    respelt += [unicodedata.normalize("NFD", text) for text in seen]
    respelt += [odd for t in seen if unpadded(t) for odd in (f"0{t}", t.strip("0"), f"{t}.0")]
    strange = [*_STRANGE, f"{seen[0]}x"]
    respellings, unseen = (random.choice(np.array(own, object), size) for own in (respelt, strange))
    usual = random.permutation(np.resize(np.array(seen, object), size))
    cells = np.append(usual, np.where(random.random(size) < 0.6, respellings, unseen))
    if isinstance(column, Text):
        for row in random.choice(len(cells), size, replace=False):
            cells[row] = _sentence(column, random)
    cells[-len(_ODD_NUMBERS)] = ""  # With the numbers' NaN, one row is all blank.
    return cells


def _sentence(column: Text, random: np.random.Generator) -> str:
    """Known words and pairs among unknown ones, sometimes more than are read."""
    parts = []
    for _ in range(random.integers(1, column.length + 2 if random.random() < 0.1 else 5)):
        if column.pairs and random.random() < 0.5:
            start = 2 * random.integers(len(column.pairs) // 2)
            parts += [
                " ".join(column.words[n - FIRST_WORD] for n in column.pairs[start : start + 2])
            ]
        else:
            parts += [column.words[random.integers(len(column.words))]]
        parts += [_BETWEEN_WORDS[random.integers(len(_BETWEEN_WORDS))]]
    cased = (str.lower, str.upper, str.title)[random.integers(3)]("".join(parts))
    return unicodedata.normalize("NFD" if random.random() < 0.3 else "NFC", cased)
