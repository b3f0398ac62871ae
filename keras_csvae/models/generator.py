"""New rows of a class, from a trained decoder and a few statistics of that class."""

from collections.abc import Callable

import numpy as np
from keras import ops
from scipy.special import ndtr, ndtri

from keras_csvae.models.layers import Constants
from keras_csvae.models.scaler import Scaler, indicator_codes, rise
from keras_csvae.tables.columns import LARGEST
from keras_csvae.tables.rows import Rows
from keras_csvae.tables.schema import Schema
from keras_csvae.training.backend import Tensor

FEWEST_ROWS = 4  # The statistics of fewer rows would all but be those rows.
_SCORES = np.linspace(-3, 3, 25, dtype=np.float32)


class Generator(Constants):
    """For each member and class: a Gaussian in the latent space, and each column's quantiles.

    A latent draw is decoded, and given as much noise as the decoder fails to explain. That sets
    how columns vary together. Each number is then read off the class's own quantiles, so skew,
    spikes at zero and the range come out as in the data.
    """

    in_engine = False

    def __init__(self, name: str, members: int, classes: int, latent: int, scaler: Scaler) -> None:
        shapes = {
            "rows": (),
            "latent_mean": (latent,),
            "latent_root": (latent, latent),
            **dict.fromkeys(("decoded_mean", "residual_spread", "total_spread"), (scaler.width,)),
            "quantiles": (len(_SCORES), scaler.numbers),
            "rates": (scaler.width - scaler.numbers,),
            "blank_scores": (scaler.flags,),
        }
        super().__init__(name, {key: np.zeros((members, classes, *s)) for key, s in shapes.items()})
        self.latent, self.numbers, self.flags = latent, scaler.numbers, scaler.flags
        self._keys = tuple(shapes)

    def adapt(
        self,
        rows: Rows,
        trained_on: np.ndarray,
        features: np.ndarray,
        latents: np.ndarray,
        decoded: np.ndarray,
        scaler: Scaler,
    ) -> None:
        """`trained_on` is [members, rows]: a member's statistics use only its own training rows."""
        arrays = {key: np.zeros(getattr(self, key).shape, np.float32) for key in self._keys}
        raised = features[:, self.numbers :] > scaler.shift.numpy()[0]
        for member, label in np.ndindex(arrays["rows"].shape):
            own = np.flatnonzero(trained_on[member] & (rows.labels == label))
            if len(own) < FEWEST_ROWS:
                continue
            variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(latents[member, own].T)))
            output = decoded[member, own]
            residual, rates = (features[own] - output).std(axis=0), raised[own].mean(axis=0)
            found = {
                "rows": len(own),
                "latent_mean": latents[member, own].mean(axis=0),
                "latent_root": (axes * np.sqrt(np.maximum(variances, 0))).T,
                "decoded_mean": output.mean(axis=0),
                "residual_spread": residual,
                "total_spread": np.hypot(output.std(axis=0), residual) + 1e-6,
                "quantiles": _quantiles(rows.numeric[own], scaler.fill.numpy()[0, 0]),
                "rates": rates,
                "blank_scores": np.clip(ndtri(1 - rates[: self.flags]), -1e3, 1e3),
            }
            for key, value in found.items():
                arrays[key][member, label] = value
        self.update(arrays)

    def noise_width(self, schema: Schema) -> int:
        return int(self.latent + self.numbers + self.flags + len(schema.categorical))

    def rows_from(
        self,
        noise: Tensor,
        label: Tensor,
        decode: Callable[[Tensor], Tensor],
        scaler: Scaler,
        schema: Schema,
    ) -> tuple[Tensor, Tensor]:
        """Raw numbers and category codes from standard normal noise, [members, rows, noise_width]."""
        own = {key: ops.take(getattr(self, key).value, label, axis=1) for key in self._keys}
        numbers, scored = self.numbers, self.numbers + self.flags
        latent = (
            ops.matmul(noise[..., : self.latent], own["latent_root"]) + own["latent_mean"][:, None]
        )
        centred, noise = decode(latent) - own["decoded_mean"][:, None], noise[..., self.latent :]
        scores = (
            centred[..., :scored] + noise[..., :scored] * own["residual_spread"][:, None, :scored]
        )
        scores = scores / own["total_spread"][:, None, :scored]
        quantiles = own["quantiles"][:, None]
        slopes = (quantiles[:, :, 1:] - quantiles[:, :, :-1]) / (_SCORES[1] - _SCORES[0])
        values = quantiles[:, :, 0] + rise(scores[..., :numbers], _SCORES[:, None], slopes)
        whole, (low, high) = (
            np.array([column.whole for column in schema.numeric], bool),
            schema.ranges(),
        )
        values = ops.minimum(
            ops.maximum(ops.where(whole, ops.floor(values + 0.5), values), low), high
        )
        if self.flags:
            values = ops.where(scores[..., numbers:] > own["blank_scores"][:, None], np.nan, values)
        if not schema.categorical:
            return values, ops.zeros_like(values[..., :0], dtype="int32")

        slots = np.array(indicator_codes(schema))
        span = slice(self.flags, self.flags + len(slots))
        rates, gain = own["rates"][:, None, span], scaler.gain.value[..., span]
        chances = rates + centred[..., numbers:][..., span] / ops.maximum(gain, 1e-6)
        # A class keeps to its own categories; one that had only rare values may take any.
        chances = ops.maximum(chances, 1e-3) * ops.cast(rates > 0, "float32") + 1e-12
        uniform, codes = 0.5 + 0.5 * ops.erf(noise[..., scored:] / np.float32(np.sqrt(2))), []
        for column in range(len(schema.categorical)):
            first, last = np.flatnonzero(slots[:, 0] == column)[[0, -1]].tolist()
            running = ops.cumsum(chances[..., first : last + 1], axis=-1)
            passed = (
                running[..., :-1]
                < ops.clip(uniform[..., column, None], 1e-6, 1 - 1e-6) * running[..., -1:]
            )
            codes.append(
                ops.take(
                    slots[first : last + 1, 1].astype(np.int32),
                    ops.sum(ops.cast(passed, "int32"), axis=-1),
                )
            )
        return values, ops.stack(codes, axis=-1)


def _quantiles(values: np.ndarray, fill: np.ndarray) -> np.ndarray:
    """Each column's quantiles at the normal scores, ignoring blanks: [scores, columns]."""
    ordered = np.sort(np.where(np.abs(values) < LARGEST, values, np.nan), axis=0)
    last = np.maximum(np.isfinite(ordered).sum(axis=0) - 1, 0)
    ranks = np.round(ndtr(_SCORES)[:, None] * last).astype(int)
    found = np.take_along_axis(ordered, ranks, axis=0)
    return np.where(np.isnan(found), fill, found)
