"""Turning what a segmenter saved into an image with one label per cell and 0 for background."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from jaxtrack.core.runs import Runs, expand_ranges
from jaxtrack.errors import InputError

# Only a label that fills less of its ellipsoid of inertia can have distant components: two discs that are
# one diameter apart fill 0.49, and two collinear rods 0.7.
MIN_COMPACT_FILL = 0.8
MAX_SCATTERED_FILL = 0.3  # that of a grey value of a microscope image is lower
# A component with this fraction of the pixels of its label's largest is no speck.
MIN_MAJOR_FRACTION = 0.25
# The gaps, in cell diameters, up to which a major component and a speck belong to one cell. A thin
# protrusion breaks into specks far from the cell's body.
MAX_MAJOR_GAP, MAX_SPECK_GAP = 1.0, 5.0
# A label with more major components is a class, such as "nucleus", and each component is a cell.
MAX_MAJOR_COMPONENT_COUNT = 3
# A background label spans this fraction of the frame, along both axes or else along one, and has
# these multiples of the median cell's pixels.
MIN_BACKGROUND_SPAN, MIN_BACKGROUND_RATIOS = 0.9, (2.5, 10)
# A frame's only label is background if it fills this fraction. A tightly cropped disc fills 0.79.
MIN_EMPTY_FRAME_FILL = 0.85


class BinaryValues(NamedTuple):
    background: int
    foreground: int


def _get_values(runs: Runs) -> set[int]:
    return {*runs.labels.tolist(), *([0] if (runs.cells < 0).any() else [])}


def _connect(node_count: int, sources: np.ndarray, targets: np.ndarray) -> Int[np.ndarray, " nodes"]:
    """Return the connected component of each node of a graph, numbered in order of their first nodes."""
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(node_count, node_count))
    return connected_components(graph, directed=False)[1]


def _find_components(runs: Runs) -> Runs:
    """Return the foreground `runs` with a cell for each connected component of a label. Corners connect."""
    height, width = runs.shape[-2] + 1, runs.shape[-1] + 2  # padded, so that no neighbour wraps around
    starts = np.array([1, width, height * width][: len(runs.shape)]) @ runs.start_indices
    ends = starts + runs.lengths
    edges: list[np.ndarray] = []
    for row_offset in (1, height - 1, height, height + 1)[: 1 if len(runs.shape) == 2 else 4]:
        first = np.searchsorted(ends, starts + row_offset * width)
        pairs = np.array(expand_ranges(first, np.searchsorted(starts, ends + row_offset * width, "right")))
        edges.append(pairs[:, runs.cells[pairs[0]] == runs.cells[pairs[1]]])
    joined: np.ndarray = np.hstack(edges)
    return runs.with_values(_connect(len(starts), joined[0], joined[1]) + 1)


def _select_value(runs: Runs, value: int) -> Runs:
    """Return the runs with foreground 1 where the image has `value`."""
    return runs.with_values(runs.expand_to_runs(runs.labels) == value)


def _measure_fill(runs: Runs) -> Float[np.ndarray, " cells"]:
    """Return each label's pixel count over the volume of the ellipsoid with its second moments."""
    dim = len(runs.shape)
    unit_volume = np.pi if dim == 2 else 4 / 3 * np.pi
    return runs.pixel_counts / (unit_volume * np.sqrt(np.linalg.det((dim + 2) * runs.moments[1])))


def _count_spanned_axes(runs: Runs, cell: int) -> int:
    low, high = runs.bounds
    return int(((high - low)[:2, cell] >= MIN_BACKGROUND_SPAN * np.array(runs.shape[:-3:-1])).sum())


def find_values(frames: Iterable[Runs]) -> set[int]:
    """Return the pixel values of `frames`, reading no further once there are more than two."""
    values: set[int] = set()
    for runs in frames:
        if len(values := values | _get_values(runs)) > 2:
            break
    return values


def orient_binary_values(frames: Iterable[Runs], values: set[int]) -> BinaryValues:
    """Decide which of two `values` is background: the one whose largest component spans more of `frames`.

    The pixel count alone would invert a dense monolayer, whose background is a thin network.
    """
    scores = {value: np.zeros(2) for value in sorted(values)}
    for runs in frames:
        for value, score in scores.items():
            components = _find_components(_select_value(runs, value).foreground)
            low, high = components.bounds
            score += (high - low)[:2].prod(axis=0).max(initial=0), components.lengths.sum()
    background = max(scores, key=lambda value: (scores[value][0], value == 0, scores[value][1]))
    return BinaryValues(background, (values - {background}).pop())


def label_binary_mask(runs: Runs, values: BinaryValues) -> Runs | None:
    """Label each connected component of a binary mask, or return None if `runs` has other values."""
    if not _get_values(runs) <= set(values):
        return None
    mask = _select_value(runs, values.foreground)
    components = _find_components(mask.foreground)
    # The only cell of an instance segmentation keeps its label.
    first_label = values.foreground if values.foreground > 0 and values.foreground not in (255, 65535) else 1
    labels = np.zeros(len(runs.starts), np.int64)
    labels[mask.cells >= 0] = components.cells + first_label
    return runs.with_values(labels)


def check_not_microscope_image(runs: Runs) -> None:
    """Refuse a frame whose values are scattered over the image, whereas a label's pixels lie together."""
    foreground = runs.foreground
    if len(foreground.lengths) < 1000 or len(runs.labels) < 8 or np.mean(foreground.lengths < 3) < 0.5:
        return
    if np.mean(_measure_fill(runs)[foreground.cells] < MAX_SCATTERED_FILL) > 0.5:
        raise InputError(
            "these look like microscope images, not labels: segment them, and add them with --images"
        )


def find_background_label(runs: Runs) -> int:
    """Return the label that surrounds the others, or 0."""
    counts = runs.pixel_counts
    if not len(counts) or counts.max() <= np.prod(runs.shape) - counts.sum():
        return 0
    largest = int(counts.argmax())
    if len(counts) == 1:
        return int(runs.labels[0]) if counts[0] >= MIN_EMPTY_FRAME_FILL * np.prod(runs.shape) else 0
    ratio, span_count = (
        counts[largest] / np.median(np.delete(counts, largest)),
        _count_spanned_axes(runs, largest),
    )
    return int(runs.labels[largest]) if span_count and ratio >= MIN_BACKGROUND_RATIOS[2 - span_count] else 0


def remove_background_label(runs: Runs, background: int) -> Runs:
    """Set label `background` to 0. The former 0 becomes a cell if it is compact, unlike watershed lines."""
    values, zeros = runs.expand_to_runs(runs.labels), _select_value(runs, 0)
    labels = np.where(values == background, 0, values.clip(min=0))
    if len(zeros.labels) and _measure_fill(zeros)[0] > 0.5 and not _count_spanned_axes(zeros, 0):
        labels[values == 0] = background if background > 0 else labels.max() + 1
    return runs.with_values(labels)


def _group_components(
    components: Runs, owners: Int[np.ndarray, " components"], typical_size: float
) -> Int[np.ndarray, " components"]:
    """Group each component with the nearby major components of its label, `owners`.

    Gaps are measured in diameters of the major component or of a cell of `typical_size`, whichever is larger.
    """
    sizes, dim, (low, high) = components.pixel_counts, len(components.shape), components.bounds
    largest = np.zeros(owners.max() + 1)
    np.maximum.at(largest, owners, sizes)
    is_major: Bool[np.ndarray, " components"] = sizes >= MIN_MAJOR_FRACTION * largest[owners]
    is_class = np.bincount(owners, is_major) > MAX_MAJOR_COMPONENT_COUNT
    majors = np.flatnonzero(is_major & ~is_class[owners])
    majors = majors[np.argsort(owners[majors])]
    sources, ranks = expand_ranges(
        *(np.searchsorted(owners[majors], owners, side) for side in ("left", "right"))
    )
    targets = majors[ranks]
    gaps = np.maximum(low[:, sources] - high[:, targets], low[:, targets] - high[:, sources]).clip(min=0)
    diameters = (np.maximum(sizes[targets], typical_size) * 2 * dim / np.pi) ** (1 / dim)  # of a disc or ball
    distances = np.linalg.norm(gaps, axis=0) / diameters
    nearest = np.full(len(sizes), MAX_SPECK_GAP)
    np.minimum.at(nearest, sources, distances)
    is_near = distances <= np.where(is_major, MAX_MAJOR_GAP, nearest)[sources]
    return _connect(len(sizes), sources[is_near], targets[is_near])


def split_shared_labels(runs: Runs) -> Runs:
    """Give distant parts of one label their own labels, above the frame's highest. The largest keeps its label.

    Such labels result from saving more than 255 cells in 8 bits, from tiles, and from classes.
    """
    is_compact = _measure_fill(runs) >= MIN_COMPACT_FILL
    if is_compact.all():
        return runs
    is_suspect = runs.expand_to_runs(~is_compact)
    suspects = runs.select(is_suspect)
    components = _find_components(suspects)
    owners = np.empty(len(components.labels), int)
    owners[components.cells] = suspects.cells
    groups = _group_components(
        components, owners, np.median(runs.pixel_counts[is_compact]) if is_compact.any() else 0
    )
    group_owners = np.empty(groups.max() + 1, int)
    group_owners[groups] = owners
    order = np.lexsort((-np.bincount(groups, components.pixel_counts), group_owners))
    extra_groups = np.sort(order[1:][np.diff(group_owners[order]) == 0])
    if not extra_groups.size:
        return runs
    group_labels = runs.labels[group_owners]
    group_labels[extra_groups] = runs.labels.max() + 1 + np.arange(len(extra_groups))
    labels = runs.expand_to_runs(runs.labels)
    labels[is_suspect] = group_labels[groups[components.cells]]
    return runs.with_values(labels)
