"""What only a whole movie can tell: terms along tracks, gaps at divisions, and smoothed positions."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.core.problem import State
from jaxtrack.energy import Anchor, OutwardFlow, SmoothVelocity, SquaredDistance, along_tracks


def movie(points):
    """From an array of (frames, cells, 2); a row's true parent is a frame's worth of rows earlier."""
    frame, cell = np.indices(points.shape[:2]).reshape(2, -1)
    ids, (x, y) = np.arange(len(cell)), points.reshape(-1, 2).T
    return pd.DataFrame(
        {"id": ids, "frame": frame, "x": x, "y": y, "parent": np.where(frame, ids - points.shape[1], -1)}
    )


class Straight(jt.Term):
    """A user's term on whole tracks."""

    def __call__(self, problem, state):
        step = state.tracks[problem.target] - state.tracks[problem.source]
        return 400 * along_tracks(problem, state, step, step)


def test_a_users_term_on_whole_tracks_lets_two_cells_cross():
    time = np.arange(8) - 3.5
    crossing = [np.column_stack([time, 0.6 * time]), np.column_stack([time + 0.1, -0.6 * time])]
    bystanders = [np.tile(place, (8, 1)) for place in ([0, 7.0], [0, -7.0], [8.0, 0], [-8.0, 0])]
    truth = movie(np.stack(crossing + bystanders, axis=1))

    def wrong(weight):
        energy = SquaredDistance(0.1, 20.0) + Anchor() + weight * Straight()
        # The leave-one-out correction is off because it predicts steps from earlier ones by itself.
        result = jt.track(truth, energy=energy, map="none", divisions=False, leave_one_out=False)
        return jt.score(result, truth).wrong

    assert wrong(0.0) == 2  # By distance alone they bounce off each other.
    assert wrong(1.0) == 0


def state_on(problem, assignments):
    _, _, sources, cells = problem.sizes
    return State(
        assignments, problem.maps, problem.cells["position"], np.zeros(sources), np.zeros(cells), 1.0
    )


def true_state(problem, truth):
    moves = truth["parent"].to_numpy()[problem.rows[problem.target]] == problem.rows[problem.source]
    chosen = np.append(moves, np.zeros(len(problem.allowed) - len(moves))) * problem.allowed
    return state_on(problem, chosen.astype(np.float32))


value = jax.jit(lambda term, problem, state: term(problem, state))


def test_smooth_velocity_is_the_sum_over_all_pairs_of_moves(drifting):
    problem = jt.problem(drifting(cells=9, frames=4), map="none")
    p = np.random.default_rng(0).random(len(problem.allowed)).astype(np.float32) * problem.allowed
    step, move = (
        np.diff(problem.cells["position"][[problem.source, problem.target]], axis=0)[0],
        problem.split(p).move,
    )
    first, second = np.nonzero(problem.target[:, None] == problem.source)
    expected = (move[first] * move[second]) @ ((step[second] - step[first]) ** 2).sum(axis=1) / (2 * 0.5**2)
    assert value(SmoothVelocity(0.5), problem, state_on(problem, p)) == pytest.approx(expected, rel=1e-4)


def test_outward_flow_is_least_at_the_true_rate_and_forgives_a_step_that_is_undone(drifting):
    start = drifting(cells=9, frames=1)[["x", "y"]].to_numpy()
    start = start - start.mean(axis=0)
    flowing = start * 1.04 ** np.arange(4)[:, None, None]
    wobbling = start * (1 + 0.04 * (np.arange(4) % 2))[:, None, None]

    def cost(points, rate):
        truth = movie(points + 50)
        problem = jt.problem(truth, map="none")
        return value(OutwardFlow(rate), problem, true_state(problem, truth))

    assert cost(flowing, 0.04) < 1e-3 < 0.1 < min(cost(flowing, 0.0), cost(flowing, 0.08))
    assert cost(flowing[::-1], 0.04) > 3 * cost(flowing, 0.0)
    assert cost(wobbling, 0.0) < 1e-3


@pytest.fixture(scope="module")
def colony():
    return jt.simulate.colony(frames=30, cells=60, seed=4)


# `sequential` closes gaps last, by when a neighbour may have taken the daughters.
@pytest.mark.parametrize(("method", "share"), [("joint", 0.9), ("pairwise", 0.85), ("sequential", 0.3)])
def test_a_cell_missed_just_before_it_divides_keeps_its_lineage(method, share):
    is_right = []
    for seed in range(4, 12):
        colony = jt.simulate.colony(frames=30, cells=60, seed=seed)
        daughters = colony[colony["parent"].ge(0) & colony.duplicated("parent", keep=False)]
        mothers = daughters.loc[daughters["frame"].between(10, 26), "parent"].unique()[::6]
        truth = jt.lineage.keep_rows(colony, ~colony["id"].isin(mothers).to_numpy())
        orphaned = truth["id"].isin(daughters.loc[daughters["parent"].isin(mothers), "id"])
        is_right += list((jt.track(truth, method=method).table["parent"] == truth["parent"])[orphaned])
    assert len(is_right) > 90 and np.mean(is_right) >= share


def test_smoothed_positions_are_nearer_the_truth_than_the_detections(colony):
    truth = jt.simulate.mistakes(colony, jitter=0.08, seed=1)
    real = truth[["true_x", "true_y"]].to_numpy()
    smoothed = jt.track(truth, method="joint").smoothed[["x", "y"]].to_numpy()
    errors = [np.sqrt(((each - real) ** 2).mean()) for each in (smoothed, truth[["x", "y"]].to_numpy())]
    assert errors[0] < 0.95 * errors[1]
