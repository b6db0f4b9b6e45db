"""Checks on the network: whether a movie has segmentation errors at all, and which masks must be cells."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Bool

from jaxtrack.lineage.numbering import child_counts
from jaxtrack.lineage.table import coordinates, positions
from jaxtrack.repair.detections import Detections, Indices
from jaxtrack.repair.features import Graph
from jaxtrack.repair.network import LogOdds
from jaxtrack.repair.selection import MAX_LOG_ODDS

CONFIDENT = 0.9
MIN_ERROR_RATE = 0.002
"""A movie has errors if this fraction of its rows is wrong with a probability over `CONFIDENT`."""
MIN_CONFIDENT_FRACTION, MIN_SIZELESS_CONFIDENT_FRACTION = 0.15, 0.3
"""Those rows must also be this fraction of the expected errors. An unfamiliar movie raises diffuse doubt, and so do
positions without sizes, where a short track looks like a false detection."""
MAX_LOSS_RATE = 0.02
"""Merges are no evidence in a tissue that loses more cells per frame: a neighbour takes each lost cell's area."""
MAX_GROWTH_RATE = 0.1
"""If its cells also grow by more log size per frame, as in a mother machine, newborns look like fragments."""
MAX_FALSE_RATE = 0.6
"""If more rows than this seem to hold no cell, the cells move too far between frames to judge any row."""
MIN_CELL_FRAMES, MIN_CELL_SIZE = 8, 0.5
"""A mask of this relative size whose tracklet lasts this long is no false detection, however unusual it is."""
MIN_MASKLESS_CELL_FRAMES, MIN_MASKLESS_CELL_SIZE = 5, 0.25
"""The same without masks, where a newborn cannot be told from debris."""
MIN_BREAK_RATE = 0.001
"""Every error ends a track or leaves a gap, so a table with fewer such breaks per row has too few to repair."""
BORDER_FRACTION = 0.03
"""Tracks that end within this fraction of the field's width from its edge are no breaks."""
OUTLYING_FRACTION = 0.005
"""This fraction of the detections may lie beyond each edge of the field, as noise or false detections do."""
SAMPLE_FRACTION, SAMPLE_SIZE_RANGE, SAMPLE_FRAME_COUNT = 0.025, (1500, 12_000), 24
SAMPLE_GROWTH, CONCLUSIVE_ERROR_RATE = 5, 0.015
"""A sample with errors, but at a lower rate than this, is confirmed by one that is so many times as large."""


def has_errors(detections: Detections, log_odds: LogOdds, min_rate: float = MIN_ERROR_RATE) -> bool:
    """Whether a movie shows enough clear errors to be repaired. Otherwise their rates are taken to be zero."""
    no_cell, several = scipy.special.expit(-log_odds.cells[:, 0]), scipy.special.expit(log_odds.cells[:, 1])
    lost = scipy.special.expit(log_odds.vanishings[detections.frame < detections.frame[-1], 0]).sum()
    gained = scipy.special.expit(log_odds.appearances[detections.frame > 0, 0]).sum()
    loses_cells = lost - gained > MAX_LOSS_RATE * len(detections)
    error = no_cell if loses_cells else np.maximum(no_cell, several)
    is_move = (detections.parent >= 0) & (child_counts(detections.parent)[detections.parent] == 1)
    growth = np.log(detections.size / detections.size[detections.parent])[is_move]
    if loses_cells and len(growth) and np.median(growth) > MAX_GROWTH_RATE:
        return False
    fraction = MIN_CONFIDENT_FRACTION if detections.has_size else MIN_SIZELESS_CONFIDENT_FRACTION
    required = max(min_rate * len(error), fraction * error.sum())
    return bool((error > CONFIDENT).sum() > required and no_cell.mean() < MAX_FALSE_RATE)


def _is_near_border(detections: Detections) -> Bool[np.ndarray, " count"]:
    """Whether each detection lies within a radius and a step of the field's edge in x or y."""
    position = detections.position[:, :2]
    low, high = np.quantile(position, [OUTLYING_FRACTION, 1 - OUTLYING_FRACTION], axis=0)
    return np.minimum(position - low, high - position).min(axis=1) < 1 + detections.motility


def protect_cells(log_odds: LogOdds, detections: Detections, graph: Graph, has_masks: bool) -> LogOdds:
    """The log odds with a cell in each lasting, cell-sized mask that is unlikely to be a fragment.

    Without masks, a track at the border need not last, since cells enter the field briefly.
    """
    is_cell = np.bincount(graph.tracklet) >= (MIN_CELL_FRAMES if has_masks else MIN_MASKLESS_CELL_FRAMES)
    if not has_masks:
        is_linked = detections.has_adjacent_parent.copy()
        is_linked[detections.parent[is_linked]] = True
        is_cell |= np.bincount(graph.tracklet, is_linked & _is_near_border(detections)) > 0
    min_size = MIN_CELL_SIZE if has_masks else MIN_MASKLESS_CELL_SIZE
    is_cell &= np.bincount(graph.tracklet, detections.size - min_size) > 0
    fragment = np.bincount(graph.contacts.source, scipy.special.expit(log_odds.joins[:, 0]), len(detections))
    is_protected = is_cell[graph.tracklet] & (fragment < 0.2)
    cells = log_odds.cells.copy()
    cells[is_protected, 0] = 2 * MAX_LOG_ODDS
    return log_odds._replace(cells=cells)


def has_broken_tracks(table: pd.DataFrame, parent: Indices, step: Indices) -> bool:
    """Whether a first tracking has enough gaps, and ends inside the field, that the movie may have errors."""
    is_end = (child_counts(parent) == 0) & (step < step.max())
    for axis in coordinates(table)[:2]:
        is_end &= np.abs(axis - (axis.min() + axis.max()) / 2) <= (0.5 - BORDER_FRACTION) * np.ptp(axis)
    is_gap = (parent >= 0) & (step - step[parent] > 1)
    return bool(is_end.sum() + is_gap.sum() > MIN_BREAK_RATE * len(table))


def select_samples(table: pd.DataFrame, step: Indices) -> Iterator[Indices]:
    """Some rows of a large movie; then five times as many, if those are still few beside the movie.

    Cultures become crowded, so the first sample is late, where errors are most frequent. One wrong track can give it an
    error rate that the movie does not have, so the second lies elsewhere.
    """
    size = int(np.clip(SAMPLE_FRACTION * len(table), *SAMPLE_SIZE_RANGE))
    yield _select_sample(table, step, size, 0.7)
    if SAMPLE_GROWTH**2 * size < len(table):
        yield _select_sample(table, step, SAMPLE_GROWTH * size, 0.5)


def _select_sample(table: pd.DataFrame, step: Indices, size: int, quantile: float) -> Indices:
    """`size` rows in consecutive frames about this `quantile` of the rows, in a square about the centre."""
    points, distance = positions(table)[:, :2], np.abs(step - np.quantile(step, quantile, method="lower"))
    rows = np.flatnonzero(distance <= max(SAMPLE_FRAME_COUNT // 2, np.partition(distance, size)[size]))
    offset = pd.DataFrame(points[rows]) - pd.DataFrame(points[rows]).groupby(step[rows]).transform("median")
    return np.sort(rows[np.argsort(np.abs(offset.to_numpy()).max(axis=1))[:size]])
