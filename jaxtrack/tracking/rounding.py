"""From probabilities to a valid lineage."""

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxtrack.tracking.events import Events

PIN_REWARD = 20.0  # What satisfying a pin is worth, in sure links.


def get_constraints(
    events: Events, cell_count: int
) -> tuple[Int[np.ndarray, "ends events"], Bool[np.ndarray, "ends events"]]:
    """The constraints that each event covers (outgoing ones first, then incoming), and which are no repetitions."""
    covered = np.concatenate([events.source, cell_count + events.target])
    return covered, np.diff(covered, axis=0, prepend=-1) != 0


def round_assignments(
    events: Events, may_vanish: Bool[np.ndarray, " cells"], may_appear: Bool[np.ndarray, " cells"]
) -> Events:
    """Select events, the most probable first, if their cells are free.

    So each cell is covered at most once each way, whatever the probabilities. Cells that pins oblige to have a
    successor or a parent are served first, and where they conflict the selection is made exactly.
    """
    count, p, width = len(may_vanish), events.probability, len(events.source)
    covered, is_distinct = get_constraints(events, count)
    uncovered = 1 - np.bincount(covered.ravel(), (p * is_distinct).ravel(), 2 * count)
    # An event is worth selecting if it beats ending its sources and starting its successors anew.
    baseline = np.minimum(uncovered[covered[:width]].max(axis=0), uncovered[covered[width:]].max(axis=0))
    is_required = ~np.append(may_vanish, may_appear)
    obligations = (np.repeat([2, 1], count) * is_required)[covered].sum(axis=0, where=is_distinct)
    remaining = np.flatnonzero((p > 0) & ((p > baseline) | (obligations > 0)))
    remaining = remaining[np.argsort(-(p + obligations)[remaining], kind="stable")]
    is_selected, is_used = np.zeros(len(p), dtype=bool), np.zeros(2 * count, dtype=bool)
    while len(remaining):
        # Events that come first for all their constraints cannot conflict, so they are selected together.
        first, rank, constraints = (
            np.full(2 * count, len(remaining)),
            np.arange(len(remaining)),
            covered[:, remaining],
        )
        for each in constraints:
            np.minimum.at(first, each, rank)
        is_first = (first[constraints] == rank).all(axis=0)
        is_selected[remaining[is_first]] = is_used[constraints[:, is_first]] = True
        remaining = remaining[~is_used[constraints].any(axis=0)]
    if (is_unmet := is_required & ~is_used).any():
        _select_exactly(is_selected, is_unmet, covered, p - baseline + PIN_REWARD * obligations)
    return events.select(is_selected)


def _select_exactly(
    is_selected: Bool[np.ndarray, " events"],
    is_unmet: Bool[np.ndarray, " constraints"],
    covered: Int[np.ndarray, "ends events"],
    reward: Float[np.ndarray, " events"],
) -> None:
    """Update `is_selected`, by integer programming, among the events that compete with an unmet constraint."""
    from scipy.optimize import Bounds, LinearConstraint, milp  # Few lineages come here.
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    entries = (
        np.ones(covered.size, dtype=bool),
        (covered.ravel(), np.tile(np.arange(len(reward)), len(covered))),
    )
    incidence = csr_array(entries, shape=(len(is_unmet), len(reward))).astype(float)
    component = connected_components(incidence @ incidence.T, directed=False)[1]
    rivals = np.flatnonzero(np.isin(component[covered[0]], component[is_unmet]))
    if len(rivals) == 0:
        return
    once = LinearConstraint(incidence[np.unique(covered[:, rivals])][:, rivals], ub=1)
    best = milp(
        -reward[rivals], constraints=once, integrality=1, bounds=Bounds(0, 1), options={"node_limit": 100}
    )
    if best.x is not None:
        is_selected[rivals] = best.x > 0.5
