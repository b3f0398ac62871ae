"""One table of loans, as people, Windows and spreadsheets save or type it."""

import csv
import gzip

import pandas as pd

from tests.javascript import loans

FRAME = loans(30, seed=1)[0]


def text(sep=",", quoting=csv.QUOTE_MINIMAL, decimal=".", **columns):
    """A column is given as a function of each cell, or as a format for its dates."""
    frame = FRAME.copy()
    for name, spell in columns.items():
        cells = frame[name]
        frame[name] = cells.dt.strftime(spell) if isinstance(spell, str) else cells.map(spell)
    return frame.to_csv(index=False, sep=sep, quoting=quoting, decimal=decimal, lineterminator="\n")


def cell(column, value, sep=","):
    """With another cell in row 3."""
    frame = FRAME.astype({column: object})
    frame.loc[2, column] = value
    return frame.to_csv(index=False, sep=sep, lineterminator="\n")


PLAIN = text()
HEADER, *ROWS = PLAIN.splitlines()
EMPTY = "," * (FRAME.shape[1] - 1)


def lines(*parts):
    return "\n".join(parts) + "\n"


def european(amount):
    return f"{amount:,.2f}".translate(str.maketrans(",.", ".,"))


# The command and JavaScript must both answer, and alike.
READ = {
    "plain": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.rstrip(),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "utf-16": text("\t").encode("utf-16"),
    "windows-1252": text(amount="€{}".format).encode("cp1252"),
    "gzip": gzip.compress(PLAIN.encode()),
    "bars": text("|"),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "spaces around cells": text(quoting=csv.QUOTE_ALL).replace('""', "").replace('",', '" , '),
    "decimal commas": text(";", decimal=","),
    "semicolons and points": text(";"),
    "thousands points": text(";", decimal=",", amount=european),
    "dollars": text(amount="${:,.2f}".format),
    "percentages": text(rate=lambda rate: "n/a" if pd.isna(rate) else f"{100 * rate:.1f} %"),
    "brackets": cell("rate", "(1.5)"),
    "infinity": cell("rate", "-Inf"),
    "yes and no": text(member={True: "Yes", False: "no"}.get),
    "blank boolean": cell("member", "?"),
    "day first": text(opened="%d/%m/%Y"),
    "month first": text(opened="%m/%d/%Y", seen="%m/%d/%Y %I:%M %p"),
    "dotted dates": text(opened="%d.%m.%Y"),
    "month names": text(opened="%d-%b-%y", seen="%B %d, %Y %H:%M"),
    "zones": text(seen="%Y-%m-%dT%H:%M:%S.25+05:30"),
    "respelt categories": text(city=lambda city: f" {city.upper().lstrip('0')}", shop=str.lower),
    "line breaks in a cell": cell("note", 'très "late",\r\nagain\n\n東'),
    "a formula for an id": cell("id", '=HYPERLINK("x")'),
    "other order and case": FRAME.iloc[:, ::-1].rename(columns=str.upper).to_csv(index=False),
    "row names": FRAME.to_csv(),
    "margins": lines(*(f",{line},," for line in (HEADER, *ROWS))),
    "titles": lines("Loans, July", "", f"Printed today{EMPTY}", EMPTY, HEADER, *ROWS),
    "a comment": lines("# exported", HEADER, *ROWS),
    "empty rows": lines(HEADER, *ROWS[:3], "", EMPTY, *ROWS[3:], EMPTY, ""),
    "a rule": lines(HEADER, EMPTY.replace(",", "--,") + "--", *ROWS),
    "the header again": lines(HEADER, *ROWS[:9], HEADER, *ROWS[9:]),
    "totals": lines(HEADER, *ROWS, f"Total,41000.5{EMPTY[1:]}"),
    "no rows": lines(HEADER),
}
# Both must refuse. JavaScript's message has these words.
REFUSED = {
    "empty": ("\n", "is empty"),
    "31 February": (cell("opened", "2023-02-31"), '"opened", row 3, holds "2023-02-31"'),
    "25 o'clock": (cell("seen", "2024-01-01 25:00"), "Write dates as 2024-01-31"),
    "a zone's name": (cell("seen", "2024-01-01 10:00 EST"), "not a date"),
    "either order": (cell("opened", "03/04/2024"), "either the day or the month first"),
    "both orders": (
        text(opened=lambda day: ["19/07/2024", "07/19/2024"][day.day % 2]),
        "not in the order",
    ),
    "either year": (text(opened="%y-%m-%d"), "either end"),
    "serial days": (cell("opened", 45492), "not a date"),
    "a bare duration": (cell("wait", 3), "Write it as 2 days 01:30:00"),
    "a bound": (cell("amount", "<0.1"), "not a number"),
    "hexadecimal": (cell("amount", "0x1g"), "not a number"),
    "maybe": (cell("member", "maybe"), "neither true nor false"),
    "a repeated name": (PLAIN.replace("id,", "amount,", 1), 'two columns named "amount"'),
    "a missing column": (PLAIN.replace("city", "town", 1), 'no column "city"'),
    "no header": (lines(*ROWS), "no header"),
    "a short row": (lines(HEADER, ROWS[0].rpartition(",")[0], *ROWS), "Row 1 ends before"),
    "a long row": (cell("amount", "1;250.50").replace(";", ","), "Row 3 has a value under no"),
    "a footnote": (lines(HEADER, *ROWS, "Source: the bank"), "Row 31 ends before"),
    "an open quote": (cell("city", "@Oslo").replace("@", '"'), "Line 4 opens a quote"),
    "two stray quotes": (
        lines(HEADER, '"'.join(ROWS[0].rpartition(",")[::2]).replace('"', ',"'), ROWS[1] + '"'),
        "Line 2 opens a quote",
    ),
    "mixed encodings": (PLAIN.encode() + lines(*ROWS).encode("cp1252"), "CSV UTF-8"),
}
# The command makes a guess that JavaScript does not.
ONLY_PYTHON = {
    "utf-16 with no mark": (PLAIN.encode("utf-16-le"), "CSV UTF-8"),
    "a quote in TSV": (cell("city", "@Oslo", "\t").replace("@", '"'), "Close the quote"),
    "group names": (lines("a,b,c,d,e,f,g,,,,", HEADER, *ROWS), "under no name"),
    "a duration in words": (cell("wait", "90 minutes"), "Write it as 2 days 01:30:00"),
    "both marks": (cell("amount", "1,5", ";"), "either decimals or thousands"),
    "other digits": (cell("amount", "١٢"), "not a number"),
}


def write(content, path):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
