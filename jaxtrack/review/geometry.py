"""Where to draw a lineage's cells: their radii in the movie, and their heights in the tree."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.spatial import KDTree

from jaxtrack.lineage.families import Family, family
from jaxtrack.lineage.status import is_real_cell
from jaxtrack.lineage.table import get_frame_indices, movies, positions

RADIUS_PER_SPACING = 0.3
"""The radius of a cell without a size, relative to the median distance between nearest neighbours."""


def estimate_radii(table: pd.DataFrame) -> Float[np.ndarray, " rows"]:
    """Half of each cell's length, or the radius of its area or volume, or else a fraction of the cells' spacing."""
    size = (
        table.reindex(columns=["length", "area", "volume"])
        .apply(pd.to_numeric, errors="coerce")
        .astype(float)
    )
    size = size.where((size > 0) & np.isfinite(size))
    radius = (size["length"] / 2).fillna(np.sqrt(size["area"] / np.pi)).fillna(np.cbrt(size["volume"] / 4.19))
    if radius.notna().any():
        return radius.fillna(radius.median()).to_numpy()
    points = positions(table)
    frames = list(table.groupby([movies(table), get_frame_indices(table)]).indices.values())
    sample = frames[:: len(frames) // 8 + 1]
    spacing = np.concatenate([KDTree(points[rows]).query(points[rows], k=[2])[0][:, 0] for rows in sample])
    spacing = spacing[np.isfinite(spacing) & (spacing > 0)]
    typical = np.median(spacing) if len(spacing) else np.ptp(points, axis=0).max() / 10 or 1.0
    return np.full(len(table), RADIUS_PER_SPACING * typical)


def compute_track_heights(tracks: Family) -> Float[np.ndarray, " tracks"]:
    """A tree layout: leaves are one apart, lineages two apart, and a mother is midway between her daughters."""
    mothers, leaf_counts = tracks.mother.tolist(), (~tracks.divides).astype(int).tolist()
    for track in reversed(range(len(mothers))):  # Mothers precede their daughters.
        if mothers[track] >= 0:
            leaf_counts[mothers[track]] += leaf_counts[track]
    next_height, heights = (
        [0] * (len(mothers) + 1),
        np.zeros(len(mothers)),
    )  # The last entry serves the founders.
    for track, mother in enumerate(mothers):
        heights[track] = next_height[track] = next_height[mother]
        next_height[mother] += leaf_counts[track] + (mother < 0)
    daughter_heights: dict[int, list[float]] = {}
    for track in reversed(range(len(mothers))):
        if track in daughter_heights:
            heights[track] = np.mean(daughter_heights.pop(track))
        daughter_heights.setdefault(mothers[track], []).append(heights[track])
    return heights


def compute_row_heights(table: pd.DataFrame) -> Float[np.ndarray, " rows"]:
    """Each row's height in the tree of real cells; NaN for false detections and fragments."""
    heights, is_real = np.full(len(table), np.nan), is_real_cell(table)
    if is_real.any():
        tracks = family(table[is_real])
        heights[is_real] = compute_track_heights(tracks)[tracks.member]
    return heights
