"""What the Python clients share: a plain UTF-8 CSV file in, one line of JSON a row out."""

import csv
import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

BLANKS = {"", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
TRUTH = {"true": 1.0, "false": 0.0}
csv.field_size_limit(2**31 - 1)  # Free text can pass the default of 131,072 characters.


def to_number(text: str, kind: str) -> float:
    if text.lower() in BLANKS:
        return np.nan
    if kind == "date":
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400
    return TRUTH[text.lower()] if kind == "boolean" and text.lower() in TRUTH else float(text)


def read_inputs(card: dict, path: str) -> dict[str, np.ndarray]:
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        rows = list(reader := csv.DictReader(file, restval=""))
    if missing := set(card["numeric"] + card["categorical"]) - set(reader.fieldnames or ()):
        sys.exit(f"{path} has no column {sorted(missing)}")
    numeric = np.empty((len(rows), len(card["numeric"])), card.get("numeric_dtype", "float32"))
    for index, (name, kind) in enumerate(zip(card["numeric"], card["kinds"], strict=True)):
        try:
            numeric[:, index] = [to_number(row[name].strip(), kind) for row in rows]
        except ValueError as error:
            sys.exit(f"Column {name!r}: {error}")
    # The file itself deals with letter case, spaces, blanks and unseen categories.
    text = np.array([[row[name] for name in card["categorical"]] for row in rows], dtype=object)
    inputs = {"numeric": numeric, "categorical": text.reshape(len(rows), len(card["categorical"]))}
    return {name: cells for name, cells in inputs.items() if cells.shape[1]}


def print_answers(card: dict, decisions: np.ndarray, probabilities: np.ndarray) -> None:
    for decision, shares in zip(decisions, probabilities, strict=True):
        print(json.dumps({"decision": card["classes"][decision], "probabilities": shares.tolist()}))
