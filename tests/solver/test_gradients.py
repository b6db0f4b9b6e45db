"""Gradients through the solver, against finite differences."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtrack as jt
from jaxtrack.energy import AffinePenalty, Anchor


class Spring(jt.Geometric):
    scale: jax.Array

    def loss(self, residual, cell, successor):
        return jnp.sum(residual**2) / self.scale**2 - 3


class Alike(jt.Term):
    def move(self, cell, successor):
        return jnp.sum((cell["embedding"] - successor["embedding"]) ** 2)


class Pull(jt.Term):
    """Like a spring, but with no closed form."""

    scale: jax.Array

    def move(self, cell, successor):
        return jnp.sum((successor["smoothed"] - cell["warped"]) ** 2) / self.scale**2 - 3


class Blank(jt.Term):
    """One cell's value is blank, and the norm has no derivative in the padding."""

    scale: jax.Array

    def move(self, cell, successor):
        apart = jnp.linalg.norm(successor["position"] - cell["position"])
        return apart * (cell["patchy"] - successor["patchy"]) ** 2 / self.scale


def loss(inputs, problem, annealing):
    """A function of the assignments, plus the free energy."""
    scale, offset, network = inputs
    energy = Spring(scale) + Alike() + Blank(10 * scale) + AffinePenalty(jt.Calibrated([2.0, 3.0])) + Anchor()
    glow = problem.cells["glow"]
    features = {"embedding": jax.vmap(network)(glow[:, None]), "patchy": glow.at[3].set(jnp.nan)}
    features["position"] = problem.cells["position"] + offset
    problem = dataclasses.replace(problem, cells=problem.cells | features)
    solution = jt.solve(energy, problem, annealing)
    weights = jnp.sin(jnp.arange(len(solution.assignments)))
    return weights @ solution.assignments + 0.1 * energy(problem, solution.state)


@pytest.fixture
def small(crowded, double):
    """Two problems with affine maps, and the inputs of `loss`."""
    first = jt.problem(crowded(0), map="affine", joint=True)
    problems = [first, jt.problem(crowded(0).drop(20), map="affine", like=first)]
    network = eqx.nn.Linear(1, 2, key=jax.random.key(0))
    return double(problems), double((0.5, np.zeros_like(first.cells["position"]), network))


def check_against_differences(differentiated, inputs, directions):
    """`differentiated(inputs, weight)` is the value and `weight` times the gradient, which is quick for 0."""
    rng, (leaves, structure) = np.random.default_rng(0), jax.tree.flatten(inputs)
    gradients = jax.tree.leaves(differentiated(inputs, 1.0)[1])
    for number in directions:
        step = 3e-4 * rng.normal(size=leaves[number].shape)
        up, down = (
            differentiated(structure.unflatten([*leaves[:number], moved, *leaves[number + 1 :]]), 0.0)[0]
            for moved in (leaves[number] + step, leaves[number] - step)
        )
        assert abs(up - down) > 1e-6
        assert np.vdot(gradients[number], step) == pytest.approx(float(up - down) / 2, rel=2e-3)


def jitted_with_gradient(function):
    @jax.jit
    def differentiated(inputs, weight):
        value, pull_back = jax.vjp(function, inputs)
        return value, pull_back(weight)

    return differentiated


@pytest.mark.slow
def test_implicit_gradients_match_differences_and_unrolled_ones_under_jit_and_vmap(small):
    (problems, inputs), annealing = small, jt.Annealing(steps=40, sweeps=10, tolerance=1e-7)
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), *problems)

    def by(gradient):
        settings = dataclasses.replace(annealing, gradient=gradient)
        return jitted_with_gradient(
            lambda inputs: jax.vmap(lambda problem: loss(inputs, problem, settings))(stack).sum()
        )

    implicit, unrolled = by("implicit"), by("unrolled")
    check_against_differences(implicit, inputs, directions=[0, 1, 2])  # Scale, positions, network.
    for one, other in zip(
        *(jax.tree.leaves(each(inputs, 1.0)) for each in (implicit, unrolled)), strict=True
    ):
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-4)


def test_gradients_pass_through_optax_steps(small):
    problem, annealing = small[0][1], jt.Annealing(tolerance=1e-6, leave_one_out=False)

    def matched(scale):
        p = jt.solve(Pull(scale) + AffinePenalty(jt.Calibrated([2.0, 3.0])), problem, annealing).assignments
        return jnp.sin(jnp.arange(len(p))) @ p

    check_against_differences(jitted_with_gradient(matched), np.array(0.5), directions=[0])
