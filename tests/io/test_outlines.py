import numpy as np
import pytest
from matplotlib.path import Path

from jaxtrack.io.images.outlines import trace_outlines


@pytest.mark.parametrize("label", [3, 2**40])
def test_outline_encloses_exactly_the_pixels_of_its_label(label):
    y, x = np.mgrid[:20, :30]
    labels = np.where((x - 4) ** 2 + 2 * (y - 7) ** 2 < 50, label, 1 * (x > 20))
    outlines = trace_outlines(labels)
    assert sorted(outlines) == [1, label]
    for value, polygon in outlines.items():
        is_inside = Path(polygon).contains_points(np.column_stack([x.ravel(), y.ravel()]))
        assert (is_inside == (labels == value).ravel()).all()
    assert len(trace_outlines(labels, max_vertex_count=8)[label]) == 8


def test_silhouette_of_a_3d_region():
    labels = np.zeros((6, 8, 10), dtype=np.uint8)
    labels[1:3, 2:7, 4:8] = 1
    polygon = trace_outlines(labels, projection_axis=1)[1]
    assert polygon.min(axis=0).tolist() == [3.5, 0.5] and polygon.max(axis=0).tolist() == [7.5, 2.5]
