"""From a table's encoded cells to the features that a network reads and reconstructs."""

from collections.abc import Mapping

import keras
import numpy as np
from keras import ops

from csvae_core.schema import Schema
from csvae_core.tables.rows import CODES, NUMERIC, Rows
from keras_csvae.architecture import independent_members
from keras_csvae.engine.backend import Tensor
from keras_csvae.engine.feed import NOISE_KEY, STATISTICS
from keras_csvae.layers.calendar import DateFeatures, dates_of
from keras_csvae.layers.curves import RANGES, Curves
from keras_csvae.layers.inputs import encoded_cells, is_encoded, members_of
from keras_csvae.layers.members import side_by_side, with_member_axis
from keras_csvae.layers.noise import Noise
from keras_csvae.layers.statistics import Addresses, ClassStatistics, coded_columns, coded_numbers

_INDICATOR_GAIN = 0.7


@independent_members
class Scaler(Curves):
    """Features are [scaled numbers, blank flags, one-hot categories, calendar, class statistics].

    Attributes:
        calendar: reads the dates, if there are any.
        statistics: those of codes, stretches of time and words, if there are any.
        cell_width: how many of the features, from the first, stand for the cells themselves.
    """

    schema: Schema

    def __init__(self, name: str, scaling: str) -> None:
        super().__init__(name, scaling=scaling)
        self.calendar: DateFeatures | None = None
        self.statistics: ClassStatistics | None = None

    def build_for(self, schema: Schema, members: int, *, hold_out: bool) -> None:
        self.schema = schema
        numbers, codes = len(schema.numeric), indicator_codes(schema)
        flags = numbers * any(column.blank_rate for column in schema.numeric)
        # Folds often differ by a rare category. A round width lets them share a program.
        slots = -(-len(codes) // 8) * 8
        owner, code = np.full((2, 1, 1, slots), -1.0)
        owner[..., : len(codes)], code[..., : len(codes)] = np.reshape(codes, (-1, 2)).T
        self.create_curves(numbers)
        arrays = {
            **{key: np.zeros((1, 1, flags + slots)) for key in ("gain", "shift")},
            "owner": owner,
            "code": code,
            "adapted": np.zeros((1, 1)),  # A weight, so that it is 1 wherever the curves go.
        }
        self.create(arrays)
        self.numbers, self.flags = numbers, flags
        self.width = self.cell_width = numbers + flags + slots
        time_slots = []
        if dates_of(schema):
            self.calendar = DateFeatures("calendar", schema)
            self.width, time_slots = self.width + self.calendar.width, self.calendar.sizes(schema)
        if time_slots or coded_columns(schema) or coded_numbers(schema):
            self.statistics = ClassStatistics(schema, time_slots, members, hold_out=hold_out)
            self.width += self.statistics.width

    @property
    def is_adapted(self) -> bool:
        return bool(self.built and self.adapted.numpy().any())

    @property
    def output_shape(self) -> tuple[int, None, int]:
        return (1, None, self.width)

    def adapt(self, rows: Rows) -> np.ndarray:
        """Learn all that needs no labels. Returns which numbers have more than two values."""
        schema, smooth = self.schema, self.adapt_curves(rows.numeric)
        seen = [column.blank_rate for column in schema.numeric][: self.flags]
        by_column = np.asfortranarray(rows.codes)
        seen += [np.mean(by_column[:, owner] == code) for owner, code in indicator_codes(schema)]
        rates = np.pad(seen, (0, self.cell_width - self.numbers - len(seen)))
        low, high = RANGES.get(
            self.scaling, (-_INDICATOR_GAIN * rates, _INDICATOR_GAIN * (1 - rates))
        )
        # A flag that training never raised has no trained weights behind it, so it stays silent.
        self.update({"gain": [[(high - low) * (rates > 0)]], "shift": [[low * (rates > 0)]]})
        if self.calendar is not None:
            self.calendar.adapt(rows, schema)
        self.update({"adapted": [[1]]})
        return smooth

    def call(self, inputs: Tensor) -> Tensor:
        """From any tensors that `encoded_cells` takes to [members or 1, rows, features].

        A training batch brings its own class statistics, and the keys by which dates are hidden.
        """
        cells, extras = self._cells(inputs), inputs if is_encoded(inputs) else {}
        parts, reading = self.cell_features(cells), None
        if self.calendar is not None:
            noise = Noise(extras[NOISE_KEY]) if NOISE_KEY in extras else None
            reading = self.calendar.read(cells[NUMERIC], noise)
            own = [[place] for place in self.calendar.places]
            parts[0] = parts[0] * _shown(reading.hidden, own, self.numbers)
            parts.append(reading.features)
        if self.statistics is None:
            return side_by_side(parts)
        if STATISTICS in extras:
            statistics = extras[STATISTICS]
        else:
            addresses = self.statistics.addresses(cells, reading.slots if reading else [])
            statistics = self.statistics.look_up(addresses)
        if self.calendar is not None and reading is not None:
            dated: list[list[int]] = [[] for _ in self.calendar.places]
            for number, key in enumerate(self.calendar.keys):
                dated[key.date] += self.statistics.features_of_time(number) if key.period else []
            statistics = statistics * _shown(reading.hidden, dated, self.statistics.width)
        return side_by_side([*parts, statistics])

    def _cells(self, inputs: Tensor) -> dict[str, Tensor]:
        return {k: with_member_axis(v) for k, v in encoded_cells(inputs, self.schema).items()}

    def cell_features(self, cells: Mapping[str, Tensor]) -> list[Tensor]:
        """The scaled numbers, then the indicators, as far as there are any."""
        features, indicators = [], []
        if self.numbers:
            features.append(self.scaled(cells[NUMERIC]))
            indicators = [ops.isnan(cells[NUMERIC])] if self.flags else []
        if self.owner.shape[-1]:
            codes = ops.cast(cells[CODES], "float32")
            columns = np.arange(codes.shape[-1], dtype=np.float32)[:, None]
            # A product copies each column's code to its slots, whichever slots a member has.
            copies = ops.matmul(codes, ops.cast(ops.equal(self.owner.value, columns), "float32"))
            indicators.append(ops.equal(copies, self.code.value))
        if indicators:
            raised = ops.concatenate([ops.cast(part, "float32") for part in indicators], axis=-1)
            features.append(raised * self.gain.value + self.shift.value)
        return features

    def addresses(self, inputs: Mapping[str, Tensor]) -> Addresses:
        """Where rows' class statistics stand in their tables."""
        assert self.statistics is not None
        cells = self._cells(inputs)
        slots = [] if self.calendar is None else self.calendar.read(cells[NUMERIC]).slots
        return self.statistics.addresses(cells, slots)

    def owners(self) -> np.ndarray:
        """The two used columns that each feature is from, [2, features]. Only a gap's differ."""
        numbers, calendar, statistics = self.numbers, self.calendar, self.statistics
        own = [*range(numbers), *range(self.flags)]
        own += [numbers + owner for owner, _ in indicator_codes(self.schema)]
        own += [0] * (self.cell_width - len(own))  # Spare slots, which are always 0.
        pairs = [(column, column) for column in own]
        if calendar is not None:
            pairs += calendar.owners()
        if statistics is not None:
            keys = [calendar.places[key.date] for key in calendar.keys] if calendar else []
            coded = [*(numbers + at for at in statistics.places), *statistics.number_places, *keys]
            own = np.repeat(coded, statistics.scores + 1).tolist()
            for place, _, _ in statistics.parts:
                own += [numbers + place] * (2 * statistics.scores + 1)
            pairs += [(column, column) for column in own]
        return np.array(pairs, int).T

    def compute_output_spec(self, inputs: Tensor) -> keras.KerasTensor:
        members = self.statistics.readers if self.statistics else 1
        return keras.KerasTensor((members_of(inputs) or members, None, self.width))


def _shown(hidden: Tensor, features: list[list[int]], width: int) -> Tensor:
    """0 for the features of each hidden date, and 1 for all others."""
    owned = np.zeros((len(features), width), np.float32)
    for date, own in enumerate(features):
        owned[date, own] = 1
    return 1 - ops.einsum("mrd,df->mrf", hidden, owned)


def indicator_codes(schema: Schema) -> list[tuple[int, int]]:
    """The (category column, code) of each one-hot slot."""
    return [
        (owner, code)
        for owner, column in enumerate(schema.categorical)
        for code in column.one_hot_codes
    ]
