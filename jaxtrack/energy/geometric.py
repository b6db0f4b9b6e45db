"""Terms that keep the closed-form updates of the maps and track coordinates."""

from functools import reduce
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtrack.core.arrays import Vector
from jaxtrack.core.incidence import Hypotheses
from jaxtrack.energy.term import Term
from jaxtrack.energy.view import Cell, View, evaluate_masked


class Geometric(Term):
    """A loss on how far successors lie from where the map sends their source.

    Define `loss`, and set `on` to the name of an outgoing kind. The maps and track coordinates then keep their
    closed form: least squares if the loss is quadratic, reweighted least squares if its tails are heavier.
    """

    on: ClassVar[str] = "move"
    closed_form: ClassVar[Literal["springs", "maps", "tracks"] | None] = "springs"
    provides: ClassVar[str | None] = None

    def residual(self, cell: Cell, *successors: Cell) -> Float[Array, " dim"]:
        """The successors' centre less the warped source. An override may add what depends on neither."""
        centre = reduce(Vector.__add__, (each.get_vector("smoothed") for each in successors)) * (
            1 / len(successors)
        )
        return jnp.stack(centre - cell.get_vector("warped"))

    def loss(self, residual: Float[Array, " dim"], cell: Cell, *successors: Cell) -> Float[Array, ""]:
        raise NotImplementedError(f"{self.name} must define loss(residual, cell, successor)")

    def stiffness(self, residual: Float[Array, " dim"], cell: Cell, *successors: Cell) -> Float[Array, ""]:
        """The curvature of a parabola that touches the loss at `residual` and nowhere lies below it."""
        residual = residual.at[0].add(1e-9)
        return jax.grad(self.loss)(residual, cell, *successors) @ residual / (residual @ residual)

    def costs(self, view: View) -> Hypotheses:
        cost = self._evaluate_method(
            view, self.on, lambda *cells: self.loss(self.residual(*cells), *cells), "loss"
        )
        return self.padded(view, **{self.on: cost})

    def linearize_loss(self, view: View, is_isotropic: bool) -> list[Float[Array, "events sources"]]:
        """For each hypothesis, the loss's gradient by each component of the residual, and then its stiffness."""

        def linearize(*cells: Cell) -> Array:
            residual = self.residual(*cells)
            return jnp.append(jax.grad(self.loss)(residual, *cells), self.stiffness(residual, *cells))

        return list(jnp.unstack(evaluate_masked(view, self.on, linearize), axis=2))

    def springs(
        self, view: View, p: Hypotheses, is_isotropic: bool = False
    ) -> list[Float[Array, "slots sources"]]:
        """The term as a spring on each link: the components of its force on the warped source, then its stiffness.

        With `is_isotropic`, a loss that is stiffer along one axis may pull straight towards the successor instead.
        That is no descent step, but the leave-one-out iteration, which is none either, then converges.
        """
        problem, kind = view.problem, view.problem.get_kind(self.on)
        if self.on == "move" and self.charge_daughters:
            return [each * problem.sum_by_link(p) for each in self.linearize_loss(view, is_isotropic)]
        weight = getattr(p, self.on) / kind.link_count
        return [problem.sum_events(kind, each * weight) for each in self.linearize_loss(view, is_isotropic)]
