"""What an ONNX file carries for reasons, in metadata that other runtimes pass over.

The kernels are in the graph already, so they are known here by their checksums.
"""

import json
import zlib
from collections.abc import Callable

import numpy as np

from csvae_core.deep_shapley import Dense, DenseStack
from csvae_core.onnx_graph import OnnxFile, open_session
from csvae_core.reference import reference_config, reference_from
from csvae_core.tables.rows import Rows

REASONS_KEY = "keras_csvae_reasons"


def describe_reasons(reference: Rows, stack: DenseStack | None) -> str:
    described: dict[str, object] = {"reference": reference_config(reference)}
    if stack is not None:
        layers = [
            [zlib.crc32(np.ascontiguousarray(kernel).data), kernel.shape, bias.tolist(), activation]
            for kernel, bias, activation in stack.layers
        ]
        described |= {"layers": layers, "owners": stack.owners.tolist()}
        described |= {"scale": stack.scale, "offsets": stack.offsets.tolist()}
    return json.dumps(described, separators=(",", ":"))


def read_reasons(
    file: OnnxFile, feed: Callable[[Rows], dict[str, np.ndarray]]
) -> tuple[Rows | None, DenseStack | None]:
    """The reference rows and the layers, as far as the file has them."""
    saved = json.loads(file.metadata.get(REASONS_KEY, "{}"))
    if not saved:
        return None, None
    reference, constants = reference_from(saved["reference"]), file.constants()
    names = {zlib.crc32(content): name for name, content in constants.items()}
    if "layers" not in saved or any(layer[0] not in names for layer in saved["layers"]):
        return reference, None
    layers = [
        Dense(
            np.frombuffer(constants[names[checksum]], np.float32).reshape(shape),
            np.array(bias, np.float32),
            activation,
        )
        for checksum, shape, bias, activation in saved["layers"]
    ]
    embedded = file.multiplied_by(names[saved["layers"][0][0]])
    session = open_session(file.between(feed(reference), embedded), threads=1)

    def embed(rows: Rows) -> np.ndarray:
        return np.asarray(session.run(None, feed(rows))[0])

    owners, offsets = np.array(saved["owners"]), np.array(saved["offsets"])
    return reference, DenseStack(embed, owners, layers, saved["scale"], offsets)
