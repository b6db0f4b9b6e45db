import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares

from jaxtrack import InputError, lineage, simulate


@pytest.fixture
def family():
    """Track 1 divides into 2 and 3; 2 is missed at t = 15, and divides into 4 and 5."""
    rows = [
        (10, 0, -1, 8, 1), (11, 5, 10, 10, 1),
        (12, 10, 11, 4, 2), (13, 20, 12, 9, 2),
        (14, 10, 11, 6, 3), (15, 15, 14, 7, 3),
        (16, 25, 13, 5, 4), (17, 25, 13, 3, 5),
    ]  # fmt: skip
    table = pd.DataFrame(rows, columns=["id", "t", "parent", "area", "track"]).sample(frac=1, random_state=0)
    table.attrs["units"] = {"t": "min", "area": "µm²"}
    return table


@pytest.fixture(scope="module")
def colony():
    return simulate.colony(frames=14, cells=90, growth_rate=0.12, intensity=True)


def test_cycles_leave_blank_what_the_movie_does_not_show(family):
    found = lineage.cycles(family, ["area"]).set_index("track").sort_index()
    assert found.mother.tolist() == [-1, 1, 1, 2, 2]
    assert found.generation.tolist() == [0, 1, 1, 2, 2]
    np.testing.assert_array_equal(found.cycle_time, [np.nan, 15, np.nan, np.nan, np.nan])
    np.testing.assert_array_equal(found.birth_size, [np.nan, 4, 6, 5, 3])
    np.testing.assert_array_equal(found.division_size, [10, 9, np.nan, np.nan, np.nan])
    assert found.mean_area.tolist() == [9, 6.5, 6.5, 5, 3]
    assert found.attrs["units"]["cycle_time"] == "min"


def test_ages_and_the_line_from_the_founder(family):
    np.testing.assert_array_equal(
        lineage.with_ages(family).sort_values("id").age, [np.nan, np.nan, 0, 10, 0, 5, 0, 0]
    )
    assert lineage.signal(family, "area", 5).to_dict() == {0: 8, 5: 10, 10: 4, 20: 9, 25: 3}
    assert lineage.signal(family, "area", 2, ancestors=False).to_dict() == {10: 4, 20: 9}
    with pytest.raises(InputError, match="did you mean 'area'"):
        lineage.signal(family, "aera", 2)
    with pytest.raises(InputError, match="no track 9"):
        lineage.ancestry(family, 9)


def test_tracks_may_have_names_and_repeat_between_movies(family):
    named = family.assign(track=family.track.map("cell {}".format))
    other = named.assign(id=named.id + 50, parent=named.parent.where(named.parent < 0, named.parent + 50))
    both = pd.concat([named.assign(movie="a"), other.assign(movie="b")])
    assert sorted(lineage.cycles(both).query("generation == 2").mother) == ["cell 2"] * 4
    with pytest.raises(InputError, match="pick one movie"):
        lineage.ancestry(both, "cell 2")


def test_correlations_agree_with_joining_tables(colony):
    cells = lineage.cycles(colony, ["intensity"])
    down = cells.merge(cells, left_on="mother", right_on="track")
    across = cells[cells.mother >= 0].merge(cells, on="mother").query("track_x != track_y")
    found = lineage.correlations(colony, ["intensity"]).loc["mean_intensity"]
    expected = [pairs.mean_intensity_x.corr(pairs.mean_intensity_y) for pairs in (down, across)]
    assert [found.mother_daughter, found.sisters] == pytest.approx(expected)
    assert (found.mother_daughter_pairs, found.sister_pairs) == (len(down), len(across) / 2)


@pytest.mark.parametrize("step", [1, 3])
def test_the_growth_rate_is_found_within_two_percent(colony, step):
    fit = lineage.fit_growth(lineage.subsample(colony, step))
    assert fit.parameters["rate"] == pytest.approx(0.12 * step, rel=0.02)
    assert fit.converged and fit.spread < 0.05
    assert "doubling time" in str(fit)


def test_wrong_links_blanks_and_units_do_not_sway_the_rate(colony):
    rng = np.random.default_rng(0)
    area = colony.area.where(rng.random(len(colony)) > 0.03, rng.permutation(colony.area))
    spoilt = colony.assign(
        area=1e-6 * area.where(rng.random(len(colony)) > 0.05), t=1e9 + 300.0 * colony.frame
    )
    assert lineage.fit_growth(spoilt).parameters["rate"] == pytest.approx(0.12 / 300, rel=0.02)


def test_each_lineage_gets_its_own_pace():
    table = simulate.colony(frames=16, cells=100, rate_spread=0.3, seed=1)
    fit, truth = lineage.fit_growth(table), table.true_growth_rate
    assert fit.table.growth_pace.corr(truth) > 0.9
    assert fit.spread == pytest.approx(truth.std() / truth.mean(), rel=0.25)
    fewer = lineage.subsample(table, 3)
    seen = fewer.true_growth_rate[fewer.id.isin(fewer.parent)]
    assert lineage.fit_growth(fewer).parameters["rate"] == pytest.approx(3 * seen.mean(), rel=0.02)


def curves(model, noise, **parameters):
    rng = np.random.default_rng(0)
    track, frame = np.divmod(np.arange(600), 20)
    size = model(rng.uniform(20, 100, 30)[track], frame, **parameters) * rng.lognormal(0, noise, 600)
    parent = np.where(frame > 0, np.arange(600) - 1, -1)
    return pd.DataFrame(
        {"id": np.arange(600), "frame": frame, "parent": parent, "volume": size, "cell": track}
    )


def logistic(size, elapsed, rate, capacity):
    return capacity / (1 + (capacity / size - 1) * jnp.exp(-rate * elapsed))


def test_a_users_model_recovers_its_parameters():
    table = curves(logistic, 0.02, rate=0.3, capacity=500.0)
    fit = lineage.fit_growth(table, logistic, initial={"rate": 0.05, "capacity": 2000})
    assert fit.converged
    assert fit.parameters == pytest.approx({"rate": 0.3, "capacity": 500}, rel=0.01)
    assert lineage.fit_growth(table).noise > 3 * fit.noise


def test_linear_growth_agrees_with_scipy():
    table = curves(lambda size, elapsed, rate: size + rate * elapsed, 0.02, rate=7.0)
    frame, cell, size = table[["frame", "cell", "volume"]].to_numpy().T
    best = least_squares(lambda p: np.log((p[cell.astype(int)] + p[-1] * frame) / size), np.full(31, 20.0))
    fit = lineage.fit_growth(table, "linear")
    assert fit.parameters["rate"] == pytest.approx(best.x[-1], abs=fit.errors["rate"])
    assert fit.errors["rate"] < 0.03


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "exponental"}, "did you mean"),
        ({"model": logistic}, "starting values"),
        ({"model": logistic, "initial": {"rate": 1}}, "capacity"),
        ({"model": "linear", "initial": {"rate": -100}}, "not positive"),
    ],
)
def test_bad_growth_models_are_named(family, arguments, message):
    with pytest.raises(InputError, match=message):
        lineage.fit_growth(family, **arguments)


def test_cells_that_do_not_grow_have_rate_zero(family):
    fit = lineage.fit_growth(family.assign(area=5))
    assert fit.parameters["rate"] == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(fit.table.fitted_area, 5, rtol=1e-5)


def test_the_displacement_field_of_an_expansion():
    start = np.random.default_rng(0).uniform(-1, 1, (40, 2))
    points = np.concatenate([start * 1.1**frame for frame in range(4)])
    ids = np.arange(160)
    table = pd.DataFrame({"id": ids, "frame": ids // 40, "parent": np.maximum(ids - 40, -1)})
    table[["x", "y"]] = points
    at, maps = np.array([[0.2, -0.3], [0.5, 0.5]]), dict.fromkeys(range(3), lambda points: 1.1 * points)
    for options in ({}, {"at": at}, {"maps": maps}, {"at": at, "maps": maps}):
        field = lineage.displacement_field(table, 1, 3, **options)
        assert len(field) == len(options.get("at", start))
        np.testing.assert_allclose(field[["dx", "dy"]], 0.21 * field[["x", "y"]], atol=1e-4)
    with pytest.raises(InputError, match="frame 7 has no cells"):
        lineage.displacement_field(table, 1, 7)
