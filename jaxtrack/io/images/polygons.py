"""Filling polygons into a label image."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxtrack.core.runs import expand_ranges
from jaxtrack.io.safety import check_size

_BYTES_PER_ELEMENT = 48  # of the index arrays, for each filled pixel or crossing of a row


def _expand_checked(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    check_size(int((ends - starts).sum()) * _BYTES_PER_ELEMENT, "filling the outlines of a frame")
    return expand_ranges(starts, ends)


def rasterize_polygons(
    polygons: Sequence[Sequence[Float[np.ndarray, "vertices 2"]]], shape: tuple[int, int]
) -> Int[np.ndarray, "height width"]:
    """Return the label image in which polygon `i` has the label `i + 1`. The first polygon wins an overlap.

    Each polygon is a list of rings of (x, y) vertices, filled by the even-odd rule. As in ImageJ, pixel (0, 0)
    covers the unit square, and it is filled if its centre is inside.
    """
    height, width = shape
    labels = np.zeros(height * width, np.int32)
    rings = [
        (label, ring) for label, polygon in enumerate(polygons, start=1) for ring in polygon if len(ring)
    ]
    if not rings:
        return labels.reshape(shape)
    vertex_counts = np.array([len(ring) for _, ring in rings])
    edge_labels = np.repeat([label for label, _ in rings], vertex_counts)
    x0, y0 = np.concatenate([ring for _, ring in rings], dtype=float).T - 0.5
    successors = np.arange(1, len(x0) + 1)
    successors[np.cumsum(vertex_counts) - 1] -= vertex_counts
    x1, y1 = x0[successors], y0[successors]

    first_rows, end_rows = np.ceil(np.sort([y0, y1], axis=0)).clip(0, height).astype(int)
    edges, rows = _expand_checked(first_rows, end_rows)
    crossings = x0[edges] + (rows - y0[edges]) * (x1 - x0)[edges] / (y1 - y0)[edges]
    offsets = rows * width + np.ceil(crossings).clip(0, width).astype(int)
    order = np.lexsort((offsets, -edge_labels[edges]))
    spans, pixels = _expand_checked(*offsets[order].reshape(-1, 2).T)
    labels[pixels] = edge_labels[edges[order[::2]]][spans]
    return labels.reshape(shape)
