"""Rules that every training row keeps, and that chance does not explain.

No rule names a number that fewer than five rows hold. `keras_csvae.layers.repair` makes generated
rows keep them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from csvae_core.rules.cells import Cells
from csvae_core.rules.kinds import Formula, OneHot, Rule
from csvae_core.rules.lookups import find_exclusions, find_lookups, is_looked_up
from csvae_core.rules.orders import find_orders
from csvae_core.rules.sums import find_sums
from csvae_core.schema import Schema
from csvae_core.tables.rows import Rows


def learn_rules(rows: Rows, schema: Schema) -> list[Rule]:
    """The rules of these rows, in the order in which to repair a new row by them."""
    cells = Cells(rows, schema)
    sums, orders = find_sums(cells), find_orders(cells)
    one_hots = [rule for rule in sums if isinstance(rule, OneHot)]
    levels, bands, lookups = find_lookups(cells, one_hots)
    # A formula's rounding would undo the exact values of a lookup.
    sums = [r for r in sums if not (isinstance(r, Formula) and is_looked_up(r, lookups, cells))]
    # A band must follow any change to its number; otherwise it comes first, as it may be a key.
    moved = {rule.column for rule in orders} | {r.target for r in sums if isinstance(r, Formula)}
    return [
        *levels,
        *one_hots,
        *(rule for rule in bands if rule.number not in moved),
        *lookups,
        *orders,
        *(rule for rule in sums if not isinstance(rule, OneHot)),
        *(rule for rule in bands if rule.number in moved),
        *find_exclusions(cells, lookups),
    ]


class DeferredRules:
    """Rules that are learned when first read, since most fits never generate or save."""

    def __init__(self, rows: Rows, schema: Schema) -> None:
        self._state: tuple[Rows, Schema] | list[Rule] = (rows, schema)

    def __iter__(self) -> Iterator[Rule]:
        state = self._state
        if isinstance(state, tuple):
            self._state = state = learn_rules(*state)
        return iter(state)


def rule_config(rule: Rule) -> dict[str, Any]:
    return {"kind": type(rule).__name__} | asdict(rule)


def rule_from(config: Mapping[str, Any]) -> Rule:
    kinds = {kind.__name__: kind for kind in Rule.__subclasses__()}
    return kinds[config["kind"]](**{key: value for key, value in config.items() if key != "kind"})
