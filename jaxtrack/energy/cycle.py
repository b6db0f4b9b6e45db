"""The term on the length of the cell cycle."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtrack.core.incidence import Hypotheses
from jaxtrack.energy.likelihood import Likelihood, Observation, StudentT
from jaxtrack.energy.shape import build_density
from jaxtrack.energy.view import Cell, View

IRREGULAR_SHARE = 0.05  # Of cycles whose length is unrelated to the others', or whose context is wrong.


def _observe_length(length: Array, cell: Cell) -> Observation:
    """A cycle's log length, against that of cells that divide at a constant rate whatever their age."""
    relative = length * jnp.exp(-cell["log_cycle"])
    return Observation(jnp.log(relative), jnp.minimum(relative, 2.0) - jnp.log(relative), [cell["progress"]])


class Cycle(Likelihood):
    """Cycles have a typical length, which may change during the movie.

    An event is charged for each cycle that it completes, according to the births and divisions in the context. It is
    silent until the final pass, since it would otherwise confirm the divisions that it was calibrated on.
    """

    density: StudentT = build_density([(-0.2, 0.4), (0, 0.7)], [(0.5, 0.3)], floor=0.08)
    on: ClassVar[str] = "divide"
    columns: ClassVar[tuple[str, ...] | None] = ()
    provides: ClassVar[str | None] = "cycle_cost"

    def observe(self, cell: Cell, *successors: Cell) -> Observation:
        seen = _observe_length(cell["age"] + 1, cell)
        return seen._replace(value=jnp.where(cell["birth_seen"] > 0.5, seen.value, jnp.nan))

    def _get_cost(self, length: Array, probability: Array, cell: Cell) -> Array:
        ratio = jnp.exp(-jnp.maximum(self.density(_observe_length(length, cell)), -1.5))
        return -jnp.log(1 + jnp.minimum(probability, 1) * (1 - IRREGULAR_SHARE) * (ratio - 1))

    def costs(self, view: View) -> Hypotheses:
        return jax.lax.cond(
            view.problem.informed, lambda: self._price_events(view), lambda: self.padded(view)
        )

    def _price_events(self, view: View) -> Hypotheses:
        def price_move(cell: Cell, successor: Cell) -> Array:
            length = cell["age"] + successor["elapsed"] + successor["remaining"] + 1
            return self._get_cost(length, cell["birth_seen"] * successor["division_seen"], cell)

        def price_cycles(cell: Cell) -> tuple[Array, Array]:
            return (
                self._get_cost(cell["age"] + 1, cell["birth_seen"], cell),
                self._get_cost(cell["remaining"] + 1, cell["division_seen"], cell),
            )

        problem, (as_mother, as_daughter) = view.problem, view.each_owner("appear", price_cycles)
        daughters = problem.gather_links(
            problem.get_kind("divide"), as_daughter[problem.target.reshape(problem.link_shape)]
        )
        return self.padded(
            view, move=view.each("move", price_move), divide=sum(daughters, as_mother[: problem.source_count])
        )
