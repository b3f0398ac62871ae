"""`compile`, the one definition of the loss, and the metrics."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import is_not
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from csvae_core.costs import CostMatrix, Costs
from csvae_core.errors import InputError, collected_warnings, warn
from csvae_core.policy import Policy
from csvae_core.tables.labels import as_labels, class_indices
from keras_csvae import internals
from keras_csvae.architecture import Architecture
from keras_csvae.engine.backend import Tensor
from keras_csvae.engine.feed import WEIGHT, Feed
from keras_csvae.engine.job import Stage
from keras_csvae.engine.layout import is_kernel
from keras_csvae.engine.loop import metric_results
from keras_csvae.engine.optimizer import CosineAdamW
from keras_csvae.layers.inputs import is_encoded, is_tensor
from keras_csvae.layers.members import MemberLayer
from keras_csvae.losses import CostSensitiveCrossentropy, MeanCost
from keras_csvae.models.compiling import CompileOptions, LossLike, RunningMean
from keras_csvae.models.network import Network
from keras_csvae.models.policy_cost import AMOUNTS, PolicyCost
from keras_csvae.settings import Role

CASES = "row_cases"  # In evaluated inputs: each row's weight in the unweighted metrics.


def summed_over_members(mean_loss: Tensor, members: int) -> Tensor:
    """The same value, with the gradient of the members' sum.

    So a member learns the same whatever the size of its ensemble.
    """
    return mean_loss + (members - 1) * (mean_loss - ops.stop_gradient(mean_loss))


def _with_members_gradient(
    compute_loss: Callable[..., Tensor],
    x: Tensor = None,
    y: Tensor = None,
    y_pred: Tensor = None,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    loss = compute_loss(x, y, y_pred, *args, **kwargs)
    return summed_over_members(loss, y_pred.shape[0]) if len(y_pred.shape) == 3 else loss


class CompiledNetwork(Network):
    """Every loop differentiates `compute_loss`."""

    optimizer: keras.optimizers.Optimizer
    LOSS_TERMS: ClassVar[tuple[str, ...]] = ()  # The names that `call` gives to `add_loss`.

    def __init__(self, costs: Costs | Policy = "balanced", **arguments: Any) -> None:
        super().__init__(costs, **arguments)
        terms = (*self.LOSS_TERMS, "classification")
        self.options = CompileOptions({}, {name: RunningMean(name) for name in terms})
        # By id, what the model itself gave `add_loss`, and its name. Keras must not track it.
        self.__dict__["_own_losses"] = {}
        # Around the outermost override, so that a term which a subclass adds has its full weight.
        self.compute_loss = partial(_with_members_gradient, self.compute_loss)  # type: ignore[method-assign]

    @property
    def program_key(self) -> Architecture | None:
        is_wrapper = getattr(self.compute_loss, "func", None) is _with_members_gradient
        return super().program_key if is_wrapper else None  # Else it has been assigned.

    def compile(
        self,
        optimizer: str | keras.optimizers.Optimizer = "auto",
        loss: LossLike | None = None,
        loss_weights: float | Sequence[float] | None = None,
        metrics: Sequence[Any] | None = None,
        weighted_metrics: Sequence[Any] | None = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Every argument is optional, and `fit` calls this if you have not.

        Args:
            optimizer: "auto" follows the `solver` setting; or "lbfgs", or any Keras optimizer.
                One given by name takes the `learning_rate` and `weight_decay` settings.
            loss: stands in for the cross-entropy; psi and the cost weights still multiply it.
            loss_weights: one number, which multiplies the classification loss as psi does.
            metrics: any Keras metrics. Each is given labels in the form it expects.
        """
        given = {"loss": loss, "loss_weights": loss_weights}
        given |= {"metrics": metrics, "weighted_metrics": weighted_metrics}
        options = CompileOptions(
            given, self.options.terms, optimizer == "lbfgs", run_eagerly or jit_compile is False
        )
        super().compile(
            self._optimizer_from(optimizer),
            run_eagerly=run_eagerly,
            steps_per_execution=steps_per_execution,
            jit_compile=jit_compile,
            auto_scale_loss=auto_scale_loss,
        )
        self.options = options
        self.forget_programs()
        if self.record.costs is not None:
            self.finish_compiling()

    def _optimizer_from(self, given: Any) -> keras.optimizers.Optimizer:
        rate, decay = float(self.settings.learning_rate), self.settings.weight_decay
        if given in ("auto", "lbfgs"):
            return CosineAdamW(rate, muon=self.settings.solver == "muon")
        if isinstance(given, str):
            config = {"learning_rate": rate} | ({} if decay is None else {"weight_decay": decay})
            return type(keras.optimizers.get(given))(**config)
        optimizer = keras.optimizers.get(given)
        for name in ("learning_rate", "weight_decay"):
            wanted, found = getattr(self.settings, name), getattr(optimizer, name)
            is_set = wanted and wanted != getattr(self.SETTINGS, name)
            if is_set and not np.isclose(wanted, float(0 if found is None else found), atol=0):
                warn(f"The optimizer keeps its own {name}, so the model's {wanted:g} is not used.")
        return optimizer

    def compile_from_config(self, config: Mapping[str, Any]) -> None:
        with collected_warnings():  # Said when saved.
            self.compile(**keras.saving.deserialize_keras_object(config))

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        if self.record.costs is not None and self.refresh_record is None:
            self.finish_compiling()  # So that the optimizer's state fits the layers as they are.
        options = self.options
        return keras.saving.serialize_keras_object(
            options.given
            | {
                "optimizer": "lbfgs" if options.uses_lbfgs else self.optimizer,
                "run_eagerly": self.run_eagerly,
                "steps_per_execution": self.steps_per_execution,
                "jit_compile": False if options.wants_stock_loop else "auto",
            }
        )

    def build_for_classes(self, costs: CostMatrix) -> None:
        super().build_for_classes(costs)
        if self.compiled:
            self.finish_compiling()

    def finish_compiling(self) -> None:
        """Compile if the user has not, and catch up with the classes, costs and frozen layers."""
        if not self.compiled:
            self.compile()
        options, variables = self.options, self.trainable_variables
        policy = self.given_costs if isinstance(self.given_costs, Policy) else None
        if options.cost is None or any(map(is_not, options.priced_by, (self.cost_matrix, policy))):
            plain = MeanCost(self.cost_matrix, most_probable=not self.settings.calibrate)
            options.build(plain if policy is None else PolicyCost(self.policy), len(self.classes))
            options.priced_by = self.cost_matrix, policy
            self.train_function = self.test_function = None
        if options.optimized != list(map(id, variables)):
            if options.optimized:  # Layers were frozen or thawed, so its state fits no more.
                self.optimizer = internals.restarted(self.optimizer)
            if variables and not self.optimizer.built:
                decay = self.settings.weight_decay
                if decay and decay == self.optimizer.weight_decay:
                    self.optimizer.exclude_from_weight_decay(
                        [v for v in variables if not is_kernel(v)]
                    )
                self.optimizer.build(variables)
            options.optimized, self.train_function = list(map(id, variables)), None

    def end_schedule(self) -> None:
        """Steps outside `fit` take the full learning rate, not the 0 that a fit ends on."""
        if isinstance(self.optimizer, CosineAdamW):
            self.optimizer.drop_schedule()

    def setting_changed(self, name: str) -> None:
        is_planned = name in ("weight_decay", *self.settings.with_role(Role.SCHEDULE))
        if self.refresh_record is not None and (is_planned or self.solver == "lbfgs"):
            raise InputError(f"{name} cannot change while this fit runs. Set it between fits.")
        super().setting_changed(name)
        if self.compiled and name == "learning_rate":
            self.optimizer.learning_rate = float(self.settings.learning_rate)
        if self.solver == "keras" and name == "weight_decay":
            self.optimizer.weight_decay, self.train_function = self.settings.weight_decay, None
        if name == "solver" and (self.solver == "keras" or self.options.uses_lbfgs):
            self.options.uses_lbfgs, self.options.optimized = False, []
            self.optimizer = self._optimizer_from("auto")
        elif name == "solver" and self.compiled:
            self.optimizer.muon, self.train_function = self.settings.solver == "muon", None

    @property
    def solver(self) -> str:
        """The `solver` setting, unless `compile` overruled it; "keras" for a Keras optimizer."""
        if self.compiled and not isinstance(self.optimizer, CosineAdamW):
            return "keras"
        return "lbfgs" if self.options.uses_lbfgs else self.settings.solver

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Tensor:
        self._own_losses.clear()
        return super().__call__(inputs, *args, **kwargs)

    def add_loss(self, loss: Tensor, name: str | None = None) -> None:
        """Keras's, for a mean over rows and members. A name in `LOSS_TERMS` puts it in the logs."""
        if isinstance(loss, keras.KerasTensor):  # A Functional model's graph holds no losses.
            return
        super().add_loss(loss)
        self._own_losses.update({id(term): (term, name) for term in keras.tree.flatten(loss)})

    def classification_loss(
        self, hyperparameters: Mapping[str, Tensor]
    ) -> CostSensitiveCrossentropy:
        """The loss on the members' logits."""
        raise NotImplementedError

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """The added losses, the regularizers and the classification loss, averaged over members.

        `y` holds labels or one-hot rows. Where the classes are text, a tensor holds their indices.
        """
        per_member = len(y_pred.shape) == 3
        logits = y_pred if per_member else ops.log(y_pred + 1e-30)[None]
        labels = y if per_member else self._class_indices(x, y)[None]
        per_row = self._classification(self.hyperparameters_in(x), labels, logits)
        terms = {
            "classification": ops.mean(
                per_row if sample_weight is None else per_row * sample_weight
            )
        }
        total = terms["classification"]
        for loss, share, name in self._added_losses():
            value = ops.sum(loss) if len(loss.shape) else loss
            total += value if share == 1 else value * share
            terms |= {name: value} if name else {}
        rows = 1.0 if per_member else ops.cast(ops.shape(y_pred)[0], "float32")
        for name, tracker in self.options.terms.items():
            if name in terms:
                tracker.update_state(terms[name], rows)
        return total

    def _classification(
        self, hyperparameters: Mapping[str, Tensor], labels: Tensor, logits: Tensor
    ) -> Tensor:
        loss, options = self.classification_loss(hyperparameters), self.options
        if options.loss is None:
            per_row = loss.call(labels, logits)
        elif isinstance(options.loss, CostSensitiveCrossentropy):  # It weighs mistakes itself.
            per_row = options.user_loss(labels, ops.softmax(logits)) * loss.psi
        else:
            one_hot = ops.one_hot(labels, logits.shape[-1], dtype="float32")
            per_row = options.user_loss(labels, ops.softmax(logits))
            per_row = per_row * loss.row_weights(one_hot, logits)
        return per_row if options.loss_weight == 1 else per_row * options.loss_weight

    def _added_losses(self) -> list[tuple[Tensor, float, str | None]]:
        """Each of `losses`, its share in the members' mean, and its name.

        A member layer's penalty is a sum over all members. The model's own terms are means already.
        """
        share, own = 1 / self.members, self._own_losses
        found = [
            (loss, 1, own[id(loss)][1]) if id(loss) in own else (loss, share, None)
            for loss in self.losses
        ]
        shared = [layer for layer in self.layers if not isinstance(layer, MemberLayer)]
        # A layer that all members share counts in full, so its losses get the rest of their weight.
        return found + [(loss, 1 - share, None) for layer in shared for loss in layer.losses]

    def _class_indices(self, x: Tensor, y: Tensor) -> Tensor:
        classes = self.classes
        if is_encoded(x) and WEIGHT in x:  # `evaluate` has encoded the labels too.
            return y
        if not is_tensor(y):
            return ops.convert_to_tensor(class_indices(as_labels(y, classes.tolist()), classes))
        if len(y.shape) == 2 and y.shape[1] > 1:
            return ops.argmax(y, axis=1)
        y = ops.reshape(y, (-1,))
        if keras.backend.standardize_dtype(y.dtype) == "string":
            matches = y[:, None] == classes.astype(str)
        elif classes.dtype.kind == "U":
            return ops.cast(y, "int32")
        else:
            matches = ops.equal(
                y[:, None], classes.astype(keras.backend.standardize_dtype(y.dtype))
            )
        # A label that is no class gets no index, and so no loss.
        return ops.where(
            ops.any(matches, axis=1), ops.argmax(ops.cast(matches, "int32"), axis=1), -1
        )

    def stages(self, feed: Feed) -> list[Stage]:
        """What `fit` trains, in order. A subclass may put pretraining first."""

        def loss(x: dict[str, Tensor], y: Tensor, weights: Tensor, training: bool) -> Tensor:
            y_pred = self(x, training=training)
            if not takes_training:
                return self.compute_loss(x, y, y_pred, weights)
            return self.compute_loss(x, y, y_pred, weights, training=training)

        takes_training = "training" in inspect.signature(type(self).compute_loss).parameters
        return [
            Stage(self.options.loss_key, self.trainable_weights, loss, feed.epochs, self.trackers())
        ]

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return [*super().metrics, *self.options.terms.values(), *self.options.judges()]

    def trackers(self) -> list[keras.metrics.Metric]:
        """The metrics that a training step updates: the loss's parts, and a subclass's own."""
        return [metric for metric in self._step_metrics() if metric.name != "loss"]

    def _step_metrics(self) -> list[keras.metrics.Metric]:
        judges = set(map(id, self.options.judges()))
        return [metric for metric in self.metrics if id(metric) not in judges]

    def compute_metrics(
        self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        """Keras's. The members' logits lean towards costly classes, so no metric sees those."""
        options = self.options
        if len(y_pred.shape) == 3:
            return metric_results(self._step_metrics())
        labels, cases = self._class_indices(x, y), x.get(CASES) if is_encoded(x) else None
        if isinstance(options.cost, PolicyCost):
            amounts = x.get(AMOUNTS) if is_encoded(x) else None
            options.cost.update_state(labels, y_pred, sample_weight, amounts)
        elif options.cost is not None:
            options.cost.update_state(labels, y_pred, sample_weight)
        for user in options.users:
            weights = sample_weight if user.is_weighted else cases
            user.metric.update_state(*user.form.arguments(labels, y_pred), sample_weight=weights)
        return self.get_metrics_result()
