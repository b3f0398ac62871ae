"""AdamW and Muon on a cosine schedule, as pure functions for the engine and Keras optimizers."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_csvae import internals
from keras_csvae.engine.backend import Tensor
from keras_csvae.engine.layout import is_kernel

_WARM_UP, _MOST_WARM_UP_STEPS = 0.02, 20.0  # Of the schedule.
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-7  # Keras's.
# A scheduled run peaks at a high rate, where a shorter memory recovers sooner from a spike.
_SCHEDULED_BETA_2 = 0.99
_MUON_PACE = 4.0  # Its rate, as a multiple of Adam's.
# Odd polynomials that in turn take singular values from 0.02 or more to between 0.4 and 2.
_NEWTON_SCHULZ = np.array([[8.205, -23.6, 17.3], [4.07, -2.86, 0.518], [3.91, -2.8, 0.53]], "f")
_HIDDEN_KERNEL = re.compile(r"(^|/)(encoder_\d+|decoder_\d+|posterior)/kernel$")

# Given Adam's steps and Nesterov's momentums, the steps to take.
Steer = Callable[[list[Tensor], list[Tensor]], list[Tensor]]


def is_hidden_kernel(variable: keras.Variable) -> bool:
    return len(variable.shape) == 3 and bool(_HIDDEN_KERNEL.search(variable.path))


def muon_steps(momentums: list[Tensor]) -> list[Tensor]:
    """Each member's matrices with their singular values made about equal (Jordan and others, 2024).

    One loop serves them all, since written out it would take a quarter of the compiling.
    """

    def iterate(number: Tensor, matrices: list[Tensor]) -> list[Tensor]:
        coefficients = ops.unstack(ops.convert_to_tensor(_NEWTON_SCHULZ)[number])
        return [_polynomial(matrix, *coefficients) for matrix in matrices]

    start = [m * ops.rsqrt(ops.sum(m * m, axis=(1, 2), keepdims=True) + 1e-20) for m in momentums]
    ends = ops.fori_loop(0, len(_NEWTON_SCHULZ), iterate, start) if start else []
    return [end * (_MUON_PACE * math.sqrt(max(1, end.shape[2] / end.shape[1]))) for end in ends]


def _polynomial(x: Tensor, linear: Tensor, cubic: Tensor, quintic: Tensor) -> Tensor:
    """Of the singular values, by way of the smaller Gram matrix."""
    is_tall, transposed = x.shape[1] > x.shape[2], ops.transpose(x, (0, 2, 1))
    gram = transposed @ x if is_tall else x @ transposed
    identity = np.eye(gram.shape[-1], dtype=np.float32)
    factor = linear * identity + cubic * gram + quintic * (gram @ gram)
    return x @ factor if is_tall else factor @ x


def adamw(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    momentums: Sequence[Tensor],
    velocities: Sequence[Tensor],
    *,
    rate: Tensor,
    decays: Sequence[Tensor],
    clock: Tensor,
    steer: Steer | None = None,
) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
    """One step: new weights and moments. With no schedule and no decay this is Keras's Adam.

    `clock` holds the steps taken, the step the schedule began at, and its length (0 for none).
    """
    taken, elapsed, length = clock[..., :1] + 1, clock[..., :1] - clock[..., 1:2], clock[..., 2:]
    warm_up = ops.minimum(
        1.0, (elapsed + 1) / (ops.minimum(_WARM_UP * length, _MOST_WARM_UP_STEPS) + 1)
    )
    progress = ops.minimum(elapsed, length) / ops.maximum(length, 1.0)
    rate = rate * warm_up * (0.5 + 0.5 * ops.cos(math.pi * progress))
    beta_2 = ops.where(length > 0, _SCHEDULED_BETA_2, _BETA_2)
    bias_correction = ops.sqrt(1 - ops.power(beta_2, taken)) / (1 - ops.power(_BETA_1, taken))
    momentums = _averaged(momentums, gradients, 1 - _BETA_1)
    velocities = _averaged(velocities, [g * g for g in gradients], 1 - beta_2)
    steps = [
        bias_correction * momentum / (ops.sqrt(velocity) + _EPSILON)
        for momentum, velocity in zip(momentums, velocities, strict=True)
    ]
    if steer is not None:
        steps = steer(steps, _averaged(momentums, gradients, 1 - _BETA_1))
    moved = [
        own - rate * (step + decay * own)
        for own, step, decay in zip(weights, steps, decays, strict=True)
    ]
    return moved, momentums, velocities


def _averaged(means: Sequence[Tensor], values: Sequence[Tensor], share: Tensor) -> list[Tensor]:
    return [mean + (value - mean) * share for mean, value in zip(means, values, strict=True)]


@keras.saving.register_keras_serializable(package="keras_csvae")
class CosineAdamW(keras.optimizers.Optimizer):
    """What `compile()` picks. Each `fit` sets its schedule and decay to suit the table.

    Args:
        muon: take Muon's steps on the hidden kernels.
    """

    def __init__(
        self, learning_rate: float = 0.001, name: str = "cosine_adamw", muon: bool = False
    ) -> None:
        super().__init__(learning_rate=float(learning_rate), name=name)
        self.muon = muon
        self.plan = self.add_variable((3,), name="plan")  # First step, length, decay.

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            # A step is given the backend's own variables, which have no path.
            self._is_hidden = tuple(map(is_hidden_kernel, variables))
            self.momentums, self.velocities = self.add_optimizer_variables(
                variables, ["momentum", "velocity"]
            )

    def plan_fit(self, steps_done: int, length: int, decay: float) -> None:
        """Schedule `length` steps, of which some may be behind us. 0 keeps the rate constant."""
        first_step = int(self.iterations.numpy()) - steps_done
        self.plan.assign(np.array([first_step, length, decay], np.float32))

    def cool_down(self, steps: int) -> None:
        """Let the rate fall to 0 over the next steps, unless the schedule has been dropped."""
        _, length, decay = self.plan.numpy()
        self.plan_fit(0, steps if length else 0, decay)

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
        is_steered = self.muon and self._is_hidden[internals.slot_index(self, variable)]
        updated = adamw(
            *([weights], [gradient], [momentum], [velocity]),
            rate=rate,
            decays=[decay],
            clock=clock,
            steer=(lambda _, nesterov: muon_steps(nesterov)) if is_steered else None,
        )
        for state, [value] in zip(states, updated, strict=True):
            self.assign(state, ops.reshape(value, state.shape))

    def get_config(self) -> dict[str, Any]:
        return {
            "learning_rate": super().get_config()["learning_rate"],
            "name": self.name,
            "muon": self.muon,
        }
