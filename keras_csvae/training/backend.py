"""The few things that TensorFlow and JAX spell differently."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import joblib
import keras
import numpy as np

Tensor = Any
ON_JAX = keras.backend.backend() == "jax"
if ON_JAX:
    import jax
elif keras.backend.backend() == "tensorflow":
    import tensorflow as tf
else:
    raise ImportError('keras-csvae runs on TensorFlow or JAX. Set KERAS_BACKEND="tensorflow".')

_MAX_PROGRAMS = 48
_programs: OrderedDict[Hashable, Callable[..., Any]] = OrderedDict()
_tracing = threading.RLock()


def program(key: Hashable, function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """`function` compiled by XLA for arguments like these, shared by all callers with this key.

    The function must read all its state from its arguments. It is traced once, here, so the
    program keeps no model alive and never sees a later change to one.
    """
    leaves = keras.tree.flatten(arguments)
    places = [leaf.sharding for leaf in leaves if hasattr(leaf, "sharding")]
    key = (key, tuple(tuple(leaf.shape) for leaf in leaves), tuple(places))
    with _tracing:
        if key not in _programs:
            _programs[key] = _trace(function, arguments)
            if len(_programs) > _MAX_PROGRAMS:
                _programs.popitem(last=False)
        _programs.move_to_end(key)
        return _programs[key]


def _trace(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[..., Any]:
    if not ON_JAX:
        specs = tf.nest.map_structure(lambda a: tf.TensorSpec(a.shape, a.dtype), arguments)
        compiled = tf.function(function, jit_compile=True, autograph=False)
        concrete = compiled.get_concrete_function(*specs)
        # The key has settled the shapes, and checking them again costs a millisecond a call.
        return lambda *given: concrete.inference_fn.call_preflattened(
            [*map(tf.convert_to_tensor, tf.nest.flatten(given)), *concrete.captured_inputs]
        )
    # Like TensorFlow, compile on the first call, so that two programs can compile side by side.
    executable, lock = cache(jax.jit(function).lower(*arguments).compile), threading.Lock()

    def run(*given: Any) -> Any:
        with lock:
            ready = executable()
        return ready(*given)

    return run


def run_once(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a function that is not worth a cached program, and return NumPy arrays."""
    # Eager TensorFlow starts at once; eager JAX would compile every operation apart.
    result = (jax.jit(function) if ON_JAX else function)(*to_device(arguments))
    return keras.tree.map_structure(np.asarray, result)


def gradient(function: Callable[[Tensor], tuple[Tensor, Any]], at: Tensor) -> tuple[Tensor, Any]:
    """The gradient of a function's first result, and its second result."""
    if ON_JAX:
        return jax.grad(function, has_aux=True)(at)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        value, extra = function(at)
    return tape.gradient(value, at), extra


@contextmanager
def standing_in(pairs: Iterable[tuple[keras.Variable, Tensor]]) -> Iterator[None]:
    """Let tensors stand in for variables. They may have any number of members."""
    with keras.StatelessScope(collect_losses=True) as scope:
        for pair in pairs:
            scope.add_update(pair)
        yield


@contextmanager
def full_precision() -> Iterator[None]:
    """Trace matrix products in float32 proper, where JAX on a GPU would round their inputs."""
    if ON_JAX:
        with jax.default_matmul_precision("highest"):
            yield
    else:
        yield


def to_device(arrays: Any, device: Any = None) -> Any:
    if ON_JAX:
        return jax.device_put(arrays, device)
    return tf.nest.map_structure(tf.convert_to_tensor, arrays)


def devices() -> list[Any]:
    """The devices of `keras.distribution`, or just the default one."""
    distribution = keras.distribution.distribution() if ON_JAX else None
    if distribution is None:
        return [None]
    return list(distribution.device_mesh.backend_mesh.devices.flat)


@cache
def accelerator_bytes() -> int:
    """The memory of the GPU or TPU in use, or 0 on a CPU."""
    if ON_JAX:
        return int((jax.devices()[0].memory_stats() or {}).get("bytes_limit", 0))
    if not tf.config.list_logical_devices("GPU"):
        return 0
    return 8 * 2**30  # TensorFlow does not report a card's size; few have less.


def cores() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")  # joblib sets it in its workers.
    return max(1, min(_cpu_count(), int(limit))) if limit.isdecimal() else _cpu_count()


@cache
def _cpu_count() -> int:
    return int(joblib.cpu_count())


def train_step_loop(model: keras.Model, batch_at: Callable[..., Any]) -> Callable[..., None]:
    """Compile a loop over `model.train_step` that updates the model's own variables."""
    if not ON_JAX:

        @tf.function(jit_compile=True, autograph=False)
        def loop(steps: Tensor, *data: Any) -> None:
            def body(step: Tensor) -> tuple[Tensor]:
                model.train_step(batch_at(step, *data))
                return (step + 1,)

            tf.while_loop(lambda step: step < steps, body, (0,))

        return loop

    @jax.jit
    def pure_loop(state: Any, steps: Tensor, *data: Any) -> Any:
        def body(step: Tensor, state: Any) -> Any:
            return tuple(map(list, model.train_step(state, batch_at(step, *data))[1]))

        return jax.lax.fori_loop(0, steps, body, state)

    def run(*arguments: Any) -> None:
        variables = (
            model.trainable_variables,
            model.non_trainable_variables,
            model.optimizer.variables,
            model.metrics_variables,
        )
        state = pure_loop(tuple([v.value for v in group] for group in variables), *arguments)
        for variable, value in zip(*map(keras.tree.flatten, (variables, state)), strict=True):
            variable.assign(value)

    return run
