"""Matching text to category codes in a runtime, by the same rule as `Category.code`."""

from csvae_core.columns.categories import BLANK, UNSEEN, Category
from csvae_core.tables.patterns import fold_pattern, tidy_pattern, unpadded_pattern, whole_cell
from csvae_core.tables.text import as_text, fold, unpadded


def exact_codes(column: Category) -> dict[str, int]:
    """The usual spellings, for a quick table lookup."""
    spellings = [
        "",
        *map(as_text, column.categories),
        *column.codes_by_key,
        *column.codes_by_numeral,
    ]
    return {text: column.code(text) for text in spellings}


def bit_patterns(column: Category) -> list[tuple[str, int]]:
    """Patterns and amounts: a cell's code is UNSEEN plus the amounts of the patterns it matches.

    This finds any spelling with one pattern for each bit of the code, not one for each category.
    """
    offsets = {_pattern(column, key): code - UNSEEN for key, code in column.codes_by_key.items()}
    patterns = [(whole_cell(p for p, offset in offsets.items() if offset < 0), BLANK - UNSEEN)]
    for bit in (1 << place for place in range(max(offsets.values()).bit_length())):
        if with_bit := [p for p, offset in offsets.items() if offset > 0 and offset & bit]:
            patterns.append((whole_cell(with_bit), bit))
    # These cells have matched the category that differs from theirs only in case.
    for key, code in column.codes_by_case.items():
        patterns.append((whole_cell([tidy_pattern(key)]), code - column.codes_by_key[fold(key)]))
    return patterns


def _pattern(column: Category, key: str) -> str:
    numeral = unpadded(key)
    if numeral is not None and numeral in column.codes_by_numeral:
        return unpadded_pattern(numeral)
    return fold_pattern(key)
