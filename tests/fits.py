"""Small seeded models, for tests of training."""

from keras_csvae import (
    CSVAE,
)
from tests.helpers import PLAIN, SMALL

LOOPS = {"compiled": {}, "stock": {"jit_compile": False}}


def small(kind=CSVAE, **settings):
    return kind(**{"seed": 0} | SMALL | settings)


def plain(kind=CSVAE, **settings):
    return small(kind, **PLAIN | settings)


def fitted_on(data, model, **arguments):
    model.fit(*data, verbose=0, **arguments)
    return model
