"""What a result can say beyond its table: explanations, samples, and corrections by pins."""

import itertools

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.tracking.anisotropy import estimate_z_scale


@pytest.fixture(scope="module")
def crowded():
    truth = jt.simulate.nuclei(frames=10, cells=120, speed=8.0, seed=0)[["id", "frame", "x", "y", "parent"]]
    return truth, jt.track(truth)


def test_explanation_matches_table_and_energies(tracked_colony):
    table = tracked_colony.table
    daughter = table[table["parent"].ge(0) & table.duplicated("parent")].iloc[0]
    explanation = tracked_colony.explain_link(daughter["id"])
    best = explanation.iloc[0]
    assert (best["parent"], best["kind"]) == (daughter["parent"], "divide") and -1 in set(
        explanation["parent"]
    )
    assert table.set_index("id")["parent"][best["sister"]] == daughter["parent"]
    assert best["probability"] == pytest.approx(daughter["probability"], abs=1e-4)
    np.testing.assert_allclose(
        explanation.filter(tracked_colony.energy.names).sum(axis=1), explanation["total"]
    )
    assert best["total"] == explanation["total"].min() and best["Distance"] == 0 and best["Midpoint"] != 0
    assert tracked_colony.explain_link(table["id"].iloc[0])["parent"].tolist() == [-1]
    with pytest.raises(jt.InputError, match="no row has the id -5"):
        tracked_colony.explain_link(-5)


def test_samples_are_valid_and_match_probabilities(crowded):
    result = crowded[1]
    parents = np.stack([table["parent"] for table in result.sample_lineages(200, seed=1)])
    assert max(np.bincount(each[each >= 0]).max() for each in parents) == 2
    frequency = (parents == result.table["parent"].to_numpy()).mean(axis=0)
    is_doubtful = result.table["probability"].to_numpy() < 0.9
    assert (
        is_doubtful.sum() > 30 and np.abs(frequency - result.table["probability"])[is_doubtful].mean() < 0.1
    )


@pytest.mark.parametrize("seed", range(3))
def test_sampled_frequencies_match_exact_marginals(seed):
    points = np.random.default_rng(seed).uniform(0, 10, (6, 2))
    cells = pd.DataFrame(points, columns=["x", "y"]).assign(frame=[0, 0, 0, 1, 1, 1])
    result = jt.track(
        cells, energy=jt.energy.SquaredDistance(0.5, 3.0), map="none", divisions=False, leave_one_out=False
    )
    costs = [result.explain_link(cell).set_index("parent")["total"] for cell in (3, 4, 5)]
    lineages = np.array(
        [each for each in itertools.product(range(-1, 3), repeat=3) if max(map(each.count, range(3))) < 2]
    )
    weights = np.exp(
        [-sum(cost[parent] for cost, parent in zip(costs, each, strict=True)) for each in lineages]
    )
    samples = np.stack([table["parent"][3:] for table in result.sample_lineages(600)])
    for parent in range(-1, 3):
        exact = np.average(lineages == parent, axis=0, weights=weights)
        np.testing.assert_allclose((samples == parent).mean(axis=0), exact, atol=0.06)


def test_apply_pins_agrees_with_tracking_again_and_keeps_the_earlier_result(crowded):
    truth, result = crowded
    before = result.table.copy()
    wrong = truth[result.table["parent"] != truth["parent"]].head(6)[["id", "parent"]]
    corrected = result.apply_pins(wrong.head(3)).apply_pins(wrong.tail(3))
    assert len(corrected.pins) == 6 and (corrected.table.loc[wrong.index, "parent"] == wrong["parent"]).all()
    assert (corrected.table["parent"] == jt.track(truth, pins=wrong).table["parent"]).mean() > 0.95
    assert jt.score(corrected, truth).wrong <= jt.score(result, truth).wrong - 6
    assert result.table.equals(before) and not set(corrected.rank_decisions()["id"]) >= set(wrong["id"])


@pytest.mark.parametrize("factor", [1.0, 0.2, 4.0])
def test_z_scale_is_estimated_only_without_units(factor):
    cells = jt.simulate.nuclei(frames=8, cells=150, dim=3, seed=0)
    cells["z"] /= factor
    assert estimate_z_scale(cells) == 1
    cells.attrs["units"]["z"] = "slice"
    assert estimate_z_scale(cells) == pytest.approx(factor, rel=0.25)


def test_exact_solver_gives_a_valid_lineage_that_costs_no_more(crowded):
    truth, rounded = crowded
    exact = jt.track(truth, solver=jt.solver.ExactSolver())
    assert rounded.optimality_gap is None and exact.optimality_gap > 0
    assert exact.table.query("parent >= 0")["parent"].value_counts().max() == 2
    assert 0.7 < (exact.table["parent"] == rounded.table["parent"]).mean() < 1
    cold = jt.track(truth, annealing=jt.Annealing(start=1.0, end=0.2, cooling=3, steps=4))
    assert cold.table["probability"].mean() > rounded.table["probability"].mean() + 0.05
