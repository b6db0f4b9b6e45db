"""Nuclei of cultured cells that wander, divide, die and cross the border of the field."""

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.simulate.crowding import repulsion
from jaxtrack.simulate.recording import (
    Camera,
    Cells,
    axis_angle,
    check_range,
    check_size,
    directions,
    drift,
    duplicate,
    heading,
    measured,
    take,
)

RADIUS = 7.5
"""Of a typical nucleus, in µm."""
ROOM = {2: 36.0, 3: 32.0}
"""The side of the square or cube that each cell has to itself in the last frame."""
MARGIN = 45.0
"""The culture goes on this far beyond each side of the field, and then wraps around."""
TRAITS = ("motility", "bulk", "elongation", "expression")
"""Standard normal values that change slowly and are passed on to daughters."""


def nuclei(
    *,
    frames: int = 40,
    cells: int = 200,
    dim: int = 2,
    divisions: bool = True,
    speed: float = 3.0,
    cycle: float = 50.0,
    death: float = 0.002,
    blanks: float = 0.03,
    intensity: bool = False,
    seed: int = 0,
) -> pd.DataFrame:
    """A field of nuclei, in µm, with about `cells` of them in the last frame.

    Cells move with some persistence, and the fastest tenth at least seven times as fast as the
    slowest. Most nuclei condense before they divide; the sisters land about two diameters apart and
    start small, so size is not conserved. Once the field is full, deaths balance divisions.

    Args:
        dim: 2 gives `area`, `length`, `width` and `angle`; 3 gives `volume`.
        speed: The median step, in µm per frame. Nearest neighbours are about 20 µm apart.
        cycle: The median number of frames between divisions.
        death: The chance per frame that a cell dies.
        blanks: The share of detections without a shape. A third of them lack their size too.
        intensity: Add a column for a marker whose level differs between cells and rises in mitosis.
        seed: The seed of the random number generator.
    """
    check_size(frames, cells)
    if dim not in ROOM:
        raise InputError(f"dim must be 2 or 3, not {dim}")
    check_range(0, 1, death=death, blanks=blanks)
    check_range(0, 1000, speed=speed)
    check_range(4, np.inf, cycle=cycle)
    rng = np.random.default_rng(seed)
    side = ROOM[dim] * cells ** (1 / dim)
    box = side + 2 * MARGIN
    capacity = (box / ROOM[dim]) ** dim
    growth = ((np.log(2) / cycle if divisions else 0) - death) * (frames - 1)
    count = round(capacity * np.exp(-np.clip(growth, 0, 0.6)))
    state = _sown(rng, count, dim, box, cycle, divisions)
    camera = Camera(rng)
    for _ in range(frames):
        _record(rng, camera, state, side, blanks)
        dying = max(death, 1 - capacity / max(len(state["age"]), 1)) if divisions else death
        state = take(state, rng.random(len(state["age"])) >= dying)
        _wander(rng, state, speed)
        state = _divide(rng, state, cycle)
        state["place"] += repulsion(state["place"], _radius(state).clip(max=1.4 * RADIUS))
        state["place"] = (state["place"] + MARGIN) % box - MARGIN
    return camera.table("µm", frames, without=() if intensity else ("intensity",))


def _sown(rng: np.random.Generator, count: int, dim: int, box: float, cycle: float, divisions: bool) -> Cells:
    """Cells of all ages; a growing culture has twice as many newborn as about to divide."""
    lifetime = _lifetimes(rng, cycle, (count,))
    place = rng.uniform(-MARGIN, box - MARGIN, (count, dim))
    place = place[np.lexsort((place // (4 * ROOM[dim])).T)]  # neighbours in space are near in memory
    for _ in range(3):
        place += repulsion(place, np.full(count, RADIUS))
    return {
        "seen": np.full(count, -1),
        "place": place,
        "velocity": rng.standard_normal((count, dim)),
        "angle": rng.uniform(0, np.pi, count),
        "age": np.floor(-lifetime * np.log2(1 - rng.random(count) / 2)) + (0 if divisions else 10),
        "lifetime": lifetime if divisions else np.full(count, np.inf),
        "condenses_to": rng.uniform(0.5, 1.1, count),
        **{trait: rng.standard_normal(count) for trait in TRAITS},
    }


def _lifetimes(rng: np.random.Generator, cycle: float, shape: tuple[int, ...]) -> np.ndarray:
    return np.maximum(np.round(cycle * rng.lognormal(0, 0.2, shape)), 3)


def _mitotic(state: Cells) -> np.ndarray:
    return state["lifetime"] - state["age"] <= 2


def _radius(state: Cells) -> np.ndarray:
    """A nucleus swells over its first frames, grows slowly through the cycle, and condenses at its end."""
    swelling = 1 - 0.55 * np.exp(-state["age"] / 2.5)
    area = swelling * (0.8 + 0.5 * state["age"] / state["lifetime"]) * np.exp(0.2 * state["bulk"])
    return RADIUS * np.sqrt(area * np.where(_mitotic(state), state["condenses_to"], 1))


def _wander(rng: np.random.Generator, state: Cells, speed: float) -> None:
    count, dim = state["place"].shape
    state["age"] += 1
    for trait, memory in zip(TRAITS, (0.98, 0.995, 0.9, 0.99), strict=True):
        state[trait] = drift(rng, state[trait], memory)
    state["velocity"] = drift(rng, state["velocity"], 0.55)
    pace = speed / np.sqrt(dim - 2 / 3) * np.exp(0.8 * state["motility"]) * np.where(_mitotic(state), 0.5, 1)
    state["place"] += pace[:, None] * state["velocity"]
    state["angle"] += 0.15 * rng.standard_t(3, count)


def _divide(rng: np.random.Generator, state: Cells, cycle: float) -> Cells:
    """Sisters are pulled apart roughly across the mother's long axis, and keep going for a while."""
    state, sisters = duplicate(state, state["age"] >= state["lifetime"])
    count, dim = sisters.shape[1], state["place"].shape[1]
    across = state["angle"][sisters[0]] + np.pi / 2 + rng.normal(0, 0.5, count)
    outwards = np.array([1, -1])[:, None, None] * (heading(across) if dim == 2 else directions(rng, count, 3))
    reach = 2 * RADIUS * rng.lognormal(0, 0.25, count) * rng.lognormal(0, 0.2, sisters.shape)
    state["place"][sisters] += reach[..., None] * outwards
    state["velocity"][sisters] = outwards
    state["angle"][sisters] += rng.normal(0, 0.4, sisters.shape)
    state["age"][sisters] = 0
    state["condenses_to"][sisters] = rng.uniform(0.5, 1.1, sisters.shape)
    state["lifetime"][sisters] = _lifetimes(rng, cycle, sisters.shape)
    for trait in TRAITS:
        state[trait][sisters] = drift(rng, state[trait][sisters], 0.7 if trait == "motility" else 0.9)
    return state


def _record(rng: np.random.Generator, camera: Camera, state: Cells, side: float, blanks: float) -> None:
    place, radius = state["place"], _radius(state)
    count, dim = place.shape
    depth = np.minimum(place, side - place).min(axis=1)
    shown = (0.5 + 0.5 * depth / radius).clip(0.5, 1)  # the border cuts off up to half of a nucleus
    size = measured(rng, shown * (np.pi * radius**2 if dim == 2 else 4 / 3 * np.pi * radius**3), 0.04)
    chance = rng.random(count)
    columns = {"area" if dim == 2 else "volume": np.where(chance < blanks / 3, np.nan, size)}
    condensed = _mitotic(state) | (state["age"] == 0)
    if dim == 2:
        stretch = np.sqrt(1 + np.where(condensed, 0.8, 0.35) * np.exp(0.5 * state["elongation"]))
        diameter = 2 * np.sqrt(size / np.pi)
        angle = axis_angle(state["angle"] + rng.normal(0, 0.02, count) / (stretch - 1))
        shape = {"length": diameter * stretch, "width": diameter / stretch, "angle": angle}
        columns |= {name: np.where(chance < blanks, np.nan, values) for name, values in shape.items()}
    level = 100 * np.exp(0.5 * state["expression"]) * np.where(condensed, 1.5, 1)
    columns["intensity"] = measured(rng, level, 0.03)
    camera.record(state, place + rng.normal(0, 0.3, place.shape), columns, visible=depth > 0)
