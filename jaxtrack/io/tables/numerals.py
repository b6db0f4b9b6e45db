"""Numbers as people write them: decimal commas, marks between thousands, words for "missing"."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import islice

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError

MISSING = {"", "na", "n/a", "nan", "null", "#n/a", "<na>", "#div/0!", "#value!", "#num!", "#ref!"}
_OTHER = {".": ",", ",": "."}
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u2019": "'"})


def _number(mark: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{_OTHER[mark]} ']\d{{3}})+|\d+"
    digits = rf"(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"
    return re.compile(rf"[-+]?(?:{digits}|inf(?:inity)?)", re.IGNORECASE | re.ASCII)


_NUMBER = {mark: _number(mark) for mark in ".,"}


def _plain(cell: str) -> str:
    return (cell if cell.isascii() else unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHY)).strip()


def readings(cell: str) -> str:
    """The decimal marks under which a cell is a number: none, one or both."""
    cell = _plain(cell)
    return "".join(mark for mark, number in _NUMBER.items() if number.fullmatch(cell))


def certain_mark(cells: Iterable[object]) -> str | None:
    """The decimal mark that most of these cells need, if any can be read in one way only."""
    marked = (readings(cell) for cell in cells if isinstance(cell, str) and ("," in cell or "." in cell))
    marks = list(islice((marks for marks in marked if len(marks) == 1), 100))
    points, commas = marks.count("."), marks.count(",")
    return "," if commas > points else "." if points else None


def to_numbers(column: pd.Series, mark: str | None, expected: bool) -> pd.Series:
    """A column of text as numbers, if all of it is. Where numbers are `expected`, as much of it as is.

    `mark` is the decimal mark of the whole table, if that is known.
    """
    codes, values = pd.factorize(column, size_hint=1024)
    cells = values.tolist()
    missing = MISSING | {"-", "none"} if expected else MISSING

    def is_text(cell: object) -> bool:
        return isinstance(cell, str) and cell.strip().casefold() not in missing

    # Where nothing calls for numbers, "1,2" may as well be a list.
    allowed = ".," if expected or mark == "," else "."
    if not expected and not all(set(readings(cell)) & set(allowed) for cell in filter(is_text, cells)):
        return column
    mark = certain_mark(cells) or mark
    open_to_both = (cell for cell in filter(is_text, cells) if "," in cell and readings(cell))
    if mark is None and (cell := next(open_to_both, None)):
        if not expected:
            return column
        raise InputError(f"the comma in {cell!r} may mark decimals or thousands: say which with --decimal")

    def convert(cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        if not (marks := readings(cell)):
            return cell if is_text(cell) else np.nan
        thousands = _OTHER[marks if len(marks) == 1 else mark or "."]
        plain = re.sub(rf"[{thousands} ']", "", _plain(cell)).replace(",", ".")
        return int(plain) if len(plain) < 19 and plain.lstrip("+-").isdigit() else float(plain)

    converted = np.array([*map(convert, cells), np.nan], dtype=object)
    return pd.Series(converted[codes], column.index, dtype=object).infer_objects()
