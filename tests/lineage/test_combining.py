import itertools

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt

CELLS = pd.DataFrame({"id": 10 + np.arange(8), "frame": [0] * 3 + [1] * 5, "x": np.arange(8.0), "y": 0.0})


def lineage(*parents):
    return CELLS.assign(parent=[-1] * 3 + list(parents))


def test_disagreements_list_what_each_result_says_whatever_the_order_of_its_rows():
    found = jt.disagreements({"a": lineage(10, 10, 11, 12, -1), "b": lineage(10, 11, 11, 12, 12).iloc[::-1]})
    assert found[["id", "parent_a", "parent_b"]].to_numpy().tolist() == [[14, 10, 11], [17, -1, 12]]


def test_three_majorities_do_not_give_a_mother_three_daughters():
    results = [lineage(10, 10, -1, 11, 12), lineage(10, -1, 10, 11, 12), lineage(-1, 10, 10, 11, 12)]
    table = jt.consensus(results)
    assert table["parent"].tolist()[3:] == [10, 10, -1, 11, 12]
    np.testing.assert_allclose(table["support"][3:], [2 / 3, 2 / 3, 1 / 3, 1, 1], atol=1e-4)
    assert table["track"].nunique() == 6


def test_no_division_is_made_of_two_results_moves():
    table = jt.consensus(
        [lineage(10, 11, -1, -1, -1), lineage(12, 10, -1, -1, -1), lineage(10, 12, -1, -1, -1)]
    )
    assert table["parent"][table["parent"] >= 0].is_unique


@pytest.mark.parametrize("seed", range(25))
def test_the_consensus_has_the_most_votes_of_any_valid_lineage(seed):
    rng = np.random.default_rng(seed)
    said = np.array([rng.permutation([10, 10, 11, 11, 12, 12, -1, -1])[:5] for _ in range(3)])
    weights = rng.uniform(0.5, 2, 3)
    room = {mother: (said == mother).sum(axis=1).max() for mother in (10, 11, 12)}
    valid = [
        choice
        for choice in itertools.product(
            *map(set, np.vstack([said, np.where(np.ptp(said, axis=0), -1, said[0])]).T)
        )
        if all(choice.count(mother) <= most for mother, most in room.items())
    ]
    found = tuple(jt.consensus([lineage(*each) for each in said], weights)["parent"][3:])
    assert found in valid
    assert (weights @ (said == found)).sum() == pytest.approx(
        max((weights @ (said == c)).sum() for c in valid)
    )


def test_results_that_agree_are_kept():
    same = lineage(10, 10, 11, 12, -1)
    assert jt.disagreements([same, same]).empty
    assert jt.consensus([same, same])["parent"].equals(same["parent"])


@pytest.mark.parametrize(
    ("other", "message"),
    [(lambda t: t.iloc[1:], "same ids"), (lambda t: t.assign(frame=t["frame"] + 1), "another 'frame'")],
)
def test_results_of_other_cells_are_refused(other, message):
    table = lineage(10, 10, 11, 12, -1)
    with pytest.raises(jt.InputError, match=message):
        jt.consensus([table, other(table)])
