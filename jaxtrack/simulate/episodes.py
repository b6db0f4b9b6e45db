"""Segmentation errors that last: runs of frames in which a cell is missed, or shares a mask with another."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from jaxtrack.lineage.numbering import Rows, child_counts, roots

DURATION_SPREAD = 1.15
"""The standard deviation of log duration: the 90th percentile is about four times the median."""


def get_successors(parent: Rows) -> Rows:
    """Each row's only child, or -1. A last element, -1, lets the result be indexed by itself."""
    successor = np.full(len(parent) + 1, -1)
    continues = (parent >= 0) & (child_counts(parent)[parent] == 1)
    successor[parent[continues]] = np.flatnonzero(continues)
    return successor


def extend_episodes(
    rng: np.random.Generator, starts: Int[np.ndarray, "episodes cells"], successor: Rows, median_frames: float
) -> Int[np.ndarray, "rows cells"]:
    """The rows of each episode in turn, from `starts` for a log-normal duration or until a track's last row."""
    remaining = np.ceil(median_frames * rng.lognormal(0, DURATION_SPREAD, len(starts)) - 0.5)
    episode, rows, parts = np.arange(len(starts)), starts, [np.zeros((0, 1 + starts.shape[1]), int)]
    while len(rows):
        is_running = (successor[rows] >= 0).all(axis=1)
        parts.append(np.column_stack([episode, rows])[is_running])
        remaining -= 1
        is_running &= remaining[episode] > 0
        episode, rows = episode[is_running], successor[rows[is_running]]
    table = np.concatenate(parts)
    return table[np.argsort(table[:, 0], kind="stable"), 1:]


def limit_rows(rows: Int[np.ndarray, "rows cells"], count: int) -> Int[np.ndarray, "rows cells"]:
    """The first `count` distinct rows."""
    return rows[np.sort(np.unique(np.sort(rows, axis=1), axis=0, return_index=True)[1])[:count]]


def sample_rows(rng: np.random.Generator, weight: Float[np.ndarray, " rows"], count: int) -> Rows:
    """Up to `count` distinct rows, drawn with probabilities in proportion to `weight`."""
    rows = np.flatnonzero(weight > 0)
    return rows[np.argsort(rng.exponential(size=len(rows)) / weight[rows])[:count]]


def get_hosts(pairs: Int[np.ndarray, "pairs 2"], parent: Rows, is_missed: Bool[np.ndarray, " rows"]) -> Rows:
    """For each row, the row that stands for its mask: of the rows that `pairs` connects, the oldest track's."""
    count, pairs = len(parent), pairs[~is_missed[pairs].any(axis=1)]
    mask = connected_components(sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count)))[1]
    track_start = roots(np.where(get_successors(parent)[parent] >= 0, parent, -1))
    order = np.lexsort((track_start, mask))
    return order[np.searchsorted(mask[order], mask)]
