"""A simulated microscope, and two segmenters whose errors the repair benchmark measures."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage import filters, morphology, segmentation

from jaxtrack.lineage.numbering import roots


@dataclass(frozen=True)
class Microscope:
    """Lengths are in cell radii, and intensities relative to a typical cell."""

    blur: float = 0.15
    noise: float = 0.06
    texture: float = 0.12
    edge_level: float = 0.7  # of the pixels at a cell's boundary
    contact_level: float = 1.0  # where two cells meet; over 1 for nuclei that overlap
    satellites: float = 0.0  # the fraction of cells that carry a particle, such as a micronucleus
    shading: float = 0.15
    halo: float = 0.0
    dome: float = 0.0  # how much darker a cell's rim is than its centre
    glow: float = 0.0  # the fraction of the light that is out of focus
    debris: float = 0.03  # particles per cell
    saturation: float = 0.7  # the exponent of the cells' brightness


@dataclass(frozen=True)
class Watershed:
    """A threshold, and a watershed from the maxima of depth and brightness. Lengths are in cell radii."""

    smoothing: float = 0.12
    threshold: float = 0.9  # relative to Otsu's
    prominence: float = 0.1  # of a seed; infinite for connected components
    intensity_weight: float = 0.0
    min_size: float = 0.12  # relative to a typical cell


@dataclass(frozen=True)
class Network:
    """The errors of a learned segmenter, as probabilities per cell and frame."""

    merged: float = 0.03
    split: float = 0.02
    missed: float = 0.02
    false: float = 0.02
    persistence: float = 0.6  # the probability that an error lasts another frame
    outline_noise: float = 0.1  # in cell radii


def get_cell_scale(labels):
    """The median pixel count of a cell, and the median radius of the largest ball inside it."""
    sizes, radii = [], []
    for frame in labels[[len(labels) // 2, -1]]:
        present, counts = np.unique(frame[frame > 0], return_counts=True)
        depth = ndimage.distance_transform_edt((frame > 0) & ~segmentation.find_boundaries(frame))
        sizes += list(counts)
        radii += list(ndimage.maximum(depth, frame, present) + 1)
    return np.median(sizes), np.median(radii)


def _sample_field(rng, shape, scale):
    """A smooth random field of unit variance, with the correlation length `scale` in pixels."""
    step = max(int(scale), 1)
    field = ndimage.gaussian_filter(rng.standard_normal([n // step + 1 for n in shape], np.float32), 1)
    for axis in range(len(shape)):
        field = np.repeat(field, step, axis)
    field = ndimage.uniform_filter(field[tuple(map(slice, shape))], step)
    return (field - field.mean()) / (field.std() + 1e-9)


def _sample_particles(rng, labels, count_per_frame, radius):
    """For each frame a list of (window, pixel mask, brightness) of particles that last one frame or many."""
    frames, shape = [[] for _ in labels], np.array(labels.shape[1:])
    budget = count_per_frame * len(labels)
    while budget > 0:
        duration = min(int(np.ceil(rng.lognormal(0.3, 1.4))), len(labels))
        start, center = rng.integers(1 - duration, len(labels)), rng.random(len(shape)) * shape
        radii = radius * rng.lognormal(-0.65, 0.3) * rng.lognormal(0, 0.2, len(shape))
        level, speed = rng.uniform(0.5, 1.2), rng.choice([0.03, 0.15, 0.6]) * radius
        budget -= duration
        for frame in range(max(start, 0), min(start + duration, len(labels))):
            center = (center + rng.normal(0, speed, len(shape))).clip(0, shape - 1)
            window = tuple(
                slice(max(int(c - r), 0), min(int(c + r) + 2, n))
                for c, r, n in zip(center, radii, shape, strict=True)
            )
            distance = sum(
                ((g - c) / r) ** 2 for g, c, r in zip(np.ogrid[window], center, radii, strict=True)
            )
            frames[frame].append((window, distance < rng.lognormal(0, 0.15), level * rng.lognormal(0, 0.15)))
    return frames


def _draw_satellites(image, labels, carriers, radius, rng):
    """Draw a small disc beside each of the cells `carriers`."""
    for label in carriers:
        pixels = np.argwhere(labels == label)
        center = pixels[-1] + rng.normal(0, 0.12 * radius, labels.ndim)
        center[0] += 0.5 * radius
        distance = sum(
            (grid - c) ** 2 for grid, c in zip(np.ogrid[tuple(map(slice, labels.shape))], center, strict=True)
        )
        image[(distance < (0.42 * radius) ** 2) & (labels == 0)] = 0.9 * np.median(image[tuple(pixels.T)])


def render_images(labels, table, config, rng):
    """Intensity images of a reference movie."""
    _, radius = get_cell_scale(labels)
    shading = np.exp(config.shading * _sample_field(rng, labels.shape[1:], 8 * radius))
    particles = _sample_particles(rng, labels, config.debris * len(table) / len(labels), radius)
    images = np.empty(labels.shape, np.uint16)
    rows = table.groupby("frame").indices
    carries = (roots(table["parent"].to_numpy()) * 0.618) % 1 < config.satellites
    for index, frame in enumerate(labels):
        cells = table.iloc[rows.get(index, [])]
        level = np.zeros(table["label"].max() + 1, np.float32)
        level[cells["label"]] = cells["level"] ** config.saturation
        image = level[frame] * np.exp(config.texture * _sample_field(rng, frame.shape, radius / 4))
        is_edge = segmentation.find_boundaries(frame, mode="inner")
        image[is_edge] *= config.edge_level
        if config.dome:
            depth = ndimage.gaussian_filter(((frame > 0) & ~is_edge).astype(np.float32), 0.45 * radius)
            image *= 1 + config.dome * (depth - 0.65)
        if config.contact_level != 1:
            size = 2 * int(0.2 * radius) + 3
            highest = ndimage.maximum_filter(frame, size)
            image[highest > ndimage.minimum_filter(np.where(frame, frame, highest.max()), size)] *= (
                config.contact_level
            )
        if config.satellites:
            _draw_satellites(image, frame, cells["label"][carries[cells.index]], radius, rng)
        for window, is_inside, brightness in particles[index]:
            image[window] = np.maximum(image[window], is_inside * brightness)
        image = ndimage.gaussian_filter(image * shading, config.blur * radius)
        if config.glow:
            image += config.glow * (ndimage.gaussian_filter(image, 0.6 * radius) - image)
        if config.halo:
            image -= config.halo * ndimage.uniform_filter(image, int(4 * radius))
        image += config.noise * rng.standard_normal(frame.shape, np.float32)
        images[index] = (1000 + 500 * image).clip(0)
    return images


def segment_watershed(images, config, cell_size, radius):
    """Label images from a threshold and a watershed."""
    masks = np.zeros(images.shape, np.uint16)
    last = ndimage.gaussian_filter(images[-1].astype(np.float32), config.smoothing * radius)
    otsu = filters.threshold_otsu(last.clip(max=np.percentile(last, 97)))
    background = np.median(last[last < otsu])
    for index, image in enumerate(images):
        image = ndimage.gaussian_filter(image.astype(np.float32), config.smoothing * radius)
        image = (image - background) / (otsu - background)
        foreground = image > config.threshold
        mask = ndimage.label(foreground)[0]
        if np.isfinite(config.prominence):
            height = (
                ndimage.gaussian_filter(ndimage.distance_transform_edt(foreground), 0.1 * radius) / radius
            )
            height = (1 - config.intensity_weight) * height + config.intensity_weight * image / 2
            mask = _flood_maxima(height, foreground, config.prominence)
        mask[(np.bincount(mask.ravel()) < config.min_size * cell_size)[mask]] = 0
        masks[index] = segmentation.relabel_sequential(mask)[0]
    return masks


def _flood_maxima(height, foreground, prominence):
    """A watershed of `-height` whose basins are merged where a maximum is under `prominence` above their pass."""
    seeds, count = ndimage.label(morphology.local_maxima(height * foreground) & foreground)
    basins = segmentation.watershed(-height, seeds, mask=foreground)
    peak = np.zeros(count + 1)
    peak[seeds[seeds > 0]] = height[seeds > 0]
    passes = []
    for axis in range(height.ndim):
        basin, level = np.moveaxis(basins, axis, 0), np.moveaxis(height, axis, 0)
        is_pass = (basin[1:] != basin[:-1]) & (basin[1:] > 0) & (basin[:-1] > 0)
        saddle = np.minimum(level[1:][is_pass], level[:-1][is_pass])
        passes += zip(saddle.tolist(), basin[1:][is_pass].tolist(), basin[:-1][is_pass].tolist(), strict=True)
    root = np.arange(count + 1)
    for saddle, *pair in sorted(passes, reverse=True):
        lower, higher = sorted(root[pair], key=peak.__getitem__)
        if lower != higher and peak[lower] - saddle < prominence:
            root[root == lower] = higher
    return root[basins]


def segment_network(labels, table, config, rng):
    """Label images with a learned segmenter's errors: the reference, corrupted."""
    _, radius = get_cell_scale(labels)
    masks = np.zeros(labels.shape, np.uint16)
    particles = _sample_particles(rng, labels, config.false * len(table) / len(labels), 1.4 * radius)
    parent, grid = table["parent"].to_numpy(), np.indices(labels.shape[1:])
    draws = rng.random((len(table), 3))
    for index, rows in table.groupby("frame").indices.items():
        persists = (rng.random((len(rows), 3)) < config.persistence) & (parent[rows, None] >= 0)
        draws[rows] = np.where(persists, draws[parent[rows]], draws[rows])
        warp = [_sample_field(rng, grid.shape[1:], radius / 1.5) for _ in grid]
        points = grid + config.outline_noise * radius * np.array(warp)
        mask = ndimage.map_coordinates(labels[index], points, order=0, mode="nearest")
        windows, next_label = ndimage.find_objects(mask, table["label"].max()), table["label"].max() + 1
        for label, (merged, split, missed) in zip(table["label"].to_numpy()[rows], draws[rows], strict=True):
            if windows[label - 1] is None:
                continue
            patch = mask[tuple(slice(max(s.start - 2, 0), s.stop + 2) for s in windows[label - 1])]
            is_cell = patch == label
            if missed < config.missed:
                patch[is_cell] = 0
            elif merged < config.merged:
                neighbours = patch[ndimage.binary_dilation(is_cell, iterations=2) & ~is_cell & (patch > 0)]
                patch[is_cell] = np.bincount(neighbours).argmax() if len(neighbours) else label
            elif split < config.split and is_cell.sum() > 10:
                offsets = np.argwhere(is_cell) - np.argwhere(is_cell).mean(axis=0)
                along = offsets @ (
                    np.linalg.eigh(offsets.T @ offsets)[1][:, -1] + rng.normal(0, 0.2, len(grid))
                )
                cut = np.quantile(along, 0.12 + 0.76 * split / config.split)
                patch[is_cell] = np.where(along > cut, next_label, label)
                next_label += 1
        for offset, (window, is_inside, _) in enumerate(particles[index]):
            is_free = is_inside & (mask[window] == 0)
            mask[window][is_free & (is_free.sum() > 8)] = next_label + offset
        masks[index] = mask
    return masks
