"""The models as scikit-learn classifiers, and the generator as an imbalanced-learn sampler."""

from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from imblearn.utils import check_sampling_strategy
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from keras_csvae.errors import check_number, listing, warn
from keras_csvae.models import fitting
from keras_csvae.models.csvae import CSVAE
from keras_csvae.models.sdae import SDAE
from keras_csvae.resampling import Generated, Smote
from keras_csvae.settings import CSVAE_PAPER, SDAE_PAPER, CSVAESettings, SDAESettings
from keras_csvae.tables.chunks import LabelledFile
from keras_csvae.tables.frames import as_frame
from keras_csvae.tables.labels import as_labels, class_indices
from keras_csvae.training.feed import Resampler
from keras_csvae.training.job import Job


def is_array(table: Any) -> bool:
    """Whether a table has no column names, so that scikit-learn's own checks apply to it."""
    is_records = isinstance(table, list) and bool(table) and isinstance(table[0], dict)
    named = isinstance(table, dict | LabelledFile) or hasattr(table, "__arrow_c_stream__")
    return not (named or is_records or isinstance(table, pd.DataFrame))


class _Wrapper(BaseEstimator):
    MODEL: ClassVar[Any]
    costs: Any
    random_state: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.target_tags.required = True
        return tags

    def new_model(self) -> Any:
        """An unfitted Keras model with this estimator's settings."""
        seed = self.random_state
        if seed is not None and not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        settings = {field.name: getattr(self, field.name) for field in fields(self.MODEL.SETTINGS)}
        return self.MODEL(self.costs, seed=seed, **settings)

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """Frames go to the model as they are: it matches their columns by name."""
        if is_array(X):
            X = np.array(X, dtype=object) if isinstance(X, list) else X
            accepted = {"accept_sparse": True, "dtype": None, "ensure_all_finite": False}
            return validate_data(self, X, reset=reset, **accepted)
        return X

    def _remember(self, model: Any) -> None:
        self.model_, self.classes_ = model, model.classes
        self.n_features_in_ = len(model.schema.columns)
        if model.schema.named:
            self.feature_names_in_ = np.array([c.name for c in model.schema.columns], dtype=object)


@dataclass(repr=False, eq=False)
class TableEstimator(ClassifierMixin, _Wrapper):
    """What the two classifiers share.

    Args:
        costs: a `CostMatrix` or anything it accepts, "balanced" or "equal".
        class_weight: leans the training only; calibration takes the lean out again.
        verbose: Keras's: 0 is silent, 1 draws bars, 2 prints a line an epoch.
        random_state: the same integer gives the same model on the same machine.

    Attributes:
        model_: the fitted Keras model, to save, export or inspect.
    """

    costs: Any = "balanced"
    _: KW_ONLY
    class_weight: Any = None
    verbose: int = 0
    random_state: Any = None

    def resampler(self, model: Any) -> Resampler | None:
        return None

    @property
    def trains_in_one_job(self) -> bool:
        return True

    def job(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Job:
        """What `fit` would train, for the engine to train beside other folds and trials."""
        model = self.new_model()
        source = fitting.read_source(model, X, y, sample_weight, groups, None, None)
        return fitting.make_job(
            model, source, class_weight=self.class_weight, resampler=self.resampler(model)
        )

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, callbacks: Any = None
    ) -> Self:
        """Train and calibrate. Rows of one group never fall on both sides of an inner split."""
        X = self._checked(X, reset=True)
        if not isinstance(X, LabelledFile):
            if y is None:
                raise ValueError(
                    f"{type(self).__name__} requires y to be passed, but the target y is None."
                )
            y = y if isinstance(y, pd.Series) else column_or_1d(y, warn=True)
            if y.dtype.kind in "fc":
                check_classification_targets(as_labels(y))
        data = {"sample_weight": sample_weight, "groups": groups, "class_weight": self.class_weight}
        self._remember(self._fit_model(X, y, verbose=self.verbose, callbacks=callbacks, **data))
        return self

    def _fit_model(self, X: Any, y: Any, **arguments: Any) -> Any:
        model = self.new_model()
        model.fit(X, y, resampler=self.resampler(model), **arguments)
        return model

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, with columns in the order of `classes_`."""
        check_is_fitted(self)
        probabilities = self.model_.predict(self._checked(X, reset=False), verbose=0).astype(float)
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> np.ndarray:
        """The labels of least expected cost, which need not be the most probable ones."""
        check_is_fitted(self)
        return np.asarray(self.model_.decide(self._checked(X, reset=False)))


@dataclass(repr=False, eq=False, kw_only=True)
class CSVAEClassifier(CSVAESettings, TableEstimator):
    """`CSVAE` for scikit-learn. It takes raw frames, and every setting of `CSVAE`.

    Args:
        generated_rate: above 0, train twice: the second time with this many rows from the first
            model's generator for each minority row, up to the size of the largest class.

    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> classifier = CSVAEClassifier(random_state=0).fit(X[::2], y[::2])
    >>> classifier.score(X[1::2], y[1::2]) > 0.9
    True
    """

    generated_rate: float = 0.0

    MODEL = CSVAE

    @classmethod
    def paper(cls, costs: Any = "equal", **overrides: Any) -> Self:
        """The settings of `CSVAE.paper`."""
        return cls(costs, **CSVAE_PAPER | overrides)

    @property
    def trains_in_one_job(self) -> bool:
        return not self.generated_rate

    def _fit_model(self, X: Any, y: Any, **arguments: Any) -> Any:
        check_number("generated_rate", self.generated_rate)
        if not self.generated_rate:
            return super()._fit_model(X, y, **arguments)
        first = super()._fit_model(X, y, **arguments | {"callbacks": None})
        second = replace(self, random_state=first.given_seed).new_model()  # The same folds.
        second.fit(X, y, resampler=Generated(first, self.generated_rate), **arguments)
        return second


@dataclass(repr=False, eq=False, kw_only=True)
class SMOTESDAEClassifier(SDAESettings, TableEstimator):
    """SMOTE, then a stacked denoising autoencoder. It takes every setting of `SDAE`.

    SMOTE runs after every split, on each member's own training rows, and calibration undoes
    its lean.

    Args:
        smote_rate: the paper's N, new rows for each minority row, up to the size of the largest
            class. None always goes up to that size; 0 is no SMOTE.
        k_neighbors: the paper's k.
        sampler: any imbalanced-learn sampler, to use instead of SMOTE.

    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> SMOTESDAEClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    smote_rate: float | None = 1.0
    k_neighbors: int = 5
    sampler: Any = None

    MODEL = SDAE

    @classmethod
    def paper(
        cls, costs: Any = "equal", *, smote_rate: float | None = None, **overrides: Any
    ) -> Self:
        """The settings of `SDAE.paper`, with SMOTE up to the size of the largest class."""
        return cls(costs, **SDAE_PAPER | overrides, smote_rate=smote_rate)

    def resampler(self, model: Any) -> Resampler | None:
        return Smote(model, self.smote_rate, self.k_neighbors, self.sampler)


@dataclass(repr=False, eq=False, kw_only=True)
class CSVAESampler(CSVAESettings, _Wrapper):
    """Oversamples with rows from a CSVAE. Use it wherever imbalanced-learn's SMOTE would go.

    Args:
        sampling_strategy: as for any imbalanced-learn oversampler.
        costs: what the model trains with.
        random_state: the same integer gives the same rows on the same machine.

    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = CSVAESampler(random_state=0).fit_resample(*load_breast_cancer(return_X_y=True))
    >>> np.bincount(y).tolist()
    [357, 357]
    """

    sampling_strategy: Any = "auto"
    costs: Any = "balanced"
    random_state: Any = None

    MODEL = CSVAE

    def fit(self, X: Any, y: Any) -> Self:
        X, labels = self._checked(X, reset=True), as_labels(y)
        self.sampling_strategy_ = check_sampling_strategy(
            self.sampling_strategy, labels, "over-sampling"
        )
        model = self.new_model()
        model.fit(X, labels, verbose=0)
        self._remember(model)
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """The rows of `X` followed by the new ones, in the containers that came in."""
        model, frame, labels = self.fit(X, y).model_, as_frame(X), as_labels(y)
        random, indices = np.random.default_rng(model.seed), class_indices(labels, model.classes)
        parts, like = [frame], [np.arange(len(labels))]
        for name, count in self.sampling_strategy_.items():
            label = int(class_indices([name], model.classes)[0])
            own = np.flatnonzero(indices == label)
            like.append(np.resize(own, count))
            if len(model.able_members(label)):
                parts.append(
                    _typed_like(
                        model.schema.decode(model.generate_rows(label, count, random)),
                        frame.iloc[like[-1]],
                        model.schema,
                    )
                )
            elif count:
                warn(
                    f"Class {listing([name])} has too few rows to learn from, so its "
                    "rows are repeated."
                )
                parts.append(frame.iloc[like[-1]])
        table, rows = pd.concat(parts, ignore_index=True), np.concatenate(like)
        new_y = y.iloc[rows].reset_index(drop=True) if hasattr(y, "iloc") else np.asarray(y)[rows]
        if sparse.issparse(X):
            return type(X)(table.to_numpy()), new_y
        return table.to_numpy() if is_array(X) else table, new_y


def _typed_like(new: pd.DataFrame, real: pd.DataFrame, schema: Any) -> pd.DataFrame:
    """New rows in the types of real ones, which also fill the columns that were set aside."""
    real, columns = real.reset_index(drop=True), {}
    for column, (name, cells), (_, values) in zip(
        schema.columns, real.items(), new.items(), strict=True
    ):
        if column.kind == "date" and isinstance(cells.dtype, pd.DatetimeTZDtype):
            values = values.dt.tz_localize("UTC")
        elif column.kind == "category" and isinstance(cells.dtype, pd.CategoricalDtype):
            spelt = {column.code(category): category for category in cells.dtype.categories}
            values = pd.Series([spelt.get(code) for code in column.codes(values)])
        columns[name] = cells if column.kind == "ignore" else values.astype(cells.dtype)
    return pd.DataFrame(columns)
