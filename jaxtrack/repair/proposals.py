"""Proposals: the links along which cells may pass between masks, and the masks that may be one cell."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtrack.core.frame_tree import FrameTree
from jaxtrack.repair.detections import Covariances, Detections, Indices, Points, Values
from jaxtrack.repair.pixels import PixelEvidence

QUERY_COUNT = 5
"""Nearest detections that are examined for each link or contact."""
LINK_COUNT = 3
"""Links that each detection keeps in each direction, beside those that overlap or were tracked."""
MAX_LINK_DISTANCE, MAX_CONTACT_DISTANCE = 22.0, 11.0
"""Squared Mahalanobis distances. Two equal discs that touch are at 8."""
MAX_GAP = 3
MIN_OVERLAP = 0.15


class Pairs(NamedTuple):
    source: Indices
    target: Indices

    def select(self, selection: np.ndarray) -> "Pairs":
        return Pairs(self.source[selection], self.target[selection])

    def get_values(self, table: pd.DataFrame) -> np.ndarray:
        """The other columns of the row of `table` that has each pair's `source` and `target`, or zeros."""
        keys = pd.Index(table["source"].to_numpy() << 32 | table["target"].to_numpy())
        values = np.pad(table.to_numpy(float)[:, 2:], ((0, 1), (0, 0)))
        return values[keys.get_indexer(self.source << 32 | self.target)].T


def _unite_pairs(*groups: Pairs) -> Pairs:
    """The distinct pairs without -1, in order of their source."""
    source, target = np.concatenate(groups, axis=1).astype(np.int64)
    keys = np.sort((source << 32 | target)[(source >= 0) & (target >= 0)])
    keys = keys[np.diff(keys, prepend=-1) > 0]  # `np.unique` hashes, which takes several times as long.
    return Pairs(keys >> 32, keys & 0xFFFFFFFF)


def _pair_neighbours(indices: Indices, neighbours: np.ndarray) -> Pairs:
    return Pairs(np.repeat(indices, neighbours.shape[1]), neighbours.ravel())


def get_ranks(group: Indices, values: Values) -> Indices:
    """The rank of each value within its group, from 0 for the least."""
    order = np.lexsort((values, group))
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    return ranks


def get_mahalanobis(offset: Points, covariance: Covariances) -> Values:
    """The squared Mahalanobis lengths of `offset`, by Gaussian elimination on all at once."""
    residuals, matrix = list(offset.T), [list(row) for row in np.moveaxis(covariance, 0, -1)]
    for pivot, row in combinations(range(len(residuals)), 2):
        factor = matrix[pivot][row] / matrix[pivot][pivot]
        residuals[row] = residuals[row] - factor * residuals[pivot]
        matrix[row] = [own - factor * other for own, other in zip(matrix[row], matrix[pivot], strict=True)]
    return np.sum([each**2 / matrix[axis][axis] for axis, each in enumerate(residuals)], axis=0)


def get_link_offsets(detections: Detections, links: Pairs) -> Points:
    """Each link's step, less the flow."""
    elapsed = detections.frame[links.target] - detections.frame[links.source]
    flow = detections.flow[links.target] * elapsed[:, None]
    return detections.position[links.target] - detections.position[links.source] - flow


def get_link_distances(detections: Detections, links: Pairs) -> Values:
    """The squared length of each link's offset, relative to both masks' extents and the usual step."""
    elapsed = detections.frame[links.target] - detections.frame[links.source]
    motion = elapsed[:, None, None] * detections.motility**2 * np.eye(detections.dim)
    covariance = detections.covariance[links.source] + detections.covariance[links.target] + motion
    return get_mahalanobis(get_link_offsets(detections, links), covariance)


def get_contact_distances(detections: Detections, contacts: Pairs) -> Values:
    """The squared distance between two masks of a frame, relative to their extents."""
    offset = detections.position[contacts.target] - detections.position[contacts.source]
    return get_mahalanobis(offset, sum(detections.covariance[end] for end in contacts))


def _select_nearest(detections: Detections, links: Pairs, count: int) -> Pairs:
    distance = get_link_distances(detections, links)
    links, distance = links.select(distance < MAX_LINK_DISTANCE), distance[distance < MAX_LINK_DISTANCE]
    return links.select(np.minimum(*(get_ranks(end, distance) for end in links)) < count)


def _propose_gap_links(detections: Detections) -> Pairs:
    """Links from the ends of tracks to later starts. A cell that returns is often taken for a daughter."""
    position, frame = detections.position, detections.frame
    is_end, is_start = np.ones((2, len(detections)), bool)
    is_end[detections.parent[detections.has_adjacent_parent]] = False
    is_start[detections.moves] = False
    ends, starts = np.flatnonzero(is_end), np.flatnonzero(is_start)
    tree, groups = FrameTree(position[ends], frame[ends]), []
    for elapsed in range(2, MAX_GAP + 2):
        nearest = tree.query(
            position[starts] - elapsed * detections.flow[starts], frame[starts] - elapsed, 2
        )[1]
        groups.append(Pairs(*_pair_neighbours(starts, np.append(ends, -1)[nearest])[::-1]))
    return _select_nearest(detections, _unite_pairs(*groups), 2)


def propose_links(detections: Detections, evidence: PixelEvidence | None) -> Pairs:
    """Links to the nearest and the overlapping masks of the next frame, and across short gaps."""
    indices, frame = np.arange(len(detections)), detections.frame
    warped = detections.position - detections.flow
    forward = FrameTree(warped, frame).query(detections.position, frame + 1, QUERY_COUNT)[1]
    backward = detections.tree.query(warped, frame - 1, QUERY_COUNT)[1]
    nearest = _unite_pairs(
        _pair_neighbours(indices, forward), Pairs(*_pair_neighbours(indices, backward)[::-1])
    )
    groups = [
        _select_nearest(detections, nearest, LINK_COUNT),
        _propose_gap_links(detections),
        Pairs(detections.parent, indices),
    ]
    if evidence:
        overlaps = evidence.overlaps
        overlaps = overlaps[np.maximum(overlaps["of_source"], overlaps["of_target"]) > MIN_OVERLAP]
        groups.append(Pairs(overlaps["source"].to_numpy(), overlaps["target"].to_numpy()))
    return _unite_pairs(*groups)


def propose_contacts(detections: Detections, evidence: PixelEvidence | None) -> Pairs:
    """Pairs of masks in one frame that touch or nearly do, in both orders."""
    neighbours = detections.tree.query(detections.position, detections.frame, 4)[1]
    pairs = _unite_pairs(_pair_neighbours(np.arange(len(detections)), neighbours))
    pairs = pairs.select(pairs.source != pairs.target)
    pairs = pairs.select(get_contact_distances(detections, pairs) < MAX_CONTACT_DISTANCE)
    if evidence:
        pairs = _unite_pairs(pairs, Pairs(*evidence.contacts[["source", "target"]].to_numpy().T))
    return _unite_pairs(pairs, Pairs(pairs.target, pairs.source))
