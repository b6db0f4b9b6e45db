"""A colony of rod-shaped bacteria that grow, push each other and divide."""

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.simulate import rods
from jaxtrack.simulate.recording import (
    Camera,
    Cells,
    axis_angle,
    check_range,
    check_size,
    drift,
    duplicate,
    heading,
    measured,
)

WIDTH = 14.3
"""Of a cell's mask, in pixels."""
DIAMETER = 16.5
"""The distance between the axes of two cells that touch."""
BIRTH_AREA = 690.0
GROWTH_PER_PUSH = 0.017
MAX_CELLS = 10_000


def colony(
    *,
    frames: int = 50,
    cells: int = 300,
    growth_rate: float | None = None,
    rate_spread: float = 0.0,
    inheritance: float = 0.95,
    pixel: float | None = None,
    intensity: bool = False,
    seed: int = 0,
) -> pd.DataFrame:
    """The last `frames` frames of a colony that grows until it has `cells` cells, in pixels.

    Area grows as exp(rate * frame), with the rate in the column `true_growth_rate`, and a cell divides
    when it has added a roughly constant area since birth. Shapes carry errors of measurement.

    Args:
        growth_rate: The median rate, per frame. By default 0.1, or less if `frames` would otherwise
            take the colony beyond `cells`.
        rate_spread: The standard deviation of the log rate between cells.
        inheritance: The correlation between the log rates of mother and daughter.
        pixel: The size of a pixel in µm, to get the table in µm; 0.065 gives cells the size of E. coli.
        intensity: Add a column for a reporter whose level fluctuates and is passed on to daughters.
        seed: The seed of the random number generator.
    """
    check_size(frames, cells)
    rate = min(0.1, np.log(max(cells, 4) / 2) / frames) if growth_rate is None else growth_rate
    check_range(0.001, 0.5, growth_rate=rate)
    check_range(1e-9, 1e9, pixel=1 if pixel is None else pixel)
    check_range(0, 1, rate_spread=rate_spread, inheritance=inheritance)
    if max(np.log(cells), np.log(2) + rate * (frames - 1)) > np.log(MAX_CELLS):
        raise InputError(f"a colony is limited to {MAX_CELLS:,} cells; ask for fewer cells or frames")
    rng = np.random.default_rng(seed)
    state = {
        "seen": np.array([-1]),
        "pose": np.array([[0, 0, rng.uniform(0, np.pi)]]),
        "step": np.zeros((1, 3)),
        "area": np.array([2 * BIRTH_AREA]),
        "divides_at": np.zeros(1),
        "newborn": np.zeros(1, dtype=bool),
        **{trait: np.zeros(1) for trait in ("vigour", "girth", "expression", "adhesion")},
    }
    state = _divide(rng, state, inheritance=0.0)
    camera, pushes = Camera(rng), int(np.ceil(rate / GROWTH_PER_PUSH))
    while True:
        _record(rng, camera, state, rate * np.exp(rate_spread * state["vigour"]))
        count = len(state["area"])
        if len(camera.frames) >= frames and count >= cells:
            break
        if count > 2 * MAX_CELLS:
            raise InputError(
                f"the fastest lineages take the colony beyond {MAX_CELLS:,} cells; use fewer frames"
            )
        state["newborn"][:] = False
        state["expression"] = drift(rng, state["expression"], np.exp(-0.4 * rate))
        state["adhesion"] = drift(rng, state["adhesion"], np.exp(-5 * rate))
        for _ in range(pushes):
            state["area"] *= np.exp(rate * np.exp(rate_spread * state["vigour"]) / pushes)
            state = _divide(rng, state, inheritance)
            state["pose"][:, 2] += rng.normal(0, 0.004, len(state["pose"]))
            grip = np.exp(state["adhesion"] - 0.5)  # cells stick and slip
            state["step"] = rods.push(state["pose"], _half_shaft(state), DIAMETER, grip, state["step"])
            state["pose"] += state["step"]
    table = camera.table(
        "pixel" if pixel is None else "µm", frames, without=() if intensity else ("intensity",)
    )
    table[["x", "y"]] += table["length"].max() / 2 + DIAMETER - table[["x", "y"]].min()
    if pixel is not None:
        table[["x", "y", "length", "width", "area"]] *= [pixel] * 4 + [pixel**2]
    return table


def _width(state: Cells) -> rods.PerRod:
    return WIDTH * np.exp(0.05 * state["girth"])


def _half_shaft(state: Cells) -> rods.PerRod:
    return rods.half_shaft(state["area"], _width(state))


def _divide(rng: np.random.Generator, state: Cells, inheritance: float) -> Cells:
    """Split the cells that are large enough, at most once between two frames."""
    state, sisters = duplicate(state, (state["area"] >= state["divides_at"]) & ~state["newborn"])
    side = np.array([[1], [-1]])
    share = 0.5 + side * rng.normal(0, 0.028, sisters.shape[1])
    length = 2 * _half_shaft(state)[sisters] + DIAMETER
    axis = heading(state["pose"][sisters, 2])
    state["pose"][sisters, :2] += (side * (1 - share) * length / 2)[..., None] * axis
    state["pose"][sisters, 2] += rng.normal(0, 0.015, sisters.shape)
    state["area"][sisters] *= share
    state["divides_at"][sisters] = state["area"][sisters] + BIRTH_AREA * rng.lognormal(0, 0.22, sisters.shape)
    state["vigour"][sisters] = drift(rng, state["vigour"][sisters], inheritance)
    state["girth"][sisters] = drift(rng, state["girth"][sisters], 0.9)
    state["newborn"][sisters] = True
    return state


def _record(rng: np.random.Generator, camera: Camera, state: Cells, rate: rods.PerRod) -> None:
    count = len(rate)
    length, width = rods.ellipse_axes(_half_shaft(state), _width(state))
    longer, wider = measured(rng, np.ones(count), 0.01), measured(rng, np.ones(count), 0.018)
    columns = {
        "area": state["area"] * longer * wider,
        "length": length * longer,
        "width": width * wider,
        "angle": axis_angle(state["pose"][:, 2] + rng.normal(0, 0.015, count)),
        "intensity": measured(rng, 100 * np.exp(0.4 * state["expression"]), 0.02),
        "true_growth_rate": rate,
    }
    stage = rng.normal(0, 4.0, 2)
    camera.record(state, state["pose"][:, :2] + stage + rng.normal(0, 0.5, (count, 2)), columns)
