"""Eq. 1 to 4 of Gor et al. 2005 as energies for `track`. Lengths are in cell spacings."""

import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtrack.energy.barriers import Entropy
from jaxtrack.energy.geometry import AffinePenalty, Bending, SquaredDistance
from jaxtrack.energy.parameters import Calibrated
from jaxtrack.energy.term import Energy, Term
from jaxtrack.energy.three_matrices import ThreeMatrices as ThreeMatrices
from jaxtrack.energy.view import Cell
from jaxtrack.errors import InputError


class Match(SquaredDistance):
    """The distance term of Eq. 1 and 3."""


class Siblings(Term):
    """What Eq. 2 adds to a daughter's distance from her mother: |y_k - y_l|^2 / sigma^2 - theta."""

    sigma: float
    theta: float
    columns: ClassVar[tuple[str, ...] | None] = ()

    def divide(self, mother: Cell, first: Cell, second: Cell) -> Float[Array, ""]:
        return jnp.sum((first["position"] - second["position"]) ** 2) / self.sigma**2 - self.theta


def check_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise InputError(f"{name} must be a finite number above 0, not {value!r}")


def _matching(sigma: float, theta: float, lambda1: float, lambda2: float) -> list[Term]:
    check_positive(sigma=sigma, theta=theta, lambda1=lambda1, lambda2=lambda2)
    # A penalty is half its weight times a square, and so narrow a prior holds it against calibration.
    return [
        Match(float(sigma), float(theta)),
        Bending(Calibrated(np.log([2 * lambda1]), 1e-6)),
        AffinePenalty(Calibrated(np.log([2 * lambda2] * 2), 1e-6)),
    ]


def sequential(
    *,
    sigma: float = 0.2,
    theta: float = 16.0,
    sister_sigma: float = 0.4,
    sister_theta: float = 24.0,
    lambda1: float = 10.0,
    lambda2: float = 1.0,
) -> Energy:
    """Eq. 1 and 2, for `track(cells, method="sequential", map="affine", leave_one_out=False, energy=...)`.

    Args:
        sigma, theta: a match costs its squared length after the map over `sigma`^2, less `theta`.
        sister_sigma, sister_theta: a cell left over joins a matched one as its sister at the same cost of
            distance from their mother, plus their own squared distance over `sister_sigma`^2, less
            `sister_theta`.
        lambda1, lambda2: as for `pairwise`; `lambda1` acts only on a thin-plate map.
    """
    check_positive(sister_sigma=sister_sigma, sister_theta=sister_theta)
    # `Match` has already rewarded the second link with theta.
    siblings = Siblings(float(sister_sigma), float(sister_theta - theta))
    return Energy([*_matching(sigma, theta, lambda1, lambda2), siblings], Entropy())


def pairwise(
    *, sigma: float = 0.2, theta: float = 16.0, lambda1: float = 10.0, lambda2: float = 1.0
) -> Energy:
    """Eq. 3, 4 and 7 to 9, for `track(cells, method="pairwise", leave_one_out=False, energy=...)`.

    Args:
        sigma, theta: every entry of the three matrices costs its squared length after the map over
            `sigma`^2, less `theta`. Nothing sees two sisters together.
        lambda1, lambda2: the weights of the bending, and of the affine part's departure from the identity.
    """
    return Energy(_matching(sigma, theta, lambda1, lambda2), ThreeMatrices())
