"""The whole tracker as one pure function."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtrack as jt
from jaxtrack.energy import AffinePenalty, Appearance, Distance, Size, Vanishing
from jaxtrack.pipeline import ContextParameters


@pytest.fixture(scope="module")
def cells():
    return jt.simulate.nuclei(frames=4, cells=12, speed=12.0, seed=0)[
        ["id", "frame", "x", "y", "area", "parent"]
    ]


@pytest.mark.slow
def test_gradients_by_weight_context_and_columns_match_finite_differences(cells):
    with jax.enable_x64(True):
        problem = jt.problem(cells, map="affine", divisions=False)
        energy = Distance() + Size() + AffinePenalty() + Vanishing() + Appearance()

        def get_loss(inputs):
            config = jt.PassConfig(ContextParameters(motion_decay=inputs["decay"]), passes=2, sweeps=8)
            changed = problem.with_features(x=inputs["x"], area=inputs["area"])
            last, solution = jt.run_passes(energy.weighted(Size=inputs["weight"]), changed, config)
            return jnp.sin(last.target + 3.0 * last.source) @ last.linked(solution.assignments)

        inputs = {"weight": np.array(0.3), "decay": np.array(0.7)} | {
            name: cells[name].to_numpy() for name in ("x", "area")
        }
        evaluate = jax.jit(jax.value_and_grad(get_loss))
        gradients, rng = evaluate(inputs)[1], np.random.default_rng(0)
        for name, value in inputs.items():
            step = 1e-5 * rng.normal(size=value.shape)
            up, down = (float(evaluate(inputs | {name: value + sign * step})[0]) for sign in (1, -1))
            assert abs(up - down) > 1e-11
            assert np.nansum(gradients[name] * step) == pytest.approx((up - down) / 2, rel=1e-3)


def test_run_passes_under_vmap_matches_track(light):
    tables = [jt.simulate.nuclei(frames=6, cells=count, divisions=False, seed=count) for count in (20, 40)]
    problems = jt.problems(tables, map="affine", divisions=False)
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), *problems)
    outputs = jax.vmap(lambda problem: jt.run_passes(light, problem, jt.PassConfig(passes=3)))(stack)
    for index, table in enumerate(tables):
        found = jt.to_table(
            table, *jax.tree.map(lambda leaf, index=index: leaf[index], jax.device_get(outputs))
        )
        options = {"map": "affine", "divisions": False, "repair": False, "config": jt.PassConfig(passes=3)}
        expected = jt.track(table, energy=light, **options).table
        assert (found["parent"] == expected["parent"]).mean() > 0.97 and (found["parent"] >= 0).mean() > 0.7


def test_coupling_term_of_weight_zero_changes_nothing(light, cells):
    class SameStep(jt.Term):
        def triple(self, before, cell, after):
            return jnp.sum((before["position"] - 2 * cell["position"] + after["position"]) ** 2)

    problem, config = jt.problem(cells, map="affine"), jt.PassConfig(passes=1)
    plain, idle = (jt.run_passes(each, problem, config)[1] for each in (light, light + 0 * SameStep()))
    np.testing.assert_array_equal(plain.assignments, idle.assignments)


def test_with_features_recomputes_derived_features_and_checks_length(cells):
    problem, area = jt.problem(cells), np.random.default_rng(0).uniform(50, 200, len(cells))
    changed = problem.with_features(area=area, x=cells["x"].to_numpy() + 5)
    is_real, expected = problem.rows >= 0, jt.problem(cells.assign(area=area))
    for name in ("log_size", "bulk", "size_surprise", "spacing"):
        np.testing.assert_allclose(changed.cells[name][is_real], expected.cells[name][is_real], atol=1e-4)
    shift = (changed.cells["position"] - problem.cells["position"])[is_real] * problem.movie.scale
    np.testing.assert_allclose(shift, np.broadcast_to([5, 0], shift.shape), atol=1e-3)
    with pytest.raises(jt.InputError, match=f"area has 3 values, but the table has {len(cells)} rows"):
        problem.with_features(area=area[:3])


def test_gradient_through_unconverged_solve_raises_unless_accepted(cells):
    problem = jt.problem(cells, map="none", divisions=False)

    def get_gradient(annealing):
        def count_links(sigma):
            energy = jt.Energy([jt.energy.SquaredDistance(sigma)])
            return problem.linked(jt.solve(energy, problem, annealing).assignments).sum()

        return jax.grad(count_links)(0.3)

    annealing = jt.Annealing(steps=1, refit=False)
    with pytest.raises(Exception, match="solve did not converge"):
        get_gradient(annealing)
    assert get_gradient(dataclasses.replace(annealing, require_convergence=False)) > 0
