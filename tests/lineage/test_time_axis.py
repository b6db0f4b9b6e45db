"""Frame numbers and time stamps give the frame indices that the movie was generated with."""

import numpy as np
import pandas as pd
import pytest

from jaxtrack import InputError
from jaxtrack.lineage.table import steps


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([7, 8, 10], [0, 1, 3]),
        ([0, 1, 5], [0, 1, 5]),
        ([3], [0]),
        ([0, 5, 10, 20], [0, 1, 2, 4]),
        ([1, 10, 20, 30, 50], [0, 1, 2, 3, 5]),
        ([0, 5, 10, 15, 17], [0, 1, 2, 3, 4]),
        ([0, 33, 67, 100, 167], [0, 1, 2, 3, 5]),
        ([0, 1, 2, 3, 4, 5, 15, 25, 35], range(9)),
        ([0, 1, 2, 3, 13, 23, 33, 43, 53], range(9)),
    ],
)
def test_frame_numbers_use_the_typical_step(frames, expected):
    step, time = steps(pd.DataFrame({"frame": frames[::-1]}))
    assert step[::-1].tolist() == list(expected)
    if len(frames) > 1:
        np.testing.assert_allclose(time[::-1] / time[0], (np.array(frames) - frames[0]) / np.ptp(frames))


JITTERS = {
    "uniform": lambda cells, random: random.uniform(0, 2, len(cells)),
    "rounding error": lambda cells, random: random.normal(0, 1e-9, len(cells)),
    "whole seconds": lambda cells, random: random.integers(0, 3, len(cells)),
    "line scan": lambda cells, random: 35 * cells["y"] / cells["y"].max(),
    "pause": lambda cells, random: random.uniform(0, 2, len(cells)) + 5000 * (cells["frame"] > 4),
}


@pytest.mark.parametrize("jitter", JITTERS)
@pytest.mark.parametrize("seed", range(3))
def test_time_stamps_are_grouped_into_frames(drifting, jitter, seed):
    cells = drifting(cells=40, frames=9, step=1.0, seed=seed)
    time = 60 * cells["frame"] + JITTERS[jitter](cells, np.random.default_rng(seed))
    assert steps(cells.drop(columns="frame").assign(t=time))[0].tolist() == cells["frame"].tolist()


@pytest.mark.parametrize(("cell_count", "speed"), [(1, 0.3), (2, 0.3), (30, 0.3), (30, 0)])
def test_bursts_of_whole_frames_stay_separate(drifting, cell_count, speed):
    cells = drifting(cells=cell_count, frames=6, step=0.01)
    time = np.array([0, 1, 2, 100, 101, 102])[cells["frame"]]
    bursts = cells.drop(columns="frame").assign(t=time, x=cells["x"] + speed * time)
    assert steps(bursts)[0].tolist() == cells["frame"].tolist()


def test_time_stamps_without_frame_boundaries_are_refused(drifting):
    cells = drifting(cells=40, frames=5)
    time = cells.pop("frame") + np.random.default_rng(0).random(len(cells))
    with pytest.raises(InputError, match="add a column 'frame'"):
        steps(cells.assign(t=time))
