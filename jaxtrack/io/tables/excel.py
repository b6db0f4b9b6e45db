"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

import pandas as pd
import python_calamine

from jaxtrack.errors import InputError, unknown
from jaxtrack.io.safety import check_size, note
from jaxtrack.io.tables import grid
from jaxtrack.io.tables.delimited import with_unit_columns

MAX_ROWS, MAX_COLUMNS, MAX_TEXT_LENGTH = 1_048_575, 16_384, 32_767
_BYTES_A_CELL = 32


def _check_archive(path: Path) -> None:
    """A small archive may unpack to much, or span a vast range with a single stray cell."""
    with zipfile.ZipFile(path) as archive:
        check_size(sum(part.file_size for part in archive.infolist()), "the unpacked workbook")
        for name in archive.namelist():
            with archive.open(name) as part:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d{1,9})"', part.read(4096))
            if corner:
                width = sum((letter - 64) * 26**place for place, letter in enumerate(corner[1][::-1]))
                span = f"a sheet that reaches cell {(corner[1] + corner[2]).decode()}"
                check_size(width * int(corner[2]) * _BYTES_A_CELL, span)


def _list_visible_sheets(book: pd.ExcelFile) -> list[str]:
    sheets = book.book.sheets_metadata
    hidden = [sheet.name for sheet in sheets if sheet.visible != python_calamine.SheetVisibleEnum.Visible]
    if hidden:
        note(f"Left out the hidden sheets {', '.join(hidden)}; --keep-hidden (keep_hidden=True) keeps them.")
    return [str(name) for name in book.sheet_names if name not in hidden]


def read(
    path: Path, sheet: str | int | None, columns: Mapping[str, str], decimal: str | None, keep_hidden: bool
) -> dict[str, pd.DataFrame]:
    """The table on each visible sheet that is not empty, or on the one named, under the file's own headers."""
    try:
        if zipfile.is_zipfile(path):
            _check_archive(path)
        with path.open("rb") as file, pd.ExcelFile(file, engine="calamine") as book:
            names = [str(name) for name in book.sheet_names]
            if sheet is not None:
                alike = [name for name in names if name.strip().casefold() == str(sheet).strip().casefold()]
                if not alike:
                    raise unknown("sheet", sheet, names)
                names = alike[:1]
            elif not keep_hidden:
                names = _list_visible_sheets(book)
            sheets = pd.read_excel(book, names, header=None, dtype=object, na_filter=False)
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"this is no readable workbook: {error}") from error
    tables = {}
    for name, cells in sheets.items():
        if not cells.empty:
            head = cells.head(grid.HEAD_ROWS).to_numpy().tolist()
            rows = [list(map(str, row)) for row in head]
            layout = grid.lay_out(rows, grid.find_header(rows, columns)[1], columns)
            sample = grid.sample(head, layout)
            mark, verbatim = (
                decimal or grid.decimal_mark(sample, layout, ""),
                grid.code_columns(sample, layout),
            )
            tables[name] = grid.assemble(cells.iloc[layout.start :].copy(), layout, mark, "", verbatim)
    if not tables:
        raise InputError("the workbook is empty: it has no rows")
    return tables


def _cells(column: pd.Series) -> list[object]:
    """A column as None, numbers that a sheet holds exactly, and text."""
    return [
        cell if cell is None or (isinstance(cell, int | float) and abs(cell) < 2**53) else str(cell)
        for cell in column.astype(object).where(column.notna(), None).tolist()
    ]


def _check_text_lengths(table: pd.DataFrame, columns: list[list[object]]) -> None:
    """Refuse text that xlsxwriter would truncate without an exception."""
    for name, cells in zip(map(str, table.columns), columns, strict=True):
        length = max(len(cell) for cell in (name, *cells) if isinstance(cell, str))
        if length > MAX_TEXT_LENGTH:
            raise InputError(
                f"a cell holds {MAX_TEXT_LENGTH:,} characters and column {name[:40]!r} has a text of "
                f"{length:,}; write .csv"
            )


def write(table: pd.DataFrame, path: Path) -> None:
    """Write one sheet, in which text is never a formula or a link."""
    import xlsxwriter

    table = with_unit_columns(table)
    for count, limit, what in zip(table.shape, (MAX_ROWS, MAX_COLUMNS), ("rows", "columns"), strict=True):
        if count > limit:
            raise InputError(f"a sheet holds {limit:,} {what} and the table has {count:,}; write .csv")
    columns = [_cells(column) for _, column in table.items()]
    _check_text_lengths(table, columns)
    options = {"constant_memory": True, "tmpdir": str(path.parent)}
    with xlsxwriter.Workbook(str(path), options) as book:
        sheet = book.add_worksheet("cells")
        writers = {str: sheet.write_string, bool: sheet.write_boolean}
        for row, cells in enumerate(chain([map(str, table.columns)], zip(*columns, strict=True))):
            for column, cell in enumerate(cells):
                if cell is not None:
                    writers.get(type(cell), sheet.write_number)(row, column, cell)
