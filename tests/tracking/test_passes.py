"""What a pass offers the solver, and what it leaves alone in a large movie."""

import gc

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.core.frame_tree import FrameTree
from jaxtrack.pipeline.state import Inputs
from jaxtrack.tracking.driver import Tracker
from jaxtrack.tracking.layout import Layout
from jaxtrack.tracking.windows import WindowShape, select_patches, split_selection


@pytest.fixture(scope="module")
def large():
    truth = jt.simulate.nuclei(cells=900, frames=14, speed=1.5, seed=2)
    return jt.simulate.mistakes(truth, missed=0.01, jitter=0.03, seed=2).reset_index(drop=True)


@pytest.mark.parametrize("margin", [0, 1])
def test_windows_own_every_source_once(large, margin):
    layout = Layout.from_table(large)
    selections = select_patches(layout, layout.source_patches, WindowShape(2048, 0, 32), margin)
    halves = [half for each in selections for half in split_selection(each)]
    owned = np.concatenate([each.sources[each.is_owned] for each in halves])
    np.testing.assert_array_equal(owned, np.arange(layout.starts[-2]))


def test_a_large_movie_is_tracked_as_well_as_when_every_pass_solves_all_of_it(large, monkeypatch):
    result = jt.track(large)
    monkeypatch.setattr("jaxtrack.tracking.methods.SAMPLE_SIZE", len(large))
    quick, whole = (jt.score(each, large) for each in (result, jt.track(large)))
    assert len(large) > 10_000 and quick.error < 0.005 and quick.wrong <= 1.3 * whole.wrong + 3
    true = large[["true_x", "true_y"]].to_numpy()
    smoothed, detected = (
        np.mean((each[["x", "y"]].to_numpy() - true) ** 2) for each in (result.smoothed, large)
    )
    assert smoothed < detected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_frame_tree_finds_the_nearest_of_the_same_frame_alone(dtype):
    rng = np.random.default_rng(0)
    points, frame = (
        rng.integers(0, 12, (400, 2)).astype(dtype),
        np.append(rng.integers(0, 3, 398), [90_000] * 2),
    )
    asked, when = rng.uniform(-5, 20, (60, 2)), np.resize([0, 1, 2, 7, 90_000], 60)
    apart = np.where(when[:, None] == frame, np.linalg.norm(asked[:, None] - points, axis=2), np.inf)
    np.testing.assert_allclose(
        FrameTree(points, frame).query(asked, when, 4)[0], np.sort(apart)[:, :4], atol=1e-4
    )


def test_a_daughter_whose_sister_is_never_seen_keeps_her_mother():
    truth = jt.simulate.tissue(frames=8, cells=150, seed=4)
    sisters = truth[(truth["parent"] >= 0) & truth.duplicated("parent")]
    lost, size = sisters["id"].iloc[::4], 0
    while len(lost) > size:
        lost, size = pd.concat([lost, truth["id"][truth["parent"].isin(lost)]]).drop_duplicates(), len(lost)
    truth = truth[~truth["id"].isin(lost)].reset_index(drop=True)
    lone = truth["parent"].isin(sisters["parent"].iloc[::4])
    energies = (jt.default_energy(), jt.default_energy().weighted(LoneDaughter=0, Learned=0))
    kept, without = (
        (jt.track(truth, energy=each).table["parent"] == truth["parent"])[lone].mean() for each in energies
    )
    assert lone.sum() > 15 and kept > 0.9 and without < kept - 0.2


def test_tracking_leaves_no_state_to_the_garbage_collector():
    """The state of each chunk of a long movie would otherwise stay in memory until a collection."""
    cells = jt.simulate.nuclei(cells=30, frames=5)[["id", "frame", "x", "y", "area"]]
    jt.track(cells)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        jt.track(cells)
        gc.collect()
        assert not [each for each in gc.garbage if isinstance(each, Tracker | Inputs)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
