"""Rows and masks for the frames in which a tracked cell was missed."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from jaxtrack.lineage.numbering import parent_rows
from jaxtrack.lineage.table import read_column, rows_by_movie, steps
from jaxtrack.repair.detections import Indices, create_detections
from jaxtrack.repair.masks import FrameEdit, Insertion, MaskEdit
from jaxtrack.repair.proposals import get_ranks
from jaxtrack.repair.rows import add_labels, get_pixel_size, measure_rows, open_masks, replace_values


def _interpolate_rows(
    cells: pd.DataFrame, before: Indices, after: Indices, fraction: np.ndarray
) -> pd.DataFrame:
    """Copies of the rows `after` with interpolated time, position and size, and without a measured signal."""
    rows = cells.iloc[after].reset_index(drop=True)
    columns = {}
    for name in {"frame", "t", "x", "y", "z", "area", "volume", "length", "width"} & set(cells):
        values = read_column(cells, name)
        if np.isfinite(values).any():
            columns[name] = (1 - fraction) * values[before] + fraction * values[after]
    if "frame" in columns:
        columns["frame"] = columns["frame"].round().astype(np.int64)
    for name in map(str, cells.columns.difference(list(columns))):
        if name.startswith("overlap_"):
            columns[name] = np.full(len(rows), -1 if "_id_" in name else 0)
        elif name.startswith("true_") or "intensity" in name:
            columns[name] = np.full(len(rows), np.nan)
    return replace_values(rows, np.arange(len(rows)), columns).assign(source_id=-1, interpolated=True)


def _create_edits(added: pd.DataFrame, cells: pd.DataFrame, movie: Any) -> dict[int, FrameEdit]:
    """Edits that draw each row of `added` as the ellipsoid with its size and shape, among the movie's `cells`."""
    rows, pixel_size = pd.concat([added, cells]), get_pixel_size(movie)
    detections = create_detections(rows, np.full(len(rows), -1), has_masks=True)
    indices, scale = np.argsort(detections.rows)[: len(added)], detections.unit / pixel_size
    means = detections.position[indices] * scale + detections.origin / pixel_size
    covariances = detections.covariance[indices] * np.outer(scale, scale)
    insertions = defaultdict(list)
    for frame, *insertion in zip(added["frame"], added["label"], means, covariances, strict=True):
        insertions[frame].append(Insertion(*insertion))
    return {frame: FrameEdit(insertions=each) for frame, each in insertions.items()}


def interpolate_gaps(cells: pd.DataFrame) -> pd.DataFrame:
    """A tracked table with a row, and a mask if it has masks, for each frame that a link passes over.

    These rows have `interpolated` true and `source_id` -1. A cell gets none where other masks cover its position.
    """
    cells = cells.assign(interpolated=False)
    parent, ids = parent_rows(cells), cells["id"].to_numpy()
    movies, parts, first_id = rows_by_movie(cells), [], ids.max(initial=0) + 1
    edits: dict[Any, Any] = {}
    step = np.zeros(len(cells), int)
    for rows in movies if len(cells) else []:
        step[rows] = steps(cells.iloc[rows])[0]
        linked = rows[parent[rows] >= 0]
        after = np.repeat(linked, step[linked] - step[parent[linked]] - 1)
        if not len(after):
            continue
        fraction = (get_ranks(after, after) + 1) / (step[after] - step[parent[after]])
        added = _interpolate_rows(cells, parent[after], after, fraction)
        added = added.assign(id=first_id + np.arange(len(added)))
        first_id += len(added)
        is_kept = np.ones(len(added), bool)
        with open_masks(cells.iloc[rows], len(movies) == 1) as movie:
            if movie is not None:
                added = add_labels(added, is_kept, cells.iloc[rows])
                frame_edits = _create_edits(added, cells.iloc[rows], movie)
                added, is_kept = measure_rows(added, is_kept, movie, frame_edits, with_overlaps=False)
                edits |= {(movie.name, frame): edit for frame, edit in frame_edits.items()}
            elif "masks" in cells.attrs:
                continue  # The writers of masks need every row's label in the images.
        parts.append(added[is_kept].set_axis(after[is_kept]))
    if not parts:
        return cells
    added = pd.concat(parts)
    after, added_ids = added.index.to_numpy(), added["id"].to_numpy()
    added["parent"] = np.where(added.index.duplicated(), np.roll(added_ids, 1), added["parent"])
    is_last = ~added.index.duplicated(keep="last")
    completed = pd.concat([replace_values(cells, after[is_last], {"parent": added_ids[is_last]}), added])
    # An interpolated row precedes the row that ends its gap.
    order = np.argsort(np.append(2 * np.arange(len(cells)) + 1, 2 * after), kind="stable")
    completed = completed.iloc[order].reset_index(drop=True)
    completed.attrs = cells.attrs | (
        {"masks": cells.attrs["masks"].with_run_edit(MaskEdit(edits))} if edits else {}
    )
    return completed
