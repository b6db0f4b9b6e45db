"""A mother machine: rods in dead-end channels, which push their descendants out of the open end."""

import numpy as np
import pandas as pd

from jaxtrack.simulate import rods
from jaxtrack.simulate.colonies import BIRTH_AREA, WIDTH
from jaxtrack.simulate.recording import (
    Camera,
    Cells,
    axis_angle,
    check_range,
    check_size,
    drift,
    duplicate,
    measured,
    take,
)

CHANNEL_LENGTH, CHANNEL_PITCH = 420.0, 70.0
"""In pixels. A channel holds about `CELLS_PER_CHANNEL` cells."""
CELLS_PER_CHANNEL = 6
WARMUP_DOUBLINGS = 5


def mother_machine(
    *, frames: int = 50, cells: int = 60, growth_rate: float = 0.07, intensity: bool = False, seed: int = 0
) -> pd.DataFrame:
    """Rods in parallel channels along y, closed at y = 0, in pixels.

    A cell's step grows with its distance from the closed end, and its track ends when its centre leaves the channel.

    Args:
        frames: The number of frames.
        cells: About how many cells each frame has; it sets the number of channels.
        growth_rate: The median growth of log area per frame.
        intensity: Add a column for a reporter whose level fluctuates and is inherited.
        seed: The seed of the random number generator.
    """
    check_size(frames, cells)
    check_range(0.001, 0.5, growth_rate=growth_rate)
    rng, count = np.random.default_rng(seed), max(round(cells / CELLS_PER_CHANNEL), 1)
    state = {
        "seen": np.full(count, -1),
        "channel": np.arange(count),
        "area": BIRTH_AREA * rng.uniform(1, 2, count),
        "division_area": np.full(count, 2 * BIRTH_AREA),
        "traits": rng.standard_normal((count, 2)),  # growth rate and reporter level
    }
    for _ in range(10 * WARMUP_DOUBLINGS):
        state = _grow_cells(rng, state, np.log(2) / 10)
    camera = Camera(rng)
    for _ in range(frames):
        state = _grow_cells(rng, state, growth_rate)
        _record_frame(rng, camera, state)
    return camera.table("pixel", frames, without=() if intensity else ("intensity",))


def _grow_cells(rng: np.random.Generator, state: Cells, growth_rate: float) -> Cells:
    """One frame of growth and division. Rows stay in order of channel and of depth within it."""
    state["traits"] = drift(rng, state["traits"], np.exp(-growth_rate))
    state["area"] *= np.exp(growth_rate * np.exp(0.1 * state["traits"][:, 0]))
    state["order"] = np.arange(len(state["area"]))
    state, sisters = duplicate(state, state["area"] >= state["division_area"])
    state["area"][sisters] *= 0.5 + np.array([[1], [-1]]) * rng.normal(0, 0.028, sisters.shape[1])
    state["division_area"][sisters] = state["area"][sisters] + BIRTH_AREA * rng.lognormal(
        0, 0.2, sisters.shape
    )
    state = take(state, np.argsort(state["order"], kind="stable"))
    length = 2 * rods.half_shaft(state["area"], np.full(len(state["area"]), WIDTH)) + WIDTH + 1
    state["y"] = pd.Series(length).groupby(state["channel"]).cumsum().to_numpy() - length / 2
    return take(state, state["y"] < CHANNEL_LENGTH)


def _record_frame(rng: np.random.Generator, camera: Camera, state: Cells) -> None:
    count, area = len(state["area"]), measured(rng, state["area"], 0.02)
    width = measured(rng, np.full(count, WIDTH), 0.015)
    length, width = rods.ellipse_axes(rods.half_shaft(area, width), width)
    columns = {
        "area": area,
        "length": length,
        "width": width,
        "angle": axis_angle(np.pi / 2 + rng.normal(0, 0.02, count)),
        "intensity": measured(rng, 100 * np.exp(0.4 * state["traits"][:, 1]), 0.02),
    }
    points = np.column_stack([CHANNEL_PITCH * (state["channel"] + 0.5), state["y"] + WIDTH])
    camera.record(state, points + rng.normal(0, 1, 2) + rng.normal(0, 0.5, (count, 2)), columns)
