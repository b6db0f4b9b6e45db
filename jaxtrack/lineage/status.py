"""The `status` column of a result: which rows are real cells, and which measure exactly one cell."""

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxtrack.lineage.numbering import find_rows
from jaxtrack.lineage.table import STATUSES

CELL, FALSE, FRAGMENT, MERGED = STATUSES

RowMask = Bool[np.ndarray, " rows"]


def has_status(table: pd.DataFrame, *statuses: str) -> RowMask:
    """Whether each row's status is one of `statuses`.

    A missing value counts as "cell". So does every row if the table has no `status` column, or has a
    user's own column of that name, which is recognised by values outside `STATUSES`.
    """
    if "status" in table:
        codes, values = pd.factorize(table["status"])
        # Spreadsheet programs rewrite "false" as "FALSE".
        names = [str(value).lower() for value in values]
        if set(names) <= set(STATUSES) and not pd.api.types.is_bool_dtype(table["status"]):
            return np.isin([*names, CELL], statuses)[codes]
    return np.full(len(table), CELL in statuses)


def is_real_cell(table: pd.DataFrame) -> RowMask:
    """Whether each row belongs to a cell's track: its status is "cell" or "merged"."""
    return has_status(table, CELL, MERGED)


def select_real_cells(table: pd.DataFrame) -> pd.DataFrame:
    """The rows whose status is neither "false" nor "fragment", with their index.

    Args:
        table: Detections. Without a `status` column, it is returned unchanged.
    """
    is_real = is_real_cell(table)
    return table if is_real.all() else table[is_real]


def is_single_cell(table: pd.DataFrame) -> RowMask:
    """Whether each row's size and intensity are those of one whole cell.

    They are not for a merged row, nor for a row that fragments name in `part_of`, which lacks their pixels.
    """
    is_single, is_fragment = has_status(table, CELL), has_status(table, FRAGMENT)
    if is_fragment.any() and "part_of" in table and "id" in table:
        owners = find_rows(table, table["part_of"])[is_fragment]
        is_single[owners[owners >= 0]] = False
    return is_single


def is_at_border(table: pd.DataFrame) -> RowMask:
    """Whether the image border truncates each row's mask; false everywhere without `touches_border`."""
    if "touches_border" not in table:
        return np.zeros(len(table), dtype=bool)
    codes, values = pd.factorize(table["touches_border"])
    return np.isin([*(str(value).lower() for value in values), ""], ("true", "1", "1.0"))[codes]
