"""The one engine: many members, each with its own rows and settings, in one compiled loop.

data -> folds -> feed (batches) -> job (an ensemble) -> wave (many jobs) -> a solver -> driver
"""
