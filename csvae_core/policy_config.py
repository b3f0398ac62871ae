"""A policy's arguments as plain JSON, in which models and exported files keep them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from csvae_core.costs import CostMatrix, Costs, as_costs
from csvae_core.policy_costs import names_a_column


def config_of(costs: Costs, **dicts: Mapping[Any, Any] | None) -> dict[str, Any]:
    """Dicts become lists of pairs, since their keys need not be text."""
    if not names_a_column(costs):
        costs = as_costs(costs)
    config = {name: _as_pairs(value) for name, value in dicts.items()}
    config["costs"] = costs.get_config() if isinstance(costs, CostMatrix) else _as_pairs(costs)
    return config


def arguments_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `Policy`, from what its `get_config` gave."""
    costs = config["costs"]
    return {name: _from_pairs(config[name]) for name in ("actions", "capacity", "prevalence")} | {
        "costs": CostMatrix.from_config(costs)
        if isinstance(costs, Mapping)
        else _from_pairs(costs),
        "per": config["per"],
        "fill": config["fill"],
    }


def _as_pairs(value: object) -> Any:
    if isinstance(value, Mapping):
        return [[_as_pairs(name), _as_pairs(own)] for name, own in value.items()]
    return value.item() if isinstance(value, np.generic) else value


def _from_pairs(value: object) -> Any:
    return {name: _from_pairs(own) for name, own in value} if isinstance(value, list) else value
