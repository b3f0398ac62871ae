"""The commands that train: fit, evaluate and tune."""

import ast
import shutil
from argparse import Namespace
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import joblib
import keras
import numpy as np
import pandas as pd

from csvae_core.chunks import LabelledFile
from csvae_core.command.arguments import (
    data_file,
    declared_kinds,
    read_costs,
    with_options,
)
from csvae_core.command.parser import POLICY_OPTIONS
from csvae_core.command.predict import policy_of
from csvae_core.errors import InputError, check_choice
from csvae_core.policy import Policy, as_policy, lasting
from csvae_core.progress import progress_bar
from csvae_core.tables.frames import find_columns
from csvae_core.tables.labels import as_labels, class_indices, find_classes
from csvae_core.tables.paths import Listing
from csvae_core.tables.read import TableFile
from csvae_core.tables.text import find_names
from csvae_core.tables.write import write_table
from csvae_core.terminal import say, show
from keras_csvae.commands.cluster import workers_of
from keras_csvae.estimators import CSVAEClassifier, SMOTESDAEClassifier, TableEstimator
from keras_csvae.evaluation.inputs import columns_read_by, features_of, labelled
from keras_csvae.evaluation.splits import Experiment
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.models.loading import load_model

if TYPE_CHECKING:
    from keras_csvae.evaluation.report import Report

_ESTIMATORS = {"csvae": CSVAEClassifier, "smote-sdae": SMOTESDAEClassifier}


def _policy(arguments: Namespace, file: TableFile) -> Policy:
    """That of --costs, with the changes that options make."""
    policy = read_costs(arguments) or Policy("equal" if arguments.row_cost else "balanced")
    if arguments.row_cost and isinstance(policy.costs, str):  # A preset's cells need the labels.
        labels = np.concatenate([as_labels(own) for _, own in LabelledFile(file, arguments.target)])
        classes = find_classes(labels)
        policy = policy.for_classes(classes, np.bincount(class_indices(labels, classes)))
    return with_options(policy, arguments)


def _estimator(arguments: Namespace, file: TableFile) -> TableEstimator:
    check_choice("--model, unless a .keras file,", arguments.model, _ESTIMATORS)
    kinds = declared_kinds(arguments)
    estimator = _ESTIMATORS[arguments.model](
        lasting(_policy(arguments, file)), random_state=arguments.seed, columns=kinds or None
    )
    estimator.set_params(time_limit=arguments.time_limit)
    for name, _, text in (setting.partition("=") for setting in arguments.set):
        check_choice("Each name in --set NAME=VALUE", name, estimator.get_params())
        try:
            estimator.set_params(
                **{name: ast.literal_eval(text.capitalize() if text.isalpha() else text)}
            )
        except (ValueError, SyntaxError):
            estimator.set_params(**{name: text})
    if kept := _named_by(as_policy(estimator.costs), _roles(arguments).values()):
        estimator.set_params(columns={**(estimator.columns or {}), **dict.fromkeys(kept, "ignore")})
    estimator.new_model()  # Refuses a bad setting before a large file is read.
    return estimator


def _roles(arguments: Namespace) -> dict[str, str]:
    """The columns that are no features, by the argument of `cross_validate` that each gives."""
    roles = {"sample_weight": arguments.weight, "groups": arguments.group, "times": arguments.time}
    return {role: name for role, name in roles.items() if name is not None}


def _named_by(policy: Policy, names: Iterable[str]) -> list[str]:
    return [name for name in names if find_names([name], columns_read_by(policy)) != [None]]


def _labelled(
    arguments: Namespace, table: pd.DataFrame, policy: Policy, features: Sequence[Hashable] = ()
) -> tuple[pd.DataFrame, pd.Series, dict[str, Any]]:
    """The features, the labels, and the weights, groups and times that were named."""
    roles = _roles(arguments)
    found = labelled(table, arguments.target, **roles, costs=[policy], features=features)
    return found.X, found.y, {role: getattr(found, role) for role in roles}


class _Progress(keras.callbacks.Callback):
    reads_only_logs = True  # So the engine need not copy the weights out for it.

    def on_train_begin(self, logs: Any = None) -> None:
        self._bar = progress_bar(self.params["epochs"], "epoch", shown=True)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._bar.update(epoch + 1 - self._bar.n)

    def on_train_end(self, logs: Any = None) -> None:
        self._bar.close()


def fit(arguments: Namespace) -> None:
    file = data_file(arguments)
    estimator, callbacks = _estimator(arguments, file), [_Progress()]
    if arguments.checkpoint:
        folder = _checkpoint_folder(arguments, estimator)
        callbacks.append(
            keras.callbacks.BackupAndRestore(
                str(folder), double_checkpoint=True, delete_checkpoint=False
            )
        )
    if not _roles(arguments):
        estimator.fit(LabelledFile(file, arguments.target), None, callbacks=callbacks)
    else:
        frame, labels, extras = _labelled(arguments, file.read(), as_policy(estimator.costs))
        experiment = Experiment(
            frame, labels, **extras, classes=estimator.classes, find_copies=False
        )
        groups = experiment.inner_groups(np.arange(len(frame)))
        estimator.fit(frame, labels, extras.get("sample_weight"), groups, callbacks)
    _save(estimator.model_, arguments.output)
    if arguments.checkpoint:
        shutil.rmtree(folder, ignore_errors=True)


def _checkpoint_folder(arguments: Namespace, estimator: TableEstimator) -> Path:
    """A folder for each file and command, so that none resumes from another's weights."""
    paths = Listing(arguments.data).paths
    for path in paths:
        if str(path) == "-" or not path.is_file():
            raise InputError(f"--checkpoint needs a file to read again; there is no file {path}.")
    identity = (
        [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths],
        repr(sorted(vars(arguments).items())),
        repr(estimator.costs),
    )
    return Path(arguments.checkpoint, f"fit-{joblib.hash(identity)[:12]}")


def _save(model: TableClassifier, path: str) -> None:
    model.save(path)
    summary, schema = model.training_summary or {}, model.schema
    grid = model.pricing.to_frame().rename_axis(index=None, columns=None)
    kinds = Counter(column.kind for column in schema.used)
    counted = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    say(f"Trained on {summary['rows']:,} rows. Columns: {counted}.")
    say(f"Costs, with true classes as rows:\n{grid.to_string(float_format='{:.4g}'.format)}")
    for remark in model.policy.remarks():
        say(remark)
    if "oof_cost" in summary:
        say(
            f"Out of fold, at epoch {summary['best_epoch']}: "
            f"cost {summary['oof_cost']:.4g} a row, log loss {summary['oof_log_loss']:.4g}."
        )
    say(f"Saved {path}.")


def _score_saved(arguments: Namespace, file: TableFile) -> tuple["Report", pd.Index]:
    from keras_csvae.evaluation.validate import score

    model, table = load_model(arguments.model, compile=False), file.read()
    is_given = any(getattr(arguments, option) for option in POLICY_OPTIONS)
    costs = policy_of(arguments, model) if is_given else None
    policy = model.pricing if costs is None else costs
    frame, labels, extras = _labelled(arguments, table, policy, features_of(model))
    extras.pop("times", None)
    report = score(model, frame, labels, costs=costs, **extras, **_subject(arguments, table))
    report.model_name = Path(arguments.model).name
    return report, frame.index


def _cross_validate(arguments: Namespace, file: TableFile) -> tuple["Report", pd.Index]:
    from keras_csvae.evaluation.validate import cross_validate

    estimator = _estimator(arguments, file)
    with workers_of(arguments):
        table = file.read()
        frame, labels, extras = _labelled(arguments, table, as_policy(estimator.costs))
        report = cross_validate(
            estimator,
            frame,
            labels,
            cv=arguments.folds,
            repeats=arguments.repeats,
            random_state=arguments.seed,
            baseline=not arguments.no_baseline,
            n_jobs=arguments.jobs,
            verbose=True,
            **extras,
            **_subject(arguments, table),
        )
    return report, frame.index


def _subject(arguments: Namespace, table: pd.DataFrame) -> dict[str, Any]:
    """The data's name, without a folder that its readers need not know, and its segments."""
    name = Listing(arguments.data).short_name
    by = table.iloc[:, find_columns(table, list(dict.fromkeys(arguments.by)))]
    return {"name": name, "by": by if arguments.by else None}


def evaluate(arguments: Namespace) -> None:
    run = _score_saved if arguments.model.endswith(".keras") else _cross_validate
    report, numbers = run(arguments, data_file(arguments))
    show(report.to_json() if arguments.json else report)
    if arguments.predictions:
        rows = report.predictions.assign(row=numbers[report.predictions["row"]])
        # With actions the column is text, as `predict` writes it.
        rows = rows.astype({"decision": str}) if report.policy.actions else rows
        write_table([rows], arguments.predictions)
    if arguments.report:
        report.to_html(arguments.report)
        say(f"Wrote {arguments.report}.")


def tune(arguments: Namespace) -> None:
    from keras_csvae.tuning import search

    file = data_file(arguments)
    estimator = _estimator(arguments, file)
    options = {"max_trials": arguments.trials, "cv": arguments.folds, "space": arguments.search}
    for name in ("directory", "oracle", "objective", "learn_costs"):
        options[name] = getattr(arguments, name)
    with workers_of(arguments):
        frame, labels, extras = _labelled(arguments, file.read(), as_policy(estimator.costs))
        result = search(estimator, frame, labels, n_jobs=arguments.jobs, **options, **extras)
    assert result.best_estimator is not None
    say(
        f"Expected {result.objective} of the winner: {result.best_score:.4g}; as given: "
        f"{result.default_score:.4g}."
    )
    _save(result.best_estimator.model_, arguments.output)
    if arguments.plot:
        result.plot(arguments.plot)
    write_table([result.trials.reset_index()], None)
