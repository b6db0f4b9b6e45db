"""Terms on where cells go: distance after the map, the maps' own penalties, and the track coordinates."""

from functools import reduce
from typing import ClassVar, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtrack.core.arrays import Vector, fill_missing
from jaxtrack.core.problem import Problem, State
from jaxtrack.energy.geometric import Geometric
from jaxtrack.energy.likelihood import Likelihood, Observation, StudentT
from jaxtrack.energy.parameters import Calibrated, Evidence
from jaxtrack.energy.term import Term
from jaxtrack.energy.view import Cell, View


def _rotate_vector(vector: Vector, cell: Cell, sign: int = 1) -> Vector:
    """`vector` in the frame of the cell's axis; with `sign` -1, back from it."""
    cos, sin = cell.get_vector("axis")
    cos, sin = fill_missing(cos, 1.0), sign * fill_missing(sin)
    return Vector((cos * vector[0] + sin * vector[1], cos * vector[1] - sin * vector[0], *vector[2:]))


class Displacement(Likelihood):
    """A geometric likelihood: the residual along and across the cell's axis, against the density of cells."""

    charge_daughters: ClassVar[bool] = False
    columns: ClassVar[tuple[str, ...] | None] = ()

    def covariates(self, cell: Cell, *successors: Cell) -> list[Array]:
        raise NotImplementedError

    def _observe_residual(self, residual: Float[Array, " dim"], cell: Cell, *successors: Cell) -> Observation:
        rotated = _rotate_vector(Vector(residual), cell) * jnp.exp(-cell["log_motility"])
        surprise = len(residual) * (successors[0]["log_spacing"] - cell["log_motility"])
        return Observation(rotated, surprise, (), self.covariates(cell, *successors))

    def observe(self, cell: Cell, *successors: Cell) -> Observation:
        return self._observe_residual(self.residual(cell, *successors), cell, *successors)  # type: ignore[attr-defined]

    def loss(self, residual: Float[Array, " dim"], cell: Cell, *successors: Cell) -> Float[Array, ""]:
        return self.density(self._observe_residual(residual, cell, *successors))

    def stiffness(self, residual: Float[Array, " dim"], cell: Cell, *successors: Cell) -> Float[Array, ""]:
        z, log_scales = self.density.standardised(self._observe_residual(residual, cell, *successors))
        return self.density.weight(z) * jnp.exp(-2 * (reduce(jnp.minimum, log_scales) + cell["log_motility"]))

    def linearize_loss(self, view: View, is_isotropic: bool) -> list[Float[Array, "events sources"]]:
        def linearize(*cells: Cell) -> list[Array]:
            residual = self.residual(*cells)  # type: ignore[attr-defined]
            z, log_scales = self.density.standardised(self._observe_residual(residual, *cells))
            if is_isotropic:
                variance = sum(jnp.exp(2 * (each + cells[0]["log_motility"])) for each in log_scales) / len(z)
                stiffness = self.density.weight(z) / variance
                return [*Vector(residual) * stiffness, stiffness]
            weight = self.density.weight(z) * jnp.exp(-cells[0]["log_motility"])
            gradient = Vector(
                weight * each * jnp.exp(-scale) for each, scale in zip(z, log_scales, strict=True)
            )
            return [*_rotate_vector(gradient, cells[0], -1), self.stiffness(residual, *cells)]

        return view.each(self.on, linearize)  # The density handles missing values itself.


def _build_centred_density(log_scale: list[float], spread: list[float]) -> StudentT:
    floor = [-2.5] + [-9.0] * (len(log_scale) - 1)
    return StudentT(Calibrated([0.0], 1e-6), Calibrated(np.tile(log_scale, (3, 1)), spread, floor))


class Distance(Displacement, Geometric):
    """A cell goes where the map sends it, give or take its own motility."""

    density: StudentT = _build_centred_density(
        [0, 0.5, 0.2, 0.2, 0.2, 0, 0, 0, 0.3], [0.3, 0.1, 0.15, 0.15, 0.15, 0.2, 0.2, 0.2, 0.4]
    )
    provides: ClassVar[str | None] = "distance_cost"

    def residual(self, cell: Cell, *successors: Cell) -> Float[Array, " dim"]:
        return jnp.stack(Vector(super().residual(cell, *successors)) - successors[0].get_vector("lag"))

    def covariates(self, cell: Cell, *successors: Cell) -> list[Array]:
        (successor,) = successors
        return [
            successor["log_elapsed"],
            cell["restless_before"],
            successor["restless_after"],
            cell["restless_nearby"],
            cell["elongation"],
            cell["born"],
            cell["sparseness"],
            cell["exposure"],
        ]


class Midpoint(Displacement, Geometric):
    """Sisters lie either side of where the map sends their mother."""

    density: StudentT = _build_centred_density([0.3, 0.5, 0.3, 0, 0.3], [0.2, 0.1, 0.15, 0.15, 0.3])
    on: ClassVar[str] = "divide"
    provides: ClassVar[str | None] = "midpoint_cost"

    def covariates(self, cell: Cell, *successors: Cell) -> list[Array]:
        first, second = successors
        return [
            jnp.maximum(first["log_elapsed"], second["log_elapsed"]),
            cell["restless_nearby"],
            cell["sparseness"],
            cell["exposure"],
        ]


class MapPenalty(Term):
    """Half of exp(`log_weight`) times the squared distance of some of a map's coefficients from rest.

    `log_weight` has an entry for each group of coefficients. Calibration maximises the marginal likelihood,
    so a movie without coherent motion gets a stiff map.
    """

    log_weight: Calibrated
    closed_form: ClassVar[Literal["springs", "maps", "tracks"] | None] = "maps"
    columns: ClassVar[tuple[str, ...] | None] = ()

    def groups(self, basis: int, dim: int) -> Float[np.ndarray, "groups basis"]:
        raise NotImplementedError

    def precision(self, basis: int, dim: int) -> Float[Array, " basis"]:
        return jnp.sum(jnp.exp(self.log_weight.value)[:, None] * self.groups(basis, dim), axis=0)

    def per_map(self, state: State) -> Float[Array, "maps basis"]:
        away = state.maps.coefficients - state.maps.rest
        return self.precision(*away.shape[1:]) * jnp.sum(away**2, axis=2) / 2

    def __call__(self, problem: Problem, state: State) -> Float[Array, ""]:
        return self.per_map(state).sum()

    def evidence(self, view: View, state: State, variance: Float[Array, "maps basis"]) -> list[Evidence]:
        basis, dim = state.maps.rest.shape[1:]
        groups = self.groups(basis, dim)
        determined = jnp.where(variance > 0, 1 - self.precision(basis, dim) * variance, 0.0)
        expected, found = (
            groups @ (dim * determined.sum(axis=0) / 2),
            groups @ self.per_map(state).sum(axis=0),
        )
        return [Evidence(found - expected, jnp.diag(jnp.abs(found + expected) / 2))]


class Bending(MapPenalty):
    """The thin-plate spline's bending energy, tr(w' Phi w)."""

    log_weight: Calibrated = Calibrated([6.0], 2.0)

    def groups(self, basis: int, dim: int) -> Float[np.ndarray, "groups basis"]:
        return np.array([np.arange(basis) > dim], dtype=float)


class AffinePenalty(MapPenalty):
    """The map's shift, and the departure of its linear part from the identity (or from a searched start)."""

    log_weight: Calibrated = Calibrated([2.0, 6.0], 1.0)

    def groups(self, basis: int, dim: int) -> Float[np.ndarray, "groups basis"]:
        row = np.arange(basis)
        return np.array([row == 0, (row > 0) & (row <= dim)], dtype=float)


class Anchor(Term):
    """Track coordinates stay within the detections' noise of them."""

    closed_form: ClassVar[Literal["springs", "maps", "tracks"] | None] = "tracks"
    columns: ClassVar[tuple[str, ...] | None] = ()

    def precision(self, problem: Problem) -> Float[Array, " cells"]:
        return problem.cells["jitter"] ** -2

    def __call__(self, problem: Problem, state: State) -> Float[Array, ""]:
        away = jnp.sum((state.tracks - problem.cells["position"]) ** 2, axis=1)
        return jnp.sum(self.precision(problem) * away) / 2


class SquaredDistance(Geometric):
    """The distance term as published: |x - W(y)|^2 / sigma^2 - theta for every link (Gor et al., Eq. 1 and 3).

    `sigma` is in cell spacings, and `theta` is the reward for a match.
    """

    sigma: float = 0.5
    theta: float = 4.0
    columns: ClassVar[tuple[str, ...] | None] = ()

    def loss(self, residual: Float[Array, " dim"], cell: Cell, *successors: Cell) -> Float[Array, ""]:
        return jnp.sum(residual**2) / self.sigma**2 - self.theta
