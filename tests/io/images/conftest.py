import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import jaxtrack as jt


@pytest.fixture
def labels():
    """5 frames of 6 discs, labelled 1 to 6, that move 1 pixel per frame in x."""
    y, x = np.mgrid[:48, :72]
    stack = np.zeros((5, 48, 72), np.uint16)
    for frame, index in np.ndindex(5, 6):
        stack[frame][(y - 12 - 22 * (index // 3)) ** 2 + (x - 10 - 22 * (index % 3) - frame) ** 2 <= 16] = (
            index + 1
        )
    return stack


@pytest.fixture
def volumes(labels):
    """3 frames of 7 slices, in which the discs fill the middle three."""
    return np.pad(np.repeat(labels[:3, None], 3, axis=1), [(0, 0), (2, 2), (0, 0), (0, 0)])


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def assert_same_cells():
    """Assert that a table holds the regions of an array of labels, whatever the labels' values."""

    def assert_same(table, expected_labels):
        expected = jt.read(expected_labels).filter(regex="^(frame|x|y|z|area|volume|overlap_1)$")
        assert_frame_equal(table[expected.columns].reset_index(drop=True), expected)

    return assert_same
