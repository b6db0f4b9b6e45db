"""What the solver is given (`Problem`) and what it varies (`State`)."""

import dataclasses
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxtrack.core.arrays import TILE, gather_rows, matmul
from jaxtrack.core.derived import compute_derived_features
from jaxtrack.core.incidence import Incidence
from jaxtrack.core.movie import MEASUREMENTS, Movie
from jaxtrack.errors import InputError

MapStack = Any  # Maps of one class of `jaxtrack.maps`, with a leading axis on every field.
_compute_derived_features = jax.jit(compute_derived_features)


class Problem(Incidence):
    """Cells and the candidate hypotheses between them, as padded arrays.

    Attributes:
        cells, links: features by name, with a row for each cell and each link.
        rows: each cell's position in the user's table, or -1 in the padding.
        neighbours: each source's nearest sources in its frame; -1 where it has too few.
        maps, patch: a stack of initial maps, and which of them each tile of sources follows.
        price: the initial multiplier of each cell's incoming constraint.
        informed: whether the cells' context comes from an earlier pass, rather than being neutral.
        joint: whether track coordinates are optimised, rather than held at the detections.
        movie: the movie whose cells these are, in the same order; None for a window of a larger movie.
        blank_features: the features that have no value in the whole movie. Terms that need one are not compiled.
    """

    cells: dict[str, Float[Array, "cells ..."]]
    links: dict[str, Float[Array, "links ..."]]
    rows: Int[Array, " cells"]
    neighbours: Int[Array, "neighbours sources"]
    maps: MapStack
    patch: Int[Array, " tiles"]
    price: Float[Array, " cells"]
    informed: Bool[Array, ""]
    joint: Bool[Array, ""]
    movie: Movie | None
    blank_features: tuple[str, ...] = eqx.field(static=True, default=())

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The padded numbers of links, divisions, sources and cells."""
        events, mothers = self.get_block_shape(self.get_kind("divide"))
        return self.target.shape[-1], events * mothers, self.source_count, self.cell_count

    @property
    def sisters(self) -> Int[Array, "2 divisions"]:
        """The two links of each division."""
        return self.get_links(self.get_kind("divide")).reshape(2, -1)

    @property
    def mother(self) -> Int[Array, " divisions"]:
        return self.sisters[0] % self.source_count

    def per_link(self, move: Array, divide: Array) -> Float[Array, "links ..."]:
        """For each link, the sum over the move and the divisions that use it."""
        block = divide.reshape(-1, self.source_count, *divide.shape[1:])
        return move + self.sum_events(self.get_kind("divide"), block).reshape(move.shape)

    def basis(self) -> Float[Array, "tiles tile basis"]:
        """The maps' basis functions at the sources."""
        points = self.cells["position"][: self.source_count].reshape(len(self.patch), TILE, -1)
        maps = jax.tree.map(lambda leaf: gather_rows(leaf, self.patch), self.maps)
        return jax.vmap(lambda map, tile: map.basis(tile))(maps, points)

    def displacement(self, maps: MapStack, basis: Array | None = None) -> Float[Array, "sources dim"]:
        """How far `maps` move each source."""
        basis = self.basis() if basis is None else basis
        return matmul(basis, gather_rows(maps.coefficients, self.patch)).reshape(self.source_count, -1)

    def _gather_table_rows(self, name: str, values: ArrayLike) -> Array:
        values, row_count = jnp.asarray(values), self.rows.max() + 1
        length = len(values) if values.ndim else 0
        if isinstance(row_count, jax.core.Tracer):  # Problems that are stacked for `vmap` take padded values.
            values = eqx.error_if(
                values, row_count > length, f"{name} has fewer values than the table has rows"
            )
        elif length != row_count:
            raise InputError(f"{name} has {length} values, but the table has {row_count} rows")
        return gather_rows(values, self.rows)

    def with_features(self, **features: Float[ArrayLike, "rows ..."]) -> Self:
        """Add or replace columns or features, given in the order of the table's rows. Differentiable.

        New values of x, y, z, area, volume, length, width or angle are in the table's units, and the features that
        derive from them are recomputed. The candidates stay as they are until `run_passes` renews them.
        """
        columns = {name: self._gather_table_rows(name, values) for name, values in features.items()}
        movie, derived = self.movie, {}
        if movie is not None and columns.keys() & {*"xyz", *MEASUREMENTS}:
            position = [
                (columns[name] - origin) / scale if name in columns else old
                for name, old, origin, scale in zip(
                    "xyz", movie.position.T, movie.origin, movie.scale, strict=False
                )
            ]
            measurements = [
                columns.get(name, old) for name, old in zip(MEASUREMENTS, movie.measurements, strict=True)
            ]
            movie = movie._replace(position=jnp.stack(position, axis=1), measurements=jnp.stack(measurements))
            derived = _compute_derived_features(movie)
        return dataclasses.replace(self, cells=self.cells | derived | columns, movie=movie)


class State(eqx.Module):
    """Everything that the energy is minimised over.

    Attributes:
        assignments: the probability of each hypothesis.
        maps: a map for each patch.
        tracks: the track coordinates: where each detected cell really is.
        leaving, entering: the Lagrange multipliers of the outgoing and the incoming constraints.
        temperature: the weight of the barrier.
    """

    assignments: Float[Array, " hypotheses"]
    maps: MapStack
    tracks: Float[Array, "cells dim"]
    leaving: Float[Array, " sources"]
    entering: Float[Array, " cells"]
    temperature: Float[Array, ""]
