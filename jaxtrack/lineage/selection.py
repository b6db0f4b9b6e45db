"""Taking rows out of a table without breaking its lineage."""

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxtrack.errors import InputError
from jaxtrack.lineage.numbering import number_tracks, parent_rows, roots, with_parents
from jaxtrack.lineage.table import RESULTS, get_frame_indices


def keep_rows(table: pd.DataFrame, keep: Bool[np.ndarray, " rows"]) -> pd.DataFrame:
    """The rows where `keep` is true, each with its nearest kept ancestor as its parent.

    Tracks are numbered anew, and probabilities, which were those of other links, are dropped.

    Args:
        table: The tracked cells, a row for each detection.
    """
    keep = np.asarray(keep, dtype=bool)
    if "parent" not in table:
        return table[keep].reset_index(drop=True)
    parent = parent_rows(table)
    nearest = roots(np.where(keep, -1, parent))[parent]
    ancestor = np.where((parent >= 0) & keep[nearest], table["id"].to_numpy()[nearest], -1)
    stale = [column for column in RESULTS if column in table and column not in ("parent", "track", "lineage")]
    kept = with_parents(table, ancestor, table["parent"].isna()).drop(columns=stale)
    kept = kept[keep].reset_index(drop=True)
    return number_tracks(kept) if "track" in table or "lineage" in table else kept


def subsample(table: pd.DataFrame, step: int) -> pd.DataFrame:
    """The movie at a lower frame rate: every `step`-th frame from the first, renumbered from 0.

    Args:
        table: The tracked cells, a row for each detection.
    """
    if step < 1 or step != int(step):
        raise InputError(f"the frame step must be a whole number from 1, not {step}")
    frame = get_frame_indices(table)
    return keep_rows(table.assign(frame=frame // int(step)), frame % step == 0)
