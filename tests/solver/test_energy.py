"""The solver minimises the energy that users can call."""

import dataclasses
import itertools
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds, LinearConstraint, linprog, milp

import jaxtrack as jt
from jaxtrack.energy import AffinePenalty, Anchor, Bending, Bethe, Entropy

EXACT = jt.Annealing(start=1.0, cooling=0, steps=400, sweeps=3000, tolerance=1e-9, leave_one_out=False)
PENALTIES = Bending(jt.Calibrated([1.0])) + AffinePenalty(jt.Calibrated([1.0, 2.0])) + Anchor()


class Cauchy(jt.Geometric):
    def loss(self, residual, cell, successor):
        return 2 * jnp.log1p(jnp.sum(residual**2) / 0.1) - 5


class Sisters(jt.Geometric):
    on = "divide"

    def loss(self, residual, mother, first, second):
        return 3 * jnp.sum(residual**2) + 5


class Quartic(jt.Term):
    """It reads the warped position without declaring a residual, so it leaves no closed form."""

    def move(self, cell, successor):
        return jnp.sum((successor["smoothed"] - cell["warped"]) ** 2 + 1) ** 2 - 7


class Given(jt.Term):
    """Any costs at all, one for each hypothesis."""

    values: jax.Array

    def costs(self, view):
        return view.problem.split(self.values)


def solve(costs, barrier, problem, **settings):
    """The counts are passed as arrays, so that all schedules share compiled code."""
    annealing = jax.tree.map(np.asarray, jt.Annealing(**settings))
    return jt.solve(jt.Energy([Given(costs)], barrier), problem, annealing)


def loosened(problem):
    """With detections noisy enough for the track coordinates to move."""
    return problem.with_features(jitter=np.full(problem.rows.max() + 1, 0.15))


def incidence(problem):
    """Which of the allowed hypotheses cover each way out and each way in, built by plain loops."""
    _, _, sources, cells = problem.sizes
    source, target = problem.source, cells + problem.target
    covers = [[a, b] for a, b in zip(source, target, strict=True)]
    covers += [[source[a], target[a], target[b]] for a, b in problem.sisters.T]
    covers += [[n] for n in range(sources)] + [[cells + n] for n in range(cells)]
    matrix = np.zeros((2 * cells, len(covers)))
    for column, rows in enumerate(covers):
        matrix[rows, column] = 1
    matrix = matrix[:, problem.allowed]
    return matrix[matrix.any(axis=1)]


@eqx.filter_jit
def descent(energy, problem):
    """The energy after every update, the last state, and the energy's gradient there."""
    annealer = jt.Annealer(energy, problem, EXACT)

    def update(solution, number):
        solution = jax.lax.cond(number % 2, annealer.update_geometry, annealer.update_assignments, solution)
        return solution, energy(problem, solution.state)

    solution, values = jax.lax.scan(update, annealer.init(), jnp.arange(160))
    return values, solution.state, eqx.filter_grad(lambda state: energy(problem, state))(solution.state)


@pytest.mark.parametrize(
    ("terms", "barrier", "slack"),
    [
        (Cauchy() + Sisters(), Entropy(), 1e-4),
        (Cauchy() + Sisters(), Bethe(), 1e-4),
        (Quartic(), Bethe(), 1e-3),
    ],
    ids=["entropy", "bethe", "optax"],
)
def test_the_energy_falls_to_a_point_where_its_gradient_is_zero(problems, double, terms, barrier, slack):
    energy = double((terms + PENALTIES).with_barrier(barrier))
    for problem in problems[:2]:
        problem = double(loosened(problem))
        values, state, gradient = jax.device_get(descent(energy, problem))
        assert np.diff(values).max() < 1e-6 and values[-1] < values[0] - 1
        assert np.abs(state.tracks - problem.cells["position"]).max() > 0.01
        np.testing.assert_allclose(incidence(problem) @ state.assignments[problem.allowed], 1, atol=1e-6)
        assert not state.assignments[~problem.allowed].any()
        by_block = [
            gradient.assignments[state.assignments > 1e-25],
            gradient.maps.coefficients,
            gradient.tracks,
        ]
        for block in (*by_block, gradient.leaving, gradient.entering):
            np.testing.assert_allclose(block, 0, atol=slack)


def test_the_default_energy_is_split_by_term_and_stationary_too(problems, double):
    energy, problem = double(jt.default_energy()), double(problems[0])
    solution = jt.solve(energy, problem, dataclasses.replace(EXACT, tolerance=1e-7))

    @eqx.filter_jit
    @partial(eqx.filter_value_and_grad, has_aux=True)
    def whole(state):
        parts = energy.by_term(problem, state)
        return sum(parts.values()), parts

    (_, parts), gradient = whole(solution.state)
    assert solution.converged and set(parts) == {*energy.names, "barrier", "constraints"}
    likely = np.asarray(solution.assignments) > 1e-12
    for block in (np.asarray(gradient.assignments)[likely], gradient.maps.coefficients, gradient.tracks):
        np.testing.assert_allclose(block, 0, atol=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_cold_solutions_reach_the_linear_and_integer_optima(crowded, problems, seed):
    problem, rng = problems[seed], np.random.default_rng(seed)
    links, divisions, sources, cells = problem.sizes
    means = np.repeat([0.0, 3.0, 2.0, 2.0], [links, divisions, sources, cells])
    costs = (means + rng.normal(size=len(means))).astype(np.float32)
    solution = solve(costs, Entropy(), problem, start=1.0, end=0.003, cooling=40, steps=60, sweeps=2000)
    matrix, costs = incidence(problem), costs[problem.allowed]
    p = np.asarray(solution.assignments)[problem.allowed]
    np.testing.assert_allclose(matrix @ p, 1, atol=0.01)
    assert costs @ p == pytest.approx(linprog(costs, A_eq=matrix, b_eq=np.ones(len(matrix))).fun, abs=0.05)

    parent = np.append(jt.to_table(crowded(seed), problem, solution)["parent"], -2)[problem.rows]
    children = (parent[:, None] == problem.rows).sum(axis=0) * (problem.rows >= 0)
    linked = parent[problem.target] == problem.rows[problem.source]
    moves, splits = linked & (children[problem.source] == 1), linked[problem.sisters].all(axis=0)
    chosen = np.concatenate([moves, splits, children[:sources] == 0, parent == -1])[problem.allowed]
    best = milp(costs, constraints=LinearConstraint(matrix, 1, 1), integrality=1, bounds=Bounds(0, 1)).fun
    assert (matrix @ chosen == 1).all()
    assert best - 1e-3 <= costs @ chosen <= best + (0.02 if np.abs(p - p.round()).max() < 0.4 else 3)


def test_the_bethe_barrier_is_nearer_the_true_marginals(problems):
    """Against a sum over all lineages of three cells and their three successors."""
    movie = pd.DataFrame({"frame": [0, 0, 0, 1, 1, 1], "x": [0, 1, 2, 0, 1, 2], "y": 0, "glow": 0.0})
    problem = jt.problem(movie, divisions=False, like=problems[0])
    matrix, allowed = incidence(problem), problem.allowed
    choices = np.array(list(itertools.product([0, 1], repeat=allowed.sum())))
    lineages, errors = choices[(choices @ matrix.T == 1).all(axis=1)], []
    for seed in range(10):
        costs = np.zeros(len(allowed), np.float32)
        costs[allowed] = 2 * np.random.default_rng(seed).normal(size=allowed.sum())
        exact = np.average(lineages, axis=0, weights=np.exp(-lineages @ costs[allowed]))
        solutions = [solve(costs, each, problem) for each in (Bethe(), Entropy())]
        errors.append([np.abs(np.asarray(each.assignments)[allowed] - exact).max() for each in solutions])
    bethe, plain = np.median(errors, axis=0)
    assert bethe < 0.05 and bethe < plain / 2


def test_jit_vmap_stepping_by_hand_and_float64_agree(problems, request):
    energy, annealing = Cauchy() + PENALTIES, jt.Annealing(tolerance=1e-4, sweeps=100, leave_one_out=False)
    alone = [jt.solve(energy, problem, annealing) for problem in problems[:3]]
    expected = np.stack([each.assignments for each in alone])
    assert all(each.converged for each in alone) and expected.dtype == np.float32

    stack = jax.tree.map(lambda *leaves: np.stack(leaves), *problems[:3])
    together = jax.jit(jax.vmap(lambda problem: jt.solve(energy, problem, annealing).assignments))(stack)
    np.testing.assert_allclose(together, expected, atol=1e-3)

    annealer = jt.Annealer(energy, problems[0], annealing)
    solution, step = annealer.init(), jax.jit(annealer.step)
    while not solution.converged:
        solution = step(solution)
    np.testing.assert_allclose(solution.assignments, expected[0], atol=1e-3)

    request.getfixturevalue("double")
    wide = jt.solve(energy, problems[0], annealing).assignments
    assert wide.dtype == np.float64
    np.testing.assert_allclose(wide, expected[0], atol=1e-3)


def test_too_few_steps_are_reported_and_still_round_to_a_lineage(crowded, problems):
    costs = np.random.default_rng(0).normal(size=len(problems[0].allowed)).astype(np.float32)
    solution = solve(costs, Entropy(), problems[0], steps=1, sweeps=1, start=0.3, end=0.3)
    table = jt.to_table(crowded(0), problems[0], solution).query("parent >= 0")
    assert not solution.converged and table["parent"].value_counts().max() <= 2
    assert (crowded(0)["frame"][table["parent"]].to_numpy() == table["frame"] - 1).all()


def test_exact_solver_matches_a_program_built_by_plain_loops(problems):
    problem = problems[0]
    costs = np.random.default_rng(0).normal(size=len(problem.allowed)).astype(np.float32)
    energy, matrix = jt.Energy([Given(costs)], Entropy()), incidence(problem)
    np.testing.assert_array_equal(jt.solver.export_program(energy, problem).constraints.toarray(), matrix)
    best = milp(
        costs[problem.allowed], constraints=LinearConstraint(matrix, 1, 1), integrality=1, bounds=Bounds(0, 1)
    )
    solution = jt.solver.ExactSolver().solve(energy, problem, jax.tree.map(np.asarray, jt.Annealing()))
    assert costs @ solution.assignments == pytest.approx(best.fun, abs=0.01)
