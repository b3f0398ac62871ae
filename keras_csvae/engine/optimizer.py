"""AdamW with a cosine schedule, as a pure function for the engine and as a Keras optimizer."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_csvae import internals
from keras_csvae.engine.backend import Tensor
from keras_csvae.engine.layout import is_kernel

_WARM_UP = 0.02  # Of the schedule.
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-7  # Keras's.
# A scheduled run peaks at a high rate, where a shorter memory recovers sooner from a spike.
_SCHEDULED_BETA_2 = 0.99


def adamw(
    weights: Tensor,
    gradient: Tensor,
    momentum: Tensor,
    velocity: Tensor,
    *,
    rate: Tensor,
    decay: Tensor,
    clock: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """One step: new weights and moments. With no schedule and no decay this is Keras's Adam.

    `clock` holds the steps taken, the step the schedule began at, and its length (0 for none).
    """
    taken, elapsed, length = clock[0] + 1, clock[0] - clock[1], clock[2]
    warm_up = ops.minimum(1.0, (elapsed + 1) / (_WARM_UP * length + 1))
    progress = ops.minimum(elapsed, length) / ops.maximum(length, 1.0)
    rate = rate * warm_up * (0.5 + 0.5 * ops.cos(math.pi * progress))
    beta_2 = ops.where(length > 0, _SCHEDULED_BETA_2, _BETA_2)
    bias_correction = ops.sqrt(1 - ops.power(beta_2, taken)) / (1 - ops.power(_BETA_1, taken))
    momentum = momentum + (gradient - momentum) * (1 - _BETA_1)
    velocity = velocity + (gradient * gradient - velocity) * (1 - beta_2)
    step = bias_correction * momentum / (ops.sqrt(velocity) + _EPSILON) + decay * weights
    return weights - rate * step, momentum, velocity


@keras.saving.register_keras_serializable(package="keras_csvae")
class CosineAdamW(keras.optimizers.Optimizer):
    """What `compile()` picks. Each `fit` sets its schedule and decay to suit the table."""

    def __init__(self, learning_rate: float = 0.001, name: str = "cosine_adamw") -> None:
        super().__init__(learning_rate=float(learning_rate), name=name)
        self.plan = self.add_variable((3,), name="plan")  # First step, length, decay.

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self.momentums, self.velocities = self.add_optimizer_variables(
                variables, ["momentum", "velocity"]
            )

    def plan_fit(self, steps_done: int, length: int, decay: float) -> None:
        """Schedule `length` steps, of which some may be behind us. 0 keeps the rate constant."""
        first_step = int(self.iterations.numpy()) - steps_done
        self.plan.assign(np.array([first_step, length, decay], np.float32))

    def drop_schedule(self) -> None:
        self.plan.assign(self.plan.numpy() * np.array([1, 0, 1], np.float32))

    def moments_of(self, variable: keras.Variable) -> tuple[keras.Variable, keras.Variable]:
        index = internals.slot_index(self, variable)
        return self.momentums[index], self.velocities[index]

    def update_step(
        self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor
    ) -> None:
        states, plan = (variable, *self.moments_of(variable)), self.plan.value
        weights, momentum, velocity = map(ops.convert_to_tensor, states)
        clock = ops.stack([ops.cast(self.iterations, "float32"), plan[0], plan[1]])
        rate, decay = ops.convert_to_tensor(learning_rate), plan[2] * float(is_kernel(variable))
        gradient = ops.convert_to_tensor(gradient)
        updated = adamw(weights, gradient, momentum, velocity, rate=rate, decay=decay, clock=clock)
        for state, value in zip(states, updated, strict=True):
            self.assign(state, value)

    def get_config(self) -> dict[str, Any]:
        return {"learning_rate": super().get_config()["learning_rate"], "name": self.name}
