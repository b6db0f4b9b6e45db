"""From rows of cells, as text files and spreadsheets hold them, to columns with names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.safety import note
from jaxtrack.io.tables.dialects import DIALECTS
from jaxtrack.io.tables.headers import MEASURES, dialect_of, find_column, is_movie_header, meaning, parse
from jaxtrack.io.tables.numerals import certain_mark, readings, to_numbers
from jaxtrack.io.units import lookup
from jaxtrack.lineage.table import MOVIE_KEYS

HEAD_ROWS = 200
MAX_COLUMNS = 20_000
# What a spreadsheet would run as a formula, behind any apostrophes that already guard it.
FORMULA = r"'*[=+\-@\t\r]"
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(sum|mean|average|median|sd|std(ev)?|min|max|count):?", re.IGNORECASE)
# What looks like a number but would not survive as one: 007, the names 1.1 and 1.10, an id past 2**53.
_CODES: dict[str | None, str] = {
    None: r"0\d+",
    **dict.fromkeys(MOVIE_KEYS, r"0\d+|\d+\.\d*[1-9]0|\d+[eE]\d+|\d{16,}"),
    **dict.fromkeys(("id", "track"), r"\d+\.\d*[1-9]0"),
    **dict.fromkeys(("parent", "parent_track"), r"\d+\.\d*[1-9]0|\d{16,}"),
}
ID_COLUMNS = ("id", "track", "parent", "parent_track")

Rows = Sequence[Sequence[str]]


class Layout(NamedTuple):
    headers: list[str]
    names: list[str | None]  # what each column is, by the user's choice or by its header
    units: list[str]
    named: int  # how many fields the header has
    start: int  # the first row of data


def _tidy(cell: str, guarded: bool = True) -> str:
    """Text without the differences that nobody sees, or the apostrophe that kept it from being a formula."""
    cell = unicodedata.normalize("NFC", cell).replace("\u00a0", " ").strip()
    return cell[1:] if guarded and cell.startswith("'") and re.match(FORMULA, cell) else cell


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def count_numbers(row: Sequence[str]) -> int:
    """How many cells of a row are numbers."""
    return sum(bool(readings(cell)) for cell in row)


def _meanings(row: Sequence[str], keys: Collection[str]) -> set[str]:
    words = [cell for cell in row if cell.strip()[:1].isalpha() or cell.startswith("#")]
    return {name for cell in words if (name := meaning(cell) or (parse(cell)[0] in keys and cell))}


def find_header(rows: Rows, columns: Mapping[str, str]) -> tuple[int, int]:
    """How many known names the likeliest header has, and its row. The headers in `columns` are known too."""
    keys = {parse(header)[0] for header in columns.values() if header}
    best = (0, 0)
    for index, row in enumerate(rows):
        names = _meanings(row, keys)
        if {"x", "y"} <= names or {"source", "target"} <= names:
            return len(names), index
        if len(names) > best[0]:
            best = (len(names), index)
    if best[0] >= 2 or not rows:
        return best
    widest = max(map(_filled, rows))
    return best[0], next(
        index for index, row in enumerate(rows) if _filled(row) >= min(widest, widest // 2 + 1)
    )


def _is_unit(cell: str) -> bool:
    cell = cell.strip()
    return cell in ("", "-", "#", "a.u.") or cell[0] + cell[-1] in ("()", "[]") or lookup(cell) is not None


def _is_data(row: Sequence[str]) -> bool:
    """Whether the first row of a table is data. The header 0, 1, 2, ... that pandas writes is not."""
    cells = [cell.strip() for cell in row if cell.strip()]
    is_numbering = cells == [str(index) for index in range(len(cells))]
    return 2 * count_numbers(cells) > len(cells) and len(_meanings(row, ())) < 2 and not is_numbering


def _name_columns(headers: list[str], columns: Mapping[str, str]) -> list[str | None]:
    chosen = {find_column(headers, header): name for name, header in columns.items() if header}
    return [
        chosen.get(each) or meaning(each) or ("movie" if is_movie_header(each) else None) for each in headers
    ]


def lay_out(rows: Rows, header: int, columns: Mapping[str, str], has_row_names: bool = False) -> Layout:
    """Read the header with the group names above it, and the further names and the units below it.

    With `has_row_names`, the first column has no field in the header.
    """
    width = max(map(len, rows[header:]))
    if width > MAX_COLUMNS:
        raise InputError(f"the table has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    if _is_data(rows[header]) and find_header(rows[header : header + 1], columns)[0] < 2:
        headers = [f"column {index + 1}" for index in range(width)]
        return Layout(headers, _name_columns(headers, columns), [""] * width, width, header)

    def padded(row: Sequence[str]) -> list[str]:
        return [_tidy(cell) for cell in row] + [""] * (width - len(row))

    fields = [""] * has_row_names + list(rows[header])
    headers = padded(fields)
    headers[0] = headers[0].removeprefix("# ")
    if header and 2 * _filled(rows[header - 1]) > width and not any(map(readings, rows[header - 1])):
        counts = Counter(headers)
        headers = [
            f"{group} {name}".strip() if not name or counts[name] > 1 else name
            for group, name in zip(padded(rows[header - 1]), headers, strict=False)
        ]
    units, start = [""] * width, header + 1
    while start < len(rows) and not any(map(readings, rows[start])):
        row = padded(rows[start])
        others = [cell for cell in row if not _is_unit(cell)]
        if len(others) < sum(map(bool, row)) / 2 or not others:
            units = [cell.strip("()[]-# ") or unit for cell, unit in zip(row, units, strict=True)]
        elif len(_meanings(row, ())) < 2:
            break
        start += 1
    # btrack writes each object's properties after the columns that its header names.
    field_count = width if dialect_of(headers) is DIALECTS["btrack"] else len(fields)
    return Layout(headers, _name_columns(headers, columns), units, field_count, start)


def sample(rows: Sequence[Sequence[Any]], layout: Layout) -> list[list[Any]]:
    """The first cells of each column."""
    data = rows[layout.start :]
    return [[row[index] for row in data if index < len(row)] for index in range(len(layout.headers))]


def decimal_mark(columns: list[list[Any]], layout: Layout, separator: str) -> str | None:
    """The table's decimal mark, by its positions and sizes, or else by its other columns."""
    measured = [cells for name, cells in zip(layout.names, columns, strict=True) if name in MEASURES]
    mark = certain_mark(chain(*measured)) or (None if separator == "," else certain_mark(chain(*columns)))
    # Spreadsheets separate with semicolons where the comma is the decimal mark.
    if mark is None and separator == ";" and any("," in cell and readings(cell) for cell in chain(*columns)):
        return ","
    return mark


def _has_codes(cells: Iterable[Any], name: str | None) -> bool:
    code = _CODES.get(name)
    return code is not None and any(isinstance(cell, str) and re.fullmatch(code, cell) for cell in cells)


def code_columns(columns: list[list[Any]], layout: Layout) -> list[int]:
    """The columns that may have to stay text although they look like numbers."""
    return [
        index
        for index, (name, cells) in enumerate(zip(layout.names, columns, strict=True))
        if name in MOVIE_KEYS or _has_codes(cells, name)
    ]


def _convert_names(column: pd.Series, name: str | None, decimal: str | None) -> pd.Series:
    """A column of names as numbers, unless that would respell a code or merge two names."""
    values = pd.Series(column.dropna().unique())
    if _has_codes(values, name):
        return column
    numeric = to_numbers(values, decimal, expected=False).dropna()
    return to_numbers(column, decimal, expected=False) if numeric.is_unique else column


def _without_footer(body: pd.DataFrame) -> pd.DataFrame:
    """Drop the totals and remarks that follow the data."""
    end = len(body)
    while end > 1 and len(body) - end < HEAD_ROWS:
        cells = body.iloc[end - 1].dropna()
        first = cells.iloc[0]
        if not isinstance(first, str) or readings(first):
            break
        column = body[cells.index[0]]
        named = isinstance(column.iloc[0], str) and not readings(column.iloc[0])  # A track may be called Max.
        summary = _TOTAL.fullmatch(first) or (_STATISTIC.fullmatch(first) and not named)
        remark = len(cells) == 1 and body.iloc[0].count() > 2
        if not (summary or remark) or (column == first).sum() > 1:
            break
        end -= 1
    if end < len(body):
        note(f"Left out {len(body) - end} rows of totals or remarks below the table.")
    return body.iloc[:end]


def _clean(column: pd.Series, guarded: bool) -> pd.Series:
    """A column with its text tidied, and blank where that leaves nothing."""
    codes, values = pd.factorize(column, size_hint=1024)
    cells = values.tolist()
    suspects = [
        index
        for index, cell in enumerate(cells)
        if isinstance(cell, str)
        and (not cell or cell[0] == "'" or cell != cell.strip() or not cell.isascii())
    ]
    for index in suspects:
        cells[index] = _tidy(cells[index], guarded) or None
    if not suspects:
        return column
    return pd.Series([*cells, None], dtype=object).take(codes).set_axis(column.index).infer_objects()


def assemble(
    body: pd.DataFrame, layout: Layout, decimal: str | None, separator: str, verbatim: Collection[int] = ()
) -> pd.DataFrame:
    """Name the numbered columns of `body`, drop what is no data, and turn text into numbers.

    A workbook has no `separator`. The `verbatim` columns and those of ids stay text where they hold codes.
    """
    texts = [index for index in body if not pd.api.types.is_numeric_dtype(body[index])]
    for index in texts:
        body[index] = _clean(body[index], guarded=bool(separator))
    if not any(dtype.kind in "iub" for dtype in body.dtypes):
        body = body.dropna(how="all")
    if texts:
        body = _without_footer(body)
    body = body.reset_index(drop=True)
    columns: dict[str, pd.Series] = {}
    units = {}
    for index, (header, unit) in enumerate(zip(layout.headers, layout.units, strict=True)):
        column = body[index]
        if index in texts and (index in verbatim or layout.names[index] in ID_COLUMNS):
            column = _convert_names(column, layout.names[index], decimal)
        elif index in texts:
            column = to_numbers(column, decimal, expected=layout.names[index] in MEASURES)
        if not header and column.isna().all():
            continue
        if index >= layout.named and not header:
            raise InputError(
                f"row {column.notna().argmax() + 1} has more fields than the header has names"
                + ("; decimal commas need semicolons between the fields" if separator == "," else "")
            )
        name = header or ("index" if index == 0 else f"column {index + 1}")
        while name in columns and not columns[name].equals(column):
            if meaning(name) in MEASURES:
                raise InputError(f"two columns are named {name!r}, and they differ")
            name = f"{name} {index + 1}"
        columns[name] = column
        if unit:
            units[name] = unit
    table = pd.DataFrame(columns, copy=False)
    table.attrs["units"] = units
    return table
