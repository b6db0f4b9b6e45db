"""Input that trips trackers, and its right result."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt

METHODS = ["joint", "pairwise", "sequential"]
MAPS = ["thin-plate", "affine", "rigid"]


def parents(cells, **options):
    return jt.track(cells, **options).table.set_index("id")["parent"].sort_index().to_dict()


def table_of(paths):
    """From {cell: [(frame, x, y), ...]}."""
    rows = [(cell, *point) for cell, path in paths.items() for point in path]
    return pd.DataFrame(rows, columns=["cell", "frame", "x", "y"])


@pytest.mark.parametrize("frames", [[1, 2, 3], [0, 1, 3, 4], [0, 1], [2]])
@pytest.mark.parametrize(
    ("cells", "method"), [(1, "joint"), (2, "joint"), (12, "joint"), (1, "pairwise"), (3, "sequential")]
)
def test_empty_frames_and_few_cells(drifting, follows, method, frames, cells):
    movie = drifting(cells, 5).query("frame in @frames")
    table = jt.track(movie, method=method).table
    pd.testing.assert_frame_equal(table[movie.columns], movie)
    assert follows(table) and table["probability"].between(0.5, 1).all()


def test_no_rows(drifting):
    with pytest.raises(jt.InputError, match="no rows"):
        jt.track(drifting().head(0))


def test_frame_numbers_come_back_and_an_absent_one_is_missing_time(drifting, follows):
    movie = drifting(frames=3).replace({"frame": {0: 7, 1: 8, 2: 10}}).sample(frac=1, random_state=0)
    result = jt.track(movie)
    assert result.table["frame"].equals(movie["frame"]) and follows(result.table)
    assert list(result.missed["frame"]) == [9] * 20
    assert jt.track(movie, max_gap=0).table["track"].nunique() == 40


def test_every_fifth_frame_is_consecutive(colony):
    assert parents(colony.assign(frame=5 * colony["frame"]), max_gap=0) == parents(colony, max_gap=0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("max_gap", "tracks"), [(0, 2), (2, 2), (3, 1)])
def test_max_gap_bounds_the_frames_missed(method, max_gap, tracks):
    movie = table_of({"a": [(0, 0, 0), (1, 1, 0), (5, 5, 0)]})
    assert jt.track(movie, max_gap=max_gap, method=method).counts()["tracks"] == tracks


@pytest.mark.parametrize("method", METHODS)
def test_a_blinking_cell_beside_a_steady_one(follows, method):
    steady, blinking = [(n, 0.5 * n, 0) for n in range(9)], [(n, 0.5 * n, 6) for n in range(0, 9, 2)]
    assert follows(jt.track(table_of({"a": steady, "b": blinking}), method=method).table)


@pytest.mark.parametrize("with_frames", [False, True])
@pytest.mark.parametrize("together", [False, True])
def test_steady_motion_at_uneven_times(drifting, follows, with_frames, together):
    movie = drifting(9, 5, step=0)
    movie["t"] = np.array([0.0, 1, 2, 10, 11])[movie["frame"]]
    heading = 0 if together else 2.4 * movie["cell"]
    movie["x"] += 0.8 * movie["t"] * np.cos(heading)
    movie["y"] += 0.8 * movie["t"] * np.sin(heading)
    table = jt.track(movie if with_frames else movie.drop(columns="frame")).table
    assert follows(table)
    np.testing.assert_allclose(jt.measure(table)["speed"], 0.8, rtol=1e-4)


@pytest.mark.parametrize("cells", [1, 2, 20])
def test_cells_that_never_move(drifting, follows, cells):
    table = jt.track(drifting(cells, step=0).assign(area=5.0)).table
    assert follows(table) and (table["probability"] > 0.9).all()


@pytest.mark.parametrize("others", [0, 10])
def test_two_cells_at_one_position(drifting, others):
    movie = drifting(others + 1, step=0)
    result = jt.track(pd.concat([movie, movie.query("cell == 0")]))
    assert result.counts()["tracks"] == others + 2 and result.table["probability"].notna().all()


def test_a_tie_is_broken_the_same_way_and_reported():
    movie = table_of({"a": [(0, -1, 0)], "b": [(0, 1, 0)], "c": [(1, 0, 0)]}).assign(id=[0, 1, 2])
    row = jt.track(movie).table.iloc[2]
    assert {row["parent"], row["runner_up"]} == {0, 1}
    assert row["probability"] == pytest.approx(0.5, abs=0.1)
    assert parents(movie) == parents(movie[::-1])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("frames", [[0, 1, 2], [1, 2]])
def test_one_obvious_division(five, method, frames):
    found = parents(five.query("frame in @frames"), method=method)
    assert [found[cell] for cell in range(20, 26)] == [10, 11, 12, 13, 14, 12]


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e3, 0), (1, 1e7)])
def test_units_and_origin_do_not_matter(colony, tracked_colony, scale, shift):
    movie = colony.copy()
    movie[["x", "y", "length", "width"]] *= scale
    movie["area"] *= scale**2
    movie[["x", "y"]] += shift
    assert jt.track(movie).table["parent"].equals(tracked_colony.table["parent"])


def test_the_order_of_rows_does_not_matter(colony, tracked_colony):
    shuffled = jt.track(colony.sample(frac=1, random_state=0)).table.sort_index()
    pd.testing.assert_series_equal(shuffled["parent"], tracked_colony.table["parent"])
    np.testing.assert_allclose(shuffled["probability"], tracked_colony.table["probability"], atol=1e-3)


@pytest.mark.parametrize("cells", [5, 12, 60, 400])
def test_the_whole_field_jumps(drifting, follows, cells):
    movie = drifting(cells, 5)
    movie.loc[movie["frame"] >= 3, "x"] += 30
    assert follows(jt.track(movie).table)


@pytest.mark.parametrize(
    ("layout", "map"),
    [*product(["channel", "slanted channel", "two", "three"], MAPS), ("plane", "thin-plate")],
)
def test_degenerate_layouts_have_a_well_defined_map(drifting, follows, light, layout, map):
    movie = drifting({"two": 2, "three": 3}.get(layout, 12), step=0.1)
    if "channel" in layout:
        movie["x"] = 10 * movie["cell"] + movie["x"] % 10 / 100 + movie["frame"]
        movie["y"] = movie["x"] * (layout != "channel")
    if layout == "plane":
        movie["z"] = 0.5 * movie["x"] - 0.2 * movie["y"]
    result = jt.track(
        movie, map=map, energy=None if map == "thin-plate" else light, divisions=map == "thin-plate"
    )
    beside = movie.query("frame == 1").filter(["x", "y", "z"]).to_numpy() + 3
    assert follows(result.table) and np.abs(result.maps[1](beside) - beside).max() < 3


@pytest.mark.parametrize("ids", ["reused", "text", "absent"])
def test_every_row_comes_back_once(drifting, follows, ids):
    movie = drifting().assign(note="=cmd()", day=pd.Timestamp("2020-01-01")).set_axis([7] * 80)
    movie["id"] = movie["cell"] if ids == "reused" else [f"spot {n}" for n in range(80)]
    movie = movie.drop(columns=["id"] * (ids == "absent"))
    movie.attrs["units"] = {"x": "micrometer"}
    before = movie.copy()
    table = jt.track(movie).table
    pd.testing.assert_frame_equal(movie, before)
    kept = table.drop(columns="id").rename(columns={"input_id": "id"})
    pd.testing.assert_frame_equal(kept[movie.columns], movie)
    assert table["id"].is_unique and follows(table) and table.attrs == movie.attrs


@pytest.mark.parametrize("value", [np.nan, np.inf, "left"])
@pytest.mark.parametrize("column", ["x", "z", "frame"])
def test_a_bad_coordinate_is_named(drifting, column, value):
    movie = drifting(dim=3).astype({column: object}).assign(movie=np.arange(80) % 2)
    movie.loc[41, column] = value
    with pytest.raises(jt.InputError, match=f"'{column}'.* row 42"):
        jt.track(movie)


@pytest.mark.parametrize("value", [np.nan, 0.0])
@pytest.mark.parametrize("every", [1, 4])
def test_blank_shapes_are_skipped(colony, value, every):
    movie = colony.copy()
    movie.loc[::every, ["area", "angle"]] = value
    table = jt.track(movie.assign(volume=value)).table
    assert table["probability"].notna().all() and jt.score(table, colony).error < 0.02


def test_z_in_slices_is_right_once_scaled(drifting):
    movie = drifting(27, dim=3, step=1.5)
    slices = jt.read(movie.assign(z=movie["z"] / 6), voxel_size="1,1,6", tracks=False)
    assert parents(slices) == parents(movie)


def test_a_large_lattice(follows):
    frame, x, y = np.indices((2, 100, 100)).reshape(3, -1)
    movie = pd.DataFrame({"frame": frame, "x": x + 0.1 * frame, "y": y, "cell": 100 * x + y})
    assert follows(jt.track(movie).table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "jiont"}, "did you mean 'joint'"),
        ({"map": "rigd"}, "did you mean 'rigid'"),
        ({"map": np.eye(4)}, "3 x 3 matrix"),
        ({"max_gap": -1}, "max_gap"),
        ({"max_gap": 1.5}, "max_gap"),
        ({"energy": jt.energy.Size}, "instances of jaxtrack.Term"),
    ],
)
def test_a_bad_option_is_named(drifting, options, message):
    with pytest.raises(jt.InputError, match=message):
        jt.track(drifting(), **options)


def test_movies_in_one_table_are_tracked_as_if_alone(drifting, colony, tracked_colony):
    other = drifting().assign(id=lambda table: table["id"] + 10**6)
    parts = [colony.assign(condition="a", movie=1), other.assign(condition="b", movie=1)]
    parts.append(other.head(1).assign(condition="b", movie=2, id=10**7))
    result = jt.track(pd.concat(parts).sample(frac=1, random_state=0))
    alone = tracked_colony.table.set_index("id")["parent"].to_dict() | parents(other) | {10**7: -1}
    assert result.table.set_index("id")["parent"].to_dict() == alone
    assert (result.table.groupby("track")["condition"].nunique() == 1).all()
    assert ("b", 1, 2) in result.maps and len(result.energies) == len(result.maps) == 11 + 3
    assert np.abs(result.smoothed["x"] - result.table["x"]).max() < 5 and result.missed.empty


def test_a_flat_movie_beside_a_deep_one(drifting, follows):
    deep, flat = drifting(27, dim=3).assign(movie=1), drifting(seed=1).assign(movie=2, z=1.0)
    result = jt.track(pd.concat([deep, flat.assign(cell=flat["cell"] + 100)]))
    assert follows(result.table) and result.smoothed.notna().all(axis=None)


def test_columns_that_clash_are_kept_and_never_read(colony, tracked_colony):
    rng = np.random.default_rng(0)
    names = ["parent", "track", "lineage", "probability", "runner_up"]
    noise = {name: rng.integers(0, len(colony), len(colony)) for name in [*names, "spacing", "position"]}
    table = jt.track(colony.assign(**noise)).table
    pd.testing.assert_frame_equal(table[names], tracked_colony.table[names])
    assert all((table[f"input_{name}"] == noise[name]).all() for name in names)
