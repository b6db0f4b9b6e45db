"""Nearest-neighbour queries on the host among the points of one frame, for all frames at once."""

import numpy as np
from jaxtyping import Float, Int
from pykdtree.kdtree import KDTree

Points = Float[np.ndarray, "points dim"]
Frames = Int[np.ndarray, " points"]


class FrameTree:
    """One k-d tree over the points of many frames, which lie too far apart in it to be neighbours."""

    def __init__(self, points: Points, frame: Frames) -> None:
        self.radius = 1e4 * (1 + float(np.abs(points).max(initial=0)))
        self.tree = KDTree(self._append_frame(points, frame), leafsize=16) if len(points) else None

    def _append_frame(self, points: Points, frame: Frames) -> np.ndarray:
        return np.concatenate([points, frame[:, None] * 2 * self.radius], axis=1, dtype=float)

    def query(self, points: Points, frame: Frames, count: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The distances and indices of each point's nearest in its `frame`; inf and -1 if there are too few.

        With a `count` of 1 they are vectors.
        """
        if self.tree is None or not len(points):
            shape = (len(points), count)[: 1 + (count > 1)]
            return np.full(shape, np.inf), np.full(shape, -1)
        distance, index = self.tree.query(
            self._append_frame(points, frame), count, distance_upper_bound=self.radius
        )
        return distance, np.where(np.isinf(distance), -1, index.astype(np.intp))
