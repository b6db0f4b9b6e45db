"""Where the cells of each merged mask lie: seeded from the cells before it, those after it, its shape and its image."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from jaxtrack.repair.detections import Detections, Indices, Points
from jaxtrack.repair.mixtures import (
    Mixture,
    concatenate_mixtures,
    fit_mixtures,
    merge_components,
    resize_mixture,
    stack_mixtures,
)
from jaxtrack.repair.peaks import CLEAR_PROMINENCE, find_peaks
from jaxtrack.repair.pixels import PixelSource
from jaxtrack.repair.proposals import Pairs
from jaxtrack.repair.selection import Selection

POINT_COUNT = 160
"""Points by which a merged mask is represented while its cells are fitted."""
AGE_PENALTY = 0.01
"""The log density that a fit loses for each frame since its cells were last seen apart."""
MAX_AGE = 8
"""The age of a fit that is seeded from the mask's shape alone."""
VALLEY_POWER, LOCAL_RADIUS, MIN_PIXEL_WEIGHT = 2, 0.8, 0.02
"""A pixel's weight is this power of its intensity over the highest within so many radii, so fits avoid valleys."""


class _Fit(NamedTuple):
    mixture: Mixture  # relative to the mask's centroid
    age: float
    score: float


class _Samples(NamedTuple):
    """What represents some masks of one frame, relative to their centroids."""

    points: Float[np.ndarray, "masks points dim"] | None
    peaks: list[Points]  # of each mask, the clear ones, the most prominent first


def get_cell_moments(detections: Detections, part_of: Indices) -> Mixture:
    """The size and moments of each mask together with its fragments."""
    group = np.where(part_of >= 0, part_of, np.arange(len(detections)))
    moments = Mixture(detections.size, detections.position, detections.covariance)
    merged = merge_components(moments, group)
    return concatenate_mixtures([merged, moments.select(slice(len(merged.size), None))])


def _sample_pixels(
    source: PixelSource,
    masks: Indices,
    part_of: Indices,
    moments: Mixture,
    indices: np.ndarray,
    image: np.ndarray | None,
) -> _Samples:
    """Pixels of some masks of one frame and their fragments, spaced evenly by weight; and their peaks."""
    frame = source.detections.frame[masks[0]]
    start, stop = source.detections.frame_starts[frame : frame + 2]
    owner = np.where(part_of[start:stop] >= 0, part_of[start:stop], np.arange(start, stop))
    number = np.zeros(stop - start, int)
    number[masks - start] = np.arange(len(masks)) + 1
    indices = np.append(0, number[owner - start]).astype(np.int32).take(indices)
    pixels = np.flatnonzero(indices != 0)
    if not len(pixels):
        return _Samples(None, [])
    pixels = pixels[np.argsort(indices.ravel()[pixels], kind="stable")]
    weights, peaks = np.ones(len(pixels)), []
    if image is not None:
        image = source.smooth_image(image)
        window = 2 * np.round(LOCAL_RADIUS / (source.strides * source.pixel_size)[::-1]).astype(int) + 1
        highest = scipy.ndimage.maximum_filter(image * (indices > 0), window).ravel()[pixels]
        weights = (image.ravel()[pixels] / highest.clip(1e-6)).clip(0) ** VALLEY_POWER + MIN_PIXEL_WEIGHT
        found = find_peaks(image, indices)
        offsets = source.get_points(found.pixel, indices.shape) - moments.mean[masks[found.owner]]
        is_clear = found.prominence > CLEAR_PROMINENCE
        peaks = np.split(offsets[is_clear], np.searchsorted(found.owner[is_clear], np.arange(1, len(masks))))
    totals = np.bincount(indices.ravel()[pixels] - 1, weights, len(masks))[:, None]
    quantiles = np.cumsum(totals, axis=0) - totals * (np.arange(POINT_COUNT) + 0.5) / POINT_COUNT
    chosen = pixels.take(np.searchsorted(np.cumsum(weights), quantiles.ravel()), mode="clip")
    points = (
        source.get_points(chosen, indices.shape).reshape(*quantiles.shape, -1) - moments.mean[masks, None]
    )
    return _Samples((points * (totals > 0)[..., None]).astype(np.float32), peaks)


def _sample_ellipsoids(covariance: np.ndarray) -> np.ndarray:
    """Evenly spaced points of the uniform ellipsoids with these second moments."""
    dim = covariance.shape[-1]
    cube = 2 * scipy.stats.qmc.Halton(dim, scramble=False).random(3 * POINT_COUNT) - 1
    ball = cube[np.linalg.norm(cube, axis=1) < 1][:POINT_COUNT]
    return np.sqrt(dim + 2) * ball @ np.linalg.cholesky(covariance).swapaxes(1, 2)


class _Sweep:
    """Fits merged masks frame by frame, each from the cells that its links come from."""

    def __init__(self, detections: Detections, moments: Mixture, cell_count: Indices, links: Pairs) -> None:
        self.detections, self.moments, self.cell_count = detections, moments, cell_count
        self.fits: dict[int, _Fit] = {}
        self.neighbours: dict[int, list[int]] = defaultdict(list)
        for source, target in np.transpose(links)[cell_count[links.target] > 1].tolist():
            self.neighbours[target].append(source)

    def get_shape_seed(self, mask: int) -> Mixture:
        whole = self.moments.select([mask])
        return resize_mixture(whole._replace(mean=0 * whole.mean), self.cell_count[mask])

    def get_peak_seed(self, mask: int, peaks: Points) -> Mixture:
        """Round cells of equal size on the first `peaks`."""
        count, dim = self.cell_count[mask], peaks.shape[1]
        size = np.full(count, self.moments.size[mask] / count)
        return Mixture(size, peaks[:count], size[:, None, None] ** (2 / dim) / (dim + 2) * np.eye(dim))

    def get_seed(self, mask: int) -> tuple[Mixture, float]:
        """The cells that flow into `mask`, moved and scaled to fit it, and their age."""
        moments, flow, frame = self.moments, self.detections.flow, self.detections.frame
        parts, age, sources = [], 0.0, self.neighbours[mask]
        for source in dict.fromkeys(sources):
            part = moments.select([source])
            if fit := self.fits.get(source):
                part, age = fit.mixture._replace(mean=fit.mixture.mean + part.mean), max(age, fit.age + 1)
            part = part._replace(mean=part.mean + flow[max(mask, source)] * (frame[mask] - frame[source]))
            if len(part.size) > sources.count(source):
                distance = np.linalg.norm(part.mean - moments.mean[mask], axis=1)
                part = part.select(np.argsort(distance)[: sources.count(source)])
            parts.append(part)
        if not parts:
            return self.get_shape_seed(mask), MAX_AGE
        seed = concatenate_mixtures(parts)
        if len(seed.size) < self.cell_count[mask]:
            age = MAX_AGE
        seed = resize_mixture(seed, self.cell_count[mask])
        share = seed.size / seed.size.sum()
        return Mixture(share * moments.size[mask], seed.mean - share @ seed.mean, seed.covariance), min(
            age, MAX_AGE
        )

    def update_fits(
        self, masks: list[int], seeds: list[tuple[Mixture, float]], points: np.ndarray | None
    ) -> None:
        """Fit each of `masks` from its seed, and keep the fit if it is the mask's best."""
        batch, scores = stack_mixtures([seed for seed, _ in seeds]), np.zeros(len(masks))
        if points is not None:
            batch, scores = fit_mixtures(batch, points)
        for index, (mask, (_, age)) in enumerate(zip(masks, seeds, strict=True)):
            score = scores[index] - AGE_PENALTY * age
            if mask not in self.fits or score > self.fits[mask].score:
                self.fits[mask] = _Fit(batch.select(np.s_[index, : self.cell_count[mask]]), age, score)


def split_masks(
    detections: Detections, selection: Selection, source: PixelSource | None
) -> dict[int, Mixture]:
    """A mixture for each mask of several cells. Without `source`, a mask is the ellipsoid of its moments."""
    moments, (cell_count, part_of, links) = get_cell_moments(detections, selection.part_of), selection
    forward = _Sweep(detections, moments, cell_count, links)
    backward = _Sweep(detections, moments, cell_count, Pairs(links.target, links.source))
    backward.fits = forward.fits
    merged, frames = np.flatnonzero(cell_count > 1), []
    if not len(merged):
        return {}
    numbers, starts = np.unique(detections.frame[merged], return_index=True)
    groups = dict(zip(numbers.tolist(), np.split(merged, starts[1:]), strict=True))
    samples: Iterable[_Samples]
    if source:
        samples = source.map_frames(
            lambda frame, *images: _sample_pixels(source, groups[frame], part_of, moments, *images), groups
        )
    else:
        has_shapes = (detections.aspect > 1).any()
        samples = (
            _Samples(_sample_ellipsoids(moments.covariance[masks]) if has_shapes else None, [])
            for masks in groups.values()
        )
    for masks, (points, peaks) in zip(groups.values(), samples, strict=True):
        indices = masks.tolist()
        forward.update_fits(indices, [forward.get_seed(mask) for mask in indices], points)
        forward.update_fits(indices, [(forward.get_shape_seed(mask), MAX_AGE) for mask in indices], points)
        if rows := [row for row, each in enumerate(peaks) if len(each) >= cell_count[masks[row]]]:
            seeds = [(forward.get_peak_seed(masks[row], peaks[row]), 0.0) for row in rows]
            forward.update_fits(masks[rows].tolist(), seeds, points[rows])  # type: ignore[index]
        frames.append((indices, points))
    for indices, points in reversed(frames):
        backward.update_fits(indices, [backward.get_seed(mask) for mask in indices], points)
    return {
        mask: fit.mixture._replace(mean=fit.mixture.mean + moments.mean[mask])
        for mask, fit in forward.fits.items()
    }
