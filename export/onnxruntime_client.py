"""Score a CSV file with onnxruntime alone.

python onnxruntime_client.py m.onnx rows.csv
"""

import json
import os
import sys

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads this as it is imported.

import onnxruntime
from table import print_answers, read_inputs

session = onnxruntime.InferenceSession(sys.argv[1])
card = json.loads(session.get_modelmeta().custom_metadata_map["keras_csvae"])
decisions, probabilities = session.run(
    ["decision", "probabilities"], read_inputs(card, sys.argv[2])
)
print_answers(card, decisions, probabilities)
