"""Score a CSV file with TensorFlow alone.

python tensorflow_client.py saved_model_folder rows.csv
"""

import json
import sys
from pathlib import Path

import tensorflow as tf
from table import print_answers, read_inputs

model = tf.saved_model.load(sys.argv[1])
card = json.loads(Path(f"{Path(sys.argv[1])}.json").read_text(encoding="utf-8"))
inputs = {name: tf.constant(cells) for name, cells in read_inputs(card, sys.argv[2]).items()}
outputs = model.signatures["serving_default"](**inputs)
print_answers(card, outputs["decision"].numpy(), outputs["probabilities"].numpy())
