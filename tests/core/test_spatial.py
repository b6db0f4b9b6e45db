"""The device's neighbour search and selection primitives, against brute force."""

import jax
import numpy as np
import pandas as pd
import pytest

from jaxtrack.core.arrays import find_segment_maxima, find_smallest
from jaxtrack.core.spatial import build_spatial_index, find_neighbourhood
from jaxtrack.tracking.layout import Layout


@jax.jit
def find_nearest(tree, position, is_real, queries, frame):
    pool = find_neighbourhood(build_spatial_index(tree, position, is_real), queries.T, frame)
    return pool.select(pool.squared_distance, 6)[0].T


@pytest.mark.parametrize("dim", [2, 3])
def test_search_finds_nearest_cells_in_clustered_frames(dim):
    rng = np.random.default_rng(dim)
    frame = np.repeat([0, 1, 2], [3, 1500, 700])
    points = rng.normal(size=(len(frame), dim)) * rng.choice([1, 5], (len(frame), 1)) + 9 * (
        frame[:, None] == 2
    )
    layout = Layout.from_table(pd.DataFrame(points, columns=list("xyz"[:dim])).assign(frame=frame))
    queries = layout.position[layout.cells] + rng.normal(0, 0.3, points.shape).astype(np.float32)
    found = np.asarray(find_nearest(layout.tree, layout.position, layout.rows >= 0, queries, frame))

    distance = np.linalg.norm(queries[:, None] - layout.position, axis=2)
    distance[(frame[:, None] != layout.frame) | (layout.rows < 0)] = np.inf
    expected = np.where(np.sort(distance)[:, :6] < np.inf, np.argsort(distance)[:, :6], -1)
    np.testing.assert_array_equal(found[:3], expected[:3])
    assert (found[:, 0] == expected[:, 0]).mean() > 0.998 and (found == expected).mean() > 0.97


def test_selection_matches_sorting():
    rng = np.random.default_rng(0)
    scores = np.where(rng.random((9, 200)) < 0.6, np.inf, rng.permutation(1800).reshape(9, 200)).astype(
        np.float32
    )
    expected = np.where(np.sort(scores, axis=0) < np.inf, np.argsort(scores, axis=0), -1)[:4]
    np.testing.assert_array_equal(jax.jit(find_smallest, static_argnums=1)(scores, 4), expected)

    values, segment = rng.permutation(100).astype(np.float32) - 20, rng.integers(0, 30, 100)
    found = np.asarray(jax.jit(find_segment_maxima, static_argnums=(2, 3))(values, segment, 30, 3))
    for index in range(30):
        members = sorted(np.flatnonzero((segment == index) & (values > 0)), key=lambda each: -values[each])
        assert list(found[:, index]) == [*members, -1, -1, -1][:3]


def test_search_finds_the_only_cell_of_a_last_tile():
    frame = np.repeat(np.arange(30), 16 * 19 + 1)
    points = np.random.default_rng(0).uniform(0, [5, 3], (len(frame), 2))
    layout = Layout.from_table(pd.DataFrame(points, columns=["x", "y"]).assign(frame=frame))
    last = layout.starts[1:] - 16
    queries = layout.position[last] - np.float32(0.05)
    found = find_nearest(layout.tree, layout.position, layout.rows >= 0, queries, np.arange(30))
    assert (np.asarray(found) == last[:, None]).any(axis=1).all()
