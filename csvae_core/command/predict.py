"""The `predict` command, for an ONNX file or a Keras model."""

import zipfile
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from csvae_core.answers import Batch, Predictor, answer_frames
from csvae_core.command.arguments import (
    data_file,
    read_costs,
    with_options,
)
from csvae_core.command.loading import import_quietly
from csvae_core.policy import Policy
from csvae_core.progress import progress_bar
from csvae_core.schema import Schema
from csvae_core.scorer import Scorer
from csvae_core.tables.frames import find_columns
from csvae_core.tables.write import write_table


def predict(arguments: Namespace) -> None:
    model, file = _open_model(arguments.model), data_file(arguments)

    def batches() -> Iterator[Batch]:
        with progress_bar(None, "row", shown=True) as bar:
            for frame in file.frames():
                yield Batch(features_of(arguments, frame, model.schema), frame)
                bar.update(len(frame))

    answers = answer_frames(
        model, batches(), policy_of(arguments, model), arguments.keep, arguments.reasons
    )
    lines = _line_for_line(answers)
    if arguments.row_numbers:
        lines = (frame.rename_axis("row").reset_index(allow_duplicates=True) for frame in lines)
    write_table(lines, arguments.output)


def _open_model(path: str) -> Predictor:
    if Path(path).suffix != ".keras" and not zipfile.is_zipfile(path):
        return Scorer(path)
    loading = import_quietly("keras_csvae.models.loading", "A .keras file")
    model: Predictor = loading.load_model(path, compile=False)
    return model


def policy_of(arguments: Namespace, model: Predictor) -> Policy:
    """The model's, or that of --costs, with the changes that options make."""
    # An uncalibrated model's policy has equal costs, but a cost per row is among its real ones.
    own = getattr(model, "pricing", model.policy) if arguments.row_cost else model.policy
    given = read_costs(arguments)
    policy = own if given is None else given.for_classes(model.classes, model.class_totals)
    policy = with_options(policy, arguments)
    policy.check()
    return policy


def _line_for_line(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Put an empty row for each that the reader left out, so that the nth answer is row n's."""
    written = 0
    for answers in batches:
        last = answers.index[-1] if len(answers) else written
        if last - written > len(answers):
            nullable = answers.astype(
                dict.fromkeys(answers.select_dtypes(["integer", "bool"]), object)
            )  # Or integers would become floats.
            answers = nullable.reindex(pd.RangeIndex(written + 1, last + 1))
        yield answers
        written = last


def features_of(arguments: Namespace, frame: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Give the columns of a file with no header the names that they had in training."""
    if arguments.header is not False:
        return frame
    names = [column.name for column in schema.columns]
    if frame.shape[1] > len(names):
        if set(names) <= set(map(str, frame.columns)):  # It is laid out as the training file was.
            frame = frame.iloc[:, find_columns(frame, names)]
        elif frame.iloc[:, len(names) :].isna().all(axis=None):  # Each line ends in a separator.
            frame = frame.iloc[:, : len(names)]
    named = schema.named and frame.shape[1] == len(names)
    return frame.set_axis(names if named else range(frame.shape[1]), axis=1)
