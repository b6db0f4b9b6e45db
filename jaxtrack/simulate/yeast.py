"""A colony of budding yeast: the mother persists, and a small daughter grows at her edge."""

import numpy as np
import pandas as pd

from jaxtrack.simulate.crowding import repulsion
from jaxtrack.simulate.recording import (
    Camera,
    Cells,
    axis_angle,
    check_range,
    check_size,
    duplicate,
    heading,
    measured,
)

ADULT_AREA = 900.0
"""Median area of a cell at its first budding, in pixels."""
BUD_AREA = 60.0
"""Median area of a bud in the first frame in which it is detected, in pixels."""
BUDDED_FRACTION = 0.7
"""Fraction of the mother's cycle during which the bud is attached."""
RELAXATION_STEPS = 12
MAX_CELLS = 20_000


def budding(
    *, frames: int = 40, cells: int = 80, cycle: float = 18.0, intensity: bool = False, seed: int = 0
) -> pd.DataFrame:
    """The last `frames` frames of a budding colony that grows until it has `cells` cells, in pixels.

    A budding is a division: the mother's detection before it is the `parent` of both her next
    detection and the bud's first. The column `true_bud` marks the bud's first detection.

    Args:
        frames: The number of frames.
        cells: The minimum number of cells in the last frame.
        cycle: The median number of frames between two buds of one mother. A daughter takes longer.
        intensity: Add a column for a reporter whose level is inherited.
        seed: The seed of the random number generator.
    """
    check_size(frames, cells)
    check_range(4, np.inf, cycle=cycle)
    check_range(1, MAX_CELLS, cells=cells)
    check_range(1, cycle * np.log2(MAX_CELLS), frames=frames)
    rng = np.random.default_rng(seed)
    founder_count = max(2, round(cells / 2 ** (frames / cycle) / 4))
    state = {
        "seen": np.full(founder_count, -1),
        "position": rng.normal(0, 25 * np.sqrt(founder_count), (founder_count, 2)),
        "angle": rng.uniform(0, 2 * np.pi, founder_count),
        "area": np.full(founder_count, ADULT_AREA),
        "adult_area": ADULT_AREA * rng.lognormal(0, 0.15, founder_count),
        "aspect": 1 + rng.uniform(0.05, 0.4, founder_count),
        "age": np.full(founder_count, 2 * cycle),
        "next_budding": rng.uniform(0, cycle, founder_count),
        "mother": np.full(founder_count, -1),
        "level": rng.lognormal(np.log(100), 0.3, founder_count),
    }
    camera = Camera(rng)
    while len(camera.frames) < frames or len(state["area"]) < cells:
        state["age"] += 1
        state["next_budding"] -= 1
        state["area"] += (state["adult_area"] - state["area"]) * 1.5 / cycle
        state["adult_area"] *= 1 + 0.08 / cycle
        state["mother"][state["age"] > BUDDED_FRACTION * cycle] = -1
        state = _add_buds(rng, state, cycle)
        _resolve_overlaps(rng, state)
        _record_frame(rng, camera, state)
    table = camera.table("pixel", frames, without=() if intensity else ("intensity",))
    table[["x", "y"]] += table["length"].max() - table[["x", "y"]].min()
    return table


def _add_buds(rng: np.random.Generator, state: Cells, cycle: float) -> Cells:
    """Append a bud near one pole of each cell whose `next_budding` has elapsed."""
    state, (mothers, buds) = duplicate(state, state["next_budding"] <= 0)
    count = len(buds)
    state["next_budding"][mothers] = cycle * rng.lognormal(0, 0.12, count)
    state["next_budding"][buds] = 1.5 * cycle * rng.lognormal(0, 0.15, count)
    state["angle"][buds] += np.pi * rng.integers(2, size=count) + rng.normal(0, 0.7, count)
    state["area"][buds] = BUD_AREA * rng.lognormal(0, 0.35, count)
    state["adult_area"][buds] = ADULT_AREA * rng.lognormal(0, 0.15, count)
    state["aspect"][buds] = 1 + rng.uniform(0.05, 0.4, count)
    state["level"][buds] *= rng.lognormal(0, 0.1, count)
    state["position"][buds] += heading(state["angle"][buds])
    state["age"][buds], state["mother"][buds] = 0, mothers
    return state


def _resolve_overlaps(rng: np.random.Generator, state: Cells) -> None:
    """Push overlapping cells apart, and keep each attached bud in contact with its mother."""
    position, radius = state["position"], np.sqrt(state["area"] / np.pi)
    buds = np.flatnonzero(state["mother"] >= 0)
    mothers = state["mother"][buds]
    position += rng.normal(0, 0.4, position.shape)
    for _ in range(RELAXATION_STEPS):
        offset = position[buds] - position[mothers]
        state["angle"][buds] = np.arctan2(offset[:, 1], offset[:, 0])
        contact_distance = 0.97 * (radius[buds] + radius[mothers])
        position[buds] = position[mothers] + contact_distance[:, None] * heading(state["angle"][buds])
        position += repulsion(position, 0.97 * radius)


def _record_frame(rng: np.random.Generator, camera: Camera, state: Cells) -> None:
    area = measured(rng, state["area"], 0.02)
    stretch = np.sqrt(1 + (state["aspect"] - 1) * np.minimum(area / ADULT_AREA + 0.3, 1))
    diameter = 2 * np.sqrt(area / np.pi)
    columns = {
        "area": area,
        "length": diameter * stretch,
        "width": diameter / stretch,
        "angle": axis_angle(state["angle"] + rng.normal(0, 0.02, len(area)) / (stretch - 1)),
        "intensity": measured(rng, state["level"], 0.03),
        "true_bud": state["age"] == 0,
    }
    camera.record(state, state["position"] + rng.normal(0, 0.3, state["position"].shape), columns)
