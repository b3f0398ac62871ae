"""Whether a policy's costs are amounts that someone stated, or only weights."""

from enum import StrEnum

import numpy as np

from csvae_core.costs import PRESETS, CostMatrix, resolve_costs
from csvae_core.policy import Policy


class Basis(StrEnum):
    """Where the classes' costs came from. Only those that were given can be money."""

    GIVEN = "given"
    BALANCED = "balanced"
    EQUAL = "equal"
    LEVELS = "levels"


def cost_basis(policy: Policy, totals: np.ndarray) -> Basis:
    """A fitted model holds a preset as numbers, so it is known by them, and training's `totals`."""
    if isinstance(policy.costs, str):
        return Basis(policy.costs)
    if isinstance(policy.costs, CostMatrix) and policy.costs.get_config()["levels"] is not None:
        return Basis.LEVELS
    (fixed, slopes), count = policy.terms, len(policy.classes)
    if not slopes[..., :count].any():
        for preset in PRESETS:
            values = resolve_costs(preset, policy.classes, totals).values
            if np.allclose(fixed[..., :count], values, rtol=1e-5, atol=0):
                return Basis(preset)
    return Basis.GIVEN
