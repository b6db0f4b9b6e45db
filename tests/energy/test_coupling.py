"""Terms on two successive links, and on the links of two neighbours."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtrack as jt
from jaxtrack.energy.coupling import Coupling


class Acceleration(jt.Term):
    scale: float

    def triple(self, before, cell, after):
        return jnp.sum((after["position"] - 2 * cell["position"] + before["position"]) ** 2) / self.scale**2


class SameStep(jt.Term):
    max_coupling_cost = 1e4

    def pair(self, cell, successor, neighbour, neighbour_successor):
        difference = (
            successor["position"] - cell["position"] - neighbour_successor["position"] + neighbour["position"]
        )
        return jnp.sum(difference**2)


def test_mean_field_costs_match_explicit_sums(drifting):
    problem = jt.problem(drifting(7, 4), divisions=False)
    p = np.random.default_rng(0).uniform(0, 0.3, problem.allowed.shape) * problem.allowed
    unbounded = type("Unbounded", (Acceleration,), {"max_coupling_cost": 1e4})(2.0)

    @jax.jit
    def compute_costs(problem):
        return [
            Coupling(term, 1.0, problem).compute_costs(p).move.ravel() for term in (unbounded, SameStep())
        ]

    used = np.flatnonzero(problem.split(problem.allowed).move)
    source, target, weight = problem.source[used], problem.target[used], problem.split(p).move[used]
    step = problem.cells["position"][target] - problem.cells["position"][source]
    squared = ((step[:, None] - step) ** 2).sum(axis=2)

    def centre(costs, cell):
        return costs - (np.bincount(cell, weight * costs) / np.bincount(cell, weight).clip(1e-9))[cell]

    follows = (target[:, None] == source) * squared / 4
    is_neighbour = (problem.neighbours[:, source, None] == source).any(axis=0)
    expected = [
        centre(follows @ weight, target) + centre(weight @ follows, source),
        centre((is_neighbour * squared) @ weight / np.maximum(is_neighbour @ weight, 1), source),
    ]
    np.testing.assert_allclose(np.array(compute_costs(problem))[:, used], expected, atol=2e-3)


def test_acceleration_at_any_scale_keeps_the_number_of_divisions():
    truth = jt.simulate.nuclei(frames=20, cells=90, seed=1)
    expected = (truth["parent"][truth["parent"] >= 0].value_counts() == 2).sum()
    for scale in (1e-3, 0.03, 0.3, 30.0):
        result = jt.track(truth, energy=jt.default_energy() + Acceleration(scale), repair=False)
        assert result.counts()["divisions"] == pytest.approx(expected, rel=0.2)


def test_misspelt_triple_raises():
    with pytest.raises(jt.InputError, match="did you mean 'triple'"):
        jt.Energy([type("Wrong", (jt.Term,), {"tripple": lambda self, a, b, c: 0.0})()])
