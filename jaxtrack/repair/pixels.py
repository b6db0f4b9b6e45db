"""Evidence from the pixels, in one pass that holds a few frames at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Float, Int

from jaxtrack.core.runs import Runs, paint, unravel_pixels
from jaxtrack.repair.detections import Detections, Indices, Points, Values
from jaxtrack.repair.peaks import find_peaks, summarize_peaks
from jaxtrack.threads import map_in_threads

SAMPLES_PER_RADIUS = {2: 5.0, 3: 3.0}
"""Images are subsampled while a typical cell keeps this many pixels along its radius."""
CHORD_FRACTIONS = (0.23, 0.38, 0.5)
"""Boundary pixels that are these fractions of the boundary apart span the chords that test convexity."""
SHAPE_COUNT, TEXTURE_COUNT = 9, 6
SMOOTHING = 0.17
"""Peaks are sought after a Gaussian blur of this many cell radii."""
MIN_CONTRAST_RATIO = 0.25
"""A channel shows the segmented objects if 80% of them have this fraction of the median contrast."""


@dataclass(frozen=True)
class PixelSource:
    """The frames of an open movie, in terms of its detections."""

    movie: Any  # what the `open` method of a table's masks returns
    detections: Detections
    frame_numbers: Indices  # of each detection, as in the table
    labels: Indices  # of each detection

    @cached_property
    def pixel_size(self) -> Values:
        """The size of a pixel along x, y and z, in the detections' unit."""
        sizes = [self.movie.voxel_size.get(axis, 1.0) for axis in "xyz"[: self.detections.dim]]
        return np.array(sizes) / self.detections.unit

    @cached_property
    def strides(self) -> Indices:
        return np.maximum(1 / (self.pixel_size * SAMPLES_PER_RADIUS[self.detections.dim]), 1).astype(int)

    def subsample(self, image: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(image[tuple(slice(None, None, stride) for stride in self.strides[::-1])])

    def read_runs(self, frame: int) -> Runs:
        return self.movie.read_runs(self.frame_numbers[self.detections.frame_starts[frame]])

    def paint_indices(self, frame: int, runs: Runs) -> Int[np.ndarray, "*space"]:
        """The subsampled image of each pixel's detection, counted from 1 in its frame; 0 for none."""
        start, stop = self.detections.frame_starts[frame : frame + 2]
        indices = pd.Index(self.labels[start:stop]).get_indexer(runs.labels) + 1
        return paint(runs.subsample(self.strides.tolist()), indices.astype(np.int32))

    def read_channels(self, frame: int) -> dict[str, np.ndarray]:
        channels = self.movie.read_intensities(self.frame_numbers[self.detections.frame_starts[frame]])
        return {name: self.subsample(image) for name, image in channels.items()}

    @cached_property
    def channel(self) -> tuple[str, float] | None:
        """The channel in which the masks stand out most uniformly, and its median contrast."""
        frame = int(np.diff(self.detections.frame_starts).argmax())
        indices, best, best_ratio = self.paint_indices(frame, self.read_runs(frame)), None, MIN_CONTRAST_RATIO
        pixel_count = np.bincount(indices.ravel())[1:]
        for name, image in self.read_channels(frame).items():
            sums = np.bincount(indices.ravel(), _subtract_background(image, indices).ravel())[1:]
            contrast = sums[pixel_count > 0] / pixel_count[pixel_count > 0]
            median = float(np.median(contrast)) if len(contrast) else 0.0
            if median and (ratio := np.quantile(contrast / median, 0.2)) > best_ratio:
                best, best_ratio = (name, median), ratio
        return best

    def map_frames[Output](self, function: Callable[..., Output], frames: Iterable[int]) -> Iterator[Output]:
        """`function(frame, indices, contrast)` for each of `frames`, while the next ones are read.

        `contrast` is `channel` less its background, in median contrasts; None if the frame lacks it.
        """
        name, unit = self.channel or (None, 1.0)

        def apply_function(frame: int, runs: Runs, image: np.ndarray | None) -> Output:
            indices = self.paint_indices(frame, runs)
            contrast = None if image is None else _subtract_background(image, indices) / np.float32(unit)
            return function(frame, indices, contrast)

        images = (
            (frame, self.read_runs(frame), None if name is None else self.read_channels(frame).get(name))
            for frame in frames
        )
        return map_in_threads(
            apply_function, images, int(np.prod(self.movie.shape) // self.strides.prod()) + 1
        )

    def smooth_image(self, image: np.ndarray) -> np.ndarray:
        return scipy.ndimage.gaussian_filter(
            image, SMOOTHING / (self.strides * self.pixel_size)[::-1], truncate=2
        )

    def get_points(self, pixels: Indices, shape: tuple[int, ...]) -> Points:
        """The positions of flat indices into a subsampled image of `shape`."""
        grid = unravel_pixels(pixels, shape)[::-1].T
        return grid * (self.strides * self.pixel_size) - self.detections.origin / self.detections.unit


class PixelEvidence(NamedTuple):
    shape: Float[np.ndarray, "detections 9"]  # higher moments, perimeter and concavity
    texture: Float[np.ndarray, "detections 6"] | None  # contrast first; None without a usable channel
    peaks: Float[np.ndarray, "detections 4"] | None  # from `summarize_peaks`; None likewise
    border: Values  # the fraction of the boundary that lies on the image's border
    overlaps: pd.DataFrame  # `source`, `target`, and the shared fractions `of_source` and `of_target`
    contacts: pd.DataFrame  # `source`, `target`, the `fraction` of the source's boundary, its `contrast`


def _subtract_background(image: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The image less the median of its background."""
    background = image.ravel()[::7][indices.ravel()[::7] == 0]
    contrast = np.subtract(image, np.median(background) if len(background) else 0, dtype=np.float32)
    return np.nan_to_num(contrast, copy=False) if image.dtype.kind == "f" else contrast


class _Frame:
    """The foreground pixels of one frame, and sums over each detection's."""

    def __init__(self, source: PixelSource, frame: int, indices: np.ndarray) -> None:
        self.start, stop = source.detections.frame_starts[frame : frame + 2]
        self.count, self.indices = stop - self.start, indices
        self.pixels = np.flatnonzero(indices != 0)
        self.owner = self.indices.ravel()[self.pixels].astype(np.intp) - 1
        self.run_starts = np.flatnonzero(np.diff(self.owner, prepend=-1) != 0)
        self.grid = unravel_pixels(self.pixels, self.indices.shape)
        self.pixel_count = np.bincount(self.owner, minlength=self.count).clip(1)
        self.padded = np.pad(self.indices, 2, constant_values=-1)
        self.padded_pixels = np.ravel_multi_index(tuple(self.grid + 2), self.padded.shape)
        self.is_boundary = np.any([each != self.owner + 1 for each in self.get_neighbours(1)], axis=0)
        self.boundary_count = np.bincount(self.owner[self.is_boundary], minlength=self.count).clip(1)

    def get_neighbours(self, distance: int, selection: Any = slice(None)) -> Iterator[Indices]:
        """For each direction, the index at `distance` from each selected pixel; -1 outside the image."""
        pixels = self.padded_pixels[selection]
        for stride in np.array(self.padded.strides) // self.padded.itemsize:
            yield self.padded.ravel()[pixels + distance * stride]
            yield self.padded.ravel()[pixels - distance * stride]

    def average(self, values: np.ndarray) -> Values:
        by_run = np.add.reduceat(values, self.run_starts, dtype=float) if len(values) else values
        return np.bincount(self.owner[self.run_starts], by_run, self.count) / self.pixel_count

    def average_boundary(self, values: np.ndarray) -> Values:
        return np.bincount(self.owner[self.is_boundary], values, self.count) / self.boundary_count


def _measure_concavity(frame: _Frame) -> Values:
    """The fraction of each mask's chords whose midpoint lies outside it."""
    order = np.flatnonzero(frame.is_boundary)
    order = order[np.argsort(frame.owner[order], kind="stable")]
    owner, grid = frame.owner[order], frame.grid[:, order]
    first, count = np.searchsorted(owner, owner), frame.boundary_count[owner]
    outside = np.zeros(len(order))
    for fraction in CHORD_FRACTIONS:
        partner = first + (np.arange(len(order)) - first + (fraction * count).astype(int)) % count
        total = grid + grid[:, partner]
        outside += (frame.indices[tuple(total // 2)] != owner + 1) & (
            frame.indices[tuple((total + 1) // 2)] != owner + 1
        )
    return np.bincount(owner, outside, frame.count) / frame.boundary_count / len(CHORD_FRACTIONS)


def _measure_masks(source: PixelSource, frame: _Frame, contrast: Values) -> Float[np.ndarray, "count 16"]:
    """The shape, texture and border columns of `PixelEvidence`, side by side."""
    detections, dim = source.detections, source.detections.dim
    position, axis = (
        each[frame.start : frame.start + frame.count].T for each in (detections.position, detections.axis)
    )
    offset = source.get_points(frame.pixels, frame.indices.shape).T - position.take(frame.owner, axis=1)
    along = (offset * axis.take(frame.owner, axis=1)).sum(axis=0)
    across_squared = ((offset * offset).sum(axis=0) - along**2) / (dim - 1)
    along /= np.sqrt(frame.average(along**2) + 1e-9)[frame.owner]
    across_squared /= (frame.average(across_squared) + 1e-9)[frame.owner]
    along_squared = along**2
    radius_squared, is_waist = along_squared + (dim - 1) * across_squared, along_squared < 0.16
    waist, mean = frame.average(is_waist), frame.average(contrast)
    deviation = contrast - mean[frame.owner]
    is_at_border = np.any([each < 0 for each in frame.get_neighbours(1, frame.is_boundary)], axis=0)
    columns = [
        frame.average(along_squared**2),
        np.abs(frame.average(along_squared * along)),
        frame.average(along_squared * across_squared),
        frame.average(across_squared**2),
        np.abs(frame.average(along * across_squared)),
        frame.average(radius_squared > dim + 2),
        waist,
        np.log(frame.boundary_count / frame.pixel_count ** (1 - 1 / dim)),
        np.sqrt(_measure_concavity(frame)),
        mean,
        np.sqrt(frame.average(deviation**2)),
        frame.average(deviation * is_waist) / waist.clip(0.02),
        frame.average(deviation * radius_squared),
        np.abs(frame.average(deviation * along)),
        frame.average_boundary(deviation[frame.is_boundary]),
        frame.average_boundary(is_at_border),
    ]
    return np.stack(columns, axis=1, dtype=np.float32)


def _find_contacts(frame: _Frame, contrast: Values) -> np.ndarray:
    """Rows of `PixelEvidence.contacts`. A watershed line of one pixel may lie between two masks."""
    owner = frame.owner[frame.is_boundary]
    other = np.zeros(len(owner), np.int64)
    for distance in (2, 1):
        for neighbour in frame.get_neighbours(distance, frame.is_boundary):
            other = np.where((neighbour > 0) & (neighbour != owner + 1), neighbour, other)
    touches = other > 0
    pair, pairs = pd.factorize(owner[touches].astype(np.int64) * frame.count + other[touches] - 1)
    first, second = np.divmod(pairs, frame.count)
    length, total = np.bincount(pair), np.bincount(pair, contrast[frame.is_boundary][touches])
    columns = [
        frame.start + first,
        frame.start + second,
        length / frame.boundary_count[first],
        total / length,
    ]
    return np.stack(columns, axis=1)


def _find_overlaps(source: PixelSource, frame: _Frame, previous: _Frame) -> np.ndarray:
    """Rows of `PixelEvidence.overlaps`, after each mask is moved back along the flow."""
    flow = source.detections.flow[frame.start : frame.start + frame.count]
    shift = np.round(flow / (source.strides * source.pixel_size)).astype(int)[:, ::-1]
    grid = frame.grid + 2 - shift.T.take(frame.owner, axis=1)
    other = previous.padded.take(np.ravel_multi_index(tuple(grid), previous.padded.shape, mode="clip"))
    is_shared = other > 0
    pair, pairs = pd.factorize((other[is_shared] - 1).astype(np.int64) * frame.count + frame.owner[is_shared])
    first, second = np.divmod(pairs, frame.count)
    shared = np.bincount(pair)
    fractions = [shared / previous.pixel_count[first], shared / frame.pixel_count[second]]
    return np.stack([previous.start + first, frame.start + second, *fractions], axis=1)


def measure_pixels(source: PixelSource) -> PixelEvidence:
    """Measure every mask, its contacts and its overlaps with the previous frame."""

    def measure_frame(index: int, indices: np.ndarray, image: np.ndarray | None) -> tuple[Any, ...]:
        frame = _Frame(source, index, indices)
        contrast, peaks = np.zeros(len(frame.pixels)), None
        if image is not None:
            contrast = image.ravel()[frame.pixels]
            peaks = summarize_peaks(find_peaks(source.smooth_image(image), indices), frame.average(contrast))
        return frame, _measure_masks(source, frame, contrast), peaks, _find_contacts(frame, contrast)

    parts, overlaps, previous = [], [np.zeros((0, 4))], None
    for frame, *part in source.map_frames(measure_frame, range(len(source.detections.frame_starts) - 1)):
        parts.append(part)
        if previous:
            overlaps.append(_find_overlaps(source, frame, previous))
        previous = frame
    measurements, peaks, contacts = map(list, zip(*parts, strict=True))
    has_texture = all(each is not None for each in peaks)
    shape, texture, border = np.split(np.concatenate(measurements), [SHAPE_COUNT, -1], axis=1)

    def create_pairs(parts: list[np.ndarray], *names: str) -> pd.DataFrame:
        pairs = pd.DataFrame(np.concatenate(parts), columns=["source", "target", *names])
        return pairs.astype({"source": int, "target": int})

    return PixelEvidence(
        shape,
        texture if has_texture else None,
        np.concatenate(peaks) if has_texture else None,
        border[:, 0],
        create_pairs(overlaps, "of_source", "of_target"),
        create_pairs(contacts, "fraction", "contrast"),
    )
