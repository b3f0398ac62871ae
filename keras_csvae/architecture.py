"""Everything that shapes a model's graph, as the key under which its programs are shared."""

from dataclasses import dataclass
from typing import TypeVar

import keras

from keras_csvae.settings import Role, Settings

_Class = TypeVar("_Class", bound=type)
_promised: set[type] = set()
_WRAPPED_BY_DESIGN = {"build", "compute_loss"}  # Keras wraps the first, and we the second.


def independent_members(cls: _Class) -> _Class:
    """Promise that a model's or layer's members can be trained apart, and its programs shared.

    Each weight has a leading member axis, or one of length 1 if it is never trained. A call works
    for any number of members, mixes none, updates no variable, and depends only on its arguments,
    its weights and the `Architecture`. A subclass does not inherit the promise.
    """
    _promised.add(cls)
    return cls


@dataclass(frozen=True)
class Architecture:
    """Equal for models whose graphs differ only in the values of their weights.

    It is read off the model as a whole, so no setting or layer can be left out of it.
    """

    model: type
    settings: str
    layers: tuple[tuple[type, str], ...]
    weights: tuple[tuple[str, tuple[int, ...]], ...]

    @classmethod
    def of(cls, model: keras.Model, settings: Settings) -> "Architecture | None":
        """None if the graph may hold anything else: a user's subclass, layer or regularizer."""
        layers = sublayers(model)
        weights = model.weights
        if not all(map(_keeps_promise, [model, *layers])):
            return None
        if any(weight.regularizer or weight.constraint for weight in weights):
            return None
        return cls(
            type(model),
            repr(settings.with_role(Role.ARCHITECTURE)),
            tuple((type(layer), repr(_plain_attributes(layer))) for layer in layers),
            tuple((weight.name, tuple(weight.shape)) for weight in weights),
        )


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """The layers that a layer lists, each followed by its own."""
    return [found for own in getattr(layer, "layers", ()) for found in [own, *sublayers(own)]]


def _keeps_promise(layer: keras.Layer) -> bool:
    assigned = {name for name, value in vars(layer).items() if callable(value)}
    is_patched = any(hasattr(type(layer), name) for name in assigned - _WRAPPED_BY_DESIGN)
    return type(layer) in _promised and not is_patched and not layer.activity_regularizer


def _plain_attributes(layer: keras.Layer) -> list[tuple[str, object]]:
    return sorted(
        (name, value)
        for name, value in vars(layer).items()
        if not name.startswith("_") and isinstance(value, int | float | str | tuple)
    )
