"""Nearest-neighbour search on the device, over k-d trees whose leaves are tiles of cells."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxtrack.core.arrays import (
    TILE,
    find_smallest,
    gather_rows,
    materialize_array,
    select_rows,
    squared_norm,
)

SCANNED_TILE_COUNT = {2: 4, 3: 6}  # By dimension: the tiles whose cells one query examines.


class TileTree(NamedTuple):
    """A balanced k-d tree for each frame. The node over tiles [low, high) is stored at (low + high) // 2.

    Attributes:
        first_tile: the first tile of each frame, followed by the tile count.
        split_axis, split_value: the plane of each node.
        adjacent: the tiles of its frame that are nearest to each tile, itself included; -1 if too few.
    """

    first_tile: Int[Array, " tiles+1"]
    split_axis: Int[Array, " tiles"]
    split_value: Float[Array, " tiles"]
    adjacent: Int[Array, "tiles adjacent"]


class SpatialIndex(NamedTuple):
    """A tree with the coordinates of each tile's cells (infinite in the padding) and their bounding box."""

    tree: TileTree
    points: Float[Array, "dim tiles tile"]
    low: Float[Array, "dim tiles"]
    high: Float[Array, "dim tiles"]


def build_spatial_index(
    tree: TileTree, position: Float[Array, "cells dim"], is_real: Bool[Array, " cells"]
) -> SpatialIndex:
    points = jax.lax.stop_gradient(position).T.reshape(position.shape[1], -1, TILE)
    is_real = is_real.reshape(-1, TILE)
    padded = jnp.where(is_real, points, jnp.inf)
    return SpatialIndex(tree, padded, padded.min(axis=2), jnp.where(is_real, points, -jnp.inf).max(axis=2))


def _find_leaf(tree: TileTree, points: Float[Array, "dim queries"], frame: Array) -> Int[Array, " queries"]:
    def descend(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) // 2
        coordinate = select_rows(points, gather_rows(tree.split_axis, middle)[None])[0]
        is_right = (coordinate >= gather_rows(tree.split_value, middle)) | (middle == low)
        return jnp.where(is_right, middle, low), jnp.where(is_right, high, middle)

    root = gather_rows(tree.first_tile, frame), gather_rows(tree.first_tile, frame + 1)
    return jax.lax.while_loop(lambda bounds: jnp.any(bounds[1] - bounds[0] > 1), descend, root)[0]


class Neighbourhood(NamedTuple):
    """The tiles nearest to each query, and the squared distance to each of their cells; infinite in the padding."""

    tiles: Int[Array, "tiles queries"]
    squared_distance: Float[Array, "tiles queries tile"]

    @property
    def cells(self) -> Int[Array, "tiles queries tile"]:
        return self.tiles[..., None] * TILE + jnp.arange(TILE, dtype=self.tiles.dtype)

    def gather(self, values: Float[Array, " cells"]) -> Float[Array, "tiles queries tile"]:
        """`values[self.cells]`, gathered a tile at a time."""
        return gather_rows(values.reshape(-1, TILE), self.tiles)

    def select(
        self, scores: Float[Array, "tiles queries tile"], count: int
    ) -> tuple[Array, Float[Array, "count queries"]]:
        """The `count` cells of smallest finite score, then -1; and their scores."""
        rows = materialize_array(scores).mT.reshape(-1, scores.shape[1])
        index = find_smallest(rows, count)
        cells = select_rows(self.tiles, index // TILE) * TILE + index % TILE
        return jnp.where(index >= 0, cells, -1), jnp.where(index >= 0, select_rows(rows, index), jnp.inf)


def find_neighbourhood(
    index: SpatialIndex,
    points: Float[Array, "dim queries"],
    frame: Int[Array, " queries"],
    is_coarse: bool = False,
) -> Neighbourhood:
    """The cells of `frame` around each point. They include its nearest, unless the density varies abruptly.

    A coarse search scans half as many tiles, and finds only the nearest two or three reliably.
    """
    points = jax.lax.stop_gradient(points)
    adjacent = gather_rows(index.tree.adjacent, _find_leaf(index.tree, points, frame)).T
    outside = [
        jnp.maximum(jnp.maximum(gather_rows(low, adjacent) - point, point - gather_rows(high, adjacent)), 0)
        for low, high, point in zip(index.low, index.high, points, strict=True)
    ]
    box_distance = jnp.where(adjacent >= 0, sum(each * each for each in outside), jnp.inf)
    nearest = find_smallest(box_distance, SCANNED_TILE_COUNT[len(points)] // (1 + is_coarse))
    tiles = select_rows(adjacent, nearest)
    offset = jnp.take(index.points, tiles, axis=1, mode="clip") - points[:, None, :, None]
    distance = jnp.where(nearest[..., None] >= 0, squared_norm(offset), jnp.inf)
    return Neighbourhood(tiles, distance)
