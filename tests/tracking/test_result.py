import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

import jaxtrack as jt

METHODS = ["joint", "pairwise", "sequential"]


def turned(movie, degrees, shift):
    """The movie with the same rigid motion added between all frames, and that motion's matrix."""
    axes = list(movie.filter(["x", "y", "z"]))
    dim, matrix = len(axes), np.eye(len(axes) + 1)
    matrix[:dim, :dim] = Rotation.from_euler("z", degrees, degrees=True).as_matrix()[:dim, :dim]
    matrix[:dim, dim] = shift
    points = np.column_stack([movie[axes], np.ones(len(movie))])
    moved = [np.linalg.matrix_power(matrix, n) @ each for n, each in zip(movie["frame"], points, strict=True)]
    return movie.assign(**dict(zip(axes, np.transpose(moved), strict=False))), matrix


@pytest.mark.parametrize("method", METHODS)
def test_each_method_tracks_a_colony(colony, method):
    table = jt.track(colony, method=method).table
    assert jt.score(table, colony).error < (0.05 if method == "sequential" else 0.01)
    assert table.query("parent >= 0")["parent"].value_counts().max() == 2


@pytest.mark.parametrize("method", METHODS)
def test_divisions_can_be_switched_off(colony, method):
    assert jt.track(colony, method=method, divisions=False).counts()["divisions"] == 0


@pytest.mark.parametrize("dim", [2, 3])
def test_walks_gain_no_divisions(dim):
    walks = jt.simulate.walks(frames=15, cells=60, dim=dim)
    assert jt.track(walks).counts()["divisions"] == 0


def test_particles_that_come_and_go_gain_no_divisions():
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 200, (400, 2)) + rng.normal(size=(12, 400, 2)).cumsum(axis=0)
    frame = np.repeat(np.arange(12), 400)
    movie = pd.DataFrame({"frame": frame, "x": points[..., 0].ravel(), "y": points[..., 1].ravel()})
    assert jt.track(movie.query("30 < x < 170 and 30 < y < 170")).counts()["divisions"] == 0


@pytest.mark.parametrize(("map", "degrees"), [("thin-plate", 70), ("affine", -40), ("rigid", 160)])
def test_large_turns_and_shifts_are_found(drifting, follows, light, map, degrees):
    movie, matrix = turned(drifting(70, 3, step=0.2), degrees, (35, -20))
    result = jt.track(movie, map=map, energy=None if map == "thin-plate" else light, divisions=False)
    points = movie.query("frame == 1")[["x", "y"]].to_numpy() + 2
    assert follows(result.table)
    np.testing.assert_allclose(result.maps[1](points), points @ matrix[:2, :2].T + matrix[:2, 2], atol=0.5)
    if map == "rigid":
        before, after = (np.linalg.norm(np.diff(p, axis=0), axis=1) for p in (points, result.maps[1](points)))
        np.testing.assert_allclose(after, before, rtol=1e-4)


def test_a_dome_that_is_put_back_askew():
    dome = jt.simulate.tissue(frames=4, shift=2.0, turn=1.0)
    assert jt.score(jt.track(dome).table, dome).error < 0.03


@pytest.mark.parametrize("stacked", [False, True])
def test_a_known_map_is_used_and_left_alone(drifting, follows, light, stacked):
    movie, matrix = turned(drifting(6, 3), 120, (500, -20))
    known, points = np.stack([matrix] * 2) if stacked else matrix, np.eye(2) * 50
    result = jt.track(movie, map=known, energy=light, divisions=False)
    assert follows(result.table)
    np.testing.assert_allclose(result.maps[1](points), points @ matrix[:2, :2].T + matrix[:2, 2], atol=0.01)


def test_no_map_is_the_identity(drifting, light):
    points = np.eye(2) * 20
    np.testing.assert_allclose(
        jt.track(drifting(), map="none", energy=light).maps[0](points), points, atol=1e-4
    )


def test_the_thin_plate_follows_a_bend(drifting, follows):
    def bend(x, y):
        return np.stack([x + 2 * np.sin(y / 25), y + 2 * np.cos(x / 25)], axis=1)

    movie = drifting(100, 2, step=0.05)
    movie.loc[100:, ["x", "y"]] = bend(movie["x"][100:], movie["y"][100:])
    result, points = jt.track(movie), np.random.default_rng(0).uniform(10, 80, (50, 2))
    assert follows(result.table) and np.abs(result.maps[0](points) - bend(*points.T)).max() < 0.3


def test_energies_add_up_to_the_energy_of_the_lineage(drifting):
    movie = drifting(step=1.0)
    term = jt.energy.SquaredDistance(sigma=0.5, theta=4.0)
    result = jt.track(movie, energy=2 * term, map="none", method="pairwise", divisions=False)
    steps = (movie.groupby("cell")[["x", "y"]].diff() ** 2).sum(axis=1).groupby(movie["frame"]).sum()[1:]
    unit = np.ptp(movie["x"]) / np.ptp(jt.problem(movie).cells["position"][:, 0])
    assert list(result.energies.index) == [0, 1, 2]
    np.testing.assert_allclose(
        result.energies["SquaredDistance"], 2 * (steps / (0.5 * unit) ** 2 - 4 * 20), rtol=1e-4
    )


def test_the_default_energy_is_split_by_term_and_calibrated(colony, tracked_colony):
    energies, default = tracked_colony.energies, jt.default_energy()
    assert list(energies.columns) == default.names and np.isfinite(energies).all(axis=None)
    mothers = tracked_colony.table.query("parent >= 0").groupby("parent")["frame"].agg(["size", "min"])
    assert set(energies.index[energies["Division"] != 0]) == set(mothers.query("size == 2")["min"] - 1)
    kept = jt.track(colony, calibrate=False).energy
    rates = [each["Division"].log_odds.value for each in (default, kept, tracked_colony.energy)]
    assert np.array_equal(rates[0], rates[1]) and not np.allclose(rates[0], rates[2])


def test_track_coordinates_are_nearer_the_truth_than_noisy_detections(drifting):
    movie = drifting(40, 12, step=0)
    noisy = movie.copy()
    noisy[["x", "y"]] += np.random.default_rng(0).normal(0, 0.4, (len(movie), 2))

    def error(table):
        return np.linalg.norm(table[["x", "y"]] - movie[["x", "y"]])

    assert error(jt.track(noisy).smoothed) < 0.9 * error(noisy)
    assert error(jt.track(noisy, method="pairwise").smoothed) == pytest.approx(error(noisy))


@pytest.mark.parametrize("method", METHODS)
def test_missed_cells_are_estimated(drifting, follows, method):
    movie = drifting(20, 7).assign(frame=lambda table: 3 + 2 * table["frame"])
    gone = movie.query("cell == 7 and frame in (7, 9)")
    result = jt.track(movie.drop(gone.index), method=method)
    missed = result.missed
    assert follows(result.table) and list(missed["frame"]) == [7, 9]
    assert missed[["before", "after", "merged_into"]].to_numpy().tolist() == [[27, 87, -1]] * 2
    np.testing.assert_allclose(missed[["x", "y"]], gone[["x", "y"]], atol=1.5)


def test_a_merged_detection_is_named(drifting):
    movie = drifting(20, 7, step=0.1).assign(area=30.0)
    movie.loc[movie["cell"] == 7, ["x", "y"]] = movie.query("cell == 6")[["x", "y"]].add([5, 0]).to_numpy()
    movie.loc[66, ["x", "area"]] += [2.5, 30]
    result = jt.track(movie.drop(67))
    assert set(result.missed["merged_into"]) == {66} and result.counts()["divisions"] == 0


def test_doubtful_links_hold_the_errors():
    nuclei = jt.simulate.nuclei(frames=10, cells=150, speed=8.0)
    result = jt.track(nuclei)
    table, doubtful = result.table, result.doubtful(len(nuclei) // 5)
    wrong = table.loc[table["parent"] != nuclei["parent"], "id"]
    assert doubtful["probability"].is_monotonic_increasing and wrong.isin(doubtful["id"]).mean() > 0.6
    assert (doubtful["runner_up"] != doubtful["parent"]).all()
    assert (table["probability"] + table["runner_up_probability"]).max() < 1.001


def test_the_summary_counts_events(five):
    result = jt.track(five.query("id not in (0, 24)"))
    assert result.summary().startswith("14 cells, 7 tracks, 1 division, 1 orphan, 1 death, ")
    assert result.summary() in repr(result) and result.summary() in result._repr_html_()
    assert result.to_networkx().number_of_edges() == 9 and len(result.to_napari()[0]) == 14


def test_a_single_frame_has_empty_details(drifting):
    result = jt.track(drifting(frames=1))
    assert not result.maps and result.energies.empty and result.missed.empty and result.doubtful().empty
    assert len(result.smoothed) == 20 and result.converged


def test_a_result_can_be_sent_to_another_process(tracked_colony):
    copy = pickle.loads(pickle.dumps(tracked_colony))
    assert copy.table.equals(tracked_colony.table)
    np.testing.assert_array_equal(copy.maps[3]([[1, 2]]), tracked_colony.maps[3]([[1, 2]]))
