"""Progress bars, on standard error so that results can be piped."""

import sys

from tqdm.auto import tqdm


def progress_bar(total: int | None, unit: str, shown: bool) -> "tqdm[None]":
    # In a log file, a redraw is a new line, so there are few.
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(
        total=total, unit=unit, disable=not shown, leave=False, mininterval=interval, delay=interval
    )
