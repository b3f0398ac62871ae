"""New rows of a class, from a trained decoder and a few statistics of that class."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from keras import ops
from scipy.cluster.vq import kmeans2, vq
from scipy.special import ndtr, ndtri

from csvae_core.columns.categories import BLANK
from csvae_core.columns.numbers import LARGEST
from csvae_core.rules.kinds import Rule
from csvae_core.schema import Schema
from csvae_core.tables.blur import COMMON_ROWS, blurred
from csvae_core.tables.rows import Rows
from keras_csvae.architecture import independent_members
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.calendar import dates_of
from keras_csvae.layers.clock import Clock, hours_of_week
from keras_csvae.layers.curves import rise
from keras_csvae.layers.decks import Decks, Hand, needs_decks
from keras_csvae.layers.members import Constants
from keras_csvae.layers.repair import Draft
from keras_csvae.layers.scaler import Scaler, indicator_codes

FEWEST_ROWS = 4  # Fewer give no idea of a class's spread.
SMALL_CLASS = 20  # The quantiles of fewer rows would all but be those rows.
_CLUSTERS, _ROWS_A_CLUSTER = 8, 8
_SCORES = np.linspace(-3, 3, 21)  # The normal scores of the quantiles that are kept.
_LEVELS = ndtr(_SCORES)
_SCORE_STEP = 0.25  # A small class's place in a column is known to this much of a normal score.


@independent_members
class Generator(Constants):
    """For each member and class: a few Gaussians in the latent space, and each column's quantiles.

    A latent draw is decoded, and given as much noise as the decoder fails to explain. That sets
    how columns vary together. Each number is then moved to the same quantile of the class's own
    values, so skew, spikes at zero and the range come out as in the data. Codes, words, hours and
    weekdays come from `Decks`.

    No statistic is one row's value. The quantiles are rounded, and a small class has none of its
    own: only a rough place and spread among the values of all classes, and the decks of all rows.
    """

    in_graph = False

    def __init__(self, name: str, members: int, classes: int, latent: int, scaler: Scaler) -> None:
        shapes = {
            "rows": (),
            "cluster_starts": (_CLUSTERS,),  # Where each cluster's share of [0, 1] begins.
            "latent_mean": (_CLUSTERS, latent),
            "latent_root": (latent, _CLUSTERS, latent),
            "residual_mean": (_CLUSTERS, scaler.cell_width),
            "residual_spread": (_CLUSTERS, scaler.numbers + scaler.flags),
            "decoded_quantiles": (len(_LEVELS), scaler.numbers),
            "quantiles": (len(_LEVELS), scaler.numbers),
            "blank_above": (scaler.flags,),
            "seen": (scaler.cell_width - scaler.numbers,),
        }
        super().__init__(name, members)
        self.create({key: np.zeros((members, classes, *s)) for key, s in shapes.items()})
        self.latent, self.numbers, self.flags = latent, scaler.numbers, scaler.flags
        self._keys = tuple(shapes)
        self.decks = Decks(members, classes, scaler.schema) if needs_decks(scaler.schema) else None

    def adapt(
        self,
        rows: Rows,
        trained_on: np.ndarray,
        encoded: Sequence[np.ndarray],
        scaler: Scaler,
        sample: Rows,
    ) -> None:
        """
        Args:
            trained_on: [members, rows]. A member's statistics use only its own training rows.
            encoded: the rows' features, latent means and decoded features.
            sample: the rows that `rows` were chosen from.
        """
        features, latents, decoded = encoded
        arrays = {key: np.zeros(getattr(self, key).shape, np.float32) for key in self._keys}
        arrays["cluster_starts"] += 2  # Clusters that are not used are never drawn.
        raised = features[0, :, self.numbers :] > scaler.shift.numpy()[0]
        fill, random = scaler.fill.numpy()[0], np.random.default_rng(0)
        noise = random.standard_normal((len(rows), self.numbers + self.flags), np.float32)
        clusters = {}
        for member, label in np.ndindex(arrays["rows"].shape):
            subset = np.flatnonzero(trained_on[member] & (rows.labels == label))
            if len(subset) < FEWEST_ROWS:
                continue
            found = {key: array[member, label, ...] for key, array in arrays.items()}
            encoding = latents[member, subset], features[0, subset], decoded[member, subset]
            is_small = len(subset) < SMALL_CLASS
            if is_small:
                is_common = raised[subset].sum(axis=0) >= COMMON_ROWS
                output = self._fit_small_class(found, *encoding, noise[subset], is_common)
                everyone = rows.numeric[trained_on[member]]
                quantiles = _borrowed_quantiles(rows.numeric[subset], everyone)
            else:
                groups = _clusters(encoding[0], random)
                clusters[member, label] = [subset[group] for group in groups]
                output = self._fit_clusters(found, *encoding, noise[subset], groups)
                quantiles = blurred(_ordered(rows.numeric[subset]), _LEVELS)
                found["decoded_quantiles"][:] = _order_statistics(output[:, : self.numbers])
            blanks = raised[subset, : self.flags].sum(axis=0)
            ordered = np.sort(
                np.vstack([output[:, self.numbers :], np.full(self.flags, -LARGEST)]), axis=0
            )
            found["blank_above"][:] = np.where(
                blanks, ordered[-1 - blanks, range(self.flags)], LARGEST
            )
            found["quantiles"][:] = np.where(np.isnan(quantiles), fill, quantiles)
            found["seen"][:] = raised[trained_on[member] if is_small else subset].any(axis=0)
            found["rows"][...] = len(subset)
        self.update(arrays)
        if self.decks is not None:
            stock = self.decks.stock(rows, _hours(rows, scaler.schema), sample, scaler.schema)
            cards = np.zeros(self.decks.cards.shape, np.float32)
            for member in np.flatnonzero(trained_on.any(axis=1)):
                everyone = np.flatnonzero(trained_on[member])
                cards[member] = self.decks.filled(stock, [everyone], random)
            for key, groups in clusters.items():
                cards[key] = self.decks.filled(stock, groups, random, cards[key])
            self.decks.update({"cards": cards})

    def _fit_small_class(
        self,
        found: dict[str, np.ndarray],
        latents: np.ndarray,
        features: np.ndarray,
        decoded: np.ndarray,
        noise: np.ndarray,
        is_common: np.ndarray,
    ) -> np.ndarray:
        """As `_fit_clusters`, with one Gaussian whose axes do not point at the rows.

        Args:
            is_common: the indicators that enough of the rows raise for their share to be kept.
        """
        residuals, numbers = features - decoded, self.numbers
        mean = residuals.mean(axis=0) * np.pad(is_common, (numbers, 0))
        spread = residuals.std(axis=0)[: noise.shape[1]]
        found["cluster_starts"][0], found["latent_mean"][0] = 0, latents.mean(axis=0)
        found["latent_root"][:, 0] = np.diag(latents.std(axis=0))
        found["residual_mean"][0], found["residual_spread"][0] = mean, spread
        deviation = np.hypot(decoded[:, :numbers].std(axis=0), spread[:numbers])
        centre = decoded[:, :numbers].mean(axis=0)
        found["decoded_quantiles"][:] = centre + _SCORES[:, None] * deviation
        return np.asarray((decoded + mean)[:, : noise.shape[1]] + spread * noise)

    def _fit_clusters(
        self,
        found: dict[str, np.ndarray],
        latents: np.ndarray,
        features: np.ndarray,
        decoded: np.ndarray,
        noise: np.ndarray,
        groups: Sequence[np.ndarray],
    ) -> np.ndarray:
        """Fill in one class's Gaussians, and return its rows as generation would decode them."""
        count, scored = len(groups), noise.shape[1]
        sizes, owner = np.array(list(map(len, groups))), np.empty(len(latents), int)
        owner[np.concatenate(groups)] = np.repeat(np.arange(count), sizes)
        averaging = ((owner == np.arange(count)[:, None]) / sizes[:, None]).astype(np.float32)
        residuals, centres = features - decoded, averaging @ latents
        means = averaging @ residuals
        shifts = means[:, :scored][owner]
        spreads = np.sqrt(averaging @ np.square(residuals[:, :scored] - shifts))
        centred = latents - centres[owner]
        covariances = np.stack([centred[own].T @ centred[own] / (len(own) - 1) for own in groups])
        variances, axes = np.linalg.eigh(covariances)
        roots = axes * np.sqrt(np.maximum(variances, 0))[:, None]
        found["cluster_starts"][:count] = (np.cumsum(sizes) - sizes) / len(latents)
        found["latent_mean"][:count] = centres
        found["latent_root"][:, :count] = roots.transpose(2, 0, 1)
        found["residual_mean"][:count], found["residual_spread"][:count] = means, spreads
        return np.asarray(decoded[:, :scored] + shifts + spreads[owner] * noise)

    def noise_width(self, schema: Schema) -> int:
        draws = 1 + len(schema.categorical) + (self.decks.draws if self.decks else 0)
        return int(self.latent + self.numbers + self.flags + draws)

    def rows_from(
        self,
        noise: Tensor,
        label: Tensor,
        decode: Callable[[Tensor], Tensor],
        scaler: Scaler,
        rules: Sequence[Rule],
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Raw numbers, codes and word ids from standard normal noise, [members, rows, noise_width].

        Last comes how many of the rules each row still breaks, if there are any.
        """
        schema = scaler.schema
        statistics = {key: ops.take(getattr(self, key).value, label, axis=1) for key in self._keys}
        numbers, scored, categories = self.numbers, self.numbers + self.flags, schema.categorical
        draw, noise = noise[..., : self.latent], noise[..., self.latent :]
        uniform, starts = _uniform(noise[..., scored:]), statistics["cluster_starts"][:, None]
        has_begun = ops.cast(uniform[..., :1] >= starts, "float32")
        begun = ops.sum(has_begun, axis=-1, keepdims=True)
        cluster = ops.cast(ops.equal(begun, np.arange(1, _CLUSTERS + 1, dtype="f")), "float32")
        decoded = decode(self._latent(draw, cluster, statistics))
        decoded += ops.matmul(cluster, statistics["residual_mean"])
        hand = Hand({}, {}, {}, {}, {})
        if self.decks is not None:
            start = ops.max(starts * has_begun, axis=-1, keepdims=True)
            end = ops.minimum(ops.min(starts + 2 * has_begun, axis=-1, keepdims=True), 1.0)
            hand = self.decks.deal(label, start, end, uniform[..., 1 + len(categories) :])
        clocks = {
            place: Clock(scaler.calendar, date, place, hand.hours[place])
            for place, date in dates_of(schema).items()
            if scaler.calendar is not None
        }
        numeric = values = decoded[..., :0]
        cells, flags = [], []  # The parts of a draft.
        if numbers:
            spread = ops.matmul(cluster, statistics["residual_spread"])
            noisy = decoded[..., :scored] + noise[..., :scored] * spread
            values = self._numbers(noisy, statistics, schema)
            numeric = values = _with_cards(values, hand, clocks, schema)
            is_blank = ops.zeros_like(values)
            if self.flags:
                is_blank = noisy[..., numbers:] > statistics["blank_above"][:, None]
                numeric = ops.where(is_blank, np.nan, values)
            cells, flags = [values], [is_blank]
        codes = words = ops.zeros_like(values[..., :0], dtype="int32")
        if categories:
            gain = ops.maximum(scaler.gain.value, 1e-6)
            raised = (decoded[..., numbers:] - scaler.shift.value) / gain
            # A class keeps to its own categories; one that had only rare values may take any.
            chances = ops.maximum(raised, 1e-3) * statistics["seen"][:, None] + 1e-12
            chances, uniform = chances[..., self.flags :], uniform[..., 1 : 1 + len(categories)]
            dealt = {
                place: ops.where(hand.blanks[place] > 0, float(BLANK), code)
                for place, code in hand.codes.items()
            }
            codes = _codes(chances, uniform, dealt, schema)
            if rules:
                cells.append(_without_blanks(codes, chances, uniform, hand.codes, schema))
                flags.append(ops.equal(codes, BLANK))
        if hand.words:
            words = ops.cast(ops.concatenate(list(hand.words.values()), axis=-1), "int32")
        if not rules:
            return numeric, codes, words, None
        parts = [ops.cast(part, "float32") for part in (*cells, *flags)]
        odds = partial(_indicator_odds, decoded, noise, statistics["quantiles"], scaler)
        draft = Draft(ops.concatenate(parts, axis=-1), schema, odds, clocks)
        faults = draft.repair(rules)
        return *draft.encoded(), words, faults

    def _latent(self, draw: Tensor, cluster: Tensor, statistics: dict[str, Tensor]) -> Tensor:
        members = draw.shape[0]
        roots = ops.reshape(statistics["latent_root"], (members, self.latent, -1))
        shifts = ops.reshape(ops.matmul(draw, roots), (members, -1, _CLUSTERS, self.latent))
        return ops.sum((shifts + statistics["latent_mean"][:, None]) * cluster[..., None], axis=2)

    def _numbers(self, noisy: Tensor, statistics: dict[str, Tensor], schema: Schema) -> Tensor:
        knots, heights = statistics["decoded_quantiles"][:, None], statistics["quantiles"][:, None]
        widths = ops.maximum(knots[:, :, 1:] - knots[:, :, :-1], 1e-6)
        slopes = (heights[:, :, 1:] - heights[:, :, :-1]) / widths
        values = heights[:, :, 0] + rise(noisy[..., : self.numbers], knots, slopes)
        whole, (low, high) = np.array([column.whole for column in schema.numeric]), schema.ranges()
        return ops.minimum(
            ops.maximum(ops.where(whole, ops.floor(values + 0.5), values), low), high
        )


def _uniform(normal: Tensor) -> Tensor:
    return ops.clip(0.5 + 0.5 * ops.erf(normal * 0.5**0.5), 1e-6, 1 - 1e-6)


def _indicator_odds(
    decoded: Tensor, noise: Tensor, quantiles: Tensor, scaler: Scaler, columns: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The decoded chance that each of these numbers is 1, and a uniform draw to choose by."""
    own = partial(ops.take, indices=np.array(columns, np.int32), axis=-1)
    knots, slopes = own(scaler.knots.value), own(scaler.slopes.value)
    height = ops.sum((knots[:, :, 1:] - knots[:, :, :-1]) * slopes, axis=2)
    chances = (own(decoded) - own(scaler.floor.value)) / ops.maximum(height, 1e-6)
    is_seen = ops.cast(own(quantiles[:, -1:]) > 0.5, "float32")
    return ops.maximum(chances, 1e-3) * is_seen + 1e-12, _uniform(own(noise)[..., :1])


def _hours(rows: Rows, schema: Schema) -> np.ndarray:
    dates = dates_of(schema)
    hours = np.empty((len(rows), len(dates)))
    for number, (place, date) in enumerate(dates.items()):
        hours[:, number] = hours_of_week(rows.numeric[:, place], date)
    return hours


def _with_cards(values: Tensor, hand: Hand, clocks: Mapping[int, Clock], schema: Schema) -> Tensor:
    """The numbers, with those that act as codes as dealt, and the dates at their dealt hours."""
    changed, (low, high) = {}, schema.ranges().tolist()
    for place, card in hand.numbers.items():
        changed[place] = ops.where(card < LARGEST / 2, card, values[..., place : place + 1])
    for place, clock in clocks.items():
        changed[place] = clock.moved(values[..., place : place + 1], low[place], high[place])
    if not changed:
        return values
    places = np.arange(len(low), dtype=np.int32)
    places[list(changed)] = len(low) + np.arange(len(changed))
    return ops.take(ops.concatenate([values, *changed.values()], axis=-1), places, axis=-1)


def _without_blanks(
    codes: Tensor, chances: Tensor, uniform: Tensor, dealt: Mapping[int, Tensor], schema: Schema
) -> Tensor:
    """The codes, with a category drawn for each blank in case a rule wants the cell filled."""
    is_category = np.array([code != BLANK for _, code in indicator_codes(schema)], np.float32)
    if is_category.all():
        return codes
    again = 100 * uniform - ops.floor(100 * uniform)  # Its later digits are a draw of their own.
    chances = chances[..., : len(is_category)] * is_category
    filled = _codes(chances, again + 1e-6 * (0.5 - again), dealt, schema)
    return ops.where(ops.equal(codes, BLANK), filled, codes)


def _codes(chances: Tensor, uniform: Tensor, dealt: Mapping[int, Tensor], schema: Schema) -> Tensor:
    """Draw each code that was not `dealt`, in proportion to the chances of its one-hot slots."""
    slots, codes = np.array(indicator_codes(schema), np.int32), []
    for column in range(len(schema.categorical)):
        if column in dealt:
            codes.append(ops.cast(dealt[column][..., 0], "int32"))
            continue
        first, last = np.flatnonzero(slots[:, 0] == column)[[0, -1]].tolist()
        running = ops.cumsum(chances[..., first : last + 1], axis=-1)
        passed = running < uniform[..., column, None] * running[..., -1:]
        codes.append(
            ops.take(slots[first : last + 1, 1], ops.sum(ops.cast(passed, "int32"), axis=-1))
        )
    return ops.stack(codes, axis=-1)


def _clusters(latents: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """Rows grouped by k-means, with no group so small that it would describe a single row."""
    count = int(np.clip(len(latents) // _ROWS_A_CLUSTER, 1, _CLUSTERS))
    centres = latents[random.choice(len(latents), count, replace=False)]
    with warnings.catch_warnings(action="ignore"):  # An empty cluster is dropped below.
        centres, nearest = kmeans2(latents, centres, iter=5, minit="matrix", check_finite=False)
    large = centres[np.bincount(nearest, minlength=count) >= COMMON_ROWS]
    nearest = vq(latents, large, check_finite=False)[0]
    groups = [np.flatnonzero(nearest == index) for index in np.unique(nearest)]
    return groups if min(map(len, groups)) >= COMMON_ROWS else [np.arange(len(latents))]


def _ordered(values: np.ndarray) -> np.ndarray:
    """Each column sorted, with its blanks and infinities last as NaN."""
    return np.sort(np.where(np.abs(values) < LARGEST, values, np.nan), axis=0)


def _order_statistics(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.sort(values, axis=0)[np.round(_LEVELS * (len(values) - 1)).astype(int)])


def _borrowed_quantiles(own: np.ndarray, everyone: np.ndarray) -> np.ndarray:
    """A small class's quantiles, as those of a normal distribution of its ranks among all rows."""
    ordered = _ordered(everyone)
    quantiles = blurred(ordered, _LEVELS, reach=SMALL_CLASS)
    for column, values in enumerate(own.T):
        values, others = values[np.abs(values) < LARGEST], ordered[:, column]
        if len(values):
            ranks = (others.searchsorted(values) + others.searchsorted(values, "right")) / 2
            scores = ndtri(ranks / np.count_nonzero(~np.isnan(others)))
            mean = _SCORE_STEP * np.round(scores.mean() / _SCORE_STEP)
            spread = _SCORE_STEP * max(1, np.round(scores.std() / _SCORE_STEP))
            quantiles[:, column] = np.interp(mean + spread * _SCORES, _SCORES, quantiles[:, column])
    return quantiles
