"""The outlines of the regions of a label image, as polygons."""

import numpy as np
from contourpy import contour_generator
from jaxtyping import Float, Int
from scipy import ndimage


def trace_outlines(
    labels: Int[np.ndarray, "*z y x"], max_vertex_count: int | None = None, projection_axis: int = 0
) -> dict[int, Float[np.ndarray, "vertices 2"]]:
    """The outer boundary of each label, as (column, row) vertices with pixel centres at integers.

    A polygon does not repeat its first vertex. Of a label in several pieces, the longest boundary is returned.

    Args:
        labels: a 2D or 3D label image, with 0 for the background.
        max_vertex_count: longer polygons are subsampled to this many vertices.
        projection_axis: for a 3D image, the axis along which each region's silhouette is taken.
    """
    values = np.arange(1, int(labels.max()) + 1) if labels.max() < 2**16 else np.unique(labels[labels > 0])
    if labels.max() >= 2**16:  # find_objects allocates an entry for every value up to the largest.
        labels = np.where(labels > 0, np.searchsorted(values, labels) + 1, 0)
    outlines = {}
    for index, box in enumerate(ndimage.find_objects(labels)):
        if box is None:
            continue
        mask, corner = labels[box] == index + 1, [span.start - 1 for span in box]
        if mask.ndim == 3:
            mask = mask.any(axis=projection_axis)
            del corner[projection_axis]
        padded = np.zeros((mask.shape[0] + 2, mask.shape[1] + 2))
        padded[1:-1, 1:-1] = mask
        polygon = np.asarray(max(contour_generator(z=padded).lines(0.5), key=len))[:-1]
        if max_vertex_count is not None and len(polygon) > max_vertex_count:
            polygon = polygon[np.arange(max_vertex_count) * len(polygon) // max_vertex_count]
        outlines[int(values[index])] = polygon + corner[::-1]
    return outlines
