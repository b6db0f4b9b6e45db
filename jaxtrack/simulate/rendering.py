"""Label and intensity images of a table of cells."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, UInt
from scipy import ndimage

from jaxtrack.errors import InputError
from jaxtrack.lineage.table import movies, numbers, positions
from jaxtrack.simulate import rods
from jaxtrack.simulate.recording import check_range, heading

MAX_PIXELS = 2_000_000_000
BACKGROUND = 10.0
NOISE = 3.0


class Images(NamedTuple):
    """Stacks with the axes (frame, y, x) or (frame, z, y, x)."""

    labels: UInt[np.ndarray, "frames *space"]
    """0 is background; each frame's rows are numbered from 1 in the table's order."""
    intensity: UInt[np.ndarray, "frames *space"]
    """The cells' `intensity` (100 without that column), blurred, over a noisy background of 10."""


def render(table: pd.DataFrame, *, pixel: float = 1.0, seed: int = 0) -> Images:
    """Draw each cell as a rod with round ends of its size and shape, or as a ball if it has no shape.

    Image `k` is frame `k`, and the centre of pixel `i` lies at `i * pixel` in the table's units, so
    whatever has negative coordinates is cut off. Where cells overlap, a pixel goes to the one that it
    lies deeper in.

    Args:
        seed: The seed of the random number generator.
    """
    check_range(1e-9, np.inf, pixel=pixel)
    centres, frame = positions(table) / pixel, numbers(table, "frame").astype(int)
    if movies(table).any() or frame.min() < 0:
        raise InputError("only a single movie whose frames count from 0 or later can be drawn")
    shafts, radius = (values / pixel for values in _shapes(table, centres.shape[1]))
    reach = np.abs(shafts) + radius[:, None]
    extent = np.ceil((centres + reach).max(axis=0)).astype(int).clip(0) + 1
    shape = (frame.max() + 1, *extent[::-1])
    if np.prod(shape, dtype=float) > MAX_PIXELS:
        size = " x ".join(map(str, shape))
        raise InputError(f"{size} pixels are over the limit of {MAX_PIXELS:,}; choose a larger pixel")
    low = np.floor(centres - reach).astype(int).clip(0, extent)
    high = (np.ceil(centres + reach).astype(int) + 1).clip(0, extent)
    level = (
        np.nan_to_num(table["intensity"].to_numpy(float))
        if "intensity" in table
        else np.full(len(table), 100)
    )

    rng = np.random.default_rng(seed)
    labels = np.zeros(shape, np.uint16 if np.bincount(frame).max() < 2**16 else np.uint32)
    intensity = np.empty(shape, np.uint16)
    by_frame = table.groupby(frame).indices
    for index, image in enumerate(labels):
        rows = by_frame.get(index, [])
        nearest = np.ones(image.shape, np.float32)
        for label, row in enumerate(rows, start=1):
            window = tuple(map(slice, low[row, ::-1], high[row, ::-1]))
            offset = np.moveaxis(np.mgrid[window][::-1], 0, -1) - centres[row]
            shaft = shafts[row]
            along = (offset @ shaft / max(shaft @ shaft, 1e-12)).clip(-1, 1)
            distance = np.linalg.norm(offset - along[..., None] * shaft, axis=-1) / radius[row]
            inside = distance < nearest[window]
            image[window][inside], nearest[window][inside] = label, distance[inside]
        light = ndimage.gaussian_filter(
            np.pad(level[rows], (1, 0)).astype(np.float32)[image], 0.7, truncate=3
        )
        light += BACKGROUND + NOISE * rng.standard_normal(image.shape, dtype=np.float32)
        intensity[index] = light.round().clip(0, 2**16 - 1)
    return Images(labels, intensity)


def _shapes(
    table: pd.DataFrame, dim: int
) -> tuple[Float[np.ndarray, "rows dim"], Float[np.ndarray, " rows"]]:
    """Each cell's half shaft as a vector, and its radius. A blank size is taken to be the median."""
    name = "area" if dim == 2 else "volume"
    if name not in table or not (table[name] > 0).any():
        raise InputError(f"cells in {dim}D need a column {name!r} to be drawn")
    size = table[name].where(table[name] > 0)
    size = size.fillna(size.median()).to_numpy(float)
    if dim == 3:
        return np.zeros((len(table), 3)), np.cbrt(size * 3 / (4 * np.pi))
    length, width, angle = table.reindex(columns=["length", "width", "angle"]).to_numpy(float).T
    halves = np.linspace(0, 50, 2000)  # of rods one unit wide, to look up which has the cell's proportions
    half = np.interp(length / width, np.divide(*rods.ellipse_axes(halves, np.ones_like(halves))), halves)
    half = np.where(np.isfinite(half + angle), half, 0)
    diameter = np.sqrt(size / (2 * half + np.pi / 4))
    return (half * diameter)[:, None] * heading(np.nan_to_num(angle)), diameter / 2
