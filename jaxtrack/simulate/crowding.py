"""Round cells that keep their distance."""

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree


def repulsion(
    points: Float[np.ndarray, "cells dim"], radius: Float[np.ndarray, " cells"]
) -> Float[np.ndarray, "cells dim"]:
    """The step that would undo each cell's overlaps, were each pair alone."""
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    first, second = tree.query_pairs(2 * radius.max(initial=0), output_type="ndarray").T
    offset = points[first] - points[second]
    distance = np.maximum(np.linalg.norm(offset, axis=1), 1e-9)
    step = offset.T * np.maximum(radius[first] + radius[second] - distance, 0) / (2 * distance)
    count = len(points)
    return np.stack([np.bincount(first, part, count) - np.bincount(second, part, count) for part in step], 1)
