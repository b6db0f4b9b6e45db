import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.analysis.survival import find_median, fit_survival
from jaxtrack.lineage.numbering import child_counts, parent_rows
from jaxtrack.lineage.sampling import sample_parent_rows

SWAP_EFFECT = 2 / 3 * (101**0.5 - 1) / 7  # On the mean speed of `crossing`.


def get_values(experiment, quantity, column="value"):
    return experiment.summary.loc[experiment.summary["quantity"] == quantity, column].to_numpy()


def test_kaplan_meier_matches_hand_calculation():
    curve = fit_survival(np.array([2.0, 2, 3, 4, 6]), np.array([True, False, True, True, False]), 1)
    assert curve.undivided[np.isin(curve.age, [2, 3, 4])] == pytest.approx([4 / 5, 8 / 15, 4 / 15])
    assert find_median(curve, 1) == pytest.approx(3.5 + (8 / 15 - 1 / 2) / (4 / 15))
    assert find_median(fit_survival(np.full(4, 20.0), np.full(4, True), 5), 5) == 20
    assert np.isnan(find_median(fit_survival(np.array([1.0, 5, 5]), np.array([True, False, False]), 1), 1))


def test_median_cycle_time_of_a_movie_of_one_and_a_half_cycles(culture):
    found = jt.experiment(culture(founders=400, frames=30, cycle=20, interval=3))
    assert get_values(found, "cycle_time") == pytest.approx([60], rel=0.02)
    assert found.cycles["cycle_time"].median() < 58  # The completed cycles alone are biased.
    assert get_values(found, "doubling_time") == pytest.approx([60], rel=0.1)
    assert get_values(found, "division_rate") == pytest.approx([np.log(2) / 60], rel=0.1)
    assert get_values(found, "loss_rate") == [0]
    assert get_values(found, "added_size") == pytest.approx([95], rel=0.02)
    assert abs(get_values(found, "sister_correlation")) < 0.2


def test_migration_of_known_tracks():
    """Straight runs at speed 2 that are seen every minute or every third, and zigzags at right angles."""
    track, time = np.indices((4, 31)).reshape(2, -1)
    line = pd.DataFrame({"track": track, "t": time, "x": 2.0 * time, "y": track})
    zigzag = line.assign(t=3 * time, x=(time + 1) // 2, y=time // 2)
    movies = {"fine": line, "coarse": line[time % 3 == 0], "zigzag": zigzag}
    found = jt.experiment(movies, pattern="{condition}", window=4)
    assert found.scale[:2] == (4, 3)
    assert get_values(found, "speed") == pytest.approx([2, 2, 1 / 3])
    assert get_values(found, "persistence") == pytest.approx([1, 1, 0])
    assert get_values(found, "directionality") == pytest.approx([1, 1, 0.5**0.5])
    assert get_values(found, "msd_exponent")[:2] == pytest.approx([2, 2])
    assert list(get_values(found, "class_1_share")) == [1, 1, 0]
    assert "cycle_time" not in set(found.summary["quantity"])


def test_replicates_pool_their_movies(plate, experiment):
    tables = [plate[f"control/day2/pos{position}"].assign(movie=position) for position in (1, 2)]
    cells = jt.lineage.cycles(pd.concat(tables), ["gfp"])
    assert get_values(experiment, "birth_size")[1] == pytest.approx(cells["birth_size"].mean())
    assert get_values(experiment, "mean_gfp")[1] == pytest.approx(cells["mean_gfp"].mean())
    sisters = jt.lineage.correlations(pd.concat(tables)).loc["cycle_time"]
    assert get_values(experiment, "sister_correlation")[1] == pytest.approx(sisters["sisters"])
    assert get_values(experiment, "sister_correlation", "count")[1] == sisters["sister_pairs"]
    since_birth = experiment.traces.query("event == 'birth'")
    np.testing.assert_allclose(since_birth["value"], since_birth["time"])


def test_border_cells_and_false_rows_do_not_count(culture):
    table = culture()
    at_border = table["x"] < table["x"].median()
    cut = table.assign(touches_border=at_border, area=table["area"].mask(at_border, 1.0), status="cell")
    debris = cut[:40].assign(id=lambda rows: rows["id"] + 10_000, parent=-1, status="false")
    found, expected = jt.experiment(pd.concat([cut, debris])), jt.experiment(table)
    assert get_values(found, "birth_size") == pytest.approx(get_values(expected, "birth_size"), rel=0.02)
    assert get_values(found, "birth_size", "count") < get_values(expected, "birth_size", "count")
    for quantity in ("loss_rate", "doubling_time", "speed"):
        assert get_values(found, quantity) == get_values(expected, quantity)


@pytest.fixture
def crossing():
    """Two cells that swap with probability 0.3 in frame 4, and a third that may start anew in frame 2."""
    frame, cell = np.indices((8, 3)).reshape(2, -1)
    ids = np.arange(24)
    table = pd.DataFrame({"id": ids, "frame": frame, "x": frame, "y": 10.0 * cell})
    table = table.assign(parent=np.maximum(ids - 3, -1), runner_up=-1, runner_up_probability=0.0)
    table.loc[[12, 13, 8], ["runner_up", "runner_up_probability"]] = [[10, 0.3], [9, 0.3], [-1, 0.1]]
    return table.assign(probability=1 - table["runner_up_probability"])


def test_sampled_lineages_are_valid_and_match_the_probabilities(crossing):
    samples = np.array(list(sample_parent_rows(crossing, 2000, np.random.default_rng(0))))
    np.testing.assert_allclose(
        (samples == parent_rows(crossing)).mean(axis=0), crossing["probability"], atol=0.03
    )
    assert max(child_counts(sample).max() for sample in samples) == 1
    crossing.loc[13, ["probability", "runner_up_probability"]] = [1, 0]
    assert all(sample[12] == 9 for sample in sample_parent_rows(crossing, 50, np.random.default_rng(0)))


def test_tracking_uncertainty_follows_the_doubtful_links(crossing):
    certain = crossing.assign(probability=1.0, runner_up_probability=0.0)
    movies = {
        "doubtful": crossing,
        "certain": certain,
        "unknown": crossing[["id", "frame", "x", "y", "parent"]],
    }
    found = jt.experiment(movies, pattern="{condition}", lineage_samples=10)
    doubtful, *others = get_values(found, "speed", "tracking_rms")
    np.testing.assert_array_equal(others, [0, np.nan])
    assert get_values(found, "speed", "tracking_high")[0] == pytest.approx(1 + SWAP_EFFECT, rel=0.3)
    assert 0 < doubtful == found.comparisons.query("quantity == 'speed'")["tracking_rms"].iloc[0]


def test_cycle_times_of_a_real_experiment(data):
    """The means of complete cycles are those that the data's description gives."""
    found = jt.experiment(data / "experiment", pattern="{condition}/{replicate}/{movie}")
    means = found.cycles.groupby(["condition", "replicate"])["cycle_time"].mean()
    np.testing.assert_allclose(means, [32.4, 31.6, 28.0, 20.5, 22.9, 30.2, 26.3, 26.2], atol=0.05)
    np.testing.assert_allclose(get_values(found, "cycle_time"), means, rtol=0.06)


def test_results_are_sampled_by_their_own_method(crossing):
    class SwappingResult(jt.Result):
        def __init__(self, table):
            object.__setattr__(self, "table", jt.lineage.number_tracks(table))

        def sample_lineages(self, count, seed=0):
            return [self.table.replace({"parent": {9: 10, 10: 9}})] * count

    certain = crossing.assign(probability=1.0, runner_up_probability=0.0)
    found = jt.experiment(
        {"stored": certain, "result": SwappingResult(certain)}, pattern="{condition}", lineage_samples=2
    )
    assert get_values(found, "speed", "tracking_rms") == pytest.approx([0, SWAP_EFFECT], abs=1e-6)
