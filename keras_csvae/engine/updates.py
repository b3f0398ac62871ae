"""Optimizers as pure functions of packed weights, for the compiled loop."""

import json
from collections.abc import Hashable
from functools import partial
from typing import Protocol

import keras
import numpy as np
from keras import ops, optimizers

from keras_csvae import internals
from keras_csvae.engine import backend
from keras_csvae.engine.backend import Tensor
from keras_csvae.engine.layout import Layout
from keras_csvae.engine.optimizer import CosineAdamW, Steer, adamw, is_hidden_kernel, muon_steps
from keras_csvae.engine.wave import Wave

State = list[Tensor]
# These treat each parameter alone, and their configs say all that they do.
_ELEMENTWISE = (
    *(CosineAdamW, optimizers.Adam, optimizers.AdamW, optimizers.SGD, optimizers.RMSprop),
    *(optimizers.Adadelta, optimizers.Adagrad, optimizers.Adamax, optimizers.Nadam),
    *(optimizers.Ftrl, optimizers.Lion),
)


def is_elementwise(optimizer: optimizers.Optimizer) -> bool:
    """Whether it is known to update some members just as it would among all the others."""
    ties_members = optimizer.clipnorm or optimizer.global_clipnorm or optimizer.use_ema
    return type(optimizer) in _ELEMENTWISE and not ties_members


def branches(optimizer: optimizers.Optimizer) -> bool:
    """Whether it updates its variables only on some steps, which a pure function cannot."""
    now_and_then = optimizer.gradient_accumulation_steps or optimizer.ema_overwrite_frequency
    return bool(now_and_then) or hasattr(optimizer, "inner_optimizer")


class Update(Protocol):
    """How a gradient changes a wave's weights."""

    @property
    def key(self) -> Hashable | None:
        """All that `step` depends on besides its arguments, or None if that is not known."""

    def read(self) -> list[tuple[State, State]]:
        """For each shard, the state that a step changes and the constants that it reads."""

    def write(self, states: list[State]) -> None:
        """Leave the shards' states in the Keras optimizer, if there is one."""

    def cool_down(self, job: int, states: list[State]) -> None:
        """Begin a job's cooldown, if its rate is ours to set. The states are changed in place."""

    def step(
        self, weights: Tensor, gradient: Tensor, state: State, constants: State
    ) -> tuple[Tensor, State]:
        """New weights and state."""


def adamw_step(
    weights: Tensor,
    gradient: Tensor,
    state: State,
    rate: Tensor,
    decay: Tensor,
    steer: Steer | None = None,
) -> tuple[Tensor, State]:
    """`adamw` on a state of the two moments and the clock."""
    momentum, velocity, clock = state
    weights, *moments = adamw(
        weights, gradient, momentum, velocity, rate=rate, decay=decay, clock=clock, steer=steer
    )
    return weights, [*moments, clock + np.array([1, 0, 0], np.float32)]


class BuiltInUpdate:
    """AdamW or Muon, with each job at its own rate, decay and point of the schedule.

    It may go on from a `CosineAdamW`. Pretraining is by Adam alone, with no decay.
    """

    def __init__(
        self, wave: Wave, optimizer: CosineAdamW | None, *, pretraining: bool = False
    ) -> None:
        self._wave, self._optimizer, self._pretraining = wave, optimizer, pretraining
        self.key = "muon" if wave.jobs[0].solver == "muon" and not pretraining else "adamw"

    def read(self) -> list[tuple[State, State]]:
        wave, optimizer, job = self._wave, self._optimizer, self._wave.jobs[0]
        moments = [np.zeros_like(wave.weights())] * 2
        length = job.scheduled_steps
        if self._pretraining and job.solver != "adam":
            length = wave.stage.epochs * job.feed.steps
        clock = [0, 0, length]
        rates = [[j.learning_rate, 0 if self._pretraining else j.weight_decay] for j in wave.jobs]
        if optimizer is not None:
            first_step, length, decay = optimizer.plan.numpy()
            clock = [optimizer.iterations.numpy(), first_step, length]
            rates = [[optimizer.learning_rate.numpy(), decay]]
            moments = [
                wave.trained.pack((slot.numpy() for slot in slots), len(moments[0]))
                for slots in self._slots(optimizer)
            ]
        by_lane = np.array(rates, np.float32)[wave.owners[: len(moments[0])]]
        clocks = np.tile(np.array(clock, np.float32), (len(by_lane), 1))
        parts = map(wave.spread, (*moments, clocks, by_lane))
        return [
            (state, [own_rates, backend.to_device(wave.trained.kernel_mask(), shard.device)])
            for shard, *state, own_rates in zip(wave.shards, *parts, strict=True)
        ]

    def cool_down(self, job: int, states: list[State]) -> None:
        wave = self._wave
        clocks, lanes = wave.gather(state[2] for state in states), wave.lanes(job)
        if not clocks[lanes, 2].all():  # The rate is constant, or a callback's.
            return
        steps = wave.rewind(job)
        clocks[lanes, 1], clocks[lanes, 2] = clocks[lanes, 0], steps
        for state, own in zip(states, wave.spread(clocks), strict=True):
            state[2] = own
        if self._optimizer is not None:
            self._optimizer.iterations.assign(int(clocks[0, 0]))
            self._optimizer.cool_down(steps)

    def _slots(self, optimizer: CosineAdamW) -> list[tuple[keras.Variable, ...]]:
        """The trained variables' momentums, and their velocities."""
        return list(zip(*map(optimizer.moments_of, self._wave.trained.variables), strict=True))

    def write(self, states: list[State]) -> None:
        if self._optimizer is None:
            return
        self._optimizer.iterations.assign(int(np.asarray(states[0][2])[0, 0]))
        for index, slots in enumerate(self._slots(self._optimizer)):
            packed = self._wave.gather(state[index] for state in states)
            for slot, value in zip(slots, self._wave.trained.unpack(packed), strict=True):
                slot.assign(value)

    def step(
        self, weights: Tensor, gradient: Tensor, state: State, constants: State
    ) -> tuple[Tensor, State]:
        rates, kernels = constants
        rate, decay = rates[:, :1], rates[:, 1:] * kernels
        steer = partial(with_muon, self._wave.trained) if self.key == "muon" else None
        weights, state = adamw_step(weights, gradient, state, rate, decay, steer)
        return _constrained(self._wave.trained, weights), state


def with_muon(layout: Layout, adam_step: Tensor, nesterov: Tensor) -> Tensor:
    """Muon's step for the hidden kernels, and Adam's for the other weights."""
    hidden = [n for n, variable in enumerate(layout.variables) if is_hidden_kernel(variable)]
    steps, momentums = dict(enumerate(layout.unpack(adam_step))), layout.unpack(nesterov)
    steps.update(zip(hidden, muon_steps([momentums[n] for n in hidden]), strict=True))
    return layout.pack_tensors(steps.values())


def _constrained(layout: Layout, weights: Tensor) -> Tensor:
    if not any(variable.constraint for variable in layout.variables):
        return weights
    return layout.pack_tensors(
        variable.constraint(value) if variable.constraint else value
        for variable, value in layout.pairs(weights)
    )


class KerasUpdate:
    """Any Keras optimizer's own `apply`, with tensors standing in for its variables."""

    def __init__(self, wave: Wave, optimizer: optimizers.Optimizer) -> None:
        self._wave, self._optimizer = wave, optimizer

    @property
    def key(self) -> Hashable | None:
        optimizer = self._optimizer
        if type(optimizer) not in _ELEMENTWISE:
            return None
        config = optimizer.get_config()
        rate = config.pop("learning_rate")  # A plain rate is a variable, and so an argument.
        if isinstance(rate, dict):
            if rate["module"] != "keras.optimizers.schedules":
                return None
            config["schedule"] = [rate["class_name"], rate["config"]]
        del config["name"]
        decayed = tuple(internals.is_decayed(optimizer, v) for v in self._wave.trained.variables)
        return type(optimizer).__name__, json.dumps(config, default=repr), decayed

    def read(self) -> list[tuple[State, State]]:
        wave, states = self._wave, []
        for value in (variable.numpy() for variable in self._optimizer.variables):
            if np.ndim(value):
                states.append(wave.spread(value))
            else:
                states.append([backend.to_device(value, shard.device) for shard in wave.shards])
        return [(list(state), []) for state in zip(*states, strict=True)]

    def cool_down(self, job: int, states: list[State]) -> None:
        """The rate is the user's."""

    def write(self, states: list[State]) -> None:
        for variable, *parts in zip(self._optimizer.variables, *states, strict=True):
            is_split = self._wave.split and variable.ndim
            variable.assign(self._wave.gather(parts) if is_split else np.asarray(parts[0]))

    def step(
        self, weights: Tensor, gradient: Tensor, state: State, constants: State
    ) -> tuple[Tensor, State]:
        layout, slots = self._wave.trained, self._optimizer.variables
        view = internals.stateless_view(
            self._optimizer, layout.variables, lambda *pair: scope.add_update(pair)
        )
        with backend.standing_in(
            [*layout.pairs(weights), *zip(slots, state, strict=True)]
        ) as scope:
            view.apply(layout.unpack(gradient), layout.variables)
            weights = layout.pack_tensors(variable.value for variable in layout.variables)
            return weights, [ops.convert_to_tensor(slot.value) for slot in slots]
