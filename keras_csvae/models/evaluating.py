"""`predict`, `decide` and `evaluate`, on raw tables and any labels."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np

from csvae_core.answers import decisions
from csvae_core.chunks import Chunk, chunk_reader, frames, is_stream
from csvae_core.costs import Costs
from csvae_core.errors import DivergedError, InputError
from csvae_core.policy import Actions, Policy, as_policy
from csvae_core.tables.rows import Rows
from keras_csvae.engine import backend
from keras_csvae.engine.feed import WEIGHT, Arrays
from keras_csvae.models import fitting, summary
from keras_csvae.models.objective import CASES
from keras_csvae.models.policy_cost import AMOUNTS
from keras_csvae.models.saving import SavedNetwork

EVALUATION_ROWS = 2048
_PROGRESS_ROWS = 200_000  # Fewer are predicted before a bar could be seen.


class EvaluatedNetwork(SavedNetwork):
    """The methods that use a trained model."""

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> np.ndarray:
        """Calibrated probabilities, [rows, classes]. The model picks its own batch size."""
        self.require_fitted("predict")
        hooks = keras.callbacks.CallbackList(callbacks, model=self) if callbacks else None
        if hooks:
            hooks.on_predict_begin()
        parts = [np.empty((0, len(self.classes)), np.float32)]
        for step, frame in enumerate(frames(x, steps)):
            if hooks:
                hooks.on_predict_batch_begin(step)
            rows = self.schema.read(frame)
            shown = verbose == 1 or (verbose == "auto" and len(rows) > _PROGRESS_ROWS)
            bar = keras.utils.Progbar(len(rows), unit_name="row") if shown else None
            parts.append(self.predict_rows(rows, bar.update if bar else None))
            if hooks:
                hooks.on_predict_batch_end(step, {"outputs": parts[-1]})
        if hooks:
            hooks.on_predict_end()
        return parts[1] if len(parts) == 2 else np.concatenate(parts)

    def predict_rows(
        self, rows: Rows, on_progress: Callable[[int], None] | None = None
    ) -> np.ndarray:
        """`predict` for rows that are already encoded."""
        if self.overrides("predict_step") and len(rows):
            probabilities = super().predict(rows.inputs(), EVALUATION_ROWS, verbose=0)
        else:
            probabilities = self.infer(self.probabilities, rows, on_progress)
        if self.record.diverged or np.isnan(probabilities.sum()):
            raise DivergedError("This model's training diverged, so it cannot predict.")
        return probabilities

    def predict_on_batch(self, x: Any) -> np.ndarray:
        return self.predict(x, verbose=0)

    def decide(
        self,
        x: Any,
        costs: Costs | Policy | None = None,
        *,
        actions: Actions | None = None,
        capacity: Mapping[Any, float] | None = None,
        per: Hashable | list[Hashable] | None = None,
        fill: bool | None = None,
        prevalence: Mapping[Any, float] | None = None,
    ) -> np.ndarray:
        """Each row's answer of least expected cost. Another policy needs no retraining.

        Args:
            costs: costs or a `Policy`, in place of the model's whole policy. The other arguments
                are those of `Policy`, and each replaces only its own part.
        """
        self.require_fitted("decide")
        policy = self.policy if costs is None else as_policy(costs)
        policy = policy.but(
            actions=actions, capacity=capacity, per=per, fill=fill, prevalence=prevalence
        ).for_classes(self.classes, self.class_totals)
        return decisions(partial(self.predict, verbose=0), policy, self.schema, x)

    def labelled_rows(self, data: Any, steps: int | None = None) -> Rows:
        """Encode `validation_data`: a dataset, (x, y) or (x, y, sample_weight)."""
        if is_stream(data):
            return self._labelled(data, None, None, steps)
        return self._labelled(*keras.utils.unpack_x_y_sample_weight(data))

    def _labelled(self, x: Any, y: Any, weights: Any, steps: int | None = None) -> Rows:
        if isinstance(x, Rows):
            return x
        classes = fitting.one_hot_names(self)
        if is_stream(x):
            chunks = list(chunk_reader(x, classes, steps)())
        else:
            chunks = [Chunk.of(x, y, weights, classes=classes)]
        parts = [chunk.encode(self.schema, self.classes, self.pricing) for chunk in chunks]
        if not sum(part.weights.sum() for part in parts):
            raise InputError("There are no rows with any weight to evaluate.")
        rows = Rows.join(parts)
        self.schema.warn_if_broken(rows, chunks[0].frame if len(chunks) == 1 else None)
        return replace(rows, weights=rows.weights / rows.weights.mean())

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """The loss and its parts, the mean cost and any metrics, for the calibrated ensemble.

        With `return_dict`, also `decision_recall` and `decision_precision`.
        """
        self.require_fitted("evaluate")
        self.finish_compiling()
        rows = self._labelled(x, y, sample_weight, steps)
        size = min(batch_size or EVALUATION_ROWS, len(rows))
        size += -size % len(backend.devices())
        rows = rows[: steps * size] if steps and not is_stream(x) else rows
        inputs, labels, weights = _shared_out(rows)
        results = super().evaluate(
            inputs, labels, size, verbose, weights, callbacks=callbacks, return_dict=return_dict
        )
        return results | self._decision_rates() if return_dict else results

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        self.require_fitted("evaluate")
        self.finish_compiling()
        batch = _shared_out(self._labelled(x, y, sample_weight))
        results = super().test_on_batch(*batch, return_dict=return_dict)
        return results | self._decision_rates() if return_dict else results

    def _decision_rates(self) -> dict[str, float]:
        confusion = self.options.cost.confusion.numpy() if self.options.cost else np.zeros(1)
        return summary.decision_rates(self, confusion) if confusion.any() else {}


def _shared_out(rows: Rows) -> tuple[Arrays, np.ndarray, np.ndarray]:
    """(x, y, sample_weight), with weightless copies added until the devices divide the rows."""
    slots = np.arange(len(rows) + -len(rows) % len(backend.devices()))
    padded = rows[slots % len(rows)]
    weights = padded.weights * (slots < len(rows)) * np.float32(len(slots) / rows.weights.sum())
    extras = {WEIGHT: weights, CASES: np.array(weights > 0, np.float32)}
    if padded.amounts.shape[1]:
        extras[AMOUNTS] = padded.amounts
    return padded.inputs() | extras, padded.labels, weights
