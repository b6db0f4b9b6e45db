"""Rigid, affine and thin-plate maps from one frame to the next, in 2D and 3D.

Every map is `x + basis(x) @ coefficients`, so a weighted least-squares fit needs only the sums
`basis' W basis` and `basis' W displacement`. A stack of maps has one more leading axis on every field.
"""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxtrack.core.arrays import invert_positive_definite, matmul

CONTROL_POINTS = 32


def _find_nearest_rotation(matrix: Float[Array, "dim dim"]) -> Float[Array, "dim dim"]:
    """The rotation closest to `matrix`."""
    held = jax.lax.stop_gradient(matrix)
    left, sizes, right = jnp.linalg.svd(held, full_matrices=False)
    sign = jnp.ones_like(sizes).at[-1].set(jnp.sign(jnp.linalg.det(matmul(left, right))))
    left, sizes = left * sign, sizes * sign
    # `spin` is 0, but carries the rotation's derivative, which exists even where the SVD has none.
    change = matmul(matmul(left.T, matrix - held), right.T)
    spin = (change - change.T) / jnp.maximum(sizes + sizes[:, None], 1e-12)
    return matmul(left + matmul(left, spin), right)


class Affine(eqx.Module):
    """A shift (row 0 of `coefficients`) and a linear part about `centre` (the next `dim` rows).

    `rest` holds the coefficients from which penalties measure: the identity, or a start found by search.
    """

    centre: Float[Array, "*stack dim"]
    coefficients: Float[Array, "*stack basis dim"]
    rest: Float[Array, "*stack basis dim"]

    @classmethod
    def over(cls, points: Float[np.ndarray, "*stack points dim"]) -> Self:
        """The identity, laid over `points` (host side, in float64)."""
        zero = np.zeros((*points.shape[:-2], points.shape[-1] + 1, points.shape[-1]))
        return cls(points.mean(axis=-2), zero, zero)

    def basis(self, points: Float[Array, "points dim"]) -> Float[Array, "points basis"]:
        return jnp.concatenate([jnp.ones_like(points[:, :1]), points - self.centre], axis=1)

    def __call__(self, points: Float[ArrayLike, "points dim"]) -> Float[Array, "points dim"]:
        points = jnp.asarray(points, dtype=float)
        return points + matmul(self.basis(points), self.coefficients)

    def solved(
        self,
        gram: Float[Array, "basis basis"],
        moment: Float[Array, "basis dim"],
        precision: Float[Array, " basis"],
    ) -> tuple[Float[Array, "basis dim"], Float[Array, "basis basis"]]:
        """The coefficients that minimise squared error plus `precision` times their squared distance
        from `rest`, and their covariance."""
        # The ridge keeps collinear or coplanar cells, which leave some coefficients free, well defined.
        precision = precision + 10 * jnp.finfo(gram.dtype).eps * jnp.diagonal(gram) + 1e-9
        covariance, excess = (
            invert_positive_definite(gram + jnp.diag(precision)),
            moment - matmul(gram, self.rest),
        )
        away = matmul(covariance, excess)
        away += matmul(covariance, excess - matmul(gram, away) - precision[:, None] * away)  # One refinement.
        return self.rest + away, covariance

    def fit(
        self,
        points: Float[ArrayLike, "points dim"],
        targets: Float[ArrayLike, "points dim"],
        weights: Float[ArrayLike, "*points"] = 1.0,
        precision: Float[ArrayLike, "*basis"] = 0.0,
    ) -> Self:
        """The map of this kind that best takes `points` to `targets`."""
        points = jnp.asarray(points, dtype=float)
        basis = self.basis(points)
        weighted = basis.T * weights
        gram = matmul(weighted, basis)
        coefficients, _ = self.solved(
            gram, matmul(weighted, targets - points), jnp.zeros(len(gram)) + precision
        )
        return eqx.tree_at(lambda map: map.coefficients, self, coefficients)


class Known(Affine):
    """An affine map that the user gave, which fitting leaves as it is."""

    def solved(self, gram: Array, moment: Array, precision: Array) -> tuple[Array, Array]:
        return self.rest, jnp.zeros_like(gram)


class Rigid(Affine):
    """A rotation and a shift, fitted by the orthogonal Procrustes solution."""

    def solved(self, gram: Array, moment: Array, precision: Array) -> tuple[Array, Array]:
        eye = jnp.eye(moment.shape[1], dtype=gram.dtype)
        # The penalty acts as extra observations of the resting map.
        precision = precision + 100 * jnp.finfo(gram.dtype).eps * jnp.diagonal(gram) + 1e-9
        gram, moment = gram + jnp.diag(precision), moment + precision[:, None] * self.rest
        mean, mean_step = gram[0, 1:] / gram[0, 0], moment[0] / gram[0, 0]
        cross = gram[1:, 1:] + moment[1:] - gram[0, 0] * jnp.outer(mean, mean + mean_step)
        linear = _find_nearest_rotation(cross) - eye
        coefficients = jnp.concatenate([(mean_step - matmul(mean, linear))[None], linear])
        return coefficients, jnp.zeros_like(gram).at[0, 0].set(1 / gram[0, 0])


class ThinPlate(Affine):
    """An affine map plus a thin-plate spline on a bounded set of control points (Gor et al., Eq. 4).

    The spline's weights are `w = modes @ coefficients[dim + 1:]`. The modes are orthogonal to the affine
    functions and scaled so that the bending energy tr(w' Phi w) is the sum of the squared coefficients.

    Attributes:
        controls: The control points, about `centre` and in units of `radius`.
        radius: The root mean square distance of the control points from their centre.
    """

    controls: Float[Array, "*stack controls dim"]
    radius: Float[Array, "*stack"]
    modes: Float[Array, "*stack controls modes"]

    @classmethod
    def over(cls, points: Float[np.ndarray, "*stack points dim"]) -> Self:
        """The identity, with `points` as its control points (host side, in float64)."""
        *stack, count, dim = points.shape
        centre = points.mean(axis=-2)
        controls = points - centre[..., None, :]
        radius = np.maximum(np.sqrt((controls**2).sum(axis=-1).mean(axis=-1)), 1e-6)
        controls /= radius[..., None, None]
        affine = np.concatenate([np.ones((*stack, count, 1)), controls], axis=-1)
        free = np.linalg.qr(affine, mode="complete")[0][..., dim + 1 :]
        phi = _evaluate_kernel(controls, controls, np)
        # The ridge bounds the modes of repeated control points, which float32 could not resolve.
        factor = np.linalg.cholesky(free.mT @ phi @ free + 1e-3 * np.eye(count - dim - 1))
        modes = np.linalg.solve(factor, free.mT).mT * radius[..., None, None] ** (2 - dim / 2)
        zero = np.zeros((*stack, dim + 1 + modes.shape[-1], dim))
        return cls(centre, zero, zero, controls, radius, modes)

    def basis(self, points: Float[Array, "points dim"]) -> Float[Array, "points basis"]:
        local = (points - self.centre) / self.radius
        return jnp.concatenate(
            [super().basis(points), matmul(_evaluate_kernel(local, self.controls, jnp), self.modes)], axis=1
        )


def _evaluate_kernel(points: Any, controls: Any, xp: Any) -> Any:
    """r^2 log r in 2D and -r in 3D between points and controls, with NumPy or JAX as `xp`."""
    dim = points.shape[-1]
    squared = (
        sum((points[..., :, None, axis] - controls[..., None, :, axis]) ** 2 for axis in range(dim)) + 1e-12
    )
    return squared * xp.log(squared) / 2 if dim == 2 else -xp.sqrt(squared)


KINDS: dict[str, type[Affine]] = {"thin-plate": ThinPlate, "affine": Affine, "rigid": Rigid, "none": Known}


def select(maps: Affine, index: ArrayLike) -> Affine:
    """The map or maps at `index` of a stack."""
    return jax.tree.map(lambda leaf: leaf[index], maps)
