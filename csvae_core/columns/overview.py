"""What a column learned, short enough to read."""

from typing import Any

from csvae_core.columns.base import Column
from csvae_core.columns.categories import Code
from csvae_core.columns.texts import Text
from csvae_core.columns.times import Date

_EXAMPLES = 5


def overview(column: Column) -> dict[str, Any]:
    """`Column.describe`, with a count and a few examples in place of each long list."""
    found = column.describe()
    if isinstance(column, Code):
        del found["categories"]
        found |= {"values": len(column.categories), "examples": column.categories[:_EXAMPLES]}
    if isinstance(column, Text):
        found |= {"words": len(column.words), "pairs": len(column.pairs) // 2}
        found["examples"] = column.words[:_EXAMPLES]
    if isinstance(column, Date) and column.span:
        found["span"] = tuple(map(column.quote, column.span))
    return found
