"""Selection among the proposals: a minimum-cost flow of cells through the masks.

For each mask, `cells = links in + appearances` and `cells + divisions = links out + vanishings`. Each unit of
a count costs minus its log odds. The costs are convex and the constraints those of a network, so the linear
program has an integer optimum.
"""

from typing import NamedTuple

import numpy as np
import scipy

from jaxtrack.lineage.numbering import roots
from jaxtrack.repair.detections import Indices
from jaxtrack.repair.features import Graph
from jaxtrack.repair.network import LogOdds
from jaxtrack.repair.proposals import Pairs, get_ranks

MAX_LOG_ODDS = 7.0
"""Units of `cells` and `links` with more extreme log odds are decided without the linear program."""
MIN_EVENT_COST = 0.05
"""The least cost of an appearance or vanishing that may repeat, which keeps the program bounded."""
EVENT_WEIGHT = 2.0
"""Of appearances, vanishings and divisions. Each counts once, where the evidence on a track repeats in every frame."""
MERGE_BIAS = 1.4
"""Added to the log odds of each further cell in a mask. Without it, cells are missed far more often than invented."""
MIN_JOIN_FRACTION = 0.3
"""A mask without a cell joins a neighbour that accounts for this fraction of its probability of having none."""


class Selection(NamedTuple):
    cell_count: Indices  # in each mask
    part_of: Indices  # for a fragment, the mask that it joins; otherwise -1
    links: Pairs  # a link is repeated for each cell that passes along it


def solve_flow(links: Pairs, log_odds: LogOdds) -> tuple[Indices, Indices]:
    """The most probable consistent numbers of cells in each mask and along each link."""
    count = len(log_odds.cells)
    cells, appearances, vanishings, divisions, flows = (
        np.minimum.accumulate(each, axis=1) for each in log_odds[:5]
    )
    fixed_cells, fixed_flows = (cells > MAX_LOG_ODDS).sum(axis=1), (flows > MAX_LOG_ODDS).sum(axis=1)
    outflow, inflow = (np.bincount(end, fixed_flows, count) for end in links)
    # Masks that the fixed links overfill get further units, so that the program is feasible.
    overflow = np.flatnonzero(np.maximum(inflow, outflow) > (cells >= -MAX_LOG_ODDS).sum(axis=1))
    mask, unit = np.nonzero(np.abs(cells) <= MAX_LOG_ODDS)
    link, link_unit = np.nonzero(np.abs(flows) <= MAX_LOG_ODDS)
    cell_costs = np.append(-cells[mask, unit], np.full(len(overflow), 2 * MAX_LOG_ODDS))
    cell_limits = np.append(np.ones(len(mask)), np.full(len(overflow), np.inf))
    mask = np.append(mask, overflow)

    # Constraint `i` is the incoming one of mask `i`, and `count + i` its outgoing one.
    rows = np.concatenate([mask, count + mask, links.target[link], count + links.source[link]])
    if not len(rows):
        return fixed_cells, fixed_flows
    columns = np.concatenate([np.tile(np.arange(len(mask)), 2), len(mask) + np.tile(np.arange(len(link)), 2)])
    constraints, rows = np.unique(rows, return_inverse=True)
    matrix = scipy.sparse.csc_array((np.where(columns < len(mask), -1.0, 1.0), (rows, columns)))
    identity = scipy.sparse.eye_array(len(constraints), format="csc")
    first_costs, further_costs = -np.concatenate([appearances, vanishings])[constraints].T
    division_costs = -np.concatenate([np.full(count, -np.inf), divisions[:, 0]])[constraints]
    may_divide = np.isfinite(division_costs)
    blocks = [
        (cell_costs, cell_limits),
        (-flows[link, link_unit], 1),
        (first_costs, 1),
        (further_costs.clip(MIN_EVENT_COST), np.inf),
        (division_costs[may_divide], 1),
    ]
    limits = np.concatenate([np.broadcast_to(limit, len(costs)) for costs, limit in blocks])
    solution = scipy.optimize.linprog(
        np.concatenate([costs for costs, _ in blocks]),
        A_eq=scipy.sparse.hstack([matrix, identity, identity, -identity[:, may_divide]]),
        b_eq=np.concatenate([fixed_cells - inflow, fixed_cells - outflow])[constraints],
        bounds=np.stack([np.zeros(len(limits)), limits], axis=1),
        method="highs-ds",
    )
    if not solution.success:
        raise RuntimeError(f"the repair's linear program failed: {solution.message}")
    cell_units, flow_units, _ = np.split(solution.x.round(), [len(mask), len(mask) + len(link)])
    return (
        fixed_cells + np.bincount(mask, cell_units, count).astype(int),
        fixed_flows + np.bincount(link, flow_units, len(flows)).astype(int),
    )


def _assign_fragments(contacts: Pairs, log_odds: LogOdds, cell_count: Indices) -> tuple[Indices, Indices]:
    """`cell_count` and, for each mask without a cell, the mask that it is probably a fragment of, or -1."""
    (source, target), cell_count = contacts, cell_count.copy()
    # Which of two equal pieces holds the cell is arbitrary, so either direction is evidence of one cell.
    directed = scipy.special.expit(log_odds.joins[:, 0])
    probability = directed + directed[np.lexsort((source, target))]
    is_probable = probability > MIN_JOIN_FRACTION * scipy.special.expit(-log_odds.cells[source, 0]).clip(0.1)
    part_of = np.full(len(cell_count), -1)
    for iteration in range(3):
        is_free = (cell_count == 0) & (part_of < 0)
        if iteration == 2:
            # The flow may pass by all pieces of a cell, since each is unlikely to be the one that holds it.
            pairs = np.flatnonzero(
                is_free[source] & is_free[target] & (directed > probability / 2) & (probability > 0.5)
            )
            cell_count[np.setdiff1d(target[pairs], source[pairs])] = 1
            is_free &= cell_count == 0
        found = np.flatnonzero(is_free[source] & ~is_free[target] & is_probable)
        found = found[get_ranks(source[found], -probability[found]) == 0]
        part_of[source[found]] = target[found]
    return cell_count, np.where(part_of >= 0, roots(part_of), -1)


def select_repairs(graph: Graph, log_odds: LogOdds) -> Selection:
    """Decide how many cells each mask holds, and which masks are fragments."""
    cells, appearances, vanishings, divisions, links, joins = log_odds
    cells, links = (each + MERGE_BIAS * (np.arange(each.shape[1]) > 0) for each in (cells, links))
    events = (EVENT_WEIGHT * each for each in (appearances, vanishings, divisions))
    cell_count, flow = solve_flow(graph.links, LogOdds(cells, *events, links, joins))  # type: ignore[call-arg]
    cell_count, part_of = _assign_fragments(graph.contacts, log_odds, cell_count)
    is_valid = (cell_count[graph.links.source] > 0) & (cell_count[graph.links.target] > 0)
    return Selection(
        cell_count, part_of, graph.links.select(np.repeat(np.arange(len(flow)), flow * is_valid))
    )
