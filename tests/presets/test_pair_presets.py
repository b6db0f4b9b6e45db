"""Eq. 1 to 4 and 7 to 9 against dense NumPy and SciPy."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.special import xlogy

import jaxtrack as jt

SIGMA, THETA = 0.8, 2.0


def two_frames(earlier, later):
    points = np.concatenate([earlier, later])
    frame = np.repeat([0, 1], [len(earlier), len(later)])
    return pd.DataFrame({"id": np.arange(len(frame)), "frame": frame, "x": points[:, 0], "y": points[:, 1]})


def three_matrices(weight):
    """Eq. 7 and the corrected Eq. 9 in turn, on three separate matrices with slacks."""
    matrices, slacks = np.stack([weight] * 3).astype(float), np.ones((3, len(weight)))
    appear = np.ones(weight.shape[1])
    for _ in range(2000):
        column = matrices.sum(axis=(0, 1)) + appear
        matrices, appear = matrices / column, appear / column
        s0, s1, s2 = matrices.sum(axis=2) + slacks
        s = np.sqrt(1 / 4 + s0 / (s1 * s2))
        k1, k2 = 1 / (s1 * (s + 1 / 2)), 1 / (s2 * (s + 1 / 2))
        k = np.stack([k1 * k2, k1, k2])
        matrices, slacks = matrices * k[..., None], slacks * k
    return matrices, slacks, appear


@pytest.mark.parametrize("temperature", [1.0, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_the_solver_finds_the_three_dense_matrices_and_their_energy(seed, temperature):
    rng = np.random.default_rng(seed)
    cells = two_frames(rng.random((4, 2)), rng.random((6, 2)))
    problem, energy = jt.problem(cells), jt.presets.pairwise(sigma=SIGMA, theta=THETA)
    annealing = jt.Annealing(end=temperature, tolerance=1e-6, refit=False, leave_one_out=False)
    real = problem.split(problem.allowed).move
    still = dataclasses.replace(problem.maps, coefficients=0 * problem.maps.rest, rest=0 * problem.maps.rest)
    problem = dataclasses.replace(problem, maps=still)
    solution = jax.device_get(jt.solve(energy, problem, annealing))

    source, target = problem.source[real], problem.target[real]
    at, position = (problem.rows[source], problem.rows[target] - 4), problem.cells["position"]
    cost, weight = np.zeros((2, 4, 6))
    cost[at] = ((position[source] - position[target]) ** 2).sum(axis=1) / SIGMA**2 - THETA
    weight[at] = np.exp(-cost[at] / temperature)
    matrices, slacks, appear = three_matrices(weight)
    np.testing.assert_allclose(
        problem.linked(solution.assignments)[real], matrices.sum(axis=0)[at], atol=1e-4
    )

    entries = np.concatenate([matrices.ravel(), slacks.ravel(), appear])
    expected = (matrices * cost).sum() + temperature * (xlogy(entries, entries) - entries).sum()
    assert jax.jit(type(energy).__call__)(energy, problem, solution.state) == pytest.approx(
        expected, abs=2e-3
    )


class SameDye(jt.Term):
    def move(self, cell, successor):
        return 30 * (cell["dye"] - successor["dye"]) ** 2


def test_the_pairwise_preset_finds_a_division_and_takes_a_users_term():
    earlier = np.array([[0, 0], [10, 0], [0, 10], [10, 10], [20, 4], [20, 6.0]])
    later = np.array([[0, 0], [10, 0], [0, 10], [8.5, 10], [11.5, 10], [20, 4.4], [20, 5.6]])
    cells = two_frames(earlier, later).assign(dye=[0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1])

    def parents(energy, **options):
        result = jt.track(cells, method="pairwise", energy=energy, leave_one_out=False, **options)
        return result.table["parent"].tolist()[6:]

    energy = jt.presets.pairwise() + SameDye()
    assert parents(energy.weighted(SameDye=0.0)) == [0, 1, 2, 3, 3, 4, 5]
    assert parents(energy) == [0, 1, 2, 3, 3, 5, 4]
    assert parents(energy, divisions=False).count(3) == 1
    assert parents(energy, pins=pd.DataFrame({"id": [9], "parent": [2]})) == [0, 1, 2, 2, 3, 5, 4]


def test_the_sequential_preset_matches_as_the_exact_solver_and_then_finds_siblings():
    rng = np.random.default_rng(0)
    earlier = 10.0 * np.indices((5, 5)).reshape(2, -1).T + rng.uniform(-2, 2, (25, 2))
    later = earlier + rng.normal(0, 0.5, (25, 2))
    mothers = [6, 12, 18]
    later = np.concatenate([later, later[mothers] + [2.5, 1.0]])
    energy = jt.presets.sequential()
    result = jt.track(
        two_frames(earlier, later), method="sequential", map="affine", energy=energy, leave_one_out=False
    )
    rows, columns = linear_sum_assignment(((earlier[:, None] - later) ** 2).sum(axis=2))
    parent = result.table["parent"].to_numpy()[25:]
    assert parent[columns].tolist() == rows.tolist()
    assert parent[25:].tolist() == mothers
    for name in ("Bending", "AffinePenalty"):
        np.testing.assert_allclose(
            result.energy[name].log_weight.value, energy[name].log_weight.value, atol=1e-4
        )


def test_a_scale_of_zero_is_refused():
    with pytest.raises(jt.InputError, match="lambda1 must be"):
        jt.presets.pairwise(lambda1=0)
