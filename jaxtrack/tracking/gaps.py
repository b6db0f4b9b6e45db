"""Estimates of the cells that a track's gaps imply."""

import numpy as np
import pandas as pd

from jaxtrack.core.derived import get_derived_layout
from jaxtrack.core.frame_tree import FrameTree
from jaxtrack.lineage.table import MOVIE_KEYS
from jaxtrack.tracking.layout import Cells, rank_in_runs
from jaxtrack.tracking.tracked import Tracked


def interpolate_gaps(tracked: Tracked, table: pd.DataFrame) -> pd.DataFrame:
    """A row for each frame that a link skips."""
    layout, parent, rows = tracked.tracker.layout, tracked.parent, tracked.cell_rows
    step, linked = layout.step[layout.frame], np.flatnonzero(parent >= 0)
    after = np.repeat(linked, step[linked] - step[parent[linked]] - 1)
    before, ahead = parent[after], rank_in_runs(after) + 1
    share = ahead / (step[after] - step[before])
    start, end = (table.iloc[rows[cells]].reset_index(drop=True) for cells in (before, after))
    tracks = tracked.tracks if len(after) else layout.position
    points = tracks[before] + share[:, None] * (tracks[after] - tracks[before])

    found = end[[name for name in MOVIE_KEYS if name in table]].copy()
    for clock in ("frame", "t"):
        if clock in table and pd.api.types.is_numeric_dtype(table[clock]):
            between = start[clock] + share * (end[clock] - start[clock])
            found[clock] = between.round().astype(int) if clock == "frame" else between
    found[list("xyz"[: layout.dim])] = points * layout.scale + layout.origin
    merged = _find_merged_detection(tracked, points, step[before] + ahead, before)
    merged_ids = np.where(merged >= 0, table["id"].to_numpy()[rows[merged]], -1)
    return found.assign(track=end["track"], before=start["id"], after=end["id"], merged_into=merged_ids)


def _find_merged_detection(tracked: Tracked, points: np.ndarray, step: np.ndarray, before: Cells) -> Cells:
    """The nearest detection, if it is close and larger than it was by about the missed cell's size; else -1.

    A merged detection may have no parent, and is then compared with the missed cell itself.
    """
    layout, parent = tracked.tracker.layout, tracked.parent
    features = get_derived_layout(layout.dim).unpack(np.asarray(tracked.tracker.state.inputs.derived))
    size, real = np.exp(features["log_size"]), layout.cells
    distance, nearest = FrameTree(layout.position[real], layout.step[layout.frame[real]]).query(points, step)
    nearest = real[nearest]
    earlier = np.where(parent[nearest] >= 0, parent[nearest], before)
    is_enlarged = size[nearest] - size[earlier] > 0.5 * size[before]
    return np.where(is_enlarged & (distance < features["spacing"][nearest]), nearest, -1)
