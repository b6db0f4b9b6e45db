import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack import motility


def simulate_ragged(lengths, stride=1, **options):
    """Walks of `lengths` points, seen every `stride` minutes."""
    table = jt.simulate.walks(cells=len(lengths), frames=max(lengths) * stride, **options)
    is_seen = (table["frame"] % stride == 0) & (table["frame"] < stride * lengths[table["track"] - 1])
    return table[is_seen].assign(movie=stride)


def simulate_lines(times, movie=0, jitter=0.0, dropout=0.0):
    """Tracks at unit speed, whose mean squared displacement is the square of the lag."""
    rng = np.random.default_rng(movie)
    table = pd.DataFrame({"track": np.repeat(range(12), len(times)), "x": np.tile(times, 12), "y": 0.0})
    table = table.assign(t=table["x"] + rng.uniform(-jitter, jitter, len(table)), movie=movie)
    return table[rng.random(len(table)) >= dropout]


@pytest.mark.parametrize(
    ("movies", "lags"),
    [
        ([(np.arange(60.0), 0, 0, 0.6)], [1, 2, 3, 4]),
        ([(np.arange(200) * 0.1, 0, 0, 0.9)], [0.1, 0.2, 0.3, 0.4]),
        ([(np.cumsum([2.0, 3] * 9),)], [2, 3, 5, 7]),
        ([(np.arange(20) * 2.0, 0), (np.arange(20) * 3.0, 1)], [2, 3, 4, 6]),
        ([(np.arange(90) * 47.0, 0), (np.arange(5) * 30.0, 1)], [30, 47, 60, 90]),
    ],
)
def test_curves_use_true_lags(movies, lags):
    table = pd.concat([simulate_lines(*movie) for movie in movies])
    curve = motility.msd(table)[:4]
    np.testing.assert_allclose(curve[["lag", "msd"]].T, [lags, np.square(lags)])
    np.testing.assert_allclose(motility.autocorrelation(table)["lag"][:4], lags)
    by_age = motility.displacement_curve(table)[:5]
    np.testing.assert_allclose(by_age["square"], by_age["time"] ** 2, atol=1e-9)


def test_jitter_does_not_split_lags():
    table = pd.concat([simulate_lines(np.arange(40.0), movie, jitter=0.1, dropout=0.2) for movie in range(3)])
    np.testing.assert_allclose(motility.msd(table, max_lag=20)["msd"], np.arange(1, 21) ** 2)


def test_windowed_measures_are_means_over_windows(brute, wander, as_table):
    tracks = [np.random.default_rng(size).normal(size=(size, 2)).cumsum(axis=0) for size in (6, 9, 14, 3)]
    found = jt.measure(as_table(tracks), window=5)
    for index, points in enumerate(tracks[:3]):
        for name, matrix in brute(points).items():
            expected = sum(
                np.diag(matrix, lag).mean() * (5 - lag) * (2 if lag else 1) / 25 for lag in range(5)
            )
            assert found.loc[index, f"window_{name}"] == pytest.approx(expected, abs=1e-5)
    assert found.loc[3].filter(like="window_").drop("window_interval").isna().all()


def test_finer_movies_are_subsampled_to_the_coarsest(wander, as_table):
    fine = as_table([wander(31, 2)])
    found = jt.measure(pd.concat([fine.assign(movie="fine"), fine[::3].assign(movie="coarse")]))
    windowed = found.filter(like="window")
    np.testing.assert_allclose(windowed.iloc[0], windowed.iloc[1], rtol=1e-5)
    assert found["window_interval"][0] == 3 and found["speed"][0] > found["window_speed"][0]
    with pytest.raises(jt.InputError, match="at least the longest frame interval, 3"):
        jt.measure(fine[::3], window_interval=1)


@pytest.mark.parametrize("behaviour", ["straight", "random", "confined"])
@pytest.mark.parametrize(
    ("lengths", "strides"), [((8, 120), (1,)), ((4, 30, 200), (1,)), ((60,), (1, 4)), ((12, 80), (2, 3))]
)
def test_one_behaviour_is_one_class(behaviour, lengths, strides):
    lengths = np.resize(lengths, 120)
    movies = [simulate_ragged(lengths, stride, mix={behaviour: 1}, seed=stride) for stride in strides]
    assert set(jt.classify(jt.measure(pd.concat(movies))).labels) == {1}


def test_three_behaviours_are_recovered_at_any_length():
    table = simulate_ragged(np.random.default_rng(0).integers(20, 201, 500))
    measures = jt.measure(table)
    classes = jt.classify(measures)
    assert (classes.labels == np.repeat([1, 2, 3], [100, 300, 100])).mean() >= 0.95
    assert (
        "in windows of" in repr(classes) and (classes.predict(measures[::-1]) == classes.labels[::-1]).all()
    )
    assert jt.classify(measures, whole_tracks=True).columns == classes.using


def test_measures_on_different_time_scales_are_refused():
    tables = [simulate_ragged(np.full(10, length)) for length in (8, 40)]
    with pytest.raises(jt.InputError, match="window 7 to 39"):
        jt.classify(pd.concat([jt.measure(table) for table in tables]))
    assert jt.classify(pd.concat([jt.measure(table, window=7) for table in tables])).clusters
