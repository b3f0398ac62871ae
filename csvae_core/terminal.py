"""Showing users' text on a terminal, which would obey the control codes in it."""

import re
import sys

# All control codes but tab and newline, and the marks that reverse the direction of text.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    r"""Spell out control codes as JSON does, so that JSON stays valid.

    >>> print(printable("\x1b[2Jfraud"))
    \u001b[2Jfraud
    """
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", str(text))


def show(result: object) -> None:
    print(printable(result))


def say(message: object) -> None:
    print(printable(message), file=sys.stderr)
