"""One movie as padded arrays: what stays constant while it is tracked."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxtrack.core.arrays import TILE, gather_rows, segment_sum
from jaxtrack.core.spatial import TileTree

MEASUREMENTS = (
    "area",
    "volume",
    "length",
    "width",
    "angle",
    "corrected_intensity",
    "std_intensity",
    "division_penalty",
)
MAX_RADIANS = 6.293  # Angles are in degrees if any exceeds a full turn.
NEIGHBOUR_COUNT = 6
SIGN_COUNT = 4  # The signs of mitosis that the images give.
FREE = -2  # The parent of a cell that no pin or annotation constrains.
UNLIMITED = 127  # A number of successors that no hypothesis exceeds.


class Constraints(NamedTuple):
    """What pins and options require of each cell.

    Attributes:
        parent: the forced parent, -1 for none, or FREE.
        children: the forced successors, then -1.
        min_successors, max_successors: bounds on the number of links that leave the cell.
        needs_parent: whether a link must enter the cell.
        banned: the cells that must not be its parent, then -1.
    """

    parent: Int[Array, " cells"]
    children: Int[Array, "2 cells"]
    min_successors: Int[Array, " cells"]
    max_successors: Int[Array, " cells"]
    needs_parent: Bool[Array, " cells"]
    banned: Int[Array, "bans cells"]


class Overlaps(NamedTuple):
    """How the masks of successive frames cover each other.

    Attributes:
        predecessors, shares: the earlier cells that cover each mask (-1 for none), and the share each covers.
        successors: the later cells of which each cell covers the largest shares, then -1.
    """

    predecessors: Int[Array, "3 cells"]
    shares: Float[Array, "3 cells"]
    successors: Int[Array, "2 cells"]


class Movie(NamedTuple):
    """Cells in order of frame and, within a frame, along a k-d tree. Each frame is padded to whole tiles.

    Attributes:
        rows: each cell's position in the user's table, or -1 in the padding.
        position: (coordinates - `origin`) / `scale`, so that the typical spacing of cells is 1.
        measurements: the table's columns named in MEASUREMENTS, NaN where absent.
        frame: each tile's frame, counting only frames that have cells.
        patch: each tile's patch: a compact part of a frame that has its own map.
        step, time: by frame, its number with empty frames counted, and its time in typical intervals.
        max_gap: the most consecutive frames that a link may skip.
        neighbours: each cell's nearest cells in its frame, then -1.
    """

    rows: Int[Array, " cells"]
    position: Float[Array, "cells dim"]
    origin: Float[Array, " dim"]
    scale: Float[Array, " dim"]
    measurements: Float[Array, "measurements cells"]
    frame: Int[Array, " tiles"]
    patch: Int[Array, " tiles"]
    frame_count: Int[Array, ""]
    step: Int[Array, " tiles"]
    time: Float[Array, " tiles"]
    max_gap: Int[Array, ""]
    tree: TileTree
    neighbours: Int[Array, "neighbours cells"]
    overlaps: Overlaps | None
    constraints: Constraints

    @property
    def is_real(self) -> Bool[Array, " cells"]:
        return self.rows >= 0

    @property
    def is_source(self) -> Bool[Array, " cells"]:
        """The real cells before the last frame."""
        return self.is_real & jnp.repeat(self.frame < self.frame_count - 1, TILE)

    @property
    def interval(self) -> Float[Array, " cells"]:
        """The time from each cell to the next frame; 1 in the last frame."""
        elapsed = gather_rows(self.time, self.frame + 1) - gather_rows(self.time, self.frame)
        return jnp.repeat(jnp.where(self.frame < self.frame_count - 1, elapsed, 1.0), TILE)

    def get_frame(self, cells: Int[Array, "..."]) -> Int[Array, "..."]:
        return gather_rows(self.frame, cells // TILE)

    def broadcast_frames(self, values: Float[Array, " tiles"]) -> Float[Array, " cells"]:
        """A value for each frame as a value for each cell."""
        return jnp.repeat(gather_rows(values, self.frame), TILE)

    def sum_by(self, group: Int[Array, " tiles"], values: Float[Array, " cells"]) -> Float[Array, " tiles"]:
        """The sum of `values` over the real cells of each group, which is `frame` or `patch`."""
        by_tile = jnp.where(self.is_real, values, 0.0).reshape(-1, TILE).sum(axis=1)
        return segment_sum(by_tile, group, len(group))

    def average_by(
        self,
        group: Int[Array, " tiles"],
        values: Float[Array, " cells"],
        weights: Float[Array, " cells"] | float = 1.0,
        prior_count: Float[ArrayLike, ""] = 1e-6,
    ) -> Float[Array, " cells"]:
        """The weighted mean of each cell's group, shrunk towards the movie's by `prior_count` observations."""
        sums, counts = self.sum_by(group, weights * values), self.sum_by(group, jnp.asarray(weights))
        means = (sums + prior_count * sums.sum() / (counts.sum() + 1e-9)) / (counts + prior_count)
        return jnp.repeat(gather_rows(means, group), TILE)
