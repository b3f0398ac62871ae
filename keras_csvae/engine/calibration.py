"""A scale and class offsets that turn out-of-fold logits into honest probabilities."""

from dataclasses import dataclass

import numpy as np

# Weak ridge penalties on any change. They matter only for a few dozen rows, or perfect ones.
_SCALE_PENALTY, _OFFSET_PENALTY = 2.0, 0.05
_IMMOVABLE = 1e6
_LEAST_SCALE = 1e-3


@dataclass(frozen=True)
class Calibration:
    """probabilities = softmax(scale * logits + offsets)."""

    scale: float
    offsets: np.ndarray

    @classmethod
    def identity(cls, classes: int) -> "Calibration":
        return cls(1.0, np.zeros(classes))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(_log_softmax(self.scale * logits.T.astype(float) + self.offsets[:, None])).T

    def refit(
        self,
        logits: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        *,
        keep_scale: bool = False,
    ) -> tuple["Calibration", float]:
        """Minimise log loss by Newton's method, starting here. Also returns that loss."""
        scores = np.ascontiguousarray(logits.T, dtype=float)  # [classes, rows] reduces faster.
        scores -= scores.mean(axis=0)
        weights = weights / weights.mean()
        totals = np.bincount(labels, weights, len(scores))
        true_score = weights @ scores[labels, np.arange(len(labels))]
        # A class with no rows here says nothing about its offset, so that stays put.
        penalty = np.append(_SCALE_PENALTY, np.where(totals > 0, _OFFSET_PENALTY, _IMMOVABLE))
        identity = np.append(1.0, np.zeros(len(scores)))
        if keep_scale:
            penalty[0], identity[0] = _IMMOVABLE, self.scale

        def measure(point: np.ndarray) -> tuple[float, float, np.ndarray]:
            logs = _log_softmax(point[0] * scores + point[1:, None])
            loss = -weights @ logs[labels, np.arange(len(labels))]
            return loss + penalty @ (point - identity) ** 2 / 2, loss, np.exp(logs)

        point = np.append(self.scale, self.offsets)
        value, loss, probabilities = measure(point)
        for _ in range(50):
            weighted, mean_score = probabilities * weights, (probabilities * scores).sum(axis=0)
            spread = weighted * (scores - mean_score)
            gradient = np.append(weights @ mean_score - true_score, weighted.sum(axis=1) - totals)
            gradient += penalty * (point - identity)
            hessian = np.diag(penalty + np.append((spread * scores).sum(), weighted.sum(axis=1)))
            hessian[1:, 1:] -= weighted @ probabilities.T
            hessian[0, 1:] = hessian[1:, 0] = spread.sum(axis=1)
            if point[0] <= _LEAST_SCALE and gradient[0] > 0:  # The scale rests on its bound.
                gradient[0] = hessian[0, 1:] = hessian[1:, 0] = 0
            step = np.linalg.lstsq(hessian, gradient, rcond=None)[0]
            if gradient @ step < 1e-3:
                break
            for size in 0.5 ** np.arange(30):
                trial = point - size * step
                trial[0] = max(trial[0], _LEAST_SCALE)
                if (found := measure(trial))[0] < value:
                    point, (value, loss, probabilities) = trial, found
                    break
            else:
                break
        return Calibration(float(point[0]), point[1:]), float(loss / len(labels))


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    scores = scores - scores.max(axis=0)
    return np.asarray(scores - np.log(np.exp(scores).sum(axis=0)))
