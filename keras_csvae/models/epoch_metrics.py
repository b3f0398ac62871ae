"""The metrics in an epoch's logs: of calibrated probabilities, on rows that were held out."""

import numpy as np

from keras_csvae.engine import backend
from keras_csvae.engine.backend import Program, Tensor
from keras_csvae.engine.calibration import Calibration
from keras_csvae.engine.driver import HeldOutLogits
from keras_csvae.engine.feed import WEIGHT, Feed
from keras_csvae.engine.job import Review
from keras_csvae.engine.loop import Logs, metric_results
from keras_csvae.models import summary
from keras_csvae.models.objective import CASES, CompiledNetwork


class EpochMetrics:
    """Each row is judged once, by the member that held it out, and stands for the whole table.

    An uncalibrated model holds out nothing, so there the same rows are ones that it trained on.
    """

    def __init__(self, model: CompiledNetwork, feed: Feed) -> None:
        self._model, self._rows = model, feed.folds.judged
        self._program: Program | None = None
        if (model.options.users or model.overrides("compute_metrics")) and len(self._rows):
            key = ("metrics", model.program_key, model.options.metrics_key)
            self._program = Program(self._measure, None if None in key else key, xla=False)
            labels, blocks = self._rows.labels, feed.blocks
            cases = blocks.counts[labels] / np.bincount(labels)[labels]
            weights = self._rows.weights * (cases.sum() / self._rows.weights.sum())
            inputs = self._rows.inputs() | {
                WEIGHT: np.array(weights, np.float32),
                CASES: np.array(cases, np.float32),
            }
            self._data = backend.to_device((inputs, labels))

    def __call__(self, review: Review | None, held_out_logits: HeldOutLogits) -> Logs:
        model, logs = self._model, {}
        if review is not None:
            probabilities = review.probabilities
            confusion, cost = summary.Tally.of(model, self._rows, probabilities)
            logs = {"oof_log_loss": review.log_loss, "oof_cost": cost}
            logs |= summary.decision_rates(model, confusion)
        if self._program is None:
            return logs
        if review is None:
            [logits] = held_out_logits()
            probabilities = Calibration.identity(logits.shape[1]).probabilities(logits)
        arguments = (*self._data, np.ascontiguousarray(probabilities, np.float32))
        if model.run_eagerly:
            found = self._measure(*backend.to_device(arguments))
        else:
            found = self._program(*arguments)
        return {name: np.asarray(value).tolist() for name, value in found.items()} | logs

    def _measure(
        self, inputs: dict[str, Tensor], labels: Tensor, probabilities: Tensor
    ) -> dict[str, Tensor]:
        model = self._model
        zeros = {
            id(v): backend.to_device(np.zeros(v.shape, v.dtype)) for v in model.metrics_variables
        }
        with backend.standing_in((v, zeros[id(v)]) for v in model.metrics_variables):
            model.reset_metrics()
            start = {id(variable): variable.value for variable in model.metrics_variables}
            results = model.compute_metrics(inputs, labels, probabilities, inputs[WEIGHT])
            # The loss's parts come from the training steps, and the cost is logged as oof_cost.
            left_out = [
                metric
                for metric in model.metrics
                if metric is model.options.cost
                or all(v.value is start[id(v)] for v in metric.variables)
            ]
            names = set(metric_results(left_out))
        return {name: value for name, value in results.items() if name not in names}
