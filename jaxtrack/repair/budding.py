"""Budding: the mother persists, and a small daughter appears at her edge and grows outwards."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtrack.lineage.numbering import child_counts, parent_rows, roots
from jaxtrack.lineage.status import is_at_border
from jaxtrack.lineage.table import coordinates, read_column, rows_by_movie, steps
from jaxtrack.repair.detections import (
    Detections,
    Indices,
    Values,
    create_detections,
    get_size_column,
)
from jaxtrack.repair.proposals import get_mahalanobis, get_ranks

NEIGHBOUR_COUNT = 8
WINDOW = 10
"""Frames over which a bud is compared with each neighbour."""
MAX_SIZE_RATIO = 0.6
"""Of a new bud to its mother."""
TYPICAL_SIZE_RATIO, MIN_GROWTH = 0.35, 1.3
"""A bud that counts as evidence is smaller than this fraction of its mother, and grows by this factor."""
MIN_BUD_COUNT, MIN_BUD_FRACTION = 3, 0.4
"""A movie shows budding if so many of its new cells, and this fraction of them, are such buds."""
MAX_GAP, GAP_SCALE = 0.7, 0.12
"""The distance between the outlines of bud and mother, at most and typically, in typical cell radii."""
SLIDE_SCALE = 0.3
"""How far the direction from mother to bud typically turns in a frame, in radians."""
AXIS_WEIGHT = 20.0
"""The cost of a bud whose long axis does not point at the neighbour, per unit of its elongation."""
MATURITY_WEIGHT, BUSY_COST = 5.0, 4.0
"""The costs of a mother per unit of log size below the median, and of one who has another young bud."""


class _Candidates(NamedTuple):
    """Pairs of a new cell's first detection and a neighbour in that frame."""

    bud: Indices
    neighbour: Indices


def _follow_cells(detections: Detections) -> tuple[Indices, Indices]:
    """Each detection's predecessor and successor as the same cell. The larger child continues its parent."""
    parent, successor = detections.parent, np.full(len(detections) + 1, -1)
    predecessor = np.where(get_ranks(parent, -detections.size) == 0, parent, -1)
    successor[predecessor[predecessor >= 0]] = np.flatnonzero(predecessor >= 0)
    return predecessor, successor


def _measure_contact(detections: Detections, bud: Indices, mother: Indices) -> tuple[Values, np.ndarray]:
    """The distance between two ellipsoids along the line of their centres, and that line's direction."""
    offset = detections.position[bud] - detections.position[mother]
    distance = np.linalg.norm(offset, axis=1)
    direction = offset / distance[:, None].clip(1e-9)
    radii = [
        np.sqrt((detections.dim + 2) / get_mahalanobis(direction, detections.covariance[each]).clip(1e-9))
        for each in (bud, mother)
    ]
    return distance - sum(radii), direction


def _propose_mothers(detections: Detections, new: Indices, predecessor: Indices) -> _Candidates:
    neighbours = detections.tree.query(detections.position[new], detections.frame[new], NEIGHBOUR_COUNT)[1]
    bud, neighbour = np.repeat(new, NEIGHBOUR_COUNT), neighbours.ravel()
    is_valid = (neighbour >= 0) & (predecessor[neighbour] >= 0)
    is_valid &= detections.size[bud] < MAX_SIZE_RATIO * detections.size[neighbour]
    is_valid &= _measure_contact(detections, bud, neighbour)[0] < MAX_GAP
    return _Candidates(bud[is_valid], neighbour[is_valid])


def _compute_costs(
    detections: Detections, candidates: _Candidates, successor: Indices
) -> tuple[Values, Values]:
    """The cost of each neighbour as the mother, in nats, and the bud's growth within `WINDOW` frames."""
    bud, mother = candidates
    total, frame_count, growth = np.zeros(len(bud)), np.zeros(len(bud)), np.ones(len(bud))
    previous_direction = _measure_contact(detections, bud, mother)[1]
    for _ in range(WINDOW):
        is_seen = (bud >= 0) & (mother >= 0) & (detections.frame[bud] == detections.frame[mother])
        gap, direction = _measure_contact(detections, bud, mother)
        slide = np.linalg.norm(direction - previous_direction, axis=1)
        misalignment = 1 - np.einsum("ij,ij->i", direction, detections.axis[bud]) ** 2
        cost = np.log1p((gap.clip(0) / GAP_SCALE) ** 2) + np.log1p((slide / SLIDE_SCALE) ** 2)
        total += is_seen * (cost + AXIS_WEIGHT * misalignment * np.log(detections.aspect[bud]).clip(max=0.3))
        growth = np.where(bud >= 0, detections.size[bud] / detections.size[candidates.bud], growth)
        frame_count += is_seen
        bud, mother, previous_direction = successor[bud], successor[mother], direction
    immaturity = -np.log(detections.size[candidates.neighbour]).clip(max=0)
    # Consecutive frames are correlated, so n of them count as the square root of n.
    return total / frame_count * np.sqrt(frame_count.max(initial=1)) + MATURITY_WEIGHT * immaturity, growth


def _assign_mothers(
    detections: Detections, candidates: _Candidates, costs: Values, cell: Indices
) -> tuple[Indices, Values]:
    """The chosen candidates, from the cheapest up, and their probabilities. A mother has one young bud at a time."""
    bud, neighbour = candidates
    frame, mother = detections.frame[bud], cell[neighbour]
    # A bud is young until it has half of a typical cell's size.
    young_frames = np.bincount(cell, detections.size < 0.5)[cell[bud]]
    by_bud, by_mother = (pd.Series(each).groupby(each).indices for each in (bud, mother))
    costs, chosen, probabilities = costs.copy(), [], []
    for first in np.flatnonzero(get_ranks(bud, costs) == 0)[np.argsort(pd.Series(costs).groupby(bud).min())]:
        options = by_bud[bud[first]]
        best = options[costs[options].argmin()]
        if np.isfinite(costs[best]):
            chosen.append(best)
            probabilities.append(1 / np.exp(costs[best] - costs[options]).sum())
            others = by_mother[mother[best]]
            delay = np.abs(frame[others] - frame[best])
            costs[others] += np.select([delay == 0, delay <= np.median(young_frames)], [np.inf, BUSY_COST])
    return np.array(chosen, int), np.array(probabilities)


def _find_movie_buds(cells: pd.DataFrame) -> pd.DataFrame | None:
    parent, size = parent_rows(cells), read_column(cells, get_size_column(cells, len(coordinates(cells))))
    step = steps(cells)[0]
    is_new = np.where(parent < 0, step > 0, child_counts(parent)[parent] > 1)
    is_small = size < TYPICAL_SIZE_RATIO * pd.Series(size).groupby(step).transform("median").to_numpy()
    siblings_size = np.bincount(parent + 1, np.nan_to_num(size))[parent + 1] - size
    is_small &= (parent < 0) | (size < TYPICAL_SIZE_RATIO * siblings_size)
    # This test on sizes alone saves most movies the search for neighbours.
    if (is_new & is_small).sum() < max(MIN_BUD_COUNT, MIN_BUD_FRACTION / 2 * is_new.sum()):
        return None
    detections = create_detections(cells, parent, has_masks=False)
    predecessor, successor = _follow_cells(detections)
    is_inside = ~is_at_border(cells)[detections.rows]
    new = np.flatnonzero((predecessor < 0) & (detections.frame > 0) & is_inside)
    candidates = _propose_mothers(detections, new, predecessor)
    costs, growth = _compute_costs(detections, candidates, successor)
    bud, neighbour = candidates
    is_typical = (detections.size[bud] < TYPICAL_SIZE_RATIO * detections.size[neighbour]) & (
        growth > MIN_GROWTH
    )
    is_typical &= detections.size[neighbour] > 0.85 * detections.size[predecessor[neighbour]]
    # A daughter of an even division is small beside her neighbours and grows too, but not beside her sister.
    is_typical &= (
        detections.size[bud]
        < TYPICAL_SIZE_RATIO * np.append(detections.size, np.inf)[successor[detections.parent[bud]]]
    )
    if len(np.unique(bud[is_typical])) < max(MIN_BUD_COUNT, MIN_BUD_FRACTION * (successor[new] >= 0).sum()):
        return None
    # A neighbour that has just divided evenly has no second link to spare.
    divisions = np.setdiff1d(new[detections.parent[new] >= 0], bud)
    costs[np.isin(predecessor[neighbour], detections.parent[divisions])] = np.inf
    chosen, probability = _assign_mothers(detections, candidates, costs, roots(predecessor))
    ids = cells["id"].to_numpy()[detections.rows]
    columns = {"id": bud, "parent": predecessor[neighbour], "mother": neighbour}
    return pd.DataFrame({name: ids[rows[chosen]] for name, rows in columns.items()}).assign(
        probability=probability
    )


def find_buds(tracked: pd.DataFrame) -> pd.DataFrame:
    """A row for each bud in those movies of a tracked table whose new cells are mostly buds.

    `id` is the bud's first detection, `mother` her detection in that frame, `parent` her one before, and
    `probability` that of this mother among the neighbours.
    """
    found = [_find_movie_buds(tracked.iloc[rows]) for rows in rows_by_movie(tracked) if len(rows)]
    empty = pd.DataFrame(columns=["id", "parent", "mother"], dtype=np.int64).assign(probability=0.0)
    return pd.concat([empty, *found], ignore_index=True)


def create_bud_pins(buds: pd.DataFrame, pins: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The `buds` that no resolved pin concerns, and `pins` with the links of those buds and their mothers."""
    if len(buds):
        buds = buds[~np.isin(buds[["id", "parent", "mother"]], pins[["id", "parent"]]).any(axis=1)]
    if buds.empty:
        return buds, pins
    links = pd.DataFrame(
        {"id": buds[["id", "mother"]].to_numpy().ravel(), "parent": buds["parent"].to_numpy().repeat(2)}
    )
    return buds, pd.concat([pins, links.assign(pin="link", count=0)], ignore_index=True)
