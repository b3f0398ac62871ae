"""Steps at the values where a number's class changes all at once, which a network only blurs."""

from typing import NamedTuple

import numpy as np
from keras import ops
from scipy.special import xlogy
from sklearn.tree import DecisionTreeClassifier

from keras_csvae.architecture import independent_members
from keras_csvae.autologging import unlogged
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.members import Constants, Shape

_PER_NUMBER, _LEAVES, _HEIGHT = 2, 16, 2.0
_NEAR = 0.2  # In scaled units, which are about a standard deviation.
# Among the rows near a threshold: the G statistic of class against side, and the share of a
# side's rows that would have to change class for the two sides to be alike.
_SIGNIFICANT, _STARK = 30.0, 0.5
_NEVER = 1e6


class Threshold(NamedTuple):
    strength: float
    number: int
    value: float


@independent_members
class Thresholds(Constants):
    """Each member's steps, [members, rows, slots]. A slot that it does not need stays 0."""

    def __init__(self, name: str, slots: int, numbers: int, members: int) -> None:
        super().__init__(name, members)
        self.slots, self.numbers = slots, numbers
        self.create(self._blank())

    def _blank(self) -> dict[str, np.ndarray]:
        return {
            "values": np.full((self.members, 1, _PER_NUMBER * self.numbers), _NEVER),
            "heights": np.zeros((self.members, _PER_NUMBER * self.numbers, self.slots)),
            "means": np.zeros((self.members, 1, self.slots)),
        }

    def adapt(self, features: np.ndarray, found: list[list[Threshold]]) -> None:
        """Take each member's strongest thresholds. `features` are of any typical rows."""
        arrays = self._blank()
        for member, thresholds in enumerate(found):
            used = np.zeros(self.numbers, int)
            for _, number, value in sorted(thresholds, reverse=True):
                if used[number] < _PER_NUMBER and (slot := used.sum()) < self.slots:
                    place = used[number] * self.numbers + number
                    arrays["values"][member, 0, place] = value
                    arrays["heights"][member, place, slot] = _HEIGHT
                    share = np.mean(features[:, number] > value)
                    arrays["means"][member, 0, slot] = _HEIGHT * share
                    used[number] += 1
        self.update(arrays)

    def steps(self, features: Tensor) -> Tensor:
        numbers = ops.tile(features[..., : self.numbers], (1, 1, _PER_NUMBER))
        is_above = ops.cast(numbers > self.values.value, "float32")
        return ops.matmul(is_above, self.heights.value) - self.means.value

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (self.members, input_shape[-2], self.slots)


@unlogged
def find_thresholds(features: np.ndarray, numbers: int, labels: np.ndarray) -> list[Threshold]:
    """The splits of a small tree on the first `numbers` features that are cliffs, not slopes."""
    model = DecisionTreeClassifier(
        criterion="entropy", max_leaf_nodes=_LEAVES, min_samples_leaf=5, random_state=0
    ).fit(features, labels)
    tree, paths, found = model.tree_, model.decision_path(features).tocsc(), []
    for node in np.flatnonzero((tree.feature >= 0) & (tree.feature < numbers)):
        rows = paths.indices[paths.indptr[node] : paths.indptr[node + 1]]
        values, value = features[rows, tree.feature[node]], tree.threshold[node]
        near, above = np.abs(values - value) < _NEAR, values > value
        counts = np.zeros((2, labels.max() + 1))
        np.add.at(counts, (above[near].astype(int), labels[rows][near]), 1)
        if (strength := _cliff(counts)) > _SIGNIFICANT:
            low, high = values[~above].max(), values[above].min()
            # Off the middle, where a later row's value might fall and runtimes round it apart.
            found.append(Threshold(strength, int(tree.feature[node]), low + 0.47 * (high - low)))
    return found


def _cliff(counts: np.ndarray) -> float:
    """The G statistic of [side, class] counts; 0 unless the sides differ starkly."""
    sides = counts.sum(axis=1, keepdims=True)
    if not sides.all() or np.abs(np.diff(counts / sides, axis=0)).sum() / 2 < _STARK:
        return 0.0
    expected = np.maximum(sides * counts.sum(axis=0) / sides.sum(), 1e-9)
    return float(2 * xlogy(counts, counts / expected).sum())
