from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack import motility


@pytest.fixture
def gappy(wander, as_table):
    """Two conditions at different frame rates, with rests, gaps and shuffled rows."""
    table = as_table([wander(15, 2, seed) for seed in range(6)]).sample(frac=0.85, random_state=0)
    slow = table["track"] < 3
    return table.assign(condition=np.where(slow, "slow", "fast"), t=table["t"] * np.where(slow, 2, 0.5))


def test_lags_count_time_and_not_rows(gappy):
    squares, cosines = [], []
    for (condition, _), rows in gappy.sort_values("t").groupby(["condition", "track"]):
        time, points = rows["t"].to_numpy(), rows[["x", "y"]].to_numpy()
        steps = np.diff(points, axis=0)
        for i, j in combinations(range(len(rows)), 2):
            squares.append((condition, time[j] - time[i], ((points[j] - points[i]) ** 2).sum()))
            if j < len(steps) and (size := np.linalg.norm(steps[i]) * np.linalg.norm(steps[j])):
                cosines.append((condition, time[j] - time[i], steps[i] @ steps[j] / size))
    for function, pairs in ((motility.msd, squares), (motility.autocorrelation, cosines)):
        expected = pd.DataFrame(pairs).groupby([0, 1])[2].agg(["mean", "size"]).reset_index()
        found = function(gappy, "condition")
        assert list(found["condition"]) == list(expected[0])
        np.testing.assert_allclose(found.iloc[:, 1:], expected.iloc[:, 1:], atol=1e-12)
    assert list(motility.msd(gappy, "condition", max_lag=2)["lag"]) == [0.5, 1, 2, 4]


def test_tracks_are_alive_during_gaps(gappy):
    spans = gappy.groupby(["condition", "track"])["t"].agg(["min", "max"])
    for condition, time, count in motility.alive(gappy, "condition").to_numpy():
        assert count == ((spans["min"] <= time) & (time <= spans["max"]))[condition].sum()
    for condition, time, count in motility.alive(gappy, "condition", aligned=True).to_numpy():
        assert count == (spans["max"] - spans["min"] >= time)[condition].sum()


def test_steps_and_curves_of_known_tracks(as_table):
    table = as_table([[[0, 0], [3, 0], [3, 4], [3, 4], [3, 0], [3, 1]], [[5, 5], [6, 5], [8, 5]]])
    steps = motility.steps(table)
    assert list(steps["speed"]) == [3, 4, 0, 4, 1, 1, 2]
    np.testing.assert_allclose(
        steps["turning_angle"], [np.nan, 90, np.nan, np.nan, 180, np.nan, 0], atol=1e-5
    )
    at_two = motility.displacement_curve(table).set_index("time").loc[2]
    assert list(at_two[["distance", "square", "count"]]) == [4, 17, 2]
    linear = motility.linear_curve(table.assign(z=table["x"] * 1e-9)).set_index("time")
    assert linear.loc[2, "confinement"] == pytest.approx((5 / 7 + 1) / 2)
    assert set(motility.keep_tracks(table, 4)["track"]) == {0}


@pytest.mark.parametrize(("dim", "ratio"), [(2, np.pi / 4), (3, 8 / (3 * np.pi))])
def test_coefficients_of_brownian_motion(dim, ratio):
    """A normal vector's mean length, squared, is `ratio` times its mean square."""
    diffusion, interval, tracks, size = 1.5, 0.25, 4000, 20
    steps = np.random.default_rng(0).normal(0, np.sqrt(2 * diffusion * interval), (dim, tracks, size))
    table = pd.DataFrame(dict(zip("xyz", steps.cumsum(axis=2).reshape(dim, -1), strict=False)))
    found = motility.summary(table.assign(track=table.index // size, t=table.index % size * interval))
    assert found["diffusion"][0] == pytest.approx(diffusion, rel=0.05)
    assert found["motility"][0] == pytest.approx(diffusion * ratio, rel=0.05)


def test_drift_is_found_for_each_movie():
    rng = np.random.default_rng(0)
    stage = rng.normal(size=(2, 8, 2)).cumsum(axis=1)
    movie, track, frame = np.indices((2, 5, 8)).reshape(3, -1)
    x, y = (stage[movie, frame] + track[:, None]).T
    table = pd.DataFrame({"movie": movie, "track": track, "frame": frame, "x": x, "y": y})
    table = table.drop(index=[3, 12, 50]).sample(frac=1, random_state=0)
    found = motility.drift(table).sort_values(["movie", "time"])
    np.testing.assert_allclose(found[["x", "y"]], (stage - stage[:, :1]).reshape(-1, 2), atol=1e-12)
    steady = motility.remove_drift(table)
    np.testing.assert_allclose(steady["x"], table["track"] + stage[table["movie"], 0, 0], atol=1e-12)
    assert set(jt.measure(steady)["status"]) == {"still"}
    with pytest.raises(jt.InputError, match="drift cannot be told"):
        motility.remove_drift(table[table["track"] == 0])


def test_walks_are_seeded_and_linked():
    table = jt.simulate.walks(cells=7, frames=5, dim=2, mix={"confined": 1}, seed=3)
    pd.testing.assert_frame_equal(
        table, jt.simulate.walks(cells=7, frames=5, dim=2, mix={"confined": 1}, seed=3)
    )
    assert (jt.lineage.number_tracks(table)["track"] == table["track"]).all() and "z" not in table
    with pytest.raises(jt.InputError, match="did you mean 'straight'"):
        jt.simulate.walks(mix={"strait": 1})
