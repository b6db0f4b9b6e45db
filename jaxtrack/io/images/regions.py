"""Measuring the regions of one label image, from its runs."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxtrack.core.runs import Runs

OVERLAP_COUNT = 3
INTENSITY_COLUMNS = ("mean_intensity", "total_intensity", "corrected_intensity", "std_intensity")
BACKGROUND_SAMPLE_SIZE = 16_384  # pixels; the median of so many has 1% of the noise of one


def get_scale(voxel_size: Mapping[str, float], dim: int) -> Float[np.ndarray, " dim"]:
    """Return the size of a voxel along x, y and z. An unknown size is 1."""
    return np.array([voxel_size.get(axis, 1.0) for axis in "xyz"[:dim]])


def measure_geometry(runs: Runs, voxel_size: Mapping[str, float]) -> dict[str, np.ndarray]:
    """Return each cell's centroid and size, and the axes and direction of the ellipsoid with its moments."""
    dim, (centroid, covariance), (low, high) = len(runs.shape), runs.moments, runs.bounds
    scale = get_scale(voxel_size, dim)
    variances, directions = np.linalg.eigh(covariance * np.outer(scale, scale))
    # A uniform ellipsoid in d dimensions has the variance a² / (d + 2) along a half axis a.
    axes = 2 * np.sqrt((dim + 2) * variances.clip(min=0))
    long_axis = directions[:, :, -1] * np.where(directions[:, :1, -1] < 0, -1, 1)
    columns = dict(zip("xyz", centroid * scale[:, None], strict=False))
    columns["area" if dim == 2 else "volume"] = runs.pixel_counts * scale.prod()
    columns |= {
        "length": axes[:, -1],
        "width": axes[:, 0],
        "angle": np.arctan2(long_axis[:, 1], np.abs(long_axis[:, 0])),
    }
    if dim == 3:
        columns |= {"breadth": axes[:, 1], "elevation": np.arcsin(long_axis[:, 2].clip(-1, 1))}
    return columns | {"touches_border": ((low == 0) | (high == np.array(runs.shape)[::-1, None])).any(axis=0)}


def _measure_channel(runs: Runs, is_foreground: np.ndarray, flat: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the values of `INTENSITY_COLUMNS` for a flattened image."""
    foreground, counts = runs.foreground, runs.pixel_counts
    stride = max(int(flat.size - counts.sum()) // BACKGROUND_SAMPLE_SIZE, 1)
    while math.gcd(stride, runs.shape[-1]) > 1:  # Otherwise the sample would lie in a few columns.
        stride += 1
    sample = flat[::stride][~is_foreground[::stride]]
    sample = sample[np.isfinite(sample)].astype(float)
    pixels, offsets = flat[is_foreground].astype(float), np.cumsum(foreground.lengths) - foreground.lengths
    total = foreground.sum_by_cell(np.add.reduceat(pixels, offsets))
    mean_square = foreground.sum_by_cell(np.add.reduceat(np.square(pixels, out=pixels), offsets)) / counts
    mean, background = total / counts, np.median(sample) if sample.size else np.nan
    return mean, total, mean - background, np.sqrt((mean_square - mean**2).clip(min=0))


def measure_intensities(runs: Runs, channels: Mapping[str, np.ndarray | None]) -> dict[str, np.ndarray]:
    """Return the intensity columns for `channels`, a dict of images by column suffix. None gives NaN.

    The background is the median of a regular sample of the pixels outside all cells, and NaN if there are none.
    """
    has_images = any(image is not None for image in channels.values())
    is_foreground = np.repeat(runs.cells >= 0, runs.lengths) if has_images else np.zeros(0, bool)
    columns: dict[str, np.ndarray] = {}
    missing = [np.full(len(runs.labels), np.nan)] * len(INTENSITY_COLUMNS)
    for suffix, image in channels.items():
        values = missing if image is None else _measure_channel(runs, is_foreground, image.reshape(-1))
        columns |= {name + suffix: value for name, value in zip(INTENSITY_COLUMNS, values, strict=True)}
    return columns


def measure_overlaps(
    runs: Runs, previous: Runs | None
) -> tuple[Int[np.ndarray, "cells 3"], Float[np.ndarray, "cells 3"]]:
    """Return the cells of `previous` that cover most of each cell (-1 for none), and the fractions covered."""
    shape = (len(runs.labels), OVERLAP_COUNT)
    indices, fractions = np.full(shape, -1), np.zeros(shape)
    if previous is None or not len(previous.labels):
        return indices, fractions
    # Cut both images wherever either has a new run. A stable sort merges the two sorted lists in one pass.
    cuts = np.concatenate([runs.starts, previous.starts])
    order = np.argsort(cuts, kind="stable")
    lengths = np.diff(cuts[order], append=np.prod(runs.shape))
    run_counts = np.cumsum(order < len(runs.starts))
    cells, previous_cells = runs.cells[run_counts - 1], previous.cells[np.arange(len(order)) - run_counts]
    is_shared = (lengths > 0) & (cells >= 0) & (previous_cells >= 0)
    pair_indices, pairs = pd.factorize(cells[is_shared] * len(previous.labels) + previous_cells[is_shared])
    sizes = np.bincount(pair_indices, lengths[is_shared], minlength=len(pairs))
    cells, previous_cells = np.divmod(pairs, len(previous.labels))
    order = np.lexsort((previous_cells, -sizes, cells))
    cells, previous_cells, sizes = cells[order], previous_cells[order], sizes[order]
    ranks = np.arange(len(cells)) - np.searchsorted(cells, cells)
    top = ranks < OVERLAP_COUNT
    indices[cells[top], ranks[top]] = previous_cells[top]
    fractions[cells[top], ranks[top]] = sizes[top] / runs.pixel_counts[cells[top]]
    return indices, fractions
