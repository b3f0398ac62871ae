"""Matching text to category codes in a runtime, by the same rule as `Category.code`."""

from csvae_core.columns.categories import BLANK, UNSEEN, Category
from csvae_core.tables.text import as_text, spellings_pattern


def exact_codes(column: Category) -> dict[str, int]:
    """The usual spellings, for a quick table lookup."""
    spellings = ["", *map(as_text, column.categories), *column.codes_by_key]
    return {text: column.code(text) for text in spellings}


def bit_patterns(column: Category) -> list[tuple[str, int]]:
    """Patterns and amounts: a cell's code is UNSEEN plus the amounts of the patterns it matches.

    This finds any spelling with one pattern for each bit of the code, not one for each category.
    """
    offsets = {key: code - UNSEEN for key, code in column.codes_by_key.items()}
    patterns = [
        (spellings_pattern(key for key, offset in offsets.items() if offset < 0), BLANK - UNSEEN)
    ]
    for bit in (1 << place for place in range(max(offsets.values()).bit_length())):
        patterns.append(
            (
                spellings_pattern(
                    k for k, offset in offsets.items() if offset > 0 and offset & bit
                ),
                bit,
            )
        )
    return patterns
