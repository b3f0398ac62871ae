"""The models as scikit-learn classifiers, and the generator as an imbalanced-learn sampler."""

import copy
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar, Self, TypeAlias

import keras
import numpy as np
import pandas as pd
from imblearn.over_sampling.base import BaseOverSampler
from imblearn.utils import check_target_type
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from csvae_core.chunks import LabelledFile, is_on_disk
from csvae_core.costs import Costs
from csvae_core.errors import check_number
from csvae_core.policy import Policy
from csvae_core.tables.align import aligned, row_index
from csvae_core.tables.frames import as_frame
from csvae_core.tables.labels import as_labels
from csvae_core.tables.text import find_names
from keras_csvae.autologging import logged
from keras_csvae.engine.feed import Resampler
from keras_csvae.engine.job import Job
from keras_csvae.models import fitting
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.models.csvae import CSVAE
from keras_csvae.models.sdae import SDAE
from keras_csvae.resampling import Generated, Smote, generated_table
from keras_csvae.settings import CSVAE_PAPER, SDAE_PAPER, CSVAESettings, SDAESettings, Settings

RandomState: TypeAlias = int | np.integer | np.random.RandomState | None


def seed_from(random_state: RandomState) -> int | None:
    if random_state is None:
        return None
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def is_array(table: Any) -> bool:
    """Whether a table has no column names, so that scikit-learn's own checks apply to it."""
    is_records = isinstance(table, list) and bool(table) and isinstance(table[0], dict)
    named = isinstance(table, dict | pd.DataFrame) or hasattr(table, "__arrow_c_stream__")
    return not (named or is_records or is_on_disk(table))


def keras_model_of(fitted: object) -> Any:
    """The Keras model of a fitted estimator; anything else as it is."""
    return getattr(fitted, "model_", fitted)


class _Wrapper(BaseEstimator):
    MODEL: ClassVar[type[TableClassifier]]
    costs: Costs | Policy
    random_state: RandomState

    def __sklearn_clone__(self) -> Self:
        """An encoder of the user's is shared, since a fit only ever trains copies of it."""
        layers = {
            k: v for k, v in self.get_params(deep=False).items() if isinstance(v, keras.Layer)
        }
        without = copy.copy(self)
        without.__dict__.update(dict.fromkeys(layers))
        cloned: Self = super(_Wrapper, without).__sklearn_clone__()
        cloned.__dict__.update(layers)
        return cloned

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.target_tags.required = True
        return tags

    def new_model(self) -> TableClassifier:
        """An unfitted Keras model with this estimator's settings."""
        settings = {field.name: getattr(self, field.name) for field in fields(self.MODEL.SETTINGS)}
        return self.MODEL(self.costs, seed=seed_from(self.random_state), **settings)

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """Frames go to the model as they are: it matches their columns by name."""
        if is_array(X):
            X = np.array(X, dtype=object) if isinstance(X, list) else X
            accepted = {"accept_sparse": True, "dtype": None, "ensure_all_finite": False}
            return validate_data(self, X, reset=reset, **accepted)
        return X

    def _remember(self, model: TableClassifier) -> None:
        self.model_, self.classes_ = model, model.classes
        self.n_features_in_ = len(model.schema.columns)
        if model.schema.named:
            self.feature_names_in_ = np.array([c.name for c in model.schema.columns], dtype=object)


@dataclass(repr=False, eq=False)
class TableEstimator(Settings, ClassifierMixin, _Wrapper):
    """What the two classifiers share.

    Args:
        costs: a `Policy`, a `CostMatrix` or anything it accepts, "balanced" or "equal".
        class_weight: weighs the training only; calibration takes that out again.
        verbose: Keras's: 0 is silent, 1 draws bars, 2 prints a line an epoch.
        random_state: the same integer gives the same model on the same machine.

    Attributes:
        model_: the fitted Keras model, to save, export or inspect.
    """

    costs: Costs | Policy = "balanced"
    _: KW_ONLY
    class_weight: fitting.ClassWeight = None
    verbose: int = 0
    random_state: RandomState = None

    SEARCHED: ClassVar[tuple[str, ...]] = ("alpha", "psi")  # What a search tries unless told.
    # That `fit` trains just what `job` describes. It holds only for a class that says so itself.
    FIT_IS_ONE_JOB: ClassVar[bool] = False

    def resampler(self, model: TableClassifier) -> Resampler | None:
        return None

    def trains_in_waves(self) -> bool:
        """Whether folds and trials may skip `fit`, and be trained side by side instead."""
        is_promised = vars(type(self)).get("FIT_IS_ONE_JOB", False)
        return (
            is_promised
            and self.time_limit is None
            and clone(self).new_model().program_key is not None
        )

    def job(
        self, model: TableClassifier, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Job:
        """What `fit` would train a new model on."""
        source = fitting.read_source(model, X, y, sample_weight, groups)
        return fitting.make_job(
            model, source, class_weight=self.class_weight, resampler=self.resampler(model)
        )

    @logged("sklearn", "keras", "tensorflow")
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        callbacks: Any = None,
        validation_split: float = 0.0,
    ) -> Self:
        """Train and calibrate. Rows of one group never fall on both sides of an inner split.

        `callbacks` and `validation_split` are those of the Keras model's `fit`.
        """
        X, y = self._checked(X, reset=True), aligned(y, row_index(X), "y")
        if not isinstance(X, LabelledFile):
            if y is None:
                raise ValueError(
                    f"{type(self).__name__} requires y to be passed, but the target y is None."
                )
            y = y if isinstance(y, pd.Series) else column_or_1d(y, warn=True)
            if y.dtype.kind in "fc":
                check_classification_targets(as_labels(y))
        data = {"sample_weight": sample_weight, "groups": groups, "class_weight": self.class_weight}
        watching = {"callbacks": callbacks, "validation_split": validation_split}
        self._remember(self._fit_model(X, y, verbose=self.verbose, **watching, **data))
        return self

    def _fit_model(self, X: Any, y: Any, **arguments: Any) -> TableClassifier:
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

    def explain(self, X: Any, label: object, *, reference: Any = None) -> pd.DataFrame:
        """What each column adds to the log odds of a class, as the Keras model's `explain`."""
        check_is_fitted(self)
        return self.model_.explain(self._checked(X, reset=False), label, reference=reference)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`. For its cost, see `keras_csvae.score`."""
        index = row_index(X, y)
        y, sample_weight = aligned(y, index, "y"), aligned(sample_weight, index, "sample_weight")
        check_is_fitted(self)
        labels = column_or_1d(y).tolist()
        spelt = {label: self._class_of(label) for label in set(labels)}
        return float(super().score(X, [spelt[label] for label in labels], sample_weight))

    def _class_of(self, label: object) -> object:
        [index] = find_names([label], self.classes_.tolist())
        return label if index is None else self.classes_[index]


@dataclass(repr=False, eq=False, kw_only=True)
class CSVAEClassifier(CSVAESettings, TableEstimator):
    """`CSVAE` for scikit-learn. It takes raw frames, and every setting of `CSVAE`.

    Args:
        generated_rate: above 0, train twice: the second time with this many rows from the first
            model's generator for each minority row, up to the size of the largest class.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True, as_frame=True)
        >>> classifier = CSVAEClassifier(random_state=0).fit(X[::2], y[::2])
        >>> classifier.score(X[1::2], y[1::2]) > 0.9
        True
    """

    generated_rate: float = 0.0

    MODEL = CSVAE
    FIT_IS_ONE_JOB = True

    @classmethod
    def paper(cls, costs: Costs = "equal", **overrides: Any) -> Self:
        """The settings of `CSVAE.paper`."""
        return cls(costs, **CSVAE_PAPER | overrides)

    def trains_in_waves(self) -> bool:
        return not self.generated_rate and super().trains_in_waves()

    def _fit_model(self, X: Any, y: Any, **arguments: Any) -> TableClassifier:
        check_number("generated_rate", self.generated_rate)
        if not self.generated_rate:
            return super()._fit_model(X, y, **arguments)
        half = clone(self).set_params(time_limit=self.time_limit and self.time_limit / 2)
        first = TableEstimator._fit_model(half, X, y, **arguments | {"callbacks": None})
        second = half.set_params(random_state=first.given_seed).new_model()  # The same folds.
        assert isinstance(first, CSVAE)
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
        sampler: any imbalanced-learn sampler, to use instead of SMOTE. It is given your labels.

    Examples:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> classifier = SMOTESDAEClassifier(random_state=0).fit(X[::2], y[::2])
        >>> classifier.score(X[1::2], y[1::2]) > 0.9
        True
    """

    smote_rate: float | None = 1.0
    k_neighbors: int = 5
    sampler: BaseEstimator | None = None

    MODEL = SDAE
    FIT_IS_ONE_JOB = True
    SEARCHED = ("alpha", "corruption", "smote_rate")  # It has no VAE terms to weigh psi against.

    @classmethod
    def paper(
        cls, costs: Costs = "equal", *, smote_rate: float | None = None, **overrides: Any
    ) -> Self:
        """The settings of `SDAE.paper`, with SMOTE up to the size of the largest class."""
        return cls(costs, **SDAE_PAPER | overrides, smote_rate=smote_rate)

    def resampler(self, model: TableClassifier) -> Resampler | None:
        return Smote(model, self.smote_rate, self.k_neighbors, self.sampler)


@dataclass(repr=False, eq=False, kw_only=True)
class CSVAESampler(CSVAESettings, _Wrapper, BaseOverSampler):
    """Oversamples with rows from a CSVAE. Use it wherever imbalanced-learn's SMOTE would go.

    Args:
        sampling_strategy: as for any imbalanced-learn oversampler.
        costs: what the model trains with.
        random_state: the same integer gives the same rows on the same machine.

    Examples:
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> X, y = CSVAESampler(random_state=0).fit_resample(X, y)
        >>> np.bincount(y).tolist()
        [357, 357]
    """

    sampling_strategy: Any = "auto"
    costs: Costs | Policy = "balanced"
    random_state: RandomState = None

    MODEL = CSVAE

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Train `model_`, and work out `sampling_strategy_`."""
        y = aligned(y, row_index(X), "y")
        super().fit(X, y, **params)
        self._train(*self._check_X_y(X, y)[:2])
        return self

    def fit_resample(self, X: Any, y: Any, **params: Any) -> tuple[Any, Any]:
        """The rows of `X` followed by the new ones, in the containers that came in."""
        y = aligned(y, row_index(X), "y")
        return super().fit_resample(X if is_array(X) else as_frame(X), y, **params)

    def _check_X_y(self, X: Any, y: Any, accept_sparse: object = None) -> tuple[Any, Any, bool]:
        labels, is_one_hot = check_target_type(y, indicate_one_vs_all=True)
        return self._checked(X, reset=True), labels, is_one_hot

    def _train(self, X: Any, y: np.ndarray) -> CSVAE:
        model = self.new_model()
        assert isinstance(model, CSVAE)
        model.fit(X, y, verbose=0)
        self._remember(model)
        return model

    def _fit_resample(self, X: Any, y: np.ndarray) -> tuple[Any, np.ndarray]:
        table, labels = generated_table(self._train(X, y), as_frame(X), y, self.sampling_strategy_)
        if sparse.issparse(X):
            return type(X)(table.to_numpy()), labels
        return table.to_numpy() if is_array(X) else table, labels
