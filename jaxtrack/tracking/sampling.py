"""Drawing valid lineages from the posterior under the final pass's costs."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.special import expit

from jaxtrack.tracking.costs import get_relative_costs
from jaxtrack.tracking.rounding import get_constraints
from jaxtrack.tracking.tracked import Tracked

BEAM_WIDTH = 128  # The most partial lineages that are kept while a component is swept.


class Option(NamedTuple):
    """An event of one source: its index, the bit mask of the constraints that it covers, and its log odds."""

    event: int
    mask: int
    log_odds: float


def _sample_component(
    options: list[list[Option]], demands: list[dict[int, float]], count: int, rng: np.random.Generator
) -> list[list[int]]:
    """Forward filtering and backward sampling over the sources of one component. Returns each sample's events.

    A state is the mask of the constraints that are covered and that later sources still compete for. `demands`
    gives, after each source and by bit, the log of what covering such a constraint takes from those sources.
    """
    weights, history = {0: 1.0}, []
    for source, demand in zip(options, demands, strict=True):
        relevant, peak = sum(demand), max(0.0, *(each.log_odds for each in source))
        choices = [
            (event, mask, math.exp(max(log_odds - peak, -300)))
            for event, mask, log_odds in [Option(-1, 0, 0.0), *source]
        ]
        transitions = defaultdict(list)
        for used, weight in weights.items():
            for event, mask, odds in choices:
                if not used & mask:
                    transitions[(used | mask) & relevant].append((weight * odds, used, event))
        weights = {used: sum(each[0] for each in ways) for used, ways in transitions.items()}
        if len(weights) > BEAM_WIDTH:
            priority = {
                used: math.log(weight) - sum(cost for bit, cost in demand.items() if used & bit)
                for used, weight in weights.items()
            }
            weights = {
                used: weights[used] for used in sorted(priority, key=priority.__getitem__)[-BEAM_WIDTH:]
            }
        largest = max(weights.values())
        weights = {used: max(weight / largest, 1e-150) for used, weight in weights.items()}
        history.append({used: transitions[used] for used in weights})
    samples: list[list[int]] = [[] for _ in range(count)]
    states = {0: list(range(count))}
    for recorded in history[::-1]:
        earlier = defaultdict(list)
        for state, members in states.items():
            cumulative = np.cumsum([each[0] for each in recorded[state]])
            for sample, way in zip(
                members, cumulative.searchsorted(rng.random(len(members)) * cumulative[-1]), strict=True
            ):
                _, used, event = recorded[state][way]
                earlier[used].append(sample)
                samples[sample] += [event] * (event >= 0)
        states = earlier
    return samples


def sample_parents(tracked: Tracked, count: int, rng: np.random.Generator) -> Int[np.ndarray, "count cells"]:
    """Each cell's parent in `count` independent lineages. Exact, unless a component outgrows the beam."""
    (events, costs, unlinked), cell_count = get_relative_costs(tracked), len(tracked.tracker.layout)
    departures, links = tracked.tracker.state.beliefs.departures, tracked.links
    is_probable = np.isin(
        events.source * cell_count + events.target, links.source * cell_count + links.target
    ).all(axis=0)
    events, costs = events.select(is_probable), costs[is_probable]
    covered = get_constraints(events, cell_count)[0]
    pairs = (np.tile(covered[0], len(covered)), covered.ravel())
    graph = coo_array((np.ones(covered.size), pairs), shape=(2 * cell_count,) * 2).tocsr()
    component = connected_components(graph, directed=False)[1][covered[0]]
    is_alone = np.bincount(component)[component] == 1
    is_selected = np.zeros((count, len(costs)), dtype=bool)
    is_selected[:, is_alone] = rng.random((count, is_alone.sum())) < expit(-costs[is_alone])

    targets, claims = cell_count + np.asarray(departures.target).T, np.asarray(departures.claim).T
    rank = np.argsort(reverse_cuthill_mckee(graph))[covered[0]]  # An order of sources with a narrow frontier.
    contested = np.flatnonzero(~is_alone)[np.lexsort((rank[~is_alone], component[~is_alone]))]
    for members in np.split(contested, np.flatnonzero(np.diff(component[contested])) + 1):
        bits: dict[int, int] = {}
        options, reached = defaultdict(list), defaultdict(set)
        for event, constraints in zip(members.tolist(), covered[:, members].T.tolist(), strict=True):
            mask = sum(bits.setdefault(each, 1 << len(bits)) for each in set(constraints))
            options[constraints[0]].append(Option(event, mask, -costs[event]))
            reached[constraints[0]].update(constraints)
        first_source = {each: source for source in reversed(options) for each in reached[source]}
        demands, odds = [], defaultdict[int, float](float)
        for source in reversed(options):
            demands.append({bits[each]: math.log1p(value) for each, value in odds.items()})
            own = dict(zip(targets[source].tolist(), claims[source].tolist(), strict=True))
            for each in reached[source]:
                odds[each] += own.get(each, 0.0) * math.exp(min(unlinked[each], 50))
                if first_source[each] == source:
                    del odds[each]
        for sample, chosen in enumerate(_sample_component(list(options.values()), demands[::-1], count, rng)):
            is_selected[sample, chosen] = True
    return np.stack([events.select(each).get_parents(cell_count) for each in is_selected])
