"""`solve`: the annealing as one differentiable function."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jaxtrack.core.problem import Problem
from jaxtrack.energy.parameters import convert_floats
from jaxtrack.energy.term import Energy
from jaxtrack.solver.annealer import Annealer, Solution
from jaxtrack.solver.annealing import Annealing

ADJOINT_SWEEPS = 4  # Sweeps in the step whose fixed point is differentiated; memory grows with this alone.
ADJOINT_STEPS = 2000
NOT_CONVERGED = (
    "solve did not converge, so its implicit gradient would be wrong. Raise Annealing.steps, "
    'use Annealing(gradient="unrolled"), or accept the error with Annealing(require_convergence=False).'
)


def solve(energy: Energy, problem: Problem, annealing: Annealing | None = None) -> Solution:
    """Minimise `energy` on `problem`. Pure JAX: `jit`, `vmap` and `grad` apply to every argument.

    `energy(problem, solution.state)` is then the free energy. Implicit gradients are those of the fixed
    point, so they raise unless `solution.converged`; see `Annealing.require_convergence`.

    Args:
        annealing: The temperatures, limits and tolerance.
    """
    return _solve(*convert_floats((energy, problem, Annealing() if annealing is None else annealing)))


@eqx.filter_jit
def _solve(energy: Energy, problem: Problem, annealing: Annealing) -> Solution:
    if annealing.gradient == "unrolled":
        return Annealer(energy, problem, annealing).run()
    arrays, rest = eqx.partition((energy, problem, annealing), eqx.is_array)
    found = Annealer(*eqx.combine(jax.lax.stop_gradient(arrays), rest)).run()
    return _implicit((energy, problem, annealing), found)


@eqx.filter_custom_jvp
def _implicit(arguments: tuple[Energy, Problem, Annealing], found: Solution) -> Solution:
    return found


@_implicit.def_jvp
def _implicit_jvp(primals: tuple[Any, Solution], tangents: tuple[Any, Any]) -> tuple[Solution, Any]:
    """At a fixed point z = step(z, a), the tangent solves (I - dstep/dz) dz = dstep/da da."""
    arguments, found = primals
    unknowns, rest = eqx.partition(found, eqx.is_inexact_array)
    point, unravel = ravel_pytree(unknowns)
    if arguments[2].require_convergence:
        point = eqx.error_if(point, ~found.converged, NOT_CONVERGED)

    def build_step(energy: Energy, problem: Problem, annealing: Annealing) -> Callable[[Array], Array]:
        last = dataclasses.replace(annealing, cooling=0, sweeps=ADJOINT_SWEEPS, gradient="unrolled")
        annealer = Annealer(energy, problem, last)

        def step(flat: Array) -> Array:
            stepped = dataclasses.replace(annealer.step(eqx.combine(unravel(flat), rest)), error=found.error)
            return ravel_pytree(eqx.filter(stepped, eqx.is_inexact_array))[0]

        return step

    _, push = eqx.filter_jvp(lambda arguments: build_step(*arguments)(point), (arguments,), (tangents[0],))
    _, jacobian = jax.linearize(build_step(*arguments), point)
    tolerance = jnp.maximum(arguments[2].tolerance / 10, 10 * jnp.finfo(point.dtype).eps)

    def sum_neumann_series(matvec: Callable[[Array], Array], right: Float[Array, " n"]) -> Float[Array, " n"]:
        def loop_body(carry: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
            change = right - matvec(carry[0])
            return carry[0] + change, jnp.abs(change).max(), carry[2] + 1

        def is_unconverged(carry: tuple[Array, Array, int]) -> Array:
            return (carry[1] > tolerance * jnp.abs(carry[0]).max()) & (carry[2] < ADJOINT_STEPS)

        return jax.lax.while_loop(is_unconverged, loop_body, (right, jnp.abs(right).max(), 0))[0]

    tangent = jax.lax.custom_linear_solve(
        lambda dz: dz - jacobian(dz), push, sum_neumann_series, sum_neumann_series
    )
    return found, unravel(tangent)
