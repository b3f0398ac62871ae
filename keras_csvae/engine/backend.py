"""The few things that TensorFlow and JAX spell differently."""

import gc
import itertools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeAlias

import keras
import numpy as np

from csvae_core import interrupts
from csvae_core.cores import cores as cores
from csvae_core.cores import one_blas_thread as one_blas_thread
from keras_csvae import internals
from keras_csvae.engine import forks

Tensor: TypeAlias = internals.Tensor
ON_JAX = keras.backend.backend() == "jax"
if ON_JAX:
    import jax
elif keras.backend.backend() == "tensorflow":
    import tensorflow as tf
else:
    raise ImportError('keras-csvae runs on TensorFlow or JAX. Set KERAS_BACKEND="tensorflow".')

_MAX_SHARED_TRACES = 48  # A fit and its predictions take three or four, of about 10 MB each.
_UNREPORTED_BYTES = 4 * 2**30  # For an allocator that keeps no count. Few cards have less.
_PREALLOCATE, _ALLOW_GROWTH = "XLA_PYTHON_CLIENT_PREALLOCATE", "TF_FORCE_GPU_ALLOW_GROWTH"
_MEMORY_FRACTIONS = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")
_shared_traces: OrderedDict[Hashable, Callable[..., Any]] = OrderedDict()
_evictions = itertools.count(1)
_tracing = threading.RLock()


class Program:
    """A function that is traced and compiled once for each form of arguments.

    It must read all its state from its arguments, so a trace keeps no model alive. Its results
    may be tensors or NumPy arrays.

    Args:
        key: all that the function's graph depends on, besides its arguments. Programs with equal
            keys share their traces. With None, this one shares none.
        xla: if false, TensorFlow runs the graph as it is, and saves the time to compile it.
    """

    def __init__(
        self, function: Callable[..., Any], key: Hashable | None, *, xla: bool = True
    ) -> None:
        self._function, self._key, self._xla = function, key, xla
        self._traces: dict[Hashable, Callable[..., Any]] = {}

    def bind(self, *arguments: Any) -> Callable[[], Any]:
        """Trace now if need be, in this thread. The call that is returned may run in any."""
        forks.refuse_stranded_child()
        interrupts.raise_dropped()
        paths, leaves = zip(*keras.tree.flatten_with_path(arguments), strict=True)
        places = [getattr(leaf, "sharding", None) for leaf in leaves] if ON_JAX else []
        signature = (paths, *(tuple(leaf.shape) for leaf in leaves), *places)
        if (trace := self._traces.get(signature)) is None:
            with _tracing, interrupts.remembered(), _without_garbage_collection():
                trace = self._traces[signature] = self._find_trace(signature, arguments)
        return partial(trace, *(arguments if ON_JAX else leaves))

    def __call__(self, *arguments: Any) -> Any:
        return self.bind(*arguments)()

    def _find_trace(self, signature: Hashable, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        if self._key is None:
            return self._traces.get(signature) or _trace(self._function, arguments, self._xla)
        key = (self._key, signature)
        trace = _shared_traces.pop(key, None) or _trace(self._function, arguments, self._xla)
        _shared_traces[key] = trace
        if len(_shared_traces) > _MAX_SHARED_TRACES:
            _shared_traces.popitem(last=False)
            if next(_evictions) % _MAX_SHARED_TRACES == 0:
                _clear_backend_caches()
        return trace


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Tracing makes so many objects that Python would search all of TensorFlow's for cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _clear_backend_caches() -> None:
    """Both backends keep something of every operation at every shape. Programs stay compiled."""
    if ON_JAX:
        jax.clear_caches()
    else:
        internals.clear_kernel_cache()


def _trace(
    function: Callable[..., Any], arguments: tuple[Any, ...], xla: bool
) -> Callable[..., Any]:
    if not ON_JAX:
        specs = tf.nest.map_structure(lambda a: tf.TensorSpec(a.shape, a.dtype), arguments)
        traced = tf.function(function, jit_compile=xla, autograph=False)
        concrete = traced.get_concrete_function(*specs)
        is_pure = all(tensor.dtype.is_numpy_compatible for tensor in concrete.captured_inputs)
        if xla and is_pure and not accelerator_bytes():
            call = internals.session_call(concrete)
            return lambda *leaves: call(list(leaves))
        call = internals.unchecked_call(concrete)
        return lambda *leaves: call([tf.convert_to_tensor(leaf) for leaf in leaves])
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
    return tape.gradient(value, at, unconnected_gradients=tf.UnconnectedGradients.ZERO), extra


@contextmanager
def standing_in(pairs: Iterable[tuple[keras.Variable, Tensor]]) -> Iterator[keras.StatelessScope]:
    """Let tensors stand in for variables. They may have any number of members."""
    with keras.StatelessScope(collect_losses=True) as scope:
        for pair in pairs:
            scope.add_update(pair)
        yield scope


@contextmanager
def full_precision() -> Iterator[None]:
    """Trace matrix products in float32 proper, where JAX on a GPU would round their inputs."""
    if ON_JAX:
        with jax.default_matmul_precision("highest"):
            yield
    else:
        yield


def to_device(arrays: Any, device: Any = None) -> Any:
    forks.refuse_stranded_child()
    if ON_JAX:
        return jax.device_put(arrays, device)
    return tf.nest.map_structure(tf.convert_to_tensor, arrays)


def devices() -> list[Any]:
    """The devices of `keras.distribution`, or just the default one."""
    distribution = keras.distribution.distribution() if ON_JAX else None
    if distribution is None:
        return [None]
    return list(distribution.device_mesh.backend_mesh.devices.flat)


def take_memory_as_needed() -> None:
    """Keep the backend from reserving most of every GPU as it starts, unless the user chose to."""
    chosen_by = (_PREALLOCATE, *_MEMORY_FRACTIONS) if ON_JAX else (_ALLOW_GROWTH,)
    if internals.runtime_has_started() or any(map(os.environ.get, chosen_by)):
        return
    if ON_JAX:
        os.environ[_PREALLOCATE] = "false"
        return
    gpus = tf.config.get_visible_devices("GPU")
    has_growth_set = any(tf.config.experimental.get_memory_growth(g) is not None for g in gpus)
    if not has_growth_set and not any(map(tf.config.get_logical_device_configuration, gpus)):
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)


@cache
def accelerator_bytes() -> int:
    """The memory that the backend may take on the GPU or TPU in use, or 0 on a CPU."""
    take_memory_as_needed()
    if ON_JAX:
        device = jax.local_devices()[0]
        if device.platform == "cpu":
            return 0
        return int((device.memory_stats() or {}).get("bytes_limit") or _UNREPORTED_BYTES)
    if not tf.config.list_logical_devices("GPU"):
        return 0
    with tf.compat.v1.Session(graph=tf.Graph()) as session:  # Only a session tells the limit.
        limits = [d.memory_limit_bytes for d in session.list_devices() if d.device_type == "GPU"]
    return int(limits[0] if limits and limits[0] > 0 else _UNREPORTED_BYTES)


def device_name() -> str:
    """Where models train, such as "NVIDIA H100 (JAX)" or "2 CPU cores (TensorFlow)"."""
    if not accelerator_bytes():
        name = "1 CPU core" if cores() == 1 else f"{cores()} CPU cores"
    elif ON_JAX:
        count, kind = len(devices()), jax.local_devices()[0].device_kind
        name = kind if count == 1 else f"{count} x {kind}"
    else:
        gpus = tf.config.get_visible_devices("GPU")
        details = tf.config.experimental.get_device_details(gpus[0]) if gpus else {}
        name = details.get("device_name", "a GPU")
    return f"{name} ({'JAX' if ON_JAX else 'TensorFlow'})"
