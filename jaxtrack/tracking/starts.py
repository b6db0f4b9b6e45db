"""The maps from which a movie's first pass starts."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxtrack import maps
from jaxtrack.core.arrays import TILE
from jaxtrack.errors import InputError, unknown
from jaxtrack.tracking.channels import find_channel_growth
from jaxtrack.tracking.layout import Layout
from jaxtrack.tracking.registration import Registration, apply_matrix, register_frames

MIN_INITIAL_MOTILITY = 0.024


class Start(NamedTuple):
    """A map for each patch, its displacement of each cell, and each frame's typical step beyond it, in spacings."""

    maps: Any
    field: Float[np.ndarray, "cells dim"]
    motility: Float[np.ndarray, " pairs"]


def _convert_known_map(layout: Layout, matrix: np.ndarray) -> Registration:
    dim, pairs = layout.dim, len(layout.step) - 1
    if matrix.shape not in ((dim + 1, dim + 1), (pairs, dim + 1, dim + 1)) or not np.isfinite(matrix).all():
        raise InputError(
            f"a known map is a finite {dim + 1} x {dim + 1} matrix, or a stack of {pairs}, one a frame pair"
        )
    linear = matrix[..., :dim, :dim].mT
    shift = layout.origin @ linear + matrix[..., :dim, dim] - layout.origin
    known = np.concatenate([shift[..., None, :], layout.scale[:, None] * linear], axis=-2) / layout.scale
    return Registration(*np.broadcast_to(known, (2, pairs, dim + 1, dim)))


def _build_maps(layout: Layout, kind: type[maps.Affine], registration: Registration) -> maps.Affine:
    """A map over each patch. Those of the last frame stay the identity."""
    dim, first, frame = layout.dim, layout.patches[:-1] * TILE, layout.tile_frame[layout.patches[:-1]]
    sizes = np.add.reduceat(layout.rows >= 0, first, dtype=int)
    controls = first[:, None] + sizes[:, None] * (2 * np.arange(maps.CONTROL_POINTS) + 1) // (
        2 * maps.CONTROL_POINTS
    )
    stack: Any = kind.over(layout.position[controls].astype(float))

    def get_coefficients(matrices: np.ndarray) -> np.ndarray:
        own, centre = np.append(matrices, [np.eye(dim + 1, dim, -1)], axis=0)[frame], stack.centre[:, None, :]
        return np.concatenate(
            [apply_matrix(own, centre) - centre, own[:, 1:] - np.eye(dim), stack.rest[:, dim + 1 :]], axis=1
        )

    stack = dataclasses.replace(
        stack, coefficients=get_coefficients(registration.initial), rest=get_coefficients(registration.rest)
    )
    return jax.tree.map(lambda leaf: leaf.astype(np.float32), stack)


def find_start(layout: Layout, log_size: np.ndarray, angle: np.ndarray, map: str | np.ndarray) -> Start:
    """The initial maps of the kind named `map`, or those of a known matrix."""
    field = np.zeros_like(layout.position)
    misfit, spacing = layout.measure_misfit(field, np.arange(len(layout.step) - 1))
    if not isinstance(map, str):
        kind, registration = maps.KINDS["none"], _convert_known_map(layout, np.asarray(map, dtype=float))
    elif map in maps.KINDS:
        kind = maps.KINDS[map]
        if (
            map in ("thin-plate", "affine")
            and (growth := find_channel_growth(layout, log_size, angle)) is not None
        ):
            registration = Registration(*np.broadcast_to(growth, (2, len(misfit), *growth.shape)))
        else:
            registration = register_frames(layout, log_size, spacing, misfit, map != "none")
    else:
        raise unknown("map", map, maps.KINDS)
    moved = np.flatnonzero((registration.initial != np.eye(layout.dim + 1, layout.dim, -1)).any(axis=(1, 2)))
    for frame in moved:
        cells = layout.get_cells(frame)
        field[cells] = (
            apply_matrix(registration.initial[frame], layout.position[cells]) - layout.position[cells]
        )
    misfit[moved] = layout.measure_misfit(field, moved)[0]
    # Once steps rival the spacing, the nearest successor is mostly a wrong one, and nearer than the true one.
    motility = np.clip(misfit * (0.6 + 1.2 * misfit), MIN_INITIAL_MOTILITY, 1.0)
    return Start(_build_maps(layout, kind, registration), field, motility)
