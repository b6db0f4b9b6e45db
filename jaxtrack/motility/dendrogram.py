"""Centroid linkage of points, and where to cut it."""

import heapq

import fastcluster
import numpy as np
from jaxtyping import Float, Int

from jaxtrack.errors import InputError

Points = Float[np.ndarray, "points measures"]
SampleSizes = Float[np.ndarray, " points"]
Linkage = Float[np.ndarray, "points-1 4"]

MAX_LEAVES = 10_000  # linkage takes quadratic time: about a second for these
SEPARATION = 1.8
MIN_RELATIVE_SAMPLE_SIZE = 0.25  # of that of `min_size` average points; a few noisy short tracks are no class
RESOLUTION = 0.005  # no branch counts as tighter than this, so that rounding noise is never a class


def link(points: Points) -> tuple[Int[np.ndarray, " leaves"], Linkage]:
    """The points that are the dendrogram's leaves, and its linkage matrix in SciPy's form.

    Beyond `MAX_LEAVES`, the leaves are an even sample of the sorted points, whatever their order.
    """
    leaves = np.arange(len(points))
    if len(points) > MAX_LEAVES:
        ranks = np.linspace(0, len(points) - 1, MAX_LEAVES).round().astype(int)
        leaves = np.lexsort(points.T[::-1])[ranks]
    if len(leaves) < 2:
        return leaves, np.empty((0, 4))
    return leaves, fastcluster.linkage_vector(np.ascontiguousarray(points[leaves]), method="centroid")


def cut(
    points: Points, linkage: Linkage, clusters: int | None, min_size: int, sample_sizes: SampleSizes
) -> list[Int[np.ndarray, " _"]]:
    """The leaves of each cluster. Outliers, that is branches smaller than `min_size`, are in none.

    From the root down, merges are undone latest first, until there are `clusters` branches. Without
    that number, a merge is undone only if its two branches stand apart. A point's sampling variance is
    inversely proportional to its entry in `sample_sizes`.
    """
    count = len(points)
    children = linkage[:, :2].astype(int).tolist()
    size = [1] * count + linkage[:, 3].astype(int).tolist()
    start = [0] * len(size)  # of each branch, among the leaves from left to right
    for node in range(len(size) - 1, count - 1, -1):
        left, right = children[node - count]
        start[left], start[right] = start[node], start[node] + size[left]
    ordered = np.argsort(start[:count])
    min_sample_size = MIN_RELATIVE_SAMPLE_SIZE * min_size * sample_sizes.mean() * (min_size > 1)

    def members(node: int) -> np.ndarray:
        return ordered[start[node] : start[node] + size[node]]

    def fork(node: int) -> int | None:
        """The first merge at or below `node` of two branches that are both large enough."""
        while node >= count and linkage[node - count, 2] > 1e-12:  # equal tracks are never parted
            small, large = sorted(children[node - count], key=size.__getitem__)
            if size[small] >= min_size and sample_sizes[members(small)].sum() >= min_sample_size:
                return node
            node = large
        return None

    def is_separated(merge: int) -> bool:
        one, other = (members(child) for child in children[merge - count])
        return _apart(points[one], points[other], sample_sizes[one], sample_sizes[other])

    whole: list[int] = []
    forks: list[tuple[int, int]] = []

    def add(node: int) -> None:
        merge = fork(node)
        if merge is None or not (clusters or is_separated(merge)):
            whole.append(node)
        else:
            heapq.heappush(forks, (-merge, node))

    add(len(size) - 1)
    while forks and len(whole) + len(forks) != clusters:
        for child in children[-heapq.heappop(forks)[0] - count]:
            add(child)
    if clusters and len(whole) + len(forks) < clusters:
        if min_size <= 1:
            raise InputError(f"too few tracks differ in their measures to make {clusters:,} clusters")
        return cut(points, linkage, clusters, min_size // 2, sample_sizes)
    return [members(node) for node in whole + [node for _, node in forks]]


def _apart(one: Points, other: Points, sizes: SampleSizes, other_sizes: SampleSizes) -> bool:
    """Whether two branches are two populations, and not the halves of one.

    Along the line between their centroids, compare that distance with the sum of their standard
    deviations. The halves of a normal distribution give 1.3, and those of a uniform one 1.73. Small
    branches must stand further apart, since their spread is often small by chance, and so must very
    unequal ones, or the tail of a skewed population would be a class. A branch of long tracks counts
    with the spread that it would have at the other's length, or noisy short tracks would be a class.
    """
    line = one.mean(axis=0) - other.mean(axis=0)
    distance = np.linalg.norm(line)
    if distance == 0:
        return False
    noise = np.array([(1 / sizes).mean(), (1 / other_sizes).mean()])
    spreads = np.array([(branch @ line).std() / distance for branch in (one, other)])
    spread = np.maximum(spreads * np.sqrt(noise.max() / noise), RESOLUTION).sum()
    small, large = sorted((len(one), len(other)))
    return bool(distance / spread > SEPARATION + 4 / small + 4 / large + min(0.02 * large / small, 1))
