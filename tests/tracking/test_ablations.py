"""Variants of an energy scored on several movies."""

import numpy as np
import pytest

import jaxtrack as jt
from jaxtrack.lineage.scores import Score


@pytest.fixture(scope="module")
def movies(drifting):
    return [
        drifting(cells=count, seed=count).assign(
            parent=lambda table, count=count: (table["id"] - count).clip(-1)
        )
        for count in (12, 20)
    ]


def test_ablation_finds_the_needed_term_with_one_compilation(movies, light, compilations):
    result = jt.ablate(movies, light + jt.energy.Bending(), weights={"Distance": [0, 0.5]})
    errors = result.scores.pivot(index="variant", columns="movie", values="error")
    assert (errors.loc[["baseline", "Distance = 0.5"]] == 0).all(axis=None) and (
        errors.loc["without Distance"] > 0.5
    ).all()
    assert sum("_solve)" in name or name == "_solve" for name in compilations) <= 1
    labels = jt.plot.variant_scores(result).get_yticklabels()
    assert [each.get_text() for each in labels] == ["Distance = 0.5", "without Distance"]


def test_benchmark_scores_are_those_of_track(movies):
    energy = jt.default_energy().weighted(Distance=0.0, Learned=0.0)
    scores = jt.benchmark(energy, {"small": movies[0]}).scores.set_index("variant")["wrong"]
    expected = jt.score(jt.track(movies[0], energy=energy, divisions=False, repair=False), movies[0]).wrong
    assert scores.to_dict() == {"default": 0, "energy": expected} and expected > 0


def test_intervals_pair_the_movies():
    def make_score(wrong):
        return Score(wrong, 1000, 0, 0, 4, 5, 5, 1.0, 0)

    wrong = np.random.default_rng(0).integers(0, 200, 40)
    scores = {
        (variant, str(movie)): make_score(count + extra)
        for variant, extra in (("b", 0), ("a", 10))
        for movie, count in enumerate(wrong)
    }
    summary = jt.lineage.VariantScores.from_scores(scores).summary.set_index(["metric", "variant"])
    row = summary.loc["error", "a"]
    assert row[["difference", "difference_low", "difference_high"]].tolist() == pytest.approx([0.01] * 3)
    assert row["ci_high"] - row["ci_low"] == pytest.approx(2 * 1.96 * wrong.std() / 1000 / 40**0.5, rel=0.1)
    assert summary.loc[("division_f1", "b"), "value"] == 0.8


def test_misspelt_term_is_refused_before_tracking(movies):
    with pytest.raises(jt.InputError, match="did you mean 'Distance'"):
        jt.ablate(movies, weights={"Distanse": [0]})
