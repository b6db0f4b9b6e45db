"""One movie's detections as arrays, with the motion that a first tracking found."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxtrack.core.frame_tree import FrameTree
from jaxtrack.lineage.numbering import child_counts
from jaxtrack.lineage.table import positions, read_column, steps

Indices = Int[np.ndarray, " count"]
Values = Float[np.ndarray, " count"]
Points = Float[np.ndarray, "count dim"]
Covariances = Float[np.ndarray, "count dim dim"]

RADIUS_RANGE = (0.04, 1.5)
"""Bounds of a typical radius, in nearest-neighbour distances. A table's sizes may be in other units."""
DEFAULT_RADIUS = 0.35
"""A typical radius in nearest-neighbour distances, if the table has no sizes."""
MIN_FLATNESS = 1.4
FLOW_NEIGHBOUR_COUNT = 7
MIN_MOTILITY = 0.03


@dataclass(frozen=True)
class Detections:
    """Detections in order of time. Lengths are in typical cell radii, relative to `origin`."""

    rows: Indices  # each detection's row in the table
    frame: Indices  # counts the frames that have detections, from 0
    position: Points
    size: Values  # relative to the median; 1 if unknown
    aspect: Values  # length over width; 1 if unknown
    axis: Points  # the unit vector of the long axis
    parent: Indices  # by the first tracking; -1 for none
    has_size: bool
    origin: Float[np.ndarray, " dim"]
    unit: Float[np.ndarray, " dim"]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def dim(self) -> int:
        return self.position.shape[1]

    @cached_property
    def frame_starts(self) -> Indices:
        """The index of each frame's first detection, and the number of detections."""
        return np.searchsorted(self.frame, np.arange(self.frame[-1] + 2))

    @cached_property
    def tree(self) -> FrameTree:
        return FrameTree(self.position, self.frame)

    @cached_property
    def variances(self) -> Float[np.ndarray, "2 count"]:
        """The variance of the pixels along the long axis and across it, as of a uniform ellipsoid."""
        across = (self.size / self.aspect) ** (2 / self.dim) / (self.dim + 2)
        return np.stack([across * self.aspect**2, across])

    @cached_property
    def covariance(self) -> Covariances:
        along, across = self.variances[:, :, None, None]
        return across * np.eye(self.dim) + (along - across) * self.axis[:, :, None] * self.axis[:, None]

    @cached_property
    def child_count(self) -> Indices:
        return child_counts(self.parent)

    @cached_property
    def has_adjacent_parent(self) -> Bool[np.ndarray, " count"]:
        return (self.parent >= 0) & (self.frame - self.frame[self.parent] == 1)

    @cached_property
    def moves(self) -> Indices:
        """The detections that are the only child of a detection in the previous frame."""
        return np.flatnonzero(self.has_adjacent_parent & (self.child_count[self.parent] == 1))

    @cached_property
    def flow(self) -> Points:
        """The step by which each detection is expected to have come, from its neighbours' steps."""
        moves = self.moves
        if not len(moves):
            return np.zeros_like(self.position)
        step = self.position[moves] - self.position[self.parent[moves]]
        by_frame = pd.DataFrame(step).groupby(self.frame[moves])
        drift = by_frame.median().where(by_frame.count() >= 5)
        drift = drift.reindex(range(self.frame[-1] + 1)).fillna(0).to_numpy()[self.frame]
        step = step - drift[moves]
        tree = FrameTree(self.position[moves], self.frame[moves])
        neighbours = tree.query(self.position, self.frame, FLOW_NEIGHBOUR_COUNT)[1]
        neighbours[moves, 0] = -1  # A detection is its own nearest neighbour.
        values = np.sort(np.vstack([step, np.zeros(self.dim)])[neighbours], axis=1)
        local = values[:, 1:-1].mean(axis=1)
        # Cells that move independently get a slope near 0, and a tissue one near 1 or above.
        weight = 1 / (np.linalg.norm(step, axis=1) + np.median(np.linalg.norm(step, axis=1)) + 1e-9)
        slope = weight @ (step * local[moves]).sum(1) / (weight @ (local[moves] ** 2).sum(1) + 1e-12)
        return drift + np.clip(slope, 0, 1.2) * local

    @cached_property
    def velocity(self) -> Points:
        """Each detection's step from its parent, less the flow; 0 unless it is in `moves`."""
        velocity, moves = np.zeros_like(self.position), self.moves
        velocity[moves] = self.position[moves] - self.position[self.parent[moves]] - self.flow[moves]
        return velocity

    @cached_property
    def motility(self) -> float:
        """The median length of `velocity`."""
        speed = np.linalg.norm(self.velocity[self.moves], axis=1)
        return max(float(np.median(speed)), MIN_MOTILITY) if len(speed) else 1.0

    @cached_property
    def nearest_distance(self) -> Values:
        return _get_nearest_distance(self.tree, self.position, self.frame)


def _get_nearest_distance(tree: FrameTree, points: Points, frame: Indices) -> Values:
    return tree.query(points, frame, 2)[0][:, 1]


def get_size_column(table: pd.DataFrame, dim: int) -> str:
    """The name of the column that holds the cells' size."""
    preferred, other = ("area", "volume") if dim == 2 else ("volume", "area")
    return other if other in table and preferred not in table else preferred


def create_detections(table: pd.DataFrame, parent: Indices, has_masks: bool) -> Detections:
    """The detections of a table of one movie. `parent` holds row indices."""
    points, step = positions(table), steps(table)[0]
    rows = np.lexsort((*points.T, step))
    frame, dim = pd.factorize(step[rows])[0], points.shape[1]
    origin = points.mean(axis=0)
    points = points[rows] - origin

    size, length, breadth, width, angle, elevation = (
        read_column(table, name)[rows]
        for name in (get_size_column(table, dim), "length", "breadth", "width", "angle", "elevation")
    )
    # Flat cells, as in a stack whose slice spacing is unknown, are made round by stretching z.
    stretch, is_known = np.ones(dim), (breadth > 0) & (width > 0)
    if (
        dim == 3
        and is_known.any()
        and (flatness := np.median(breadth[is_known] / width[is_known])) > MIN_FLATNESS
    ):
        stretch[2], width, elevation = flatness, breadth, 0 * elevation
        points, size = points * stretch, size * flatness
    has_size = bool((size > 0).any())
    median_size = np.median(size[size > 0]) if has_size else 1.0
    unit = (median_size / (np.pi if dim == 2 else 4 / 3 * np.pi)) ** (1 / dim)
    if not has_masks:
        scale = np.abs(points).max() or 1.0
        distance = scale * _get_nearest_distance(FrameTree(points / scale, frame), points / scale, frame)
        distance = distance[np.isfinite(distance) & (distance > 0)]
        spacing = np.median(distance) if len(distance) else scale
        unit = spacing * (np.clip(unit / spacing, *RADIUS_RANGE) if has_size else DEFAULT_RADIUS)

    has_shape = (length >= width) & (width > 0) & np.isfinite(angle)
    aspect = np.divide(length, width, out=np.ones(len(rows)), where=has_shape).clip(max=50)
    angle, elevation = np.nan_to_num(angle), np.nan_to_num(elevation) * (dim == 3)
    axis = [np.cos(angle) * np.cos(elevation), np.sin(angle) * np.cos(elevation), np.sin(elevation)]
    index = np.append(np.argsort(rows), -1)
    return Detections(
        rows=rows,
        frame=frame,
        position=points / unit,
        size=np.where(size > 0, size / median_size, 1.0).clip(1e-4, 1e4),
        aspect=aspect,
        axis=np.stack(axis[:dim], axis=1),
        parent=index[parent[rows]],
        has_size=has_size,
        origin=origin,
        unit=unit / stretch,
    )
