"""Shapes and overlaps of cells that a file gives as polygons."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
import shapely
from jaxtyping import Float

from jaxtrack.errors import InputError

OVERLAP_COUNT = 3
MAX_VERTEX_COUNT = 10_000  # of one polygon
MAX_PAIRS_PER_CELL = 100  # on average: the polygons of the frame before whose bounding boxes meet its own
_QUERY_SIZE = 256

Polygon = Float[np.ndarray, "vertices 2"]


@dataclass(frozen=True, eq=False, repr=False)
class Outlines:
    """Polygons relative to their cells' positions, kept in `attrs["outlines"]` to be written again."""

    keys: pd.MultiIndex  # id, x and y, so that an outline is not given to a row that was changed
    polygons: Sequence[Polygon]

    def __deepcopy__(self, memo: dict) -> "Outlines":
        return self  # pandas copies `attrs` at every operation.

    def select(self, table: pd.DataFrame) -> list[Polygon | None]:
        """The outline of each row of `table`."""
        indices = self.keys.get_indexer(pd.MultiIndex.from_frame(table[["id", "x", "y"]]))
        return [self.polygons[index] if index >= 0 else None for index in indices]


def measure_shapes(polygons: Sequence[Polygon]) -> dict[str, np.ndarray]:
    """The area of each polygon, and the axes and angle of the ellipse with its second moments."""
    counts = np.array([len(polygon) for polygon in polygons])
    starts = np.cumsum(counts) - counts
    following = np.arange(counts.sum()) + 1
    following[starts + counts - 1] = starts
    x, y = np.concatenate(polygons).T
    next_x, next_y = x[following], y[following]
    cross = x * next_y - next_x * y
    area = np.add.reduceat(cross, starts) / 2

    def average(integrand: np.ndarray) -> np.ndarray:
        """Green's theorem: the mean over the polygon of the monomial with this integrand along each edge."""
        return np.add.reduceat(integrand * cross, starts) / np.where(area == 0, np.nan, area)

    mean_x, mean_y = average((x + next_x) / 6), average((y + next_y) / 6)
    xx = average((x**2 + x * next_x + next_x**2) / 12) - mean_x**2
    yy = average((y**2 + y * next_y + next_y**2) / 12) - mean_y**2
    xy = average((x * next_y + 2 * x * y + 2 * next_x * next_y + next_x * y) / 24) - mean_x * mean_y
    centre, radius = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    return {
        "area": np.abs(area),
        "length": 4 * np.sqrt((centre + radius).clip(min=0)),
        "width": 4 * np.sqrt((centre - radius).clip(min=0)),
        "angle": np.arctan2(2 * xy, xx - yy) / 2,
    }


def _find_pairs(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The indices into `later` and `earlier` of the geometries whose bounding boxes meet."""
    tree, pairs = shapely.STRtree(earlier), []
    for start in range(0, len(later), _QUERY_SIZE):
        chunk = later[start : start + _QUERY_SIZE]
        pairs.append(tree.query(chunk) + np.array([[start], [0]]))
        if pairs[-1].shape[1] > MAX_PAIRS_PER_CELL * _QUERY_SIZE:
            raise InputError(f"the outlines overlap more than the limit of {MAX_PAIRS_PER_CELL} others each")
    return np.concatenate(pairs, axis=1)


def measure_overlaps(
    polygons: Sequence[Polygon], origins: Float[np.ndarray, "cells 2"], frame: np.ndarray, ids: np.ndarray
) -> dict[str, np.ndarray]:
    """The `ids` of the polygons of the frame before that cover most of each, and the share that each covers."""
    owner = np.repeat(np.arange(len(polygons)), [len(polygon) for polygon in polygons])
    rings = shapely.linearrings(np.concatenate(polygons) + origins[owner], indices=owner)
    shapes = shapely.make_valid(shapely.polygons(rings), method="structure", keep_collapsed=False)
    rows = [group for _, group in sorted(pd.Series(frame).groupby(frame).indices.items())]
    pairs = [np.empty((2, 0), dtype=np.int64)]
    for earlier, later in pairwise(rows):
        found = _find_pairs(shapes[earlier], shapes[later])
        pairs.append(np.stack([later[found[0]], earlier[found[1]]]))
    cell, other = np.concatenate(pairs, axis=1)
    share = shapely.area(shapely.intersection(shapes[cell], shapes[other])) / shapely.area(shapes[cell])
    order = np.lexsort((-share, cell))
    cell, other, share = cell[order], other[order], share[order]
    rank = np.arange(len(cell)) - np.searchsorted(cell, cell)
    is_kept = (rank < OVERLAP_COUNT) & (share > 0)
    other_ids, shares = np.full((OVERLAP_COUNT, len(ids)), -1), np.zeros((OVERLAP_COUNT, len(ids)))
    other_ids[rank[is_kept], cell[is_kept]] = ids[other[is_kept]]
    shares[rank[is_kept], cell[is_kept]] = share[is_kept]
    return {f"overlap_id_{index + 1}": row for index, row in enumerate(other_ids)} | {
        f"overlap_{index + 1}": row for index, row in enumerate(shares)
    }
