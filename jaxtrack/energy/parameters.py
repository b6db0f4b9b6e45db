"""Parameters that are estimated from each movie, without labels."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxtrack.core.arrays import invert_positive_definite, matmul

Numbers = ArrayLike | Sequence[Any]
MAX_NEWTON_STEP = 2.0  # A Newton step of a log scale or a log odds is not trusted farther than this.


class Evidence(NamedTuple):
    """The gradient and curvature of the energy by one parameter. Evidence from several problems adds up."""

    gradient: Float[Array, " size"]
    information: Float[Array, "size size"]


def _take_newton_step(fields: Sequence[Array], evidence: Evidence) -> Array:
    prior, spread, floor, value = fields
    precision = spread**-2.0
    # The relative ridge keeps collinear covariates solvable in float32.
    covariance = invert_positive_definite(
        evidence.information + jnp.diag(precision + 1e-5 * jnp.diagonal(evidence.information))
    )
    step = matmul(covariance, evidence.gradient + precision * (value - prior))
    return jnp.maximum(value - step / jnp.maximum(1.0, jnp.abs(step).max() / MAX_NEWTON_STEP), floor)


class Calibrated(eqx.Module):
    """A parameter under a normal prior of mean `prior` and deviation `spread`, never below `floor`.

    Read it as `.value`. Calibration moves `value`; `fit` moves `prior`.
    """

    prior: Float[Array, "*shape"]
    spread: Float[Array, "*shape"]
    floor: Float[Array, "*shape"]
    value: Float[Array, "*shape"]

    def __init__(
        self,
        prior: Numbers,
        spread: Numbers = 1.0,
        floor: Numbers = -1e9,
        value: Numbers | None = None,
    ) -> None:
        fields = np.broadcast_arrays(prior, spread, floor, prior if value is None else value)
        self.prior, self.spread, self.floor, self.value = (each.astype(np.float32) for each in fields)

    def with_value(self, value: Float[ArrayLike, " size"]) -> Self:
        leaves, structure = jax.tree.flatten(self)  # Unflattening is far quicker than a module's constructor.
        return jax.tree.unflatten(structure, [*leaves[:-1], value.reshape(self.value.shape)])  # type: ignore[union-attr]

    def updated(self, evidence: Evidence) -> Self:
        """The parameter after one Newton step towards its most probable value."""
        return self.with_value(
            _take_newton_step([jnp.ravel(each) for each in jax.tree.leaves(self)], evidence)
        )


def is_calibrated(node: Any) -> bool:
    return isinstance(node, Calibrated)


def list_calibrated(tree: Any) -> list[Calibrated]:
    """The calibrated parameters of a term or an energy, in order."""
    return [node for node in jax.tree.leaves(tree, is_leaf=is_calibrated) if is_calibrated(node)]


def replace_calibrated(tree: Any, parameters: list[Calibrated]) -> Any:
    """A term or an energy with its calibrated parameters replaced, in order."""
    new = iter(parameters)
    return jax.tree.map(lambda node: next(new) if is_calibrated(node) else node, tree, is_leaf=is_calibrated)


def get_calibration(tree: Any, field: str = "value") -> Float[Array, " values"]:
    """One `field` of all calibrated parameters as a vector."""
    parts = [np.zeros(0, np.float32), *(getattr(each, field).ravel() for each in list_calibrated(tree))]
    return (np if all(isinstance(each, np.ndarray) for each in parts) else jnp).concatenate(parts)


def with_calibration(tree: Any, values: Float[ArrayLike, " values"]) -> Any:
    """A term or an energy with the vector `values` as the values of its calibrated parameters."""
    parameters = list_calibrated(tree)
    ends = np.cumsum([0, *(each.value.size for each in parameters)])
    parts = (values[start:end] for start, end in pairwise(ends))  # type: ignore[index]
    return replace_calibrated(tree, list(map(Calibrated.with_value, parameters, parts)))


def get_evidence_size(tree: Any) -> int:
    return sum(each.value.size * (1 + each.value.size) for each in list_calibrated(tree))


def get_priors(tree: Any) -> tuple[Float[Array, "3 values"], tuple[int, ...]]:
    """The prior, spread and floor of all calibrated values, and how many values each parameter has."""
    fields = [get_calibration(tree, name) for name in ("prior", "spread", "floor")]
    return (np if isinstance(fields[0], np.ndarray) else jnp).stack(fields), tuple(
        each.value.size for each in list_calibrated(tree)
    )


def update_calibration(
    priors: Float[Array, "3 values"],
    value_counts: tuple[int, ...],
    values: Float[Array, " values"],
    evidence: Float[Array, " evidence"],
) -> Float[Array, " values"]:
    """`values` after one Newton step of each parameter, all in one padded batch.

    The first two arguments are from `get_priors`. `evidence` holds each parameter's gradient and then its
    information, flattened, in order.
    """
    if not value_counts:
        return values
    sizes = np.array(value_counts)[:, None]
    column = np.arange(sizes.max())
    is_used, start = column < sizes, np.cumsum(sizes * (1 + sizes))[:, None] - sizes * (1 + sizes)
    matrix_index = (start + sizes * (1 + column))[:, :, None] + column

    def gather_padded(vector: Array, index: np.ndarray, mask: np.ndarray, fill: float = 0.0) -> Array:
        return jnp.append(vector, fill)[np.where(mask, index, len(vector))]

    fields = [*priors, values]
    batch = [gather_padded(each, np.cumsum(sizes)[:, None] - sizes + column, is_used, 1.0) for each in fields]
    gradient = gather_padded(evidence, start + column, is_used)
    information = gather_padded(evidence, matrix_index, is_used[:, :, None] & is_used[:, None, :])
    return jax.vmap(_take_newton_step)(batch, Evidence(gradient, information))[np.nonzero(is_used)]


def convert_floats(tree: Any) -> Any:
    """Python floats as arrays, so that changing one does not recompile."""
    return jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, float) else leaf, tree)
