"""HyperModels for any Keras Tuner."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import keras
import keras_tuner
import numpy as np
from sklearn.base import BaseEstimator, clone

from csvae_core.chunks import Chunk, chunk_reader, is_stream
from csvae_core.costs import Costs
from csvae_core.errors import DivergedError, InputError, check_choice, listing
from csvae_core.policy import Policy, as_policy
from keras_csvae.estimators import CSVAEClassifier, SMOTESDAEClassifier, TableEstimator, seed_from
from keras_csvae.evaluation.judge import Judge
from keras_csvae.evaluation.scores import Outcomes
from keras_csvae.evaluation.splits import Experiment, Split
from keras_csvae.evaluation.wrappers import final_step
from keras_csvae.models import fitting
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.tuning.space import Space

# None of these is rescaled by alpha or psi, as the training loss is.
OBJECTIVES = {
    "cost": "min",
    "log_loss": "min",
    "macro_f1": "max",
    "g_mean": "max",
    "average_precision": "max",
}


class TableHyperModel(keras_tuner.HyperModel):
    """Builds a model for each trial, and scores it on rows that it did not train on.

    Args:
        costs: the fixed costs or `Policy` that "cost" is measured by.
        space: setting names, or `{name: (low, high) or [choices]}`. By default alpha and psi.
        objective: "cost", "macro_f1", "g_mean", "average_precision" or "log_loss".
        learn_costs: "values" or "levels", to search the costs that decisions are made by.
        estimator: one to start from, such as a subclass's, in place of `costs`.
        **settings: fixed settings of the estimator.

    Attributes:
        objective: pass this to the tuner; Keras Tuner cannot guess that less cost is better.
    """

    ESTIMATOR: ClassVar[type[TableEstimator]]

    def __init__(
        self,
        costs: Costs | Policy = "balanced",
        *,
        space: Sequence[str] | Mapping[str, Any] | None = None,
        objective: str | None = None,
        learn_costs: str | None = None,
        estimator: BaseEstimator | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.score = objective or ("macro_f1" if learn_costs else "cost")
        check_choice("objective", self.score, OBJECTIVES)
        self.objective = keras_tuner.Objective(f"val_{self.score}", OBJECTIVES[self.score])
        if "seed" in settings:
            settings["random_state"] = settings.pop("seed")
        whole = self.ESTIMATOR(costs) if estimator is None else clone(estimator)
        _, start = final_step(whole)
        start.set_params(**settings)
        # Trials are compared on the same starts and batches.
        start.random_state = seed_from(start.random_state) or 0
        self.space = Space(whole, start.SEARCHED if space is None else space, learn_costs)
        self.space.estimator.new_model()  # Refuses a bad setting now, and not in every trial.

    def build(self, hp: keras_tuner.HyperParameters) -> TableClassifier:
        model: TableClassifier = final_step(self.space.estimator_for(hp))[1].new_model()
        model.compile()
        return model

    def refuse_pipeline(self, what: str) -> None:
        if self.space.earlier_steps:
            raise InputError(
                f"{what} has only a Keras model, without the pipeline's other steps. "
                "Use tuning.search."
            )

    def judge(self, experiment: Experiment, splits: Sequence[Split]) -> Judge:
        """Under the fixed policy, which prices every trial's decisions."""
        return Judge(experiment, splits, experiment.policy(self.space.estimator.costs))

    def rule(self, estimator: TableEstimator) -> Costs | None:
        """The costs that a trial decides by, where they are not the fixed policy's."""
        if estimator.calibrate and not self.space.learn_costs:
            return None
        return estimator.decision_costs(as_policy(estimator.costs).costs)

    def metrics(self, outcomes: Outcomes, objective: keras_tuner.Objective) -> dict[str, float]:
        """Every score. A tuner that was given no objective minimises this model's own."""
        found = {f"val_{name}": float(getattr(outcomes, name)()) for name in OBJECTIVES}
        if objective.name == "default_objective":
            found[objective.name] = found[self.objective.name] * (
                1 if self.objective.direction == "min" else -1
            )
        return found

    def check_objective(self, objective: keras_tuner.Objective) -> None:
        directions = {f"val_{name}": way for name, way in OBJECTIVES.items()} | {
            "default_objective": "min"
        }
        if directions.get(objective.name) != objective.direction:
            raise InputError(
                f"The tuner's objective cannot be {objective.name!r} ({objective.direction}). Pass "
                f"objective=hypermodel.objective, choosing from {listing(OBJECTIVES)}. "
                "The training loss will not do, since alpha and psi rescale it."
            )

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: TableClassifier,
        x: Any,
        y: Any = None,
        *,
        callbacks: Any = (),
        **arguments: Any,
    ) -> dict[str, float]:
        """Train a stock tuner's trial; score it on `validation_data` or a fifth of the rows."""
        # The tuner's own callbacks would force the slow loop, and save weights before they are
        # final. So to them the whole fit is one epoch.
        tuners = [c for c in callbacks if type(c).__module__.startswith("keras_tuner.")]
        callbacks = [callback for callback in callbacks if callback not in tuners]
        objective = next((c.objective for c in tuners if hasattr(c, "objective")), self.objective)
        estimator, share = self.space.estimator_for(hp), arguments.pop("validation_split", 0.2)
        try:
            self.refuse_pipeline("A stock tuner")
            self.check_objective(objective)
            validation, kept = arguments.pop("validation_data", None), None
            if validation is None:
                weights, groups = (
                    arguments.pop("sample_weight", None),
                    arguments.pop("groups", None),
                )
                kept, held = fitting.split_off(model, x, y, weights, groups, share)
                x, y, validation = kept.frame, kept.labels, (held.frame, held.labels, held.weights)
                arguments |= {"sample_weight": kept.weights, "groups": kept.groups}
            arguments = {"verbose": 0, "class_weight": estimator.class_weight} | arguments
            watched = validation if callbacks else None
            model.fit(
                x,
                y,
                callbacks=callbacks,
                validation_data=watched,
                resampler=estimator.resampler(model),
                **arguments,
            )
            held = _as_chunk(validation, model.classes)
            judge = _validation_judge(self.space.estimator.costs, model, kept, held)
            probabilities = model.predict(held.frame, verbose=0).astype(float)
        except InputError as error:  # The user's mistake would fail every trial alike.
            raise keras_tuner.errors.FatalValueError(str(error)) from error
        except DivergedError as error:
            raise keras_tuner.errors.FailedTrialError(str(error)) from error
        metrics = self.metrics(judge.outcomes(probabilities, self.rule(estimator)), objective)
        for callback in tuners:
            callback.set_model(model)
            callback.on_epoch_end(0, metrics)
        return metrics


def _as_chunk(validation: Any, classes: np.ndarray) -> Chunk:
    if is_stream(validation):
        return Chunk.join(list(chunk_reader(validation, classes)()))
    return Chunk.of(*keras.utils.unpack_x_y_sample_weight(validation), classes=classes)


def _validation_judge(
    costs: Costs | Policy, model: TableClassifier, kept: Chunk | None, held: Chunk
) -> Judge:
    """For a test table, or for rows that were split from those `kept` for training."""
    table = held if kept is None else Chunk.join([kept, held])
    experiment = Experiment(
        table.frame, table.labels, table.weights, classes=model.classes, find_copies=False
    )
    train, test = np.split(experiment.whole().test, [len(table) - len(held)])
    policy = experiment.policy(costs, model.class_totals if kept is None else None, model.schema)
    return Judge(experiment, [Split(train, test, 0, None)], policy)


class CSVAEHyperModel(TableHyperModel):
    """`CSVAE` for RandomSearch, BayesianOptimization, Hyperband, GridSearch or `WaveTuner`."""

    ESTIMATOR = CSVAEClassifier


class SDAEHyperModel(TableHyperModel):
    """SMOTE and `SDAE` for any tuner. By default it searches alpha, corruption and smote_rate."""

    ESTIMATOR = SMOTESDAEClassifier
