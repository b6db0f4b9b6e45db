"""The minimum-cost flow, against enumeration."""

from itertools import product

import numpy as np
import pytest

from jaxtrack.repair.network import LogOdds
from jaxtrack.repair.proposals import Pairs
from jaxtrack.repair.selection import solve_flow

LINKS = Pairs(np.array([0, 1, 2, 2]), np.array([2, 2, 3, 4]))  # two masks merge into one, which splits again
MASK_COUNT, MAX_COUNT = 5, 2


def compute_cost(log_odds, cells, flows):
    """The least cost of these counts over all choices of divisions, and infinite if none is consistent."""
    outflow, inflow = (np.bincount(end, flows, MASK_COUNT).astype(int) for end in LINKS)

    def price(odds, count):
        return np.inf if count < 0 else -sum(odds[min(unit, len(odds) - 1)] for unit in range(count))

    cost = sum(map(price, log_odds.cells, cells)) + sum(map(price, log_odds.links, flows))
    for mask, count in enumerate(cells):
        cost += price(log_odds.appearances[mask], count - inflow[mask])
        cost += min(
            price(log_odds.divisions[mask], divides)
            + price(log_odds.vanishings[mask], count + divides - outflow[mask])
            for divides in (0, 1)
        )
    return cost


@pytest.mark.parametrize("seed", range(4))
def test_flow_has_the_least_cost_of_all_counts(seed):
    rng = np.random.default_rng(seed)

    def sample_log_odds(count, width, high):
        return -np.sort(-rng.uniform(-4, high, (count, width)), axis=1)

    events = [sample_log_odds(MASK_COUNT, width, -0.1) for width in (2, 2, 1)]
    log_odds = LogOdds(
        sample_log_odds(MASK_COUNT, MAX_COUNT, 6), *events, sample_log_odds(4, MAX_COUNT, 6), None
    )
    counts = [
        (cells, flows)
        for flows in product(range(MAX_COUNT + 1), repeat=4)
        for cells in product(*(range(int(low), MAX_COUNT + 1) for low in np.bincount(LINKS.target, flows)))
    ]
    expected = min(compute_cost(log_odds, *each) for each in counts)
    assert compute_cost(log_odds, *solve_flow(LINKS, log_odds)) == pytest.approx(expected)


def test_certain_links_into_a_mask_without_room_stay_feasible():
    def repeat(row, count):
        return np.tile(np.array(row, float), (count, 1))

    events = [repeat(row, MASK_COUNT) for row in ([-5, -9], [-5, -9], [-9])]
    cells, flows = solve_flow(
        LINKS, LogOdds(repeat([20, -20], MASK_COUNT), *events, repeat([20, -20], 4), None)
    )
    assert cells.tolist() == [1, 1, 2, 1, 1] and flows.tolist() == [1, 1, 1, 1]
