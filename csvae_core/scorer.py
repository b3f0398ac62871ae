"""Scoring raw rows with an exported ONNX file, without Keras or TensorFlow."""

from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from google.protobuf.message import DecodeError

from csvae_core.answers import Batch, answer_frames, decisions
from csvae_core.card import INNER, METADATA_KEY, Card
from csvae_core.chunks import frames, is_on_disk
from csvae_core.cores import cores
from csvae_core.costs import Costs
from csvae_core.errors import InputError, check_number, listing
from csvae_core.files import PathLike
from csvae_core.one_row import OneRow
from csvae_core.onnx_graph import OnnxFile, is_runtime_error, open_session
from csvae_core.onnx_reasons import read_reasons
from csvae_core.policy import Policy, as_policy
from csvae_core.reasons import Explainer, explainer_of
from csvae_core.tables.frames import Table, as_frame, has_names
from csvae_core.tables.paths import Files, is_files
from csvae_core.tables.rows import Cells, Rows

_PIECE_ROWS = 512  # Their activations stay in a core's cache.
_PIECES_A_TASK = 8  # So that a thread that falls behind, or Ctrl-C, holds nothing up for long.
_OUTPUT = "probabilities"
_TABLES = (pd.DataFrame, np.ndarray, list)


class Scorer:
    """An exported classifier that takes what `fit` takes, or the paths that `read_table` takes.

    Cells are read, and decisions made, by the code that the Keras model uses; onnxruntime runs
    the network. It may be shared by threads, and a pickled one needs no file.

    Args:
        path: an ONNX file that any release of keras-csvae wrote.
        threads: the most that one call may use. By default, one for each core.

    Attributes:
        classes: the sorted labels. The columns of `predict_proba` follow them.
        policy: what `decide` and `score` follow.
        schema: the columns; `schema.describe()` lists them.
    """

    def __init__(self, path: PathLike, *, threads: int | None = None) -> None:
        if threads is not None:
            check_number("threads", threads, 1, whole=True)
        if not Path(path).is_file():
            hint = " A scorer opens an ONNX file, not a SavedModel." * Path(path).is_dir()
            raise InputError(f"There is no file {path}.{hint}")
        self._open(str(path), Path(path).read_bytes(), threads)

    def _open(self, name: str, content: bytes, threads: int | None) -> None:
        self._name, self._content, self._threads = name, content, threads
        self._explainer: Explainer | None = None
        try:
            file = OnnxFile(content)
            self._card = card = Card.read(file.metadata[METADATA_KEY])
        except InputError:
            raise
        except (DecodeError, LookupError, ValueError, TypeError) as error:
            hint = " Export it first." * content.startswith(b"PK")
            raise InputError(
                f"{name} is damaged, or is not an ONNX file from keras-csvae.{hint}"
            ) from error
        if card.part != "classifier":
            raise InputError(
                f"{name} holds a model's {card.part}, and a scorer needs a classifier."
            )
        self.schema, self.policy = card.schema, card.policy
        self.classes, self.class_totals = card.policy.classes, card.class_totals
        prefix = INNER if card.inputs == "columns" else ""
        self._input_names = {name: prefix + name for name in Cells._fields}
        self._idle: list[OneRow] = []
        try:
            # Each thread runs pieces of its own, which scales better than sharing each product.
            network = file.between(self._feed(self.schema.no_rows()), _OUTPUT)
            self._session = open_session(network, threads=1)
        except Exception as error:
            if not is_runtime_error(error):
                raise
            raise InputError(f"onnxruntime cannot load {name}: {error}") from error

    def __getstate__(self) -> tuple[Any, ...]:
        return self._name, self._content, self._threads, self.policy

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._open(*state[:-1])
        self.policy = state[-1]

    def __repr__(self) -> str:
        return f"Scorer({self._name!r})"

    def predict_proba(self, x: Table | Files) -> np.ndarray:
        """The model's calibrated probabilities, [rows, classes]."""
        if isinstance(x, dict) or (
            isinstance(x, _TABLES) and self._card.is_ordered and not is_files(x)
        ):
            return self._predict_table(x)
        parts = [self._predict_table(table) for table in self._tables(x)]
        return np.concatenate([np.empty((0, len(self.classes)), np.float32), *parts])

    def decide(self, x: Table | Files, costs: Costs | Policy | None = None) -> np.ndarray:
        """Each row's answer of least expected cost, by the model's policy or by another."""
        return decisions(self.predict_proba, self._policy(costs), self.schema, x)

    def score(
        self,
        x: Table | Files,
        costs: Costs | Policy | None = None,
        *,
        keep: Sequence[Hashable] = (),
        reasons: int = 0,
    ) -> pd.DataFrame:
        """The frame that `keras-csvae predict` writes, with the index of `x`.

        It has the columns in `keep`, `decision`, a `p_CLASS` for each class, `saving` and `rank`.
        With `reasons`, that many pairs of `reason_N` and `effect_N` follow.
        """
        keep = [keep] if isinstance(keep, str) else keep
        batches = (Batch(frame, frame) for frame in map(as_frame, self._tables(x)))
        parts = list(answer_frames(self, batches, self._policy(costs), keep, reasons))
        if not parts:
            raise InputError("The dataset has no rows.")
        for part in parts:
            part.attrs.pop("parts", None)  # As `read_table` does.
        if len(parts) == 1:
            return parts[0]
        return pd.concat(parts, ignore_index=not is_on_disk(x))

    def explain(self, x: Table, label: object, *, reference: Table | None = None) -> pd.DataFrame:
        """What each column adds to the log odds of a class, as the Keras model's `explain`."""
        return self.explainer(reference).explain(self._whole(x), label, self.classes)

    def explainer(self, reference: Table | None = None) -> Explainer:
        if reference is None and self._explainer is not None:
            return self._explainer
        parts = read_reasons(OnnxFile(self._content), self._feed)
        explainer = explainer_of(self.schema, self.predict_rows, parts, reference, self._threads)
        if reference is None:
            self._explainer = explainer
        return explainer

    def _policy(self, costs: Costs | Policy | None) -> Policy:
        if costs is None and self.policy is self._card.policy:
            return self.policy
        policy = as_policy(self.policy if costs is None else costs)
        return policy.for_classes(self.classes, self.class_totals)

    def _whole(self, x: Table | Files) -> Table:
        tables = list(self._tables(x))
        return tables[0] if len(tables) == 1 else pd.concat(map(as_frame, tables))

    def _tables(self, x: Table | Files) -> Iterator[Table]:
        for table in frames(x):
            if not self._card.is_ordered and not has_names(as_frame(table)):
                raise InputError(
                    f"{self._name} has format 1, which does not record the order of the columns. "
                    f"Give them names: {listing(column.name for column in self.schema.used)}."
                )
            yield table

    def _predict_table(self, x: Table) -> np.ndarray:
        is_one = isinstance(x, dict) or (isinstance(x, _TABLES) and _has_one_row(x))
        if not (is_one and (cells := self.schema.read_cells(x))):
            return self.predict_rows(self.schema.read(x))
        try:
            runner = self._idle.pop()
        except IndexError:  # Other threads have all that there are.
            runner = OneRow(self._session, self._card, self._input_names)
        probabilities = runner.predict(cells[0])
        self._idle.append(runner)
        return probabilities

    def _feed(self, rows: Rows) -> dict[str, np.ndarray]:
        return {self._input_names[name]: own for name, own in self._card.tensors(rows).items()}

    def predict_rows(self, rows: Rows) -> np.ndarray:
        """`predict_proba` for rows that are already encoded."""
        if 0 < len(rows) <= _PIECE_ROWS:
            return self._run(rows)
        probabilities = np.empty((len(rows), len(self.classes)), np.float32)

        def run(starts: range) -> None:
            for start in starts:
                piece = slice(start, start + _PIECE_ROWS)
                probabilities[piece] = self._run(rows[piece])

        starts, threads = range(0, len(rows), _PIECE_ROWS), self._threads or cores()
        size = min(_PIECES_A_TASK, 1 + (len(starts) - 1) // threads)
        if size >= len(starts) or threads == 1:
            run(starts)
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(run, (starts[n : n + size] for n in range(0, len(starts), size))))
        return probabilities

    def _run(self, rows: Rows) -> np.ndarray:
        probabilities: np.ndarray = self._session.run([_OUTPUT], self._feed(rows))[0]
        return probabilities


def _has_one_row(x: pd.DataFrame | np.ndarray | list[object]) -> bool:
    return len(x) == 1 if isinstance(x, list) else x.shape[:1] == (1,)
