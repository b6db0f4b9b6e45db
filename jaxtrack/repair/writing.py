"""Which rows the writers of masks draw, when they are given a result's `table` rather than its `repaired`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

_LINEAGE_COLUMNS = ["id", "parent", "track"]


class _RepairedReference(NamedTuple):
    lineage: np.ndarray  # of the table whose cells these are
    get_repaired: Callable[[], pd.DataFrame]


def attach_repaired(table: pd.DataFrame, get_repaired: Callable[[], pd.DataFrame]) -> None:
    """Give a result's `table` its own handle of the input masks, which also refers to the repaired cells."""
    if hasattr(masks := table.attrs.get("masks"), "options"):
        table.attrs["masks"] = masks = type(masks)(masks.options)
        masks.repaired = _RepairedReference(table[_LINEAGE_COLUMNS].to_numpy(), get_repaired)


def select_mask_rows(table: pd.DataFrame) -> pd.DataFrame:
    """The repaired cells, if `table` is a result's with its rows and links unchanged; otherwise `table`."""
    reference = getattr(table.attrs.get("masks"), "repaired", None)
    if reference and np.array_equal(table.filter(_LINEAGE_COLUMNS), reference.lineage):
        return reference.get_repaired()
    return table
