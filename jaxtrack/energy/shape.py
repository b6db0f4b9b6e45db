"""Terms on what cells look like: size, width, orientation, the geometry of sisters, and mask overlap."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtrack.core.arrays import (
    Vector,
    fill_missing,
    squared_norm,
)
from jaxtrack.core.incidence import Hypotheses
from jaxtrack.core.problem import State
from jaxtrack.energy.likelihood import Likelihood, Observation, StudentT
from jaxtrack.energy.parameters import Calibrated, Evidence
from jaxtrack.energy.term import Term
from jaxtrack.energy.view import Cell, View

HALVING_SPREADS = 5.0  # Cells that grow and halve spread their log sizes over at least log 2 divided by this.
MIN_SISTER_SURPRISE = -0.5  # Uniform sizes are no evidence against a division.


def _get_sisters_surprise(first: Cell, second: Cell) -> Array:
    return jnp.maximum((first["size_surprise"] + second["size_surprise"]) / 2, MIN_SISTER_SURPRISE)


def build_density(
    mean: list[tuple[float, float]], scale: list[tuple[float, float]], floor: float, nu: float = 4
) -> StudentT:
    """From (prior, spread) pairs; the first of `scale` is a scale, not its log."""
    priors, spreads = zip((math.log(scale[0][0]), scale[0][1]), *scale[1:], strict=True)
    floors = [math.log(floor)] + [-9.0] * (len(scale) - 1)
    return StudentT(Calibrated(*zip(*mean, strict=True)), Calibrated(priors, spreads, floors), nu)


def _observe_angle(axis: Vector, other: Vector, *widens: Array) -> Observation:
    """The angle between two axes, as its tangent: a Cauchy density of scale 1 on that is uniform in angle."""
    known = ~jnp.isnan(axis[0] + other[0])
    a, b, c, d = (jnp.where(known, each, 1.0) for each in (*axis[:2], *other[:2]))
    tangent = (a * d - b * c) / jnp.maximum(jnp.abs(a * c + b * d), 1e-6)
    return Observation(jnp.where(known, tangent, jnp.nan), jnp.log(jnp.pi * (1 + tangent**2)), (), widens)


def _get_extra_time(first: Cell, second: Cell) -> Array:
    return (first["elapsed"] + second["elapsed"]) / 2 - 1


class _Move(Likelihood):
    charge_daughters: ClassVar[bool] = False
    columns: ClassVar[tuple[str, ...] | None] = ()


class _Link(Likelihood):
    columns: ClassVar[tuple[str, ...] | None] = ()


class _Division(_Link):
    on: ClassVar[str] = "divide"


class Size(_Move):
    """A cell keeps its size, or grows as the others do."""

    density: StudentT = build_density(
        [(0, 0.1), (1, 0.1), (0, 0.2), (0, 0.2), (0, 0.1), (0, 0.15), (0, 0.15)],
        [(0.15, 0.5), (0.3, 0.1), (0, 0.3), (0, 0.2)],
        floor=0.01,
    )
    provides: ClassVar[str | None] = "size_cost"
    needs: ClassVar[str | None] = "log_size"

    def observe(self, cell: Cell, *successors: Cell) -> Observation:
        (successor,) = successors
        usual = cell["growth"] * successor["elapsed"]
        shifts = [
            usual,
            cell["grew"],
            successor["will_grow"],
            cell["bulk"],
            cell["born"],
            successor["splits"],
        ]
        widens = [successor["log_elapsed"], cell["born"], cell["bulk"]]
        return Observation(
            successor["log_size"] - cell["log_size"], successor["size_surprise"], shifts, widens
        )


class Width(_Link):
    """A cell keeps its width, and hands it on to its daughters."""

    density: StudentT = build_density([(0, 0.1), (0, 0.3), (0, 0.2)], [(0.15, 0.5)], floor=0.01)
    charge_daughters: ClassVar[bool] = False
    provides: ClassVar[str | None] = "width_cost"
    needs: ClassVar[str | None] = "girth"

    def observe(self, cell: Cell, *successors: Cell) -> Observation:
        (successor,) = successors
        shifts = [successor["log_size"] - cell["log_size"], cell["girth"]]
        return Observation(successor["girth"] - cell["girth"], successor["girth_surprise"], shifts)


class Orientation(_Link):
    """A cell's axis turns little, the less the longer the cell is."""

    density: StudentT = build_density([(0, 1e-6)], [(0.5, 0.7), (0.5, 0.1), (-0.3, 0.4)], floor=0.01, nu=1)
    provides: ClassVar[str | None] = "orientation_cost"
    needs: ClassVar[str | None] = "axis"

    def observe(self, cell: Cell, *successors: Cell) -> Observation:
        (successor,) = successors
        return _observe_angle(
            cell.get_vector("axis"),
            successor.get_vector("axis"),
            successor["log_elapsed"],
            cell["elongation"],
        )


class SisterDistance(_Division):
    """Sisters are born a typical distance apart, in any direction."""

    density: StudentT = build_density([(-0.45, 0.5), (0.5, 0.2), (0.1, 0.15)], [(0.45, 0.2)], floor=0.05)
    provides: ClassVar[str | None] = "sister_distance_cost"

    def observe(self, cell: Cell, *successors: Cell) -> Observation:
        first, second = successors
        dim = len(cell.get_vector("position"))
        log_distance = (
            jnp.log(squared_norm(first.get_vector("position") - second.get_vector("position")) + 1e-6) / 2
        )
        half_sphere = math.pi * (dim - 1)
        surprise = dim * (second["log_spacing"] - log_distance) - math.log(half_sphere)
        return Observation(log_distance, surprise, [cell["log_spacing"], cell["bulk"]])


class DivisionAxis(_Division):
    """Sisters lie along their mother's axis."""

    density: StudentT = build_density([(0, 1e-6)], [(0.5, 0.5), (-0.3, 0.3)], floor=0.02, nu=1)
    provides: ClassVar[str | None] = "division_axis_cost"
    needs: ClassVar[str | None] = "axis"

    def observe(self, cell: Cell, *successors: Cell) -> Observation:
        first, second = successors
        return _observe_angle(
            cell.get_vector("axis"),
            (first.get_vector("position") - second.get_vector("position")),
            cell["elongation"],
        )


class SizeConservation(_Division):
    """Together, sisters are about as large as their mother would have been."""

    density: StudentT = build_density(
        [(0, 0.25), (1, 0.2), (0, 0.15), (0, 0.2), (0, 0.15)], [(0.2, 0.3), (0.3, 0.1)], floor=0.015
    )
    provides: ClassVar[str | None] = "size_conservation_cost"
    needs: ClassVar[str | None] = "log_size"

    def observe(self, cell: Cell, *successors: Cell) -> Observation:
        first, second = successors
        blank = jnp.isnan(first["log_size"] + second["log_size"])
        both = jnp.logaddexp(*(jnp.where(blank, 0.0, each["log_size"]) for each in successors))
        later = _get_extra_time(first, second)
        shifts = [
            cell["growth"] * (1 + later),
            cell["grew"],
            first["will_grow"] + second["will_grow"],
            cell["bulk"],
        ]
        change = both - fill_missing(cell["log_size"])
        # Where sizes vary too little for cells to halve, as with drawn discs, daughters may keep their mother's size.
        excess = jnp.maximum(math.log(2) - HALVING_SPREADS * cell["size_spread"], 0.0)
        value = jnp.where(
            blank | jnp.isnan(cell["log_size"]), jnp.nan, change - excess * (change > excess / 2)
        )
        surprise = _get_sisters_surprise(first, second)
        return Observation(value, surprise, shifts, [later])


class SisterSizes(_Division):
    """Sisters are alike in size."""

    density: StudentT = build_density([(0, 1e-6)], [(0.25, 0.3), (0.2, 0.1)], floor=0.03)
    provides: ClassVar[str | None] = "sister_sizes_cost"
    needs: ClassVar[str | None] = "log_size"

    def observe(self, cell: Cell, *successors: Cell) -> Observation:
        first, second = successors
        surprise = _get_sisters_surprise(first, second)
        return Observation(
            first["log_size"] - second["log_size"], surprise, (), [_get_extra_time(first, second)]
        )


class Overlap(Term):
    """Masks that overlap are likely one cell, as far as they prove to be in this movie.

    `log_odds` is of a link's going to the cell that covers most of the successor. It is halved, since the
    distance terms have already seen much of what an overlap says.
    """

    log_odds: Calibrated = Calibrated([2.0], 1.0)
    columns: ClassVar[tuple[str, ...] | None] = ()

    def costs(self, view: View) -> Hypotheses:
        overlap = jnp.nan_to_num(view.problem.links["overlap"] - 0.5)
        return self.padded(view, move=-jnp.maximum(self.log_odds.value[0], 0.0) / 2 * overlap)

    def evidence(self, view: View, state: State, variance: Array) -> list[Evidence]:
        overlap, chance = view.problem.links["overlap"], jax.nn.sigmoid(self.log_odds.value)
        p = jnp.where(jnp.isnan(overlap), 0.0, view.problem.linked(state.assignments))
        return [Evidence(chance * p.sum() - p @ (overlap > 0.4), jnp.diag(chance * (1 - chance) * p.sum()))]
