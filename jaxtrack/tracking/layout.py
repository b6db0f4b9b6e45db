"""A movie's cells in a canonical order, centred and scaled in float64, and cut into tiles and patches."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxtrack.core.arrays import TILE
from jaxtrack.core.frame_tree import FrameTree, Points
from jaxtrack.core.movie import NEIGHBOUR_COUNT
from jaxtrack.core.spatial import TileTree
from jaxtrack.lineage.table import positions, steps

MAX_PATCH_TILES = 40  # A frame with more tiles is cut into compact patches, each with a map of its own.
ADJACENT_TILE_COUNT = {2: 16, 3: 24}  # By dimension.
CENTRE_WEIGHT, SIZE_POWER = 0.05, 0.5  # Of the distance between two tiles.
SAMPLED_FRAME_COUNT, SAMPLED_CELL_COUNT = (
    16,
    48,
)  # For typical distances: frames of a movie, cells of a frame.
Cells = Int[np.ndarray, " cells"]


def rank_in_runs(groups: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Each element's index within its run of equal `groups`."""
    index = np.arange(len(groups))
    return index - np.maximum.accumulate(index * (np.diff(groups, prepend=groups[:1]) != 0))


def _measure_spacing(tree: FrameTree, points: Points, frame: Cells) -> Float[np.ndarray, " points"]:
    """The side of the cube that each of the tree's `points` has to itself; 0 if it is alone."""
    distance = tree.query(points, frame, NEIGHBOUR_COUNT + 1)[0]
    count, dim = np.isfinite(distance).sum(axis=1) - 1, points.shape[1]
    ball = np.pi * (1 if dim == 2 else 4 / 3) / np.maximum(count, 1)
    return distance[np.arange(len(count)), count] * ball ** (1 / dim)


def _estimate_spacing(points: Points, frame: Cells) -> float:
    """The median spacing in a sample of the sorted frames."""
    sampled = np.isin(frame, frame[np.linspace(0, len(frame) - 1, SAMPLED_FRAME_COUNT).astype(int)])
    tree, stride = FrameTree(points[sampled], frame[sampled]), 1 + sampled.sum() // 2048
    spacing = _measure_spacing(tree, points[sampled][::stride], frame[sampled][::stride])
    if not spacing.any():  # With no two cells to space, a length that is large beside the steps.
        spacing = 20 * np.linalg.norm(np.diff(points, axis=0), axis=1)
    return float(np.median(spacing[spacing > 0])) if spacing.any() else 1.0


def _refine_adjacency(
    adjacent: Int[np.ndarray, "parents adjacent"], first_child: Cells, low: Points, high: Points, count: int
) -> np.ndarray:
    """For each node with the box from `low` to `high`, the `count` nearest children of its parent's neighbours.

    Distances are relative to the other box's size, so that many small boxes do not displace a large one. A box
    counts as at least half the size of its parent's, since a frame's last tile may hold a single cell.
    """
    parent = np.repeat(np.arange(len(adjacent)), np.diff(first_child))
    children = first_child[adjacent][..., None] + np.arange(2)
    children = np.where(
        (adjacent[..., None] >= 0) & (children < first_child[adjacent + 1][..., None]), children, -1
    )
    children = np.sort(children.reshape(len(adjacent), -1), axis=1)
    children = children[parent, -(children >= 0).sum(axis=1).max() :]
    if children.shape[1] <= count:
        return children
    centre, radius = ((low + high) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)
    offset, other = np.abs(centre[:, children] - centre[..., None]), radius[:, children]
    distance = np.linalg.norm(
        np.maximum(offset - other - radius[..., None], 0) + CENTRE_WEIGHT * offset, axis=0
    )
    extent = np.maximum.reduceat(high, first_child[:-1], axis=1) - np.minimum.reduceat(
        low, first_child[:-1], axis=1
    )
    size = np.maximum(np.linalg.norm(radius, axis=0), np.linalg.norm(extent, axis=0)[parent] / 4) + 1e-6
    score = np.where(children >= 0, distance / size[children] ** SIZE_POWER, np.inf)
    return np.take_along_axis(children, np.argpartition(score, count - 1)[:, :count], axis=1)


def _sort_into_trees(points: Points, counts: Cells) -> tuple[Cells, TileTree, Cells]:
    """Order each frame's points along a k-d tree of full tiles, one level of all trees at a time.

    Returns the order, the trees, and the first tile of each patch.
    """
    first_tile = np.append(0, np.cumsum(-(-counts // TILE)))
    tile_frame = np.repeat(np.arange(len(counts)), np.diff(first_tile))
    first_point = np.append(
        (np.cumsum(counts) - counts)[tile_frame] + TILE * rank_in_runs(tile_frame), len(points)
    )
    order, columns = np.arange(len(points)), np.ascontiguousarray(points.T)
    axis, value, count = (
        np.zeros(len(tile_frame), int),
        np.zeros(len(tile_frame)),
        ADJACENT_TILE_COUNT[len(columns)],
    )
    bounds = parents = patches = first_tile
    adjacent = np.arange(len(counts))[:, None]
    while True:
        sizes, starts = np.diff(bounds), first_point[bounds]
        low, high = (reduce.reduceat(columns, starts[:-1], axis=1) for reduce in (np.minimum, np.maximum))
        adjacent = _refine_adjacency(adjacent, np.searchsorted(bounds, parents), low, high, count)
        if sizes.max() == 1:
            adjacent = np.pad(adjacent, [(0, 0), (0, count - adjacent.shape[1])], constant_values=-1)
            return order, TileTree(first_tile, axis, value, adjacent), patches
        widest, node = np.argmax(high - low, axis=0), np.arange(len(sizes))
        offset = np.repeat(node * (2 * (high - low).max() + 1) - low[widest, node], np.diff(starts))
        level_order = np.argsort(offset + np.choose(np.repeat(widest, np.diff(starts)), columns))
        order, columns = order[level_order], columns.take(level_order, axis=1)
        middle, widest = ((bounds[:-1] + bounds[1:]) // 2)[sizes > 1], widest[sizes > 1]
        axis[middle], value[middle] = widest, columns[widest, first_point[middle]]
        patches = np.union1d(patches, middle[sizes[sizes > 1] > MAX_PATCH_TILES])
        bounds, parents = np.union1d(bounds, middle), bounds


@dataclass(frozen=True)
class Layout:
    """Where each row of one movie's table lies in the arrays of `Movie`, whatever the order of the rows.

    Attributes:
        rows: each cell's position in the table, or -1 in the padding at the end of each frame.
        position: (coordinates - `origin`) / `scale`; the padding repeats the cell before it.
        counts, step, time: by frame with cells, their number and those of `Movie`.
        patches: the first tile of each patch, followed by the tile count.
    """

    rows: Cells
    position: Float[np.ndarray, "cells dim"]
    origin: Float[np.ndarray, " dim"]
    scale: Float[np.ndarray, " dim"]
    counts: Int[np.ndarray, " frames"]
    step: Int[np.ndarray, " frames"]
    time: Float[np.ndarray, " frames"]
    patches: Int[np.ndarray, " patches+1"]
    tree: TileTree

    @classmethod
    def from_table(cls, table: pd.DataFrame, z_scale: float = 1.0) -> Self:
        """`z_scale` converts z to the unit of x and y."""
        points, (step, time) = positions(table), steps(table)
        dim, origin = points.shape[1], points.mean(axis=0)
        stretch = np.array([1.0, 1.0, z_scale])[:dim]
        points = (points - origin) * stretch
        extent = np.abs(points).max() or 1.0
        points /= extent
        rows = np.argsort(8.0 * step + points @ np.array([1.0, 0.618034, 0.414214])[:dim])
        starts = np.flatnonzero(np.diff(step[rows], prepend=-1, append=-1))
        counts, first_rows = np.diff(starts), rows[starts[:-1]]
        frame = np.repeat(np.arange(len(counts)), counts)
        spacing = _estimate_spacing(points[rows], frame)
        order, tree, patches = _sort_into_trees(points[rows] / spacing, counts)
        first_tile = tree.first_tile
        padded = np.full(first_tile[-1] * TILE, -1)
        padded[np.arange(len(rows)) + (first_tile * TILE - starts)[frame]] = rows[order]
        position = points[padded[np.maximum.accumulate(np.arange(len(padded)) * (padded >= 0))]] / spacing
        return cls(
            padded,
            position.astype(np.float32),
            origin,
            extent * spacing / stretch,
            counts,
            step[first_rows],
            time[first_rows],
            patches,
            tree,
        )

    def pad(self, cell_count: int) -> Self:
        """The layout with padding at its end, up to `cell_count` cells."""
        rows = np.pad(self.rows, (0, cell_count - len(self)), constant_values=-1)
        return replace(
            self, rows=rows, position=np.pad(self.position, [(0, cell_count - len(self)), (0, 0)], "edge")
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def dim(self) -> int:
        return self.position.shape[1]

    @property
    def starts(self) -> Int[np.ndarray, " frames+1"]:
        """The first cell of each frame, followed by the end of the last."""
        return self.tree.first_tile * TILE

    def _label_tiles(self, bounds: np.ndarray) -> Int[np.ndarray, " tiles"]:
        return np.searchsorted(bounds[:-1], np.arange(len(self) // TILE), "right") - 1

    @cached_property
    def tile_frame(self) -> Int[np.ndarray, " tiles"]:
        return self._label_tiles(self.tree.first_tile)

    @cached_property
    def tile_patch(self) -> Int[np.ndarray, " tiles"]:
        return self._label_tiles(self.patches)

    @cached_property
    def frame(self) -> Cells:
        return np.repeat(self.tile_frame, TILE)

    @cached_property
    def cells(self) -> Int[np.ndarray, " rows"]:
        """The cell of each row of the table."""
        cells, real = np.empty(self.counts.sum(), int), np.flatnonzero(self.rows >= 0)
        cells[self.rows[real]] = real
        return cells

    @property
    def source_patches(self) -> Int[np.ndarray, " patches"]:
        """The patches before the last frame."""
        return np.flatnonzero(self.patches < self.tree.first_tile[-2])

    @property
    def sources(self) -> Cells:
        """The real cells before the last frame."""
        return np.flatnonzero(self.rows[: self.starts[-2]] >= 0)

    def get_cells(self, frame: int) -> slice:
        return slice(self.starts[frame], self.starts[frame] + self.counts[frame])

    def gather_rows(self, values: np.ndarray, fill: float) -> np.ndarray:
        """Values by row of the table as values by cell, with `fill` in the padding."""
        return np.append(values, np.full((1, *values.shape[1:]), fill, values.dtype), axis=0)[self.rows]

    def measure_misfit(self, field: Points, frames: Cells) -> Float[np.ndarray, "2 frames"]:
        """For each of `frames`, the median distance in spacings from its cells, moved by `field`, to the next frame's;
        and the median spacing of the next frame."""
        counts = np.minimum(self.counts[frames], SAMPLED_CELL_COUNT)
        group = np.repeat(np.arange(len(frames)), counts)
        sample = (
            self.starts[frames][group] + rank_in_runs(group) * self.counts[frames][group] // counts[group]
        )
        targets = np.flatnonzero(np.isin(self.frame, frames + 1) & (self.rows >= 0))
        if not len(targets):
            return np.zeros((2, 0))
        tree = FrameTree(self.position[targets], self.frame[targets])
        distance, nearest = tree.query(self.position[sample] + field[sample], frames[group] + 1)
        spacing = _measure_spacing(tree, self.position[targets[nearest]], frames[group] + 1)
        median = np.cumsum(counts) - (counts + 1) // 2
        distance, spacing = (
            each[np.lexsort((each, group))][median]
            for each in (distance, np.where(spacing > 0, spacing, 1.0))
        )
        return np.stack([distance / spacing, spacing])
