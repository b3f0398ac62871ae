"""New rows of a class, from a trained decoder and a few statistics of that class."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
from keras import ops
from scipy.cluster.vq import kmeans2, vq
from scipy.special import ndtr

from csvae_core.columns.numbers import LARGEST
from csvae_core.schema import Schema
from csvae_core.tables.rows import Rows
from keras_csvae.architecture import independent_members
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.members import Constants
from keras_csvae.layers.scaler import Scaler, indicator_codes, rise

FEWEST_ROWS = 4  # The statistics of fewer rows would all but be those rows.
_CLUSTERS, _ROWS_A_CLUSTER = 8, 8
_LEVELS = ndtr(np.linspace(-3, 3, 21))


@independent_members
class Generator(Constants):
    """For each member and class: a few Gaussians in the latent space, and each column's quantiles.

    A latent draw is decoded, and given as much noise as the decoder fails to explain. That sets
    how columns vary together. Each number is then moved to the same quantile of the class's own
    values, so skew, spikes at zero and the range come out as in the data.
    """

    in_graph = False

    def __init__(self, name: str, members: int, classes: int, latent: int, scaler: Scaler) -> None:
        shapes = {
            "rows": (),
            "cluster_starts": (_CLUSTERS,),  # Where each cluster's share of [0, 1] begins.
            "latent_mean": (_CLUSTERS, latent),
            "latent_root": (latent, _CLUSTERS, latent),
            "residual_mean": (_CLUSTERS, scaler.width),
            "residual_spread": (_CLUSTERS, scaler.numbers + scaler.flags),
            "decoded_quantiles": (len(_LEVELS), scaler.numbers),
            "quantiles": (len(_LEVELS), scaler.numbers),
            "blank_above": (scaler.flags,),
            "seen": (scaler.width - scaler.numbers,),
        }
        super().__init__(name, members)
        self.create({key: np.zeros((members, classes, *s)) for key, s in shapes.items()})
        self.latent, self.numbers, self.flags = latent, scaler.numbers, scaler.flags
        self._keys = tuple(shapes)

    def adapt(
        self, rows: Rows, trained_on: np.ndarray, encoded: Sequence[np.ndarray], scaler: Scaler
    ) -> None:
        """`trained_on` is [members, rows]: a member's statistics use only its own training rows."""
        features, latents, decoded = encoded
        arrays = {key: np.zeros(getattr(self, key).shape, np.float32) for key in self._keys}
        arrays["cluster_starts"] += 2  # Clusters that are not used are never drawn.
        raised = features[0, :, self.numbers :] > scaler.shift.numpy()[0]
        fill, random = scaler.fill.numpy()[0], np.random.default_rng(0)
        noise = random.standard_normal((len(rows), self.numbers + self.flags), np.float32)
        for member, label in np.ndindex(arrays["rows"].shape):
            subset = np.flatnonzero(trained_on[member] & (rows.labels == label))
            if len(subset) < FEWEST_ROWS:
                continue
            found = {key: array[member, label, ...] for key, array in arrays.items()}
            output = self._fit_clusters(
                found,
                latents[member, subset],
                features[0, subset],
                decoded[member, subset],
                noise[subset],
                random,
            )
            blanks = raised[subset, : self.flags].sum(axis=0)
            ordered = np.sort(
                np.vstack([output[:, self.numbers :], np.full(self.flags, -LARGEST)]), axis=0
            )
            found["blank_above"][:] = np.where(
                blanks, ordered[-1 - blanks, range(self.flags)], LARGEST
            )
            found["decoded_quantiles"][:] = _quantiles(output[:, : self.numbers], fill)
            found["quantiles"][:] = _quantiles(rows.numeric[subset], fill)
            found["seen"][:], found["rows"][...] = raised[subset].any(axis=0), len(subset)
        self.update(arrays)

    def _fit_clusters(
        self,
        found: dict[str, np.ndarray],
        latents: np.ndarray,
        features: np.ndarray,
        decoded: np.ndarray,
        noise: np.ndarray,
        random: np.random.Generator,
    ) -> np.ndarray:
        """Fill in one class's Gaussians, and return its rows as generation would decode them."""
        output, start = np.empty_like(noise), 0
        for index, subset in enumerate(_clusters(latents, random)):
            variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(latents[subset].T)))
            residuals = features[subset] - decoded[subset]
            mean, spread = residuals.mean(axis=0), residuals.std(axis=0)[: noise.shape[1]]
            found["cluster_starts"][index], start = start / len(latents), start + len(subset)
            found["latent_mean"][index] = latents[subset].mean(axis=0)
            found["latent_root"][:, index] = (axes * np.sqrt(np.maximum(variances, 0))).T
            found["residual_mean"][index], found["residual_spread"][index] = mean, spread
            output[subset] = (decoded[subset] + mean)[:, : noise.shape[1]] + spread * noise[subset]
        return output

    def noise_width(self, schema: Schema) -> int:
        return int(self.latent + self.numbers + self.flags + 1 + len(schema.categorical))

    def rows_from(
        self,
        noise: Tensor,
        label: Tensor,
        decode: Callable[[Tensor], Tensor],
        scaler: Scaler,
    ) -> tuple[Tensor, Tensor]:
        """Raw numbers and codes from standard normal noise, [members, rows, noise_width]."""
        schema = scaler.schema
        statistics = {key: ops.take(getattr(self, key).value, label, axis=1) for key in self._keys}
        members, numbers, scored = noise.shape[0], self.numbers, self.numbers + self.flags
        draw, noise = noise[..., : self.latent], noise[..., self.latent :]
        uniform = ops.clip(0.5 + 0.5 * ops.erf(noise[..., scored:] * 0.5**0.5), 1e-6, 1 - 1e-6)
        begun = ops.sum(
            ops.cast(uniform[..., :1] >= statistics["cluster_starts"][:, None], "float32"), axis=-1
        )
        cluster = ops.cast(
            ops.equal(begun[..., None], np.arange(1, _CLUSTERS + 1, dtype="f")), "float32"
        )
        shifts = ops.matmul(
            draw, ops.reshape(statistics["latent_root"], (members, self.latent, -1))
        )
        shifts = (
            ops.reshape(shifts, (members, -1, _CLUSTERS, self.latent))
            + statistics["latent_mean"][:, None]
        )
        decoded = decode(ops.sum(shifts * cluster[..., None], axis=2)) + ops.matmul(
            cluster, statistics["residual_mean"]
        )
        values = decoded[..., :0]
        if numbers:
            noisy = decoded[..., :scored] + noise[..., :scored] * ops.matmul(
                cluster, statistics["residual_spread"]
            )
            values = self._numbers(noisy, statistics, schema)
        if not schema.categorical:
            return values, ops.zeros_like(values[..., :0], dtype="int32")
        raised = (decoded[..., numbers:] - scaler.shift.value) / ops.maximum(
            scaler.gain.value, 1e-6
        )
        # A class keeps to its own categories; one that had only rare values may take any.
        chances = ops.maximum(raised, 1e-3) * statistics["seen"][:, None] + 1e-12
        return values, _codes(chances[..., self.flags :], uniform[..., 1:], schema)

    def _numbers(self, noisy: Tensor, statistics: dict[str, Tensor], schema: Schema) -> Tensor:
        knots, heights = statistics["decoded_quantiles"][:, None], statistics["quantiles"][:, None]
        widths = ops.maximum(knots[:, :, 1:] - knots[:, :, :-1], 1e-6)
        slopes = (heights[:, :, 1:] - heights[:, :, :-1]) / widths
        values = heights[:, :, 0] + rise(noisy[..., : self.numbers], knots, slopes)
        whole, (low, high) = np.array([column.whole for column in schema.numeric]), schema.ranges()
        values = ops.minimum(
            ops.maximum(ops.where(whole, ops.floor(values + 0.5), values), low), high
        )
        if not self.flags:
            return values
        return ops.where(
            noisy[..., self.numbers :] > statistics["blank_above"][:, None], np.nan, values
        )


def _codes(chances: Tensor, uniform: Tensor, schema: Schema) -> Tensor:
    """Draw each text column's code in proportion to the chances of its one-hot slots."""
    slots, codes = np.array(indicator_codes(schema), np.int32), []
    for column in range(len(schema.categorical)):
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
    large = centres[np.bincount(nearest, minlength=count) >= FEWEST_ROWS]
    nearest = vq(latents, large, check_finite=False)[0]
    groups = [np.flatnonzero(nearest == index) for index in np.unique(nearest)]
    return groups if min(map(len, groups)) >= FEWEST_ROWS else [np.arange(len(latents))]


def _quantiles(values: np.ndarray, fill: np.ndarray) -> np.ndarray:
    """Each column's quantiles, ignoring blanks: [levels, columns]."""
    ordered = np.sort(np.where(np.abs(values) < LARGEST, values, np.nan), axis=0)
    last = np.maximum(np.isfinite(ordered).sum(axis=0) - 1, 0)
    found = np.take_along_axis(ordered, np.round(_LEVELS[:, None] * last).astype(int), axis=0)
    return np.where(np.isnan(found), fill, found)
