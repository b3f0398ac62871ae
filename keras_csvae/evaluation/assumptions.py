"""What a reader must know of a policy, such as whether its costs are money or only weights."""

from enum import StrEnum

import numpy as np

from csvae_core.costs import PRESETS, CostMatrix, resolve_costs
from csvae_core.errors import listing
from csvae_core.policy import Policy


class Basis(StrEnum):
    """Where the classes' costs came from. Only those that were given can be money."""

    GIVEN = "given"
    BALANCED = "balanced"
    EQUAL = "equal"
    LEVELS = "levels"


NOT_MONEY = {
    Basis.BALANCED: "These are the default costs, so no figure here is money. They weigh each "
    "class's mistakes by its rarity, so that all classes count equally.",
    Basis.EQUAL: "Every mistake counts as 1, so no figure here is money.",
    Basis.LEVELS: "The costs come from the levels low, medium and high, so no figure here is "
    "money.",
}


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


def policy_remarks(policy: Policy) -> list[str]:
    """What a table of its costs leaves unsaid."""
    said = []
    if len(policy.terms[0]) > 1:
        said.append("Costs differ from row to row; these are their means.")
    if policy.columns:
        said.append(f"Each row has its own {listing(policy.columns)}.")
    return said + policy.remarks()
