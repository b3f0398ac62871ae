"""Every use of a private part of Keras or TensorFlow. pyproject.toml bounds both versions.

The first two are for speed, and `benchmarks/internals.py` measures what they buy. The rest serve
contracts of Keras's own that have no public form.
"""

from collections.abc import Callable, Sequence
from typing import Any

import h5py
import keras
from keras import ops
from keras.src.utils.rng_utils import get_random_seed

Tensor = Any  # TensorFlow's or JAX's.


def unchecked_call(concrete_function: Any) -> Callable[[list[Tensor]], Any]:
    """A traced TensorFlow function on flat arguments, without checking their shapes again."""
    call, captured = concrete_function.inference_fn, concrete_function.captured_inputs
    return lambda arguments: call.call_preflattened([*arguments, *captured])


def stateless_view(
    optimizer: keras.optimizers.Optimizer,
    variables: Sequence[keras.Variable],
    assign: Callable[[keras.Variable, Tensor], None],
) -> keras.optimizers.Optimizer:
    """The same optimizer, whose `apply` hands every new value to `assign`.

    Keras refuses `stateless_apply` on TensorFlow, and on JAX it insists on every member at once.
    """
    keys = {id(variable): optimizer._var_key(variable) for variable in variables}

    class Stateless(keras.optimizers.Optimizer):
        def assign(self, variable: keras.Variable, value: Tensor) -> None:
            assign(variable, ops.cast(value, variable.dtype))

        def assign_add(self, variable: keras.Variable, value: Tensor) -> None:
            self.assign(variable, variable + value)

        def assign_sub(self, variable: keras.Variable, value: Tensor) -> None:
            self.assign(variable, variable - value)

        def _var_key(self, variable: keras.Variable) -> object:
            return keys[id(variable)]

        def _apply_weight_decay(self, variables: Sequence[keras.Variable]) -> None:
            for variable in variables if self.weight_decay else ():
                if self._use_weight_decay(variable):
                    self.assign_sub(variable, variable * self.weight_decay * self.learning_rate)

        def _backend_update_step(self, gradients: Any, variables: Any, rate: Tensor) -> None:
            for gradient, variable in zip(gradients, variables, strict=True):
                self.update_step(gradient, variable, rate)

    # The optimizer's own class comes first, so that its overrides still run.
    view: Any = object.__new__(type("View", (type(optimizer), Stateless), {}))
    view.__dict__.update(vars(optimizer))
    return view


def is_decayed(optimizer: keras.optimizers.Optimizer, variable: keras.Variable) -> bool:
    return bool(optimizer._use_weight_decay(variable))


def restarted(optimizer: keras.optimizers.Optimizer) -> keras.optimizers.Optimizer:
    """An unbuilt copy. A config alone would lose what is excluded from weight decay."""
    copy = type(optimizer).from_config(optimizer.get_config())
    copy.__dict__.update({k: v for k, v in vars(optimizer).items() if k.startswith("_exclude_")})
    return copy


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """Every layer inside a layer, each before its own."""
    return list(layer._flatten_layers(include_self=False))


def slot_index(optimizer: keras.optimizers.Optimizer, variable: keras.Variable) -> int:
    """Where a variable stands among those that the optimizer was built on."""
    return int(optimizer._get_variable_index(variable))


def take_restored_epoch(model: keras.Model) -> int | None:
    """The epoch from which `BackupAndRestore` wants this fit to go on, if it does."""
    epoch, model._initial_epoch = model._initial_epoch, None
    return epoch


def direction_of(metric: keras.metrics.Metric) -> str | None:
    """ "up" or "down": which way a metric improves, as `EarlyStopping` reads it."""
    return getattr(metric, "_direction", None)


def mark_lower_is_better(metric: keras.metrics.Metric) -> None:
    metric._direction = "down"


def is_globally_seeded() -> bool:
    """Whether `keras.utils.set_random_seed` was called."""
    return get_random_seed() is not None


def saved_group(store: Any) -> h5py.Group:
    """All that was saved of the model whose `load_own_variables` was given this store."""
    return store.h5_file[store._h5_entry_path or "/"]
