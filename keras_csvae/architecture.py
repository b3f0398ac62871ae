"""Everything that shapes a model's graph, as the key under which its programs are shared."""

from dataclasses import dataclass
from typing import TypeVar

import keras

from csvae_core.schema import Schema
from keras_csvae.internals import sublayers
from keras_csvae.settings import Role, Settings

_Class = TypeVar("_Class", bound=type)
_promised: set[type] = set()


def independent_members(cls: _Class) -> _Class:
    """Promise that a model's or layer's members can be trained apart, and its programs shared.

    Each weight has a leading member axis, or one of length 1 if it is never trained. A call works
    for any number of members, mixes none, updates no variable, and depends only on its arguments,
    its weights and the `Architecture`: not on the costs, nor on an attribute of the model's own.
    A subclass does not inherit the promise.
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
        aside = set(map(id, weights_aside(model)))
        attributes = list(map(_attributes, layers))
        if not all(map(_keeps_promise, [model, *layers])) or _is_patched(model):
            return None
        if any(callable(value) for own in attributes for value in own.values()):
            return None
        if any(weight.regularizer or weight.constraint for weight in weights):
            return None
        return cls(
            type(model),
            repr(settings.with_role(Role.ARCHITECTURE)),
            tuple(zip(map(type, layers), map(repr, attributes), strict=True)),
            tuple(
                (weight.name, tuple(weight.shape)) for weight in weights if id(weight) not in aside
            ),
        )


def weights_aside(model: keras.Layer) -> list[keras.Variable]:
    """The weights that no training step reads, such as tables whose sizes differ between folds."""
    aside = [layer for layer in sublayers(model) if not getattr(layer, "in_graph", True)]
    return [weight for layer in aside for weight in layer.variables]


def _keeps_promise(layer: keras.Layer) -> bool:
    return type(layer) in _promised and not layer.activity_regularizer


def _is_patched(model: keras.Model) -> bool:
    """Whether a method was assigned. Keras wraps `build`, and the model checks `compute_loss`."""
    assigned = {name for name, value in vars(model).items() if callable(value)}
    return any(hasattr(type(model), name) for name in assigned - {"build", "compute_loss"})


def _attributes(layer: keras.Layer) -> dict[str, object]:
    """All that is public about a layer, besides its weights, its layers and the table's schema."""
    return {
        name: value
        for name, value in sorted(vars(layer).items())
        if not name.startswith("_")
        and name != "build"
        and not isinstance(value, keras.Variable | keras.Layer | Schema)
    }
