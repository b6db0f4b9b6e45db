"""A fitted growth model as terms of the energy, which closes the loop of Gor et al. 2005, Figure 1."""

from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxtrack.energy.likelihood import Observation
from jaxtrack.energy.shape import Size, SizeConservation
from jaxtrack.energy.term import Energy
from jaxtrack.energy.view import Cell


def _get_pace(cell: Cell, name: str) -> Array:
    return jnp.nan_to_num(cell.get(name, 1.0), nan=1.0)


class GrowthModel(eqx.Module):
    """`function(size, elapsed, **parameters)` of the table's `column`, at the pace of each link: the
    product of the source's `pace_before` and the successor's `pace_after`, where the table has them.

    `interval` is the time between frames, in the function's unit.
    """

    function: Callable[..., Array] = eqx.field(static=True)
    column: str = eqx.field(static=True)
    parameters: dict[str, float]
    interval: float = 1.0

    def with_expected_growth(self, cell: Cell, *successors: Cell) -> Cell:
        """The cell with the model's growth of log size per frame in place of the movie's usual one."""
        size = jnp.where(cell[self.column] > 0, cell[self.column], 1.0)
        elapsed = sum(each["elapsed"] for each in successors) / len(successors)
        pace = (
            _get_pace(cell, "pace_before")
            * sum(_get_pace(each, "pace_after") for each in successors)
            / len(successors)
        )
        grown = self.function(size, pace * elapsed * self.interval, **self.parameters)
        growth = jnp.where(grown > 0, jnp.log(grown / size) / elapsed, cell["growth"])
        return cell.with_features(growth=growth)


class ModelledSize(Size):
    """A cell grows as the model says that it will."""

    model: GrowthModel = eqx.field(kw_only=True)
    columns: ClassVar[tuple[str, ...] | None] = None
    name: ClassVar[str] = "Size"  # The name of the term that it replaces.

    def observe(self, cell: Cell, *successors: Cell) -> Observation:
        return super().observe(self.model.with_expected_growth(cell, *successors), *successors)


class ModelledConservation(SizeConservation):
    """Together, sisters are as large as the model says that their mother would have been."""

    model: GrowthModel = eqx.field(kw_only=True)
    columns: ClassVar[tuple[str, ...] | None] = None
    name: ClassVar[str] = "SizeConservation"

    def observe(self, cell: Cell, *successors: Cell) -> Observation:
        return super().observe(self.model.with_expected_growth(cell, *successors), *successors)


def with_growth(energy: Energy, model: GrowthModel) -> Energy:
    """The energy with its two terms on growth following `model`; they are added if it lacks them."""
    terms, weights = list(energy.terms), list(energy.weights)
    for plain, modelled in ((Size, ModelledSize), (SizeConservation, ModelledConservation)):
        indices = [index for index, term in enumerate(terms) if term.provides == plain.provides]
        for index in indices:
            terms[index] = modelled(terms[index].density, model=model)  # type: ignore[attr-defined]
        if not indices:
            terms.append(modelled(model=model))
            weights.append(1.0)
    return Energy(terms, energy.barrier, weights)
