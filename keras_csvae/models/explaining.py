"""Reasons: what each column adds to a row's log odds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import keras
import numpy as np
import pandas as pd
from keras import ops

from csvae_core.deep_shapley import DenseStack
from csvae_core.errors import InputError
from csvae_core.files import PathLike
from csvae_core.reasons import Explainer, explainer_of, statements
from csvae_core.tables.frames import Table, as_frame
from csvae_core.tables.rows import Rows
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.members import MemberDense
from keras_csvae.models.evaluating import EvaluatedNetwork

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class _Kept:
    """An explainer, which holds copies of the weights that had this digest."""

    explainer: Explainer
    digest: int


class ExplainedNetwork(EvaluatedNetwork):
    """The methods that say why."""

    _kept: _Kept | None = None

    def explain(self, x: Table, label: object, *, reference: Table | None = None) -> pd.DataFrame:
        """What each column adds to the log odds of a class, as Shapley values.

        The frame has a column for each of training's, and "base", the mean log odds of typical
        rows. A row of it adds up to log(p / (1 - p)), where p is what `predict` gives the class.

        Args:
            label: the class, or one for each row.
            reference: rows to measure against, in place of the model's typical ones.
        """
        return self.explainer(reference).explain(x, label, self.classes)

    def plot_reasons(
        self, row: Table, label: object, path: PathLike | None = None, *, most: int = 10
    ) -> "Figure":
        """Draw one row's way from the base to its probability of a class, by `most` columns."""
        from keras_csvae.plotting import waterfall  # Matplotlib is slow to import.

        frame = as_frame([row.to_dict()] if isinstance(row, pd.Series) else row)
        if len(frame) != 1:
            raise InputError(
                f"A plot of reasons is of one row, as x.iloc[[0]]; got {len(frame):,}."
            )
        values = self.explain(frame, label).iloc[0].to_numpy()
        names = [statements(cells)[0] for _, cells in self.schema.used_cells(frame).items()]
        steps = pd.Series(values[self.schema.positions], names)
        return waterfall(values[-1], steps, label, most, path)

    def explainer(self, reference: Table | None = None) -> Explainer:
        self.require_fitted("ask for reasons")
        digest, kept = self.digest(), self._kept if reference is None else None
        if kept and kept.digest == digest and kept.explainer.reference is self.record.reference:
            return kept.explainer
        parts = self.record.reference, self.dense_stack()
        explainer = explainer_of(self.schema, self.predict_rows, parts, reference)
        if reference is None:
            self._kept = _Kept(explainer, digest)
        return explainer

    def forget_programs(self) -> None:
        super().forget_programs()
        self._kept = None

    def layers_to_logits(self) -> Sequence[keras.Layer]:
        """Those from the first hidden layer to the logits, if the model is no more than them."""
        return ()

    def dense_stack(self) -> DenseStack | None:
        layers = self.layers_to_logits()
        if not layers or not all(isinstance(layer, MemberDense) for layer in layers):
            return None

        def embed(rows: Rows) -> np.ndarray:
            return self.infer(self.embedded_by_row, rows).swapaxes(0, 1)

        calibration, owners = self.calibration.get(), self.encoder.owners(self.scaler.owners())
        dense = [layer.first_output() for layer in layers]
        return DenseStack(embed, owners, dense, calibration.scale, calibration.offsets)

    def embedded_by_row(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return ops.transpose(self.encoder.embed(self.features(inputs)), (1, 0, 2))
