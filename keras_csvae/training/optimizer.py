"""AdamW with a cosine schedule, as a pure function for the engine and as a Keras optimizer."""

import math
from typing import Any

import keras
from keras import ops

from keras_csvae.training.backend import Tensor

_WARM_UP = 0.02


def adamw(
    weights: Tensor,
    gradient: Tensor,
    first: Tensor,
    second: Tensor,
    *,
    rate: Tensor,
    decay: Tensor,
    clock: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """One step: new weights and moments. With no schedule and no decay this is Keras's Adam.

    `clock` holds the steps taken, the step the schedule began at, and its length (0 for none).
    """
    taken, elapsed, length = clock[0] + 1, clock[0] - clock[1], clock[2]
    warmth = ops.minimum(1.0, (elapsed + 1) / (_WARM_UP * length + 1))
    progress = ops.minimum(elapsed, length) / ops.maximum(length, 1.0)
    rate = rate * warmth * (0.5 + 0.5 * ops.cos(math.pi * progress))
    # A scheduled run peaks at a high rate, where a shorter memory recovers sooner from a spike.
    memory = ops.where(length > 0, 0.99, 0.999)
    unbiased = ops.sqrt(1 - ops.power(memory, taken)) / (1 - ops.power(0.9, taken))
    first = first + (gradient - first) * 0.1
    second = second + (gradient * gradient - second) * (1 - memory)
    step = unbiased * first / (ops.sqrt(second) + 1e-7) + decay * weights
    return weights - rate * step, first, second


def decays(variable: keras.Variable) -> bool:
    return bool(variable.name.split(":")[0].endswith("kernel"))


@keras.saving.register_keras_serializable(package="keras_csvae")
class CosineAdamW(keras.optimizers.Optimizer):
    """What `compile()` picks. Each `fit` sets its schedule and decay to suit the table.

    The schedule multiplies `learning_rate`, so callbacks can still change that.
    """

    def __init__(self, learning_rate: float = 0.001, name: str = "cosine_adamw") -> None:
        super().__init__(learning_rate=float(learning_rate), name=name)
        self.plan = self.add_variable((3,), name="plan")  # First step, length, decay.

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self.first, self.second = self.add_optimizer_variables(variables, ["first", "second"])

    def update_step(
        self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor
    ) -> None:
        index, plan = self._get_variable_index(variable), self.plan.value
        states = (variable, self.first[index], self.second[index])
        weights, first, second = map(ops.convert_to_tensor, states)
        clock = ops.stack([ops.cast(self.iterations, "float32"), plan[0], plan[1]])
        rate, decay = ops.convert_to_tensor(learning_rate), plan[2] * float(decays(variable))
        updated = adamw(weights, gradient, first, second, rate=rate, decay=decay, clock=clock)
        for state, value in zip(states, updated, strict=True):
            self.assign(state, value)

    def get_config(self) -> dict[str, Any]:
        return {"learning_rate": super().get_config()["learning_rate"], "name": self.name}
