"""A crop of the intensity images around each detection, as the input of a network."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxtrack.errors import InputError
from jaxtrack.lineage.table import numbers, rows_by_movie

MAX_CROP_PIXELS = 2_000_000_000


def _cut_windows(image: np.ndarray, centres: np.ndarray, size: int) -> Float[np.ndarray, "rows *window"]:
    """Windows about `centres`, which are pixel indices in the image's axis order. The edge pixels extend outwards."""
    start, indices = np.rint(centres - (size - 1) / 2).astype(int), []
    for axis, length in enumerate(image.shape):
        shape = [size if each == axis else 1 for each in range(image.ndim)]
        indices.append((start[:, axis, None] + np.arange(size)).clip(0, length - 1).reshape(-1, *shape))
    return image[tuple(indices)]


def read_crops(cells: pd.DataFrame, size: int = 16) -> Float[np.ndarray, "rows channels *window"]:
    """The intensity images around each row's position, one frame in memory at a time.

    A channel that lacks a frame is NaN there.

    Args:
        cells: rows of a table that `read` made from masks and `images`.
        size: the side of each square or cube, in pixels.
    """
    handle: Any = cells.attrs.get("masks")
    if not hasattr(handle, "open") or not any(str(name).startswith("mean_intensity") for name in cells):
        raise InputError("crops need a table from jaxtrack.read(masks, images=...)")
    suffixes = [
        name.removeprefix("mean_intensity") for name in map(str, cells) if name.startswith("mean_intensity")
    ]
    axes, frames = [axis for axis in "zyx" if axis in cells], numbers(cells, "frame").astype(int)
    shape = (len(cells), len(suffixes), *[size] * len(axes))
    if size < 1 or np.prod(shape, dtype=float) > MAX_CROP_PIXELS:
        raise InputError(
            f"`size` is {size}, but the crops must hold from 1 to {MAX_CROP_PIXELS:,} pixels in all"
        )
    crops, points = np.full(shape, np.nan, np.float32), cells[axes].to_numpy(float)
    for rows in rows_by_movie(cells):
        with handle.open(cells["movie"].iloc[rows[0]] if "movie" in cells else None) as movie:
            pixel = np.array([movie.voxel_size.get(axis, 1.0) for axis in axes])
            for frame, own in pd.Series(rows).groupby(frames[rows]):
                for suffix, image in movie.read_intensities(frame).items():
                    if suffix in suffixes:
                        crops[own, suffixes.index(suffix)] = _cut_windows(image, points[own] / pixel, size)
    return crops
