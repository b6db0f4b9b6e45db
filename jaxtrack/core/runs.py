"""Run-length encoded label images.

One pass over the pixels finds the runs of equal labels along x. Moments, overlaps and edits all follow from the runs,
of which there are some tens per cell.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxtrack.errors import InputError


@dataclass(frozen=True)
class Runs:
    """A run-length encoded label image."""

    shape: tuple[int, ...]
    starts: Int[np.ndarray, " runs"]  # in the flattened image
    lengths: Int[np.ndarray, " runs"]
    cells: Int[np.ndarray, " runs"]  # index into `labels`; -1 for background
    # In order of each cell's first pixel, so that nothing downstream depends on the labels' values.
    labels: Int[np.ndarray, " cells"]

    def sum_by_cell(self, values: np.ndarray) -> Float[np.ndarray, " cells"]:
        """Sum a value of each run over each cell."""
        return np.bincount(self.cells + 1, values, minlength=len(self.labels) + 1)[1:]

    def expand_to_runs(self, values: np.ndarray) -> np.ndarray:
        """Return for each run its cell's entry of `values`, and zero for background."""
        return np.append(values.dtype.type(0), values).take(self.cells + 1)

    def select(self, mask: Bool[np.ndarray, " runs"]) -> "Runs":
        """Return the runs in `mask`, which no longer cover the image."""
        index = np.flatnonzero(mask)  # Three gathers are faster than three boolean selections.
        return Runs(self.shape, self.starts[index], self.lengths[index], self.cells[index], self.labels)

    def with_values(self, values: Int[np.ndarray, " runs"]) -> "Runs":
        """Return these runs with the label `values`, in which 0 is background."""
        return _index_labels(self.shape, self.starts, self.lengths, values)

    def with_pixels(self, pixels: Int[np.ndarray, " pixels"], values: Int[np.ndarray, " pixels"]) -> "Runs":
        """Return the image with the label `values` at these distinct indices into the flattened image."""
        if not len(pixels):
            return self
        order, size = np.argsort(pixels, kind="stable"), self.starts[-1] + self.lengths[-1]
        pixels, values = pixels[order], values[order]
        resumed = pixels[np.diff(pixels, append=size) > 1] + 1  # where the old labels continue
        is_kept = pixels.take(np.searchsorted(pixels, self.starts), mode="clip") != self.starts
        starts = np.concatenate([self.starts[is_kept], resumed, pixels])
        labels = np.concatenate(
            [self.expand_to_runs(self.labels)[is_kept], self.get_labels_at(resumed), values]
        )
        order = np.argsort(starts, kind="stable")
        starts, labels = starts[order], labels[order]
        is_start = np.diff(labels, prepend=-1) != 0
        is_start[np.searchsorted(starts, np.arange(0, size, self.shape[-1]))] = True
        starts = starts[is_start]
        return _index_labels(self.shape, starts, np.diff(starts, append=size), labels[is_start])

    def get_labels_at(self, pixels: Int[np.ndarray, " pixels"]) -> Int[np.ndarray, " pixels"]:
        """Return the labels at indices into the flattened image."""
        return np.append(self.labels, 0)[self.cells[np.searchsorted(self.starts, pixels, "right") - 1]]

    def subsample(self, strides: Sequence[int]) -> "Runs":
        """Return the runs of every so many pixels along x, y and z. Some of them are empty."""
        shape = tuple(-(-size // stride) for size, stride in zip(self.shape, strides[::-1], strict=True))
        x, *rows = self.start_indices
        lengths = -x // strides[0] - -(x + self.lengths) // strides[0]
        for indices, stride in zip(rows, strides[1:], strict=True):
            lengths *= indices // stride * stride == indices
        return Runs(shape, np.cumsum(lengths) - lengths, lengths, self.cells, self.labels)

    @cached_property
    def foreground(self) -> "Runs":
        return self.select(self.cells >= 0)

    @cached_property
    def pixel_counts(self) -> Float[np.ndarray, " cells"]:
        return self.sum_by_cell(self.lengths)

    @cached_property
    def start_indices(self) -> Int[np.ndarray, "dim runs"]:
        """The x, y and z of each run's first pixel."""
        return unravel_pixels(self.starts, self.shape)[::-1]

    @cached_property
    def bounds(self) -> tuple[Int[np.ndarray, "dim cells"], Int[np.ndarray, "dim cells"]]:
        """Each cell's bounding box along x, y and z: its first index, and one past its last."""
        runs = self.foreground
        low, high = np.full((2, len(self.shape), len(self.labels)), [[[max(self.shape)]], [[0]]])
        for axis, indices in enumerate(runs.start_indices):
            np.minimum.at(low[axis], runs.cells, indices)
            np.maximum.at(high[axis], runs.cells, indices + (1 if axis else runs.lengths))
        return low, high

    @cached_property
    def moments(self) -> tuple[Float[np.ndarray, "dim cells"], Float[np.ndarray, "cells dim dim"]]:
        """Each cell's centroid and covariance along x, y and z, in pixels."""
        runs, dim, count = self.foreground, len(self.shape), self.pixel_counts
        length, middle = runs.lengths.astype(float), runs.start_indices.astype(float)
        middle[0] += (length - 1) / 2
        centroid = np.array([runs.sum_by_cell(length * axis) / count for axis in middle])
        offset = middle - centroid[:, runs.cells]
        covariance = np.empty((len(count), dim, dim))
        for i, j in zip(*np.triu_indices(dim), strict=True):
            covariance[:, i, j] = covariance[:, j, i] = (
                runs.sum_by_cell(length * offset[i] * offset[j]) / count
            )
        covariance[:, 0, 0] += runs.sum_by_cell(length * (length**2 - 1) / 12) / count  # within each run
        return centroid, covariance + np.eye(dim) / 12  # and within each pixel, so that one slice has a width


class RunCache:
    """Frames kept by any key, as long as they have at most `capacity` runs in all. Later ones are not kept."""

    def __init__(self, capacity: int = 0) -> None:
        self._capacity = capacity
        self._frames: dict[Hashable, Runs] = {}

    def get_runs(self, key: Hashable, create: Callable[[], Runs]) -> Runs:
        """Return the runs of `key`. The cache keeps a copy, without the arrays that are derived from them."""
        if key in self._frames:
            return replace(self._frames[key])
        runs = create()
        if len(runs.starts) <= self._capacity:
            self._frames[key], self._capacity = replace(runs), self._capacity - len(runs.starts)
        return runs


def _index_labels(
    shape: tuple[int, ...], starts: np.ndarray, lengths: np.ndarray, values: np.ndarray
) -> Runs:
    codes, labels = pd.factorize(np.append(0, values.astype(np.int64, copy=False)))  # Background gets code 0.
    return Runs(shape, starts, lengths, codes[1:] - 1, labels[1:])


def unravel_pixels(
    pixels: Int[np.ndarray, " pixels"], shape: tuple[int, ...]
) -> Int[np.ndarray, "dim pixels"]:
    """`np.unravel_index`, several times faster: NumPy vectorises a division by one number."""
    grid = np.empty((len(shape), len(pixels)), np.int64)
    for axis in reversed(range(1, len(shape))):
        quotient = pixels // shape[axis]
        grid[axis], pixels = pixels - quotient * shape[axis], quotient
    grid[0] = pixels
    return grid


def encode(image: np.ndarray) -> Runs:
    """Return the runs of a label image."""
    flat = image.reshape(-1)
    is_start = np.empty(flat.size, dtype=bool)
    np.not_equal(flat[1:], flat[:-1], out=is_start[1:])
    is_start[:: image.shape[-1]] = True
    starts = np.flatnonzero(is_start)
    values = flat[starts]
    if values.dtype.kind == "f" or values.dtype == np.uint64:
        is_valid = (np.abs(values) < 2**63) & (values == np.round(values))
        if not is_valid.all():
            raise InputError(
                f"a label image holds whole numbers from 0, but this one has {values[~is_valid][0]}"
            )
    return _index_labels(image.shape, starts, np.diff(starts, append=flat.size), values)


def paint(runs: Runs, values: np.ndarray) -> np.ndarray:
    """Return the image in which each cell's label is replaced by its entry of `values`."""
    return np.repeat(runs.expand_to_runs(values), runs.lengths).reshape(runs.shape)


def paint_labels(runs: Runs) -> Int[np.ndarray, "*shape"]:
    """Return the label image."""
    return paint(runs, runs.labels.astype(np.int32 if runs.labels.max(initial=0) < 2**30 else np.int64))


def expand_ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every integer of the ranges from `starts` to `ends`, preceded by the index of each one's range."""
    lengths = ends - starts
    ranges = np.repeat(np.arange(len(starts)), lengths)
    return ranges, np.arange(len(ranges)) + (ends - np.cumsum(lengths))[ranges]
