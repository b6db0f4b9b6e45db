"""The quality of a lineage in a biologist's terms."""

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxtrack.lineage import status
from jaxtrack.lineage.decisions import find_starts_and_ends
from jaxtrack.lineage.numbering import child_counts, parent_rows
from jaxtrack.lineage.table import get_frame_indices, movies, positions, rows_by_movie
from jaxtrack.review.geometry import estimate_radii
from jaxtrack.review.images import open_movie

STEP_PERCENTILE = 95
"""A cell can cross the edge of the field if it is within its radius and this percentile of the step lengths."""


def _is_near_field_edge(table: pd.DataFrame) -> Bool[np.ndarray, " rows"]:
    """The field is that of the images, or else the bounding box of the movie's cells."""
    points, parent, radius = positions(table), parent_rows(table), estimate_radii(table)
    steps, is_near = np.abs(points - points[parent]), status.is_at_border(table).copy()
    for rows in rows_by_movie(table):
        low, high = points[rows].min(axis=0), points[rows].max(axis=0)
        with open_movie(table.iloc[rows[:1]]) as movie:
            if movie is not None:
                extent = [
                    (size - 1) * movie.voxel_size.get(axis, 1)
                    for axis, size in zip("xyz", movie.shape[::-1], strict=False)
                ]
                low, high = np.zeros_like(low), np.array(extent[: len(low)])
        linked = rows[parent[rows] >= 0]
        reach = np.percentile(steps[linked], STEP_PERCENTILE, axis=0) if len(linked) else 0
        distance = np.minimum(points[rows] - low, high - points[rows]) - reach
        is_near[rows] |= (distance[:, :2] <= radius[rows, None]).any(axis=1) | (distance[:, 2:] <= 0).any(
            axis=1
        )
    return is_near


def count_events(table: pd.DataFrame) -> dict[str, int]:
    """Count the real cells, tracks and divisions, and the tracks that start or end inside the movie.

    A track that ends at the edge of the field "left the field", and one that ends elsewhere is "lost": the cell
    died, or the segmentation or the tracker missed it. Tracks that start are "entered the field" or "appeared".

    Args:
        table: a lineage, with `id` and `parent`.
    """
    cells = status.select_real_cells(table)
    if cells.empty:
        return {"cell detections": 0}
    children, movie = child_counts(parent_rows(cells)), movies(cells)
    (is_start, is_end), is_near_edge = find_starts_and_ends(cells), _is_near_field_edge(cells)
    counts = {"movies": movie.max() + 1} if movie.any() else {}
    counts |= {
        "cell detections": len(cells),
        "frames": pd.Series(get_frame_indices(cells)).groupby(movie).nunique().sum(),
        "tracks": (children != 1).sum(),
        "divisions": (children > 1).sum(),
        "entered the field": (is_start & is_near_edge).sum(),
        "left the field": (is_end & is_near_edge).sum(),
        "appeared inside the field": (is_start & ~is_near_edge).sum(),
        "lost inside the field": (is_end & ~is_near_edge).sum(),
    }
    return {name: int(count) for name, count in counts.items()}


def describe_quality(table: pd.DataFrame) -> list[str]:
    """Sentences on the expected number of wrong links, and on what was repaired."""
    sentences, is_real = [], status.is_real_cell(table)
    is_decided = is_real & (get_frame_indices(table) > 0)
    if "probability" in table and table["probability"].dtype.kind == "f" and is_decided.any():
        expected, count = (1 - table["probability"][is_decided]).sum(), is_decided.sum()
        amount = f"about {expected:,.0f}" if expected >= 1 else "fewer than 1"
        sentences.append(
            f"By the tracker's own estimate, {amount} of {count:,} cells ({expected / count:.2%}) "
            "may be linked to the wrong earlier cell."
        )
    names = {
        status.MERGED: "masks that hold several cells",
        status.FRAGMENT: "fragments joined to their cell",
        status.FALSE: "false detections left out",
    }
    counts = {name: status.has_status(table, kind).sum() for kind, name in names.items()}
    if repairs := [f"{name}: {count:,}" for name, count in counts.items() if count]:
        sentences.append(
            f"Segmentation errors were repaired ({'; '.join(repairs)}). Counts and figures describe real cells only."
        )
    elif "status_probability" in table:
        sentences.append("No mask needed repair.")
    return sentences
