"""The surface layer of a growing dome, such as a plant's shoot apex."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from jaxtrack.simulate.crowding import repulsion
from jaxtrack.simulate.recording import (
    Camera,
    Cells,
    check_range,
    check_size,
    duplicate,
    heading,
    measured,
    take,
)

THICKNESS = 6.2
"""Of the layer, in µm."""
MEAN_VOLUME = 160.0
SPACING = 4.3
"""The median distance to the nearest neighbour that these volumes give."""
SETTLING_GROWTH = 1.5
"""The tissue grows by this log factor before the first frame, and so forgets the lattice it starts as."""


def tissue(
    *,
    frames: int = 20,
    cells: int = 120,
    growth_rate: float = 0.12,
    shift: float = 0.0,
    turn: float = 0.0,
    intensity: bool = False,
    seed: int = 0,
) -> pd.DataFrame:
    """About `cells` cells at the top of a dome, in 3D and µm. They flow outwards and out of view.

    Cells keep their neighbours and divide unequally, along their longest extent.

    Args:
        growth_rate: The mean growth of log volume, per frame.
        shift: The standard deviation of the sample's place in each frame, in cell spacings along each axis.
        turn: That of its rotation about the vertical, in degrees. It also tilts by a tenth of this.
        intensity: Add a column for a reporter that is brightest at the summit.
        frames: The number of frames.
        seed: The seed of the random number generator.
    """
    check_size(frames, cells)
    check_range(0.001, 0.5, growth_rate=growth_rate)
    check_range(0, 1000, shift=shift, turn=turn)
    rng = np.random.default_rng(seed)
    view = np.sqrt(cells * MEAN_VOLUME / THICKNESS / np.pi)
    edge = view + 3 * SPACING
    state = _lattice(rng, edge)
    for _ in range(15):
        state = _grow(rng, state, SETTLING_GROWTH / 15, edge)
    camera = Camera(rng)
    for _ in range(frames):
        flat = state["place"]
        pose = Rotation.from_euler("zxy", turn * rng.normal(0, [1, 0.1, 0.1]), degrees=True)
        points = pose.apply(_onto_dome(flat, 1.1 * edge)) + rng.normal(0, shift * SPACING, 3)
        columns = {
            "volume": measured(rng, state["volume"], 0.035),
            "intensity": measured(rng, 20 + 200 * np.exp(-4 * (flat**2).sum(1) / view**2), 0.05),
        }
        visible = np.linalg.norm(flat, axis=1) < view
        camera.record(state, points + rng.normal(0, 0.04, points.shape), columns, visible)
        state = _grow(rng, state, growth_rate, edge)
    table = camera.table("µm", frames, without=() if intensity else ("intensity",))
    table[["x", "y", "z"]] += 2 * SPACING - table[["x", "y", "z"]].min()
    return table


def _lattice(rng: np.random.Generator, edge: float) -> Cells:
    side = np.sqrt(MEAN_VOLUME / THICKNESS)
    ticks = np.arange(-edge, edge, side)
    place = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
    place += rng.normal(0, 0.15 * side, place.shape)
    volume = MEAN_VOLUME * 2 ** rng.uniform(-0.5, 0.5, len(place))
    return {
        "seen": np.full(len(place), -1),
        "place": place,
        "volume": volume,
        "divides_at": np.full(len(place), 235.0),
    }


def _grow(rng: np.random.Generator, state: Cells, rate: float, edge: float) -> Cells:
    """One step of the flattened layer: an even expansion with smooth ripples, then divisions."""
    inside = np.linalg.norm(state["place"], axis=1) < edge
    state = take(state, inside)
    waves = rng.normal(0, 1 / (3 * SPACING), (2, 6))
    ripple = np.sin(state["place"] @ waves + rng.uniform(0, 2 * np.pi, 6)) @ rng.normal(0, 0.6 * rate, (6, 2))
    state["place"] = state["place"] * np.exp(rate / 2) + ripple
    state["volume"] *= np.exp(rate * rng.normal(1, 0.2, len(ripple)))

    neighbours = KDTree(state["place"])
    state, sisters = duplicate(state, state["volume"] >= state["divides_at"])
    centre = state["place"][sisters[0]]
    apart = 0.6 * np.sqrt(state["volume"][sisters[0]] / THICKNESS)
    trials = heading(rng.uniform(0, np.pi, (len(centre), 1)) + np.linspace(0, np.pi, 6, endpoint=False))
    around = neighbours.data[neighbours.query(centre, k=range(2, 8))[1]] - centre[:, None]
    crowded = np.einsum("mtd,mnd->mtn", trials, around / (around**2).sum(-1, keepdims=True)) ** 2
    axis = trials[np.arange(len(centre)), crowded.sum(-1).argmin(-1)]
    side = np.array([[1], [-1]])
    share = 0.5 + side * rng.normal(0, 0.11, len(centre)).clip(-0.3, 0.3)
    state["place"][sisters] += (side * (1 - share) * apart)[..., None] * axis
    state["volume"][sisters] *= share
    state["divides_at"][sisters] = 180 * rng.lognormal(0, 0.12, sisters.shape) + state["volume"][sisters] / 2
    state["place"] += rate * 1.5 * repulsion(state["place"], 0.53 * np.sqrt(state["volume"] / THICKNESS))
    return state


def _onto_dome(flat: Float[np.ndarray, "cells 2"], radius: float) -> Float[np.ndarray, "cells 3"]:
    """Wrap the plane onto a sphere, keeping areas (Lambert's azimuthal projection, inverted)."""
    squared = (flat**2).sum(1, keepdims=True) / radius**2
    return np.hstack([flat * np.sqrt(1 - squared / 4), -radius * squared / 2])
