"""The intensity peaks inside masks. Two cells in one mask are usually two peaks with a dip between them."""

from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxtrack.repair.detections import Indices, Values

MAX_PEAK_COUNT = 10
"""Only this many of a mask's highest peaks are considered."""
PATH_FRACTIONS = np.linspace(0.15, 0.85, 8)
"""Where the segment between two peaks is sampled for its lowest point."""
MIN_HEIGHT = 0.2
"""A dip is relative to its peak's height, which counts as at least this, in median contrasts."""
CLEAR_PROMINENCE = 0.12
"""A peak of this prominence counts as half a cell."""
PEAK_FEATURE_COUNT = 4


class Peaks(NamedTuple):
    """In order of `owner`, and then of decreasing `prominence`."""

    owner: Indices
    pixel: Indices  # the flat index in the image
    height: Values
    prominence: Values  # the dip on the straight way to a higher peak, over the height; 1 for the highest

    @property
    def rank(self) -> Indices:
        return np.arange(len(self.owner)) - np.searchsorted(self.owner, self.owner)


def _find_local_maxima(image: np.ndarray, indices: np.ndarray) -> Indices:
    """The flat indices of the foreground pixels that no neighbour in the same mask exceeds."""
    values, owners = np.pad(image, 1), np.pad(indices, 1)
    strides, shape = np.array(owners.strides) // owners.itemsize, owners.shape
    values, owners = values.ravel(), owners.ravel()
    is_maximum = owners != 0
    for stride in strides:
        is_apart = owners[stride:] != owners[:-stride]
        is_maximum[stride:] &= is_apart | (values[stride:] >= values[:-stride])
        is_maximum[:-stride] &= is_apart | (values[:-stride] >= values[stride:])
    pixels = np.flatnonzero(is_maximum)
    other = pixels + (np.array(list(product((-1, 0, 1), repeat=image.ndim))) @ strides)[:, None]
    pixels = pixels[((values[pixels] >= values[other]) | (owners[pixels] != owners[other])).all(axis=0)]
    return np.ravel_multi_index(tuple(np.array(np.unravel_index(pixels, shape)) - 1), image.shape)


def find_peaks(image: Float[np.ndarray, "*space"], indices: Int[np.ndarray, "*space"]) -> Peaks:
    """The peaks of a smooth `image` in each mask. `indices` counts the masks from 1, and `owner` from 0."""
    pixel = _find_local_maxima(image, indices)
    owner, height = indices.ravel()[pixel] - 1, image.ravel()[pixel]
    order = np.lexsort((-height, owner))
    peaks = Peaks(owner[order], pixel[order], height[order], np.ones(len(order)))
    peaks = Peaks(*(each[peaks.rank < MAX_PEAK_COUNT] for each in peaks))
    grid, rank = np.stack(np.unravel_index(peaks.pixel, image.shape))[..., None], peaks.rank
    for distance in range(1, rank.max(initial=0) + 1):
        lower = np.flatnonzero(rank >= distance)
        path = grid[:, lower] + PATH_FRACTIONS * (grid[:, lower - distance] - grid[:, lower])
        dip = peaks.height[lower] - image[tuple(path.round().astype(int))].min(axis=1)
        relative = (dip / peaks.height[lower].clip(MIN_HEIGHT)).clip(0, 0.99)
        peaks.prominence[lower] = np.minimum(peaks.prominence[lower], relative)
    order = np.lexsort((-peaks.prominence, peaks.owner))
    return Peaks(*(each[order] for each in peaks))


def summarize_peaks(peaks: Peaks, mean: Values) -> Float[np.ndarray, "masks 4"]:
    """For masks of these `mean` intensities: the roots of the second and third prominence, the log of the number of
    clear peaks, and the log of the highest peak over the mean."""
    rank, count = peaks.rank, len(mean)
    second, third = (np.bincount(peaks.owner, peaks.prominence * (rank == each), count) for each in (1, 2))
    clarity = peaks.prominence**2 / (peaks.prominence**2 + CLEAR_PROMINENCE**2)
    highest = np.bincount(peaks.owner, peaks.height * (rank == 0), count)
    columns = [
        np.sqrt(second),
        np.sqrt(third),
        np.log1p(np.bincount(peaks.owner, clarity * (rank > 0), count)),
        np.log(highest.clip(MIN_HEIGHT) / mean.clip(MIN_HEIGHT)),
    ]
    return np.stack(columns, axis=1, dtype=np.float32)
