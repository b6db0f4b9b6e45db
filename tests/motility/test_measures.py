import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack import devices, motility
from jaxtrack.motility import segments, sweeps, tiles

RATIOS = list(segments.RATIOS)


@pytest.mark.parametrize("dim", [2, 3])
def test_ragged_shuffled_tracks_far_from_the_origin(brute, wander, as_table, dim):
    tracks = [wander(size, dim, seed=size) for size in (2, 3, 5, 17, 33, 9, 20)]
    table = as_table([points + 1e6 for points in tracks]).sample(frac=1, random_state=0)
    found = jt.measure(table).set_index("track")
    assert list(found.index) == list(table["track"].unique())
    for number, points in enumerate(tracks):
        for name, matrix in brute(points).items():
            assert found.loc[number, name] == pytest.approx(np.nanmean(matrix), abs=1e-5)


def test_a_track_does_not_depend_on_its_company(wander, as_table):
    """Many lengths make many tiles, and tracks that take several runs of starts."""
    sizes = np.random.default_rng(0).integers(2, 300, 400)
    tracks = [wander(size, 3, seed) for seed, size in enumerate(sizes)]
    together = jt.measure(as_table(tracks))
    for number in np.argsort(sizes)[::57]:
        alone = jt.measure(as_table([tracks[number]]))
        columns = [*RATIOS, "prolateness", "path_length", "turning_angle"]
        np.testing.assert_allclose(
            together.loc[number, columns].astype(float), alone.loc[0, columns].astype(float), rtol=1e-5
        )


def test_small_steps_after_a_long_way(brute, as_table):
    steps = np.random.default_rng(0).normal(size=(30, 3)) * 1e-3
    steps[3] = 1e4
    points = steps.cumsum(axis=0)
    found = jt.measure(as_table([points]))
    for name, matrix in brute(points).items():
        assert found[name][0] == pytest.approx(matrix.mean(), abs=1e-5)


def test_a_long_track_keeps_its_precision(as_table):
    """On a circle, a segment's confinement depends on its number of steps alone."""
    count, angle = 5000, 0.001
    arc = np.arange(count + 1) * angle
    lag = np.arange(1, count + 1)
    weight = (count + 1 - lag) * np.where(lag == 1, 1, 2)
    exact = np.average(np.sin(lag * angle / 2) / (lag * np.sin(angle / 2)), weights=weight)
    found = jt.measure(as_table([np.c_[np.cos(arc), np.sin(arc)]]))
    assert found["confinement"][0] == pytest.approx(exact, abs=1e-4)
    assert found["turning_angle"][0] == pytest.approx(np.degrees(angle), rel=1e-3)


def test_linear_and_local_measures_come_from_the_matrices(brute, wander, as_table):
    tracks = [wander(size, 3, seed=size) for size in (14, 1, 2, 9)]
    table = as_table(tracks).sample(frac=1, random_state=0).assign(outreach="mine")
    linear, local = motility.linear_measures(table), motility.local_measures(table, window=4)
    assert local.index.equals(table.index) and (local["input_outreach"] == "mine").all()
    for number, points in enumerate(tracks):
        first, near = (found[found["track"] == number].sort_values("t") for found in (linear, local))
        n, m = np.indices((len(points) - 1,) * 2)
        for name, matrix in brute(points).items():
            np.testing.assert_allclose(first[name], np.r_[np.nan, matrix[:, :1].ravel()], atol=1e-5)
            bands = [matrix[(n > m) & (n - m < 4) & (m <= i) & (i <= n + 1)] for i in range(len(points))]
            np.testing.assert_allclose(near[name], [pd.Series(band).mean() for band in bands], atol=1e-5)


def test_no_track_is_dropped(as_table):
    line = [[0, 0], [1, 0], [2, 0], [3, 0]]
    found = jt.measure(as_table([[[1, 1]], [[2, 2]] * 6, line[:2], line]))
    assert list(found["status"]) == ["too short", "still", "too short", "ok"]
    np.testing.assert_allclose(found["confinement"], [np.nan, np.nan, 1, 1])
    np.testing.assert_allclose(found["speed"], [np.nan, 0, 1, 1])
    assert list(jt.classify(found).labels) == [-1, -1, -1, 1]
    assert list(jt.measure(as_table([[[1, 1]], [[2, 2]]]))["status"]) == ["too short"] * 2


def test_flat_z_is_2d(wander, as_table):
    table = as_table([wander(10, 2)])
    pd.testing.assert_frame_equal(jt.measure(table.assign(z=7.5)), jt.measure(table))


def test_speeds_use_real_time_and_keep_units():
    table = pd.DataFrame({"track": "a", "frame": range(5), "t": [0, 1, 2, 10, 11], "y": 0})
    table = table.assign(x=3 * table["t"])
    table.attrs["units"] = {"x": "µm", "y": "µm", "t": "min"}
    found = jt.measure(table)
    assert found["speed"][0] == 3 and found.attrs["units"]["speed"] == "µm/min"
    assert list(motility.steps(table)["speed"]) == [3] * 4
    assert jt.measure(table.drop(columns="t")).attrs["units"]["speed"] == "µm/frame"
    dated = jt.measure(table.assign(t=pd.Timestamp("2020-01-01") + pd.to_timedelta(table["t"], "min")))
    assert dated["speed"][0] == 3 / 60 and dated.attrs["units"]["speed"] == "µm/s"


def test_movies_reuse_track_numbers(wander, as_table):
    one, other = as_table([wander(8, 2)]), as_table([wander(9, 2, seed=1)])
    found = jt.measure(pd.concat([one.assign(movie="a"), other.assign(movie="b")]))
    assert found[["movie", "track", "points"]].to_numpy().tolist() == [["a", 0, 8], ["b", 0, 9]]


def test_tracks_come_from_parents():
    table = pd.DataFrame(
        {"id": range(4), "parent": [-1, 0, 1, 1], "frame": [0, 1, 2, 2], "x": range(4), "y": 0}
    )
    assert list(jt.measure(table)["points"]) == [2, 1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(t=[0, 1, 1]), "track b has more than one point at time 1"),
        (lambda table: table.assign(track=["a", None, "b"]), "blank in row 2"),
        (lambda table: table.assign(x=[0, np.nan, 1]), "'x' is blank in row 2"),
        (lambda table: table.drop(columns="track"), "no column 'track'"),
        (lambda table: table.iloc[:0], "no rows"),
        (
            lambda table: pd.DataFrame({"track": 7, "t": range(100_001), "x": 0, "y": 0}),
            "track 7 has 100,001",
        ),
    ],
)
def test_bad_tables_name_the_cause(change, message):
    table = pd.DataFrame({"track": ["a", "b", "b"], "t": [0, 0, 1], "x": [0, 1, 2], "y": 0})
    with pytest.raises(jt.InputError, match=message):
        jt.measure(change(table))


def test_axes_in_different_units_are_refused(wander, as_table):
    table = as_table([wander(5, 3)])
    table.attrs["units"] = {"x": "pixel", "y": "pixel", "z": "slice"}
    with pytest.raises(jt.InputError, match="z in slice"):
        jt.measure(table)


def test_four_devices_give_the_same_values(tmp_path):
    table = jt.simulate.walks(cells=600, frames=200).query("frame <= track / 3")
    table.to_pickle(tmp_path / "table")
    script = (
        "import jax, pandas as pd, jaxtrack as jt; assert jax.device_count() == 4; "
        "jt.measure(pd.read_pickle('table')).to_pickle('measures')"
    )
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    pd.testing.assert_frame_equal(pd.read_pickle(tmp_path / "measures"), jt.measure(table), rtol=1e-6)


@pytest.mark.parametrize("sweep", [sweeps.totals, sweeps.from_first, sweeps.by_ends])
def test_sweeps_lower_for_tpu_and_cuda(sweep):
    count = devices.count()
    scalar = jax.ShapeDtypeStruct((count,), np.int32)
    tile = sweeps.Tile(
        jax.ShapeDtypeStruct((count, 3, tiles.RUNS, tiles.LANES), np.float32), scalar, scalar, scalar
    )
    function = jax.jit(lambda tile: devices.sharded(tiles.sweep_tile)((sweep, segments.named(3)), tile))
    exported = jax.export.export(function, platforms=["tpu", "cuda"])(tile)
    assert exported.platforms == ("tpu", "cuda")
    assert "f64" not in exported.mlir_module() and "callback" not in exported.mlir_module()


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(
    "longest", [(tiles.RUNS - 1) * tiles.LANES + extra for extra in (-1, 0, 2)] + [tiles.MAX_POINTS]
)
def test_every_permitted_track_fits_its_tile(backend, longest):
    shape = tiles.choose_tile_shape(longest, backend, longest)
    (share,) = tiles.plan_tiles(np.array([longest - 1]), shape, tiles.MAX_POINTS)
    assert share.longest * share.width <= (shape.runs - 1) * shape.lanes


def test_accelerator_tiles_take_few_passes(monkeypatch, wander, as_table):
    """The loop over lags is sequential, so 1,000 passes are the least for tracks of 1,000 steps."""
    shape = tiles.choose_tile_shape(300_000, "gpu")
    passes = [
        sum(range(share.longest, 0, -shape.lanes // share.width))
        for share in tiles.plan_tiles(np.full(300, 1000), shape, tiles.MAX_POINTS)
    ]
    assert sum(passes) <= 2000
    table = as_table([wander(size, 2, size) for size in (30, 100, 250)])
    expected = jt.measure(table)
    monkeypatch.setattr(tiles, "choose_tile_shape", lambda *_: tiles.TileShape(8, 16384, 1))
    pd.testing.assert_frame_equal(jt.measure(table), expected, rtol=1e-5)
