"""Optax steps on the maps and track coordinates, for terms that leave no closed form."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

STEPS, MEMORY, TRIALS = 15, 6, 10  # Of L-BFGS, and of its line search.
TANGENT_STEPS = 100
MIN_SCALE = 1e-10  # An unknown with less scale than this stays where the closed form put it.

Objective = Callable[[Any], Float[Array, ""]]


def descend(objective: Objective, current: Any, proposal: Any, scale: Any) -> Any:
    """The end of a descent from the better of `current` and `proposal`, differentiable as a minimum.

    `scale` is the size of a sensible step in each unknown: its deviation under the closed-form terms.
    """
    origin, unravel = ravel_pytree(proposal)
    unit = ravel_pytree(jax.tree.map(lambda each, like: jnp.broadcast_to(each, like.shape), scale, proposal))[
        0
    ]
    unit = jax.lax.stop_gradient(jnp.where(unit > MIN_SCALE, unit, 0.0))

    def evaluate_scaled(offset: Array) -> Array:
        return objective(unravel(origin + unit * offset))

    def tangent(hessian: Callable[[Array], Array], right: Array) -> Array:
        return jax.lax.custom_linear_solve(hessian, right, _solve_conjugate_gradients, symmetric=True)

    start = jnp.where(unit > 0, (ravel_pytree(current)[0] - origin) / jnp.maximum(unit, MIN_SCALE), 0.0)
    best = jax.lax.custom_root(
        jax.grad(evaluate_scaled),
        start,
        lambda _, start: _minimise_objective(evaluate_scaled, start),
        tangent,
    )
    return unravel(origin + unit * best)


def _solve_conjugate_gradients(
    matvec: Callable[[Array], Array], right: Float[Array, " n"]
) -> Float[Array, " n"]:
    return jax.scipy.sparse.linalg.cg(matvec, right, maxiter=TANGENT_STEPS)[0]


def _minimise_objective(objective: Objective, start: Float[Array, " n"]) -> Float[Array, " n"]:
    """L-BFGS from the better of `start` and 0, for as long as it gains what the floats can resolve."""
    import optax  # Most energies never come here, and the command starts sooner without it.

    search = optax.scale_by_zoom_linesearch(TRIALS, initial_guess_strategy="one")
    optimiser, resolution = optax.lbfgs(memory_size=MEMORY, linesearch=search), jnp.finfo(start.dtype).eps

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        point, value, gradient, memory, _ = carry
        update, memory = optimiser.update(
            gradient, memory, point, value=value, grad=gradient, value_fn=objective
        )
        lower, gradient = (optax.tree.get(memory, name) for name in ("value", "grad"))
        going = (value - lower > resolution * jnp.abs(value)) & (optax.tree.get(memory, "count") < STEPS)
        return jnp.where(lower < value, point + update, point), lower, gradient, memory, going

    points = jnp.stack([start, jnp.zeros_like(start)])
    values, gradients = jax.lax.map(jax.value_and_grad(objective), points)
    first = jnp.argmin(values)
    carry = (points[first], values[first], gradients[first], optimiser.init(start), jnp.any(gradients[first]))
    return jax.lax.while_loop(lambda carry: carry[-1], step, carry)[0]
