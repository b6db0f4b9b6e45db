"""How the sample moves over a range of frames."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.spatial import KDTree

from jaxtrack.errors import InputError
from jaxtrack.lineage.families import frame_column, one_movie
from jaxtrack.lineage.numbering import parent_rows, roots
from jaxtrack.lineage.status import select_real_cells
from jaxtrack.lineage.table import numbers, positions

Points = Float[np.ndarray, "points dim"]
Maps = Mapping[int, Callable[[Points], Points]]

NEIGHBOURS = 12


def displacement_field(
    table: pd.DataFrame,
    start: float | None = None,
    stop: float | None = None,
    *,
    at: Points | None = None,
    maps: Maps | None = None,
) -> pd.DataFrame:
    """Where the material at frame `start` has gone by frame `stop`, as `x`, `y`, `dx`, `dy` (and `z`, `dz`).

    By default there is a row for each cell of frame `start` that has descendants at `stop`, and its
    displacement ends at their mean position. The range defaults to the whole movie.

    Args:
        at: Points at which to evaluate the field instead, by a local affine fit to the nearest cells.
        maps: A result's fitted maps. If given, the points are carried through them frame by frame.
        table: The tracked cells, a row for each detection.
    """
    table = select_real_cells(one_movie(table))
    frame, points = numbers(table, frame_column(table)), positions(table)
    start, stop = frame.min() if start is None else start, frame.max() if stop is None else stop
    for end in (start, stop):
        if end not in frame:
            raise InputError(
                f"frame {end:g} has no cells; the movie runs from {frame.min():g} to {frame.max():g}"
            )
    if stop <= start:
        raise InputError(f"the range must end after it starts, but it runs from frame {start:g} to {stop:g}")
    if at is not None:
        at = np.asarray(at, dtype=float)
        if at.ndim != 2 or at.shape[1] != points.shape[1]:
            raise InputError(f"`at` must have the shape (points, {points.shape[1]}), not {at.shape}")

    if maps is not None:
        origin = moved = points[frame == start] if at is None else at
        for number in sorted(number for number in maps if start <= number < stop):
            moved = np.asarray(maps[number](moved))
        shift = moved - origin
    else:
        ancestor = roots(np.where(frame > start, parent_rows(table), -1))
        followed = (frame == stop) & (frame[ancestor] == start)
        if not followed.any():
            raise InputError(f"no cell is followed from frame {start:g} to {stop:g}; choose a shorter range")
        ends = pd.DataFrame(points[followed]).groupby(ancestor[followed]).mean()
        origin = points[ends.index]
        shift = ends.to_numpy() - origin
        if at is not None:
            origin, shift = at, _interpolate(origin, shift, at)

    axes = list("xyz"[: points.shape[1]])
    field = pd.DataFrame(np.hstack([origin, shift]), columns=axes + [f"d{axis}" for axis in axes])
    units = table.attrs.get("units", {})
    field.attrs["units"] = {name: units[name[-1]] for name in field if name[-1] in units}
    return field


def _interpolate(points: Points, shift: Points, at: Points) -> Points:
    """Weighted least squares, with a little ridge for cells that lie on a line or in a plane."""
    distance, near = KDTree(points).query(at, k=range(1, min(NEIGHBOURS, len(points)) + 1))
    reach = np.maximum(distance[:, -1:], np.finfo(float).tiny)
    weight = np.exp(-2 * (distance / reach) ** 2)
    design = np.dstack([np.ones_like(distance), (points[near] - at[:, None]) / reach[..., None]])
    weighted = (design * weight[..., None]).transpose(0, 2, 1)
    ridge = np.diag([0] + [1e-4] * points.shape[1])
    return np.linalg.solve(weighted @ design + ridge, weighted @ shift[near])[:, 0]
