"""Optimizers as pure functions of packed weights, for the compiled loop."""

import json
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Protocol

import keras
import numpy as np
from keras import ops, optimizers

from keras_csvae import internals
from keras_csvae.engine import backend
from keras_csvae.engine.backend import Tensor
from keras_csvae.engine.layout import Layout, Parts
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
        self, weights: State, gradients: State, state: State, constants: State
    ) -> tuple[State, State]:
        """New weights and state. Weights and gradients are in the wave's `parts`."""


def adamw_step(
    weights: State,
    gradients: State,
    state: State,
    rate: Tensor,
    decays: Sequence[Tensor],
    steer: Steer | None = None,
) -> tuple[State, State]:
    """`adamw` on a state of the clock, each part's momentum, and each part's velocity."""
    clock, moments = state[0], _halves(state[1:])
    weights, momentums, velocities = adamw(
        weights, gradients, *moments, rate=rate, decays=decays, clock=clock, steer=steer
    )
    return weights, [clock + np.array([1, 0, 0], np.float32), *momentums, *velocities]


def _halves(moments: State) -> tuple[State, State]:
    return moments[: len(moments) // 2], moments[len(moments) // 2 :]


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
        lanes, layouts = len(wave.owners) if wave.split else 1, wave.parts.layouts
        length = job.scheduled_steps
        if self._pretraining and job.solver != "adam":
            length = wave.stage.epochs * job.feed.steps
        clock = [0, 0, length]
        rates = [[j.learning_rate, 0 if self._pretraining else j.weight_decay] for j in wave.jobs]
        if optimizer is not None:
            first_step, length, decay = optimizer.plan.numpy()
            clock = [optimizer.iterations.numpy(), first_step, length]
            rates = [[optimizer.learning_rate.numpy(), decay]]
        by_lane = np.array(rates, np.float32)[wave.owners[:lanes]]
        clocks = np.tile(np.array(clock, np.float32), (lanes, 1))
        if optimizer is None:
            moments = [wave.spread(np.zeros((lanes, sum(own.sizes)), "f")) for own in layouts] * 2
        else:
            moments = [
                wave.spread(layout.pack((slot.numpy() for slot in slots), lanes))
                for layout, slots in self._slots(optimizer)
            ]
        masks = [layout.kernel_mask() for layout in layouts]
        # One value stands for a part that is all kernels or none.
        masks = [mask if np.ptp(mask) else mask[:1] for mask in masks]
        spread = zip(wave.shards, wave.spread(by_lane), wave.spread(clocks), *moments, strict=True)
        return [
            (state, [own_rates, *backend.to_device(masks, shard.device)])
            for shard, own_rates, *state in spread
        ]

    def cool_down(self, job: int, states: list[State]) -> None:
        wave = self._wave
        clocks, lanes = wave.gather(state[0] for state in states), wave.lanes(job)
        if not clocks[lanes, 2].all():  # The rate is constant, or a callback's.
            return
        steps = wave.rewind(job)
        clocks[lanes, 1], clocks[lanes, 2] = clocks[lanes, 0], steps
        for state, own in zip(states, wave.spread(clocks), strict=True):
            state[0] = own
        if self._optimizer is not None:
            self._optimizer.iterations.assign(int(clocks[0, 0]))
            self._optimizer.cool_down(steps)

    def _slots(self, optimizer: CosineAdamW) -> list[tuple[Layout, list[keras.Variable]]]:
        """Each part with its variables' momentums, then each with their velocities."""
        return [
            (layout, [optimizer.moments_of(variable)[moment] for variable in layout.variables])
            for moment in range(2)
            for layout in self._wave.parts.layouts
        ]

    def write(self, states: list[State]) -> None:
        if self._optimizer is None:
            return
        self._optimizer.iterations.assign(int(np.asarray(states[0][0])[0, 0]))
        for index, (layout, slots) in enumerate(self._slots(self._optimizer), start=1):
            packed = self._wave.gather(state[index] for state in states)
            for slot, value in zip(slots, layout.unpack(packed), strict=True):
                slot.assign(value)

    def step(
        self, weights: State, gradients: State, state: State, constants: State
    ) -> tuple[State, State]:
        (rates, *kernel_masks), parts = constants, self._wave.parts
        rate, decay = rates[:, :1], rates[:, 1:]
        rate = _after_all(gradients, rate) if len(gradients) > 1 else rate
        decays = [decay * mask for mask in kernel_masks]
        steer = partial(with_muon, parts) if self.key == "muon" else None
        weights, state = adamw_step(weights, gradients, state, rate, decays, steer)
        return _constrained(parts, weights), state


def _after_all(gradients: State, rate: Tensor) -> Tensor:
    """The same rate, but XLA must wait for every gradient. It then updates the weights in place.

    Otherwise it copies each part, which the backward pass might still have to read.
    """
    return rate + 0 * sum(gradient[:, :1] for gradient in gradients)


def with_muon(parts: Parts, adam_steps: State, nesterov: State) -> State:
    """Muon's step for the hidden kernels, and Adam's for the other weights."""
    hidden = [n for n, variable in enumerate(parts.variables) if is_hidden_kernel(variable)]
    steps, momentums = dict(enumerate(parts.unpack(adam_steps))), parts.unpack(nesterov)
    steps.update(zip(hidden, muon_steps([momentums[n] for n in hidden]), strict=True))
    return parts.pack_tensors(steps.values())


def _constrained(parts: Parts, weights: State) -> State:
    if not any(variable.constraint for variable in parts.variables):
        return weights
    return parts.pack_tensors(
        variable.constraint(value) if variable.constraint else value
        for variable, value in parts.pairs(weights)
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
        self, weights: State, gradients: State, state: State, constants: State
    ) -> tuple[State, State]:
        parts, slots = self._wave.parts, self._optimizer.variables
        view = internals.stateless_view(
            self._optimizer, parts.variables, lambda *pair: scope.add_update(pair)
        )
        with backend.standing_in([*parts.pairs(weights), *zip(slots, state, strict=True)]) as scope:
            view.apply(parts.unpack(gradients), parts.variables)
            weights = parts.pack_tensors(variable.value for variable in parts.variables)
            return weights, [ops.convert_to_tensor(slot.value) for slot in slots]
