"""Where estimators pickled by version 0.1.0 look for their `CostMatrix`."""

from csvae_core.costs import CostMatrix

__all__ = ["CostMatrix"]
