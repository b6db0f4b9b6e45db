"""The settings of the annealing, and the loop that every iteration here is written with."""

from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxtrack.errors import InputError, unknown

Carry = TypeVar("Carry")
GRADIENTS = ("implicit", "unrolled")


class Annealing(eqx.Module):
    """How `solve` cools and when it stops.

    Attributes:
        start, end: the first and last temperature. At 1 the default energy gives probabilities.
        cooling: the number of steps in which the temperature falls, geometrically.
        steps: the most steps in all; each updates the assignments, then the maps, then the track coordinates.
        sweeps: the most softassign sweeps in a step.
        tolerance: stop once no constraint is violated, and no assignment changes, by more than this.
        refit: whether maps and track coordinates are updated at all.
        leave_one_out: judge each cell's hypotheses by where the other cells say it goes, so that it cannot
            confirm its own match. Without this correction every update lowers the energy itself.
        gradient: "implicit" differentiates the fixed point, in memory independent of the number of sweeps;
            "unrolled" runs all `steps` and `sweeps` and differentiates through them.
        require_convergence: whether an implicit gradient raises if the solution has not converged, since it
            would be wrong.
    """

    start: float = 3.0
    end: float = 1.0
    cooling: int = 6
    steps: int = 100
    sweeps: int = 30
    tolerance: float = 1e-3
    refit: bool = True
    leave_one_out: bool = eqx.field(static=True, default=True)
    gradient: str = eqx.field(static=True, default="implicit")
    require_convergence: bool = eqx.field(static=True, default=True)

    def __check_init__(self) -> None:
        if self.gradient not in GRADIENTS:
            raise unknown("kind of gradient", self.gradient, GRADIENTS)
        if any(isinstance(each, int | float) and each <= 0 for each in (self.start, self.end)):
            raise InputError("temperatures must be above 0")

    def temperature(self, step: Int[ArrayLike, ""]) -> Float[Array, ""]:
        left = jnp.maximum(self.cooling - step, 0) / jnp.maximum(self.cooling, 1)
        return self.end * (self.start / self.end) ** left

    def repeat(
        self,
        body: Callable[[Carry], Carry],
        carry: Carry,
        max_count: int,
        is_done: Callable[[Carry], Bool[Array, ""]],
    ) -> Carry:
        """Apply `body` until `is_done`, at most `max_count` times; exactly that often if gradients are unrolled."""
        if self.gradient == "unrolled":
            return jax.lax.scan(lambda carry, _: (body(carry), None), carry, length=max_count)[0]
        return jax.lax.while_loop(
            lambda pair: (pair[0] < max_count) & ~is_done(pair[1]),
            lambda pair: (pair[0] + 1, body(pair[1])),
            (0, carry),
        )[1]
