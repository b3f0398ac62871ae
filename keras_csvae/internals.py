"""Every use of a private part of Keras or TensorFlow. pyproject.toml bounds both versions.

`unchecked_call` and `stateless_view` are for speed, as `benchmarks/internals.py` measures, and
`session_call` is for memory, as `benchmarks/growth.py` does. The rest serve contracts of Keras's
own that have no public form, or keep a fork or a full disk from ending the process.
`optimization_barrier` about halves the time to predict.
"""

import io
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakSet

import h5py
import keras
import numpy as np
from keras import ops
from keras.src.saving import saving_lib
from keras.src.utils.rng_utils import get_random_seed

Tensor = Any  # TensorFlow's or JAX's.
_sessions: WeakSet[Any] = WeakSet()


def unchecked_call(concrete_function: Any) -> Callable[[list[Tensor]], Any]:
    """A traced TensorFlow function on flat arguments, without checking their shapes again."""
    call, captured = concrete_function.inference_fn, concrete_function.captured_inputs
    return lambda arguments: call.call_preflattened([*arguments, *captured])


def session_call(concrete_function: Any) -> Callable[[list[Tensor]], Any]:
    """Like `unchecked_call`, but on the CPU in a session of its own, and giving NumPy arrays.

    A device never frees what XLA has compiled for it. A session has devices of its own, so the
    compiled code goes when this call does. The function must capture no variable or table.
    """
    import tensorflow as tf
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    function, captured = concrete_function.inference_fn, concrete_function.captured_inputs
    with tf.Graph().as_default() as graph:
        inputs = [tf.compat.v1.placeholder(t.dtype, t.shape) for t in concrete_function.inputs]
        outputs = function.call_flat(*inputs)
    # With -1 it runs in the caller's thread. XLA does all the optimizing.
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    session = tf.compat.v1.Session(graph=graph, config=config)
    _sessions.add(session)
    names = CallableOptions(feed=[t.name for t in inputs], fetch=[t.name for t in outputs])
    call, pack = session._make_callable_from_options(names), function.function_type.pack_output

    def uncopied(tensor: Tensor) -> np.ndarray:
        return tensor if isinstance(tensor, np.ndarray) else tf.convert_to_tensor(tensor)._numpy()

    return lambda arguments: pack(call(*map(uncopied, [*arguments, *captured])))


def abandon_sessions() -> None:
    """In a forked child, where closing a session would wait for threads that are not there."""
    for session in _sessions:
        session._session = None


def optimization_barrier(x: Tensor) -> Tensor:
    """`x`, which XLA must then compute in a pass of its own. Only compiled code can hold this."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.lax.optimization_barrier(x)
    from tensorflow.compiler.tf2xla.python import xla

    return xla.optimization_barrier(x)[0]


def clear_kernel_cache() -> None:
    """The part of `keras.utils.clear_session` that frees TensorFlow's eager kernels."""
    from tensorflow.python.eager.context import context

    context().clear_kernel_cache()


def runtime_has_started() -> bool:
    """Whether the backend has made its threads, as it does for its first operation."""
    if keras.backend.backend() == "jax":
        from jax._src.xla_bridge import _backends

        return bool(_backends)
    from tensorflow.python.eager.context import context_safe

    return bool(context_safe() and context_safe()._initialized)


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


def weights_file(model: keras.Model) -> bytes:
    """What `save_weights` writes. HDF5 does not recover from a failed write, so it gets no disk."""
    buffer = io.BytesIO()
    store = saving_lib.H5IOStore(buffer, mode="w")
    saving_lib._save_state(model, store, assets_store=None, inner_path="", visited_saveables=set())
    store.close()
    return buffer.getvalue()


def saved_group(store: Any) -> h5py.Group:
    """All that was saved of the model whose `load_own_variables` was given this store."""
    return store.h5_file[store._h5_entry_path or "/"]
