"""Tables as text: CSV, TSV and their relatives."""

import csv
import math
import re
import warnings
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import TextIO

import charset_normalizer
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.frames import NUMBERING_COLUMNS, get_stated_numbering
from jaxtrack.io.safety import check_size
from jaxtrack.io.tables import grid
from jaxtrack.io.tables.numerals import readings
from jaxtrack.io.units import space_units, units_of

SEPARATORS = (",", ";", "\t", "|", " ")
# A table is mostly digits, too few letters to tell one code page from another: µ would pass for Korean.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def open_text(path: Path) -> TextIO:
    """Open a file of text in whatever encoding it has."""
    check_size(path.stat().st_size, "the file")
    matches = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=math.inf)
    # Valid UTF-8 is no accident, however odd its letters look, unless it is the zeros of UTF-16.
    match = min(matches, key=lambda each: (each.encoding != "utf_8" or 0 in each.raw[:4], each), default=None)
    if match is None:
        raise InputError("this is no format that jaxtrack reads, nor text in UTF-8, UTF-16 or Latin-1")
    utf_8 = "utf-8-sig" if match.bom else "utf-8"
    return path.open(encoding=utf_8 if match.encoding == "utf_8" else match.encoding)


def _split(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = [line.strip().removeprefix("# ") for line in lines]
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:  # A cell too long for this separator to be the right one.
        return []


def _find_separator(lines: list[str], columns: Mapping[str, str]) -> tuple[str, list[list[str]], int]:
    """The separator, the rows under it, and the header's row.

    It is the one that gives a header of known names, or else the most numbers, or rows of one length.
    Spaces also stand within names, so they win only where no other finds a header.
    """
    best, found = (-1, 0, 0), None
    for separator in (each for each in SEPARATORS if each == "," or any(each in line for line in lines)):
        rows = _split(lines, separator)
        if rows:
            known, header = grid.find_header(rows, columns)
            width = len(rows[header])
            alike = sum(len(row) == width for row in rows) if width > 1 and separator != " " else 0
            number_count = sum(map(grid.count_numbers, rows[header:][:20])) if known < 2 else 0
            score = (0 if known < 2 else 1 if separator == " " else known, number_count, alike)
            if score > best:
                best, found = score, (separator, rows, header)
            if known >= 3:
                break
    if found is None:
        raise InputError("this is no table: its first line has no separators")
    return found


def _has_row_names(lines: list[str], rows: list[list[str]], header: int, separator: str) -> bool:
    """Whether each row begins with a name that has no header, as R's `write.table` writes it."""
    data = [row for row in rows[header + 1 :] if row]
    if not data or any(len(row) != len(rows[header]) + 1 for row in data) or not any(row[-1] for row in data):
        return False
    names = [row[0] for row in data]
    is_quoted = all(line.startswith('"') for line in lines[header:] if line.strip())
    is_numbered = len(names) > 1 and all(name.isdecimal() and int(name) > 0 for name in names)
    # Between commas, the extra field may be the second half of a number with a decimal comma.
    is_unambiguous = separator != "," or any("." in cell for row in data for cell in row)
    return len(set(names)) == len(names) and (is_quoted or (is_numbered and is_unambiguous))


def _find_inexact_ids(body: pd.DataFrame, layout: grid.Layout) -> list[int]:
    """The columns of ids that lose their spelling as floats: fractions such as 1.10, and numbers past 2**53."""
    return [
        index
        for index, name in enumerate(layout.names)
        if name in grid.ID_COLUMNS
        and body[index].dtype.kind == "f"
        and ((body[index] % 1 > 0) | (body[index].abs() >= 2**53)).any()
    ]


def read(file: TextIO, columns: Mapping[str, str], decimal: str | None = None) -> pd.DataFrame:
    """The table in a file, under the file's own headers. `columns` are the user's names for headers."""
    lines = list(islice(iter(file.readline, ""), grid.HEAD_ROWS))
    if not any(line.strip() for line in lines):
        raise InputError("the file is empty: it has no rows")
    separator, rows, header = _find_separator(lines, columns)
    layout = grid.lay_out(rows, header, columns, _has_row_names(lines, rows, header, separator))
    sample = grid.sample(rows, layout)
    decimal = decimal or grid.decimal_mark(sample, layout, separator)
    verbatim = grid.code_columns(sample, layout)
    # Given a path, pandas parses in threads, but it then misreads a row after a bare carriage return.
    source = file.name if file.newlines in ("\n", "\r\n") else file

    def parse_body(text_columns: list[int]) -> pd.DataFrame:
        file.seek(0)
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                source,
                encoding=file.encoding,
                compression=None,
                skiprows=layout.start,
                sep=r"\s+" if separator == " " else separator,
                header=None,
                names=range(len(layout.headers)),
                dtype=dict.fromkeys(text_columns, str),
                decimal=decimal if decimal and decimal != separator else ".",
                skipinitialspace=any(f"{separator} " in line for line in lines),
                keep_default_na=False,
                na_values=["", "NaN", "nan"],
            )

    try:
        body = parse_body(verbatim)
        if inexact := _find_inexact_ids(body, layout):
            body = parse_body(verbatim + inexact)
    except pd.errors.ParserError as error:
        cause = str(error).split("error: ")[-1].strip()
        raise InputError(f"the rows do not fit the header: {cause}") from error
    return grid.assemble(body, layout, decimal, separator, verbatim)


def with_unit_columns(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its units in the columns `space_unit` and `time_unit`, so that headers stay plain.

    A frame numbering that the frames do not imply gets columns too.
    """
    units = units_of(table)
    stated = {f"{kind}_unit": units[name] for kind, name in (("space", "x"), ("time", "t")) if name in units}
    implied = space_units(units.get("x"), table.columns)
    apart = {
        name: f"{name} [{units[name]}]" for name in implied if units.get(name, implied[name]) != implied[name]
    }
    numbering = {NUMBERING_COLUMNS[key]: value for key, value in get_stated_numbering(table).items()}
    return table.assign(**stated, **numbering).rename(columns=apart)


def _guard(cell: object) -> object:
    formula = isinstance(cell, str) and re.match(grid.FORMULA, cell) and "." not in readings(cell)
    return f"'{cell}" if formula else cell


def write(table: pd.DataFrame, path: Path, separator: str = ",") -> None:
    """Write UTF-8. Text that a spreadsheet would run gets an apostrophe, which `read` removes."""
    table = with_unit_columns(table).rename(columns=_guard)
    for index, dtype in enumerate(table.dtypes):
        if dtype.kind in "OU" and any(
            _guard(cell) is not cell for cell in set(map(str, table.iloc[:, index].tolist()))
        ):
            table.isetitem(index, table.iloc[:, index].astype(object).map(_guard))
    table.to_csv(path, sep=separator, index=False, lineterminator="\n")
