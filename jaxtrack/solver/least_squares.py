"""The closed-form updates of the maps and of the track coordinates, given springs on the links."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtrack.core.arrays import TILE, gather_rows, matmul, segment_sum
from jaxtrack.core.problem import Problem
from jaxtrack.maps import Affine

JACOBI_STEPS = 6  # The detections anchor the tracks firmly, so the system is close to diagonal.


class MapFit(NamedTuple):
    """Fitted maps, their displacement of each source with and without its own observation, and their variances."""

    maps: Affine
    displacement: Float[Array, "sources dim"]
    held_out: Float[Array, "sources dim"]
    variance: Float[Array, "maps basis"]


def fit_maps(
    problem: Problem,
    basis: Float[Array, "tiles tile basis"],
    weight: Float[Array, " sources"],
    moment: Float[Array, "sources dim"],
    precision: Float[Array, " basis"],
) -> MapFit:
    """Weighted least squares for every map; `moment` is the weight times the observed displacement."""
    count, tiles = len(problem.maps.centre), (len(problem.patch), TILE, -1)
    sums = jnp.concatenate([basis * weight.reshape(tiles), moment.reshape(tiles)], axis=2)
    gram, moments = jnp.split(
        segment_sum(matmul(basis.mT, sums), problem.patch, count), [basis.shape[2]], axis=2
    )
    coefficients, covariance = jax.vmap(lambda map, *sums: map.solved(*sums, precision))(
        problem.maps, gram, moments
    )
    maps = eqx.tree_at(lambda maps: maps.coefficients, problem.maps, coefficients)
    fitted = problem.displacement(maps, basis)
    spread = jnp.sum(matmul(basis, gather_rows(covariance, problem.patch)) * basis, axis=2).reshape(-1, 1)
    held_out = fitted - spread * (moment - weight[:, None] * fitted) / jnp.maximum(
        1 - spread * weight[:, None], 0.02
    )
    return MapFit(maps, fitted, held_out, jnp.diagonal(covariance, axis1=1, axis2=2))


def fit_tracks(
    problem: Problem,
    anchor: Float[Array, " cells"],
    stiffness: Float[Array, "slots sources"],
    force: Float[Array, "dim slots sources"],
    tracks: Float[Array, "cells dim"],
) -> Float[Array, "cells dim"]:
    """Improve `tracks` by Jacobi iterations on the sparse linear system of the track coordinates.

    `force` is each spring's stiffness times its extension when the tracks lie on the detections.
    """
    target, source_count = problem.target.reshape(problem.link_shape), problem.source_count

    def sum_by_source(values: Array) -> Array:
        return jnp.pad(values.sum(axis=0), (0, len(anchor) - source_count))

    diagonal = anchor + sum_by_source(stiffness) + problem.sum_by_target(stiffness)

    def iterate(offset: Array, _: None) -> tuple[Array, None]:
        updated = [
            sum_by_source(pull + stiffness * gather_rows(axis, target))
            - problem.sum_by_target(pull - stiffness * axis[:source_count])
            for axis, pull in zip(offset, force, strict=True)
        ]
        return jnp.stack(updated) / diagonal, None

    position = problem.cells["position"]
    return position + jax.lax.scan(iterate, (tracks - position).T, length=JACOBI_STEPS)[0].T
