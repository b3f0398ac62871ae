"""How long a job trains: while its held-out loss falls, and within its time.

The rate stays at its peak until the loss levels off. Training then goes back to its best epoch,
and cools down: the rate falls to 0 over as many epochs as it took to get there.
"""

import math
import time
from dataclasses import dataclass, field

import numpy as np

# The loss is level when the mean of its last third is lower than that of the third before by
# less than this share of what is at stake: the loss, or its gain on a constant if that is less.
_TOLERANCE = 0.02
_TOLERANCE_A_PASS = 0.002  # More is asked of each further pass over the same rows.
_LEAST_STAKE = 0.02  # Of a constant's loss, or a perfect or useless model would never be level.
_WINDOW_STEPS, _FEWEST_STEPS, _LEVEL_EPOCHS = 40, 200, 2
_PATIENCE_WITH_TIME = 4  # A user who gives a time limit would rather have it used.


@dataclass
class Schedule:
    """It is told of each epoch, and says when to cool down and when to stop.

    Attributes:
        epochs: the most that there may be.
        steps: in an epoch.
        passes: over the table, in an epoch.
        constant_loss: the log loss of the class shares. None keeps to `epochs` whatever the loss.
        deadline: by `time.monotonic`.
        cooling: the epochs of the cooldown, once it has been decided on.
    """

    epochs: int
    steps: int
    passes: float
    constant_loss: float | None
    deadline: float = math.inf
    cooling: range = range(0)
    _losses: list[float] = field(default_factory=list)
    _level_epochs: int = 0
    _ends: list[float] = field(default_factory=list)

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def end_epoch(self, epoch: int, loss: float) -> bool:
        """Returns whether training is over."""
        self._losses.append(loss)
        self._ends.append(time.monotonic())
        if self.cooling or self.constant_loss is None:
            return epoch + 1 == self.cooling.stop
        wanted = max(self._window(), int(np.argmin(self._losses)) + 1)
        room = min(self.epochs - epoch - 1, self._affordable_epochs())
        # The loss is noisy at the peak rate, so one level epoch may be luck.
        self._level_epochs = self._level_epochs + 1 if self._is_level(self.constant_loss) else 0
        if room <= wanted / 2 + 1 or self._level_epochs >= _LEVEL_EPOCHS:
            self.cooling = range(epoch + 1, epoch + 1 + max(1, int(min(wanted, room))))
        return False

    def _affordable_epochs(self) -> float:
        if len(self._ends) < 2:  # The first epoch's time is mostly compiling.
            return math.inf
        each = (self._ends[-1] - self._ends[0]) / (len(self._ends) - 1)
        return (self.deadline - self._ends[-1]) / max(each, 1e-6)

    def _window(self) -> int:
        least = max(2, math.ceil(_WINDOW_STEPS / self.steps))
        patience = _PATIENCE_WITH_TIME if math.isfinite(self.deadline) else 1
        return max(patience * least, len(self._losses) // 3)

    def _is_level(self, constant_loss: float) -> bool:
        losses, window = self._losses, self._window()
        if len(losses) < 2 * window:
            return False
        best, recent = min(losses), np.mean(losses[-window:])
        stake = max(min(best, constant_loss - best), _LEAST_STAKE * constant_loss)
        # Some patterns take a while to be found, so a loss that is merely flat gets longer.
        if len(losses) * self.steps < _FEWEST_STEPS and recent < best + stake:
            return False
        tolerance = _TOLERANCE + _TOLERANCE_A_PASS * self.passes * len(losses)
        tolerance = 0 if math.isfinite(self.deadline) else tolerance
        return bool(np.mean(losses[-2 * window : -window]) - recent < tolerance * stake)
