"""From the table of one movie to the state before its first pass."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from jaxtrack.core.arrays import TILE
from jaxtrack.core.derived import compute_derived_features
from jaxtrack.core.kinds import Slots
from jaxtrack.core.movie import MAX_RADIANS, MEASUREMENTS, NEIGHBOUR_COUNT, Constraints, Movie
from jaxtrack.core.spatial import TileTree, build_spatial_index, find_neighbourhood
from jaxtrack.pipeline.config import ContextParameters
from jaxtrack.pipeline.context import init_context
from jaxtrack.pipeline.passes import pack_features
from jaxtrack.pipeline.state import Inputs
from jaxtrack.tracking.columns import read_measurements, read_overlaps
from jaxtrack.tracking.layout import Layout
from jaxtrack.tracking.starts import Start, find_start

NARROW_SLOTS, WIDE_SLOTS = Slots.from_total(8), Slots.from_total(16)
# Cells that move more spacings than this get the wide candidates. Rods have more neighbours within their reach.
WIDE_MOTILITY, WIDE_ROD_MOTILITY, MIN_ROD_ASPECT = 0.22, 0.13, 2.0


def convert_dtypes[Tree](tree: Tree) -> Tree:
    """NumPy leaves in JAX's default float and integer types, so that all calls of a stage share its compilation."""
    dtypes = {"f": jax.dtypes.canonicalize_dtype(float), "i": jax.dtypes.canonicalize_dtype(int), "b": bool}
    return jax.tree.map(lambda leaf: np.asarray(leaf, dtypes[np.asarray(leaf).dtype.kind]), tree)


def _build_movie(table: pd.DataFrame, layout: Layout, constraints: Constraints, max_gap: int) -> Movie:
    def pad_tiles(values: Any, extra: int = 0) -> np.ndarray:
        return np.pad(
            values, [(0, len(layout) // TILE + extra - len(values))] + [(0, 0)] * (values.ndim - 1), "edge"
        )

    tree = layout.tree
    fields: dict[str, Any] = {
        "rows": layout.rows,
        "position": layout.position,
        "origin": layout.origin,
        "scale": layout.scale,
        "measurements": read_measurements(table, layout),
        "frame": layout.tile_frame,
        "patch": layout.tile_patch,
        "frame_count": len(layout.step),
        "step": pad_tiles(layout.step),
        "time": pad_tiles(layout.time),
        "max_gap": max_gap,
        "tree": TileTree(pad_tiles(tree.first_tile, 1), *map(pad_tiles, tree[1:])),
        "neighbours": None,
        "overlaps": read_overlaps(table, layout),
        "constraints": constraints,
    }
    return convert_dtypes(Movie(**fields))


def init_inputs(
    movie: Movie,
    field: Float[Array, "cells dim"],
    motility: Float[Array, " tiles"],
    parameters: ContextParameters,
    batch_size: int,
) -> tuple[Inputs, Array]:
    """The inputs of the first pass, without the movie and the table's own columns; and each cell's neighbours."""
    index = build_spatial_index(movie.tree, movie.position, movie.is_real)

    def find_neighbours(cells: Array) -> Array:
        pool = find_neighbourhood(index, movie.position[cells].T, movie.get_frame(cells))
        return pool.select(
            jnp.where(pool.cells == cells[:, None], jnp.inf, pool.squared_distance), NEIGHBOUR_COUNT
        )[0]

    batches = jax.lax.map(find_neighbours, jnp.arange(len(movie.rows)).reshape(-1, batch_size))
    neighbours = jnp.moveaxis(batches, 0, 1).reshape(NEIGHBOUR_COUNT, -1).astype(int)
    movie = movie._replace(neighbours=neighbours)
    derived = compute_derived_features(movie)
    inputs = pack_features(movie, derived | init_context(movie, derived, field, motility, parameters))
    return inputs._replace(movie=None), neighbours  # type: ignore[arg-type]


def prepare_movie(
    table: pd.DataFrame, layout: Layout, constraints: Constraints, max_gap: int, map: str | np.ndarray
) -> tuple[Movie, Start]:
    """The movie, as yet without its neighbours, and the initial maps."""
    movie = _build_movie(table, layout, constraints, max_gap)
    sizes = [each for each in movie.measurements[:2] if (each > 0).any()] or [np.ones(len(layout))]
    size = np.where(sizes[-1] > 0, sizes[-1], np.median(sizes[-1][sizes[-1] > 0]))
    angle = movie.measurements[MEASUREMENTS.index("angle")]
    angle = np.radians(angle) if (np.abs(angle) > MAX_RADIANS).any() else angle
    start = find_start(layout, np.log(size / size.max()), angle, map)
    motility = np.pad(start.motility, (0, len(layout) // TILE - len(start.motility)), constant_values=1)
    return jax.device_put(movie), convert_dtypes(start._replace(motility=motility))


def choose_slots(movie: Movie, log_motility: float) -> Slots:
    length, width = (np.asarray(movie.measurements)[MEASUREMENTS.index(name)] for name in ("length", "width"))
    are_rods = np.sum(length > MIN_ROD_ASPECT * width) > np.sum(length <= MIN_ROD_ASPECT * width)
    return (
        WIDE_SLOTS
        if log_motility > math.log(WIDE_ROD_MOTILITY if are_rods else WIDE_MOTILITY)
        else NARROW_SLOTS
    )
