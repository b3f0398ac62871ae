"""Small schemas of one column, 'a', and what they make of cells."""

import json

import pandas as pd

from csvae_core.errors import InputError
from csvae_core.schema import Schema


def frame_of(cells, delimiter=None, **others):
    frame = pd.DataFrame({"a": cells, **others})
    if delimiter:
        frame.attrs["delimiter"] = delimiter
    return frame


def learned(frame, kinds=None, **options):
    """A schema as it is after saving and loading."""
    frame = frame if isinstance(frame, pd.DataFrame) else frame_of(frame)
    config = Schema.infer(frame, kinds, **options).get_config()
    return Schema.from_config(json.loads(json.dumps(config)))


def values(schema, cells, delimiter=None, **others):
    return (schema.encode(frame_of(cells, delimiter, **others)).numeric + schema.offsets)[:, 0]


def codes(schema, cells):
    return schema.encode({"a": cells}).codes[:, 0].tolist()


def days(*moments):
    return [pd.Timestamp(moment, tz="UTC").timestamp() / 86400 for moment in moments]


def outcome(schema, cells, delimiter=None):
    try:
        return values(schema, cells, delimiter).tolist()
    except InputError as error:
        assert "Column 'a'" in str(error)
        return None
