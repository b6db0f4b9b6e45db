"""Declared features: named functions of a movie, and the matrix in which their values are stored."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxtrack.core.arrays import fill_missing
from jaxtrack.core.movie import Movie
from jaxtrack.errors import InputError, unknown


@dataclass(frozen=True)
class FeatureSpec:
    """A value for each cell that terms can read by name. A term lists those it needs in `features`.

    Attributes:
        name: the key under which a cell offers it.
        function: computes it in JAX for all cells at once, from a `Features` mapping.
        neutral: the value that replaces NaN, and that context features have before the first pass.
        description: what it means.
    """

    name: str
    function: Callable[[Any], Float[Array, "cells ..."]]
    neutral: float = math.nan
    description: str = ""


class Features(Mapping[str, Array]):
    """The columns and features of all cells of `movie`. A declared feature is computed when it is first read."""

    def __init__(self, movie: Movie, specs: Iterable[FeatureSpec], known: Mapping[str, Array]) -> None:
        self.movie, self._specs = movie, {spec.name: spec for spec in specs}
        self._values = {name: values for name, values in known.items() if name not in self._specs}

    def __getitem__(self, name: str) -> Array:
        if name not in self._values:
            if name not in self._specs:
                raise unknown("feature", name, list(self))
            spec = self._specs[name]
            values = jnp.asarray(spec.function(self), dtype=self.movie.position.dtype)
            if values.shape[:1] != self.movie.rows.shape:
                raise InputError(
                    f"the feature {name} must have a row for each cell, not the shape {values.shape}"
                )
            self._values[name] = values if math.isnan(spec.neutral) else fill_missing(values, spec.neutral)
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values or name in self._specs

    def __iter__(self) -> Iterator[str]:
        return iter(self._values | self._specs)

    def __len__(self) -> int:
        return len(self._values | self._specs)

    def evaluate_all(self) -> dict[str, Array]:
        """The values of the declared features."""
        return {name: self[name] for name in self._specs}


@dataclass(frozen=True)
class FeatureLayout:
    """Where named scalars and vectors lie in one matrix, which takes one kernel to gather rather than dozens.

    Attributes:
        entries: each feature's name, and its length if it is a vector, else 0.
    """

    entries: tuple[tuple[str, int], ...]

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.entries]

    def pack(self, features: Mapping[str, Array]) -> Float[Array, "features cells"]:
        return jnp.concatenate([jnp.atleast_2d(features[name].T) for name in self.names])

    def _get_rows(self) -> dict[str, int | slice]:
        rows: dict[str, int | slice] = {}
        start = 0
        for name, length in self.entries:
            rows[name] = slice(start, start + length) if length else start
            start += length or 1
        return rows

    def unpack(self, matrix: Float[Array, "features cells"]) -> dict[str, Array]:
        return {name: matrix[rows].T for name, rows in self._get_rows().items()}

    def gather(self, matrix: Float[Array, "features cells"], name: str, cells: Int[Array, " n"]) -> Array:
        """One feature of `cells`, with a vector's components first. It does not copy the feature's whole rows."""
        rows = jnp.arange(len(matrix))[self._get_rows()[name]]
        return matrix.at[rows[..., None], jnp.maximum(cells, 0)].get(mode="clip")
