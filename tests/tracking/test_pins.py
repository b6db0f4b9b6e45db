import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt

METHODS = ["joint", "pairwise", "sequential"]


def pins(*rows):
    return pd.DataFrame(rows, columns=["id", "parent", "pin"])


def parents(cells, *rows, **options):
    return jt.track(cells, pins=pins(*rows), **options).table.set_index("id")["parent"]


@pytest.mark.parametrize("method", METHODS)
class TestEachKind:
    def test_a_forced_link_is_sure_and_the_rest_is_solved_around_it(self, five, method):
        table = jt.track(five, pins=pins((10, 4, "link")), method=method).table.set_index("id")
        assert table.loc[10, "parent"] == 4 and table.loc[10, "probability"] > 0.999
        assert list(table.loc[[11, 12, 13, 22, 25], "parent"]) == [1, 2, 3, 12, 12]

    def test_forced_sisters(self, five, method):
        found = parents(five, (20, 14, "link"), (23, 14, "link"), method=method)
        assert set(found.index[found == 14]) == {20, 23}

    def test_a_forced_link_may_exceed_max_gap(self, five, method):
        assert parents(five.query("id != 11"), (21, 1, "link"), max_gap=0, method=method)[21] == 1

    def test_no_parent_forced_and_forbidden(self, five, method):
        assert parents(five, (11, -1, "link"), method=method)[11] == -1
        five.loc[five["id"] == 25, ["x", "y"]] = 70, 60
        assert parents(five, (25, -1, "no link"), method=method)[25] >= 0

    def test_a_forbidden_link(self, five, method):
        found = parents(five, (11, 1, "no link"), method=method)
        assert found[11] != 1 and found[21] == 11

    def test_a_forced_division(self, five, method):
        assert (parents(five, (13, None, "division"), method=method) == 13).sum() == 2

    def test_a_forbidden_division(self, five, method):
        assert (parents(five, (12, None, "no division"), method=method) == 12).sum() == 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(3))
def test_pins_that_one_lineage_meets_are_all_met(drifting, method, seed):
    rng, movie = np.random.default_rng(seed), drifting(16, 3, step=2.0, seed=seed)
    first, second = rng.permutation(16), 16 + rng.permutation(16)
    rows = [(second[n], first[n], "link") for n in range(3)]
    rows += [(cell, None, "division") for cell in first[2:6]]
    rows += [(cell, None, "no division") for cell in first[6:8]]
    rows += [(cell, -1, "no link") for cell in second[3:]]
    found = parents(movie, *rows, method=method)
    children = found.value_counts().reindex(first, fill_value=0).to_numpy()
    assert list(found[second[:3]]) == list(first[:3]) and (found[second] >= 0).all()
    assert (children[2:6] == 2).all() and (children[6:8] < 2).all()


def test_pins_as_people_type_them(five):
    typed = pd.DataFrame(
        {" ID": ["11", None, "12"], "Parent": ["1", None, ""], "PIN": ["No_Link ", None, "no-division"]}
    )
    clean = parents(five, (11, 1, "no link"), (12, None, "no division"))
    assert jt.track(five, pins=typed).table.set_index("id")["parent"].equals(clean)


def test_a_lineage_serves_as_pins_and_no_rows_as_none(five):
    table = jt.track(five, pins=pins((10, 4, "link"))).table
    assert jt.track(five, pins=table).table["parent"].equals(table["parent"])
    assert parents(five)[10] == 0


def test_large_ids_stay_exact(five):
    big = 2**60
    found = parents(
        five.assign(id=five["id"] + big), (big + 10, big + 4, "link"), (big + 11, big + 1, "link")
    )
    assert found[big + 10] == big + 4


def test_pins_reach_their_own_movie_only(five):
    both = pd.concat([five.assign(movie=1), five.assign(movie=2, id=five["id"] + 100)])
    found = parents(both, (110, 104, "link"))
    assert (found[10], found[110]) == (0, 104)
    with pytest.raises(jt.InputError, match="same movie"):
        parents(both, (110, 4, "link"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(10, 0, "link"), (10, 1, "link")], r"one parent.*pin 1 \(link 0 -> 10\), pin 2 \(link 1 -> 10\)"),
        ([(10, 0, "link"), (11, 0, "link"), (12, 0, "link")], "two daughters.*pin 3"),
        ([(11, 1, "link"), (10, 0, "link"), (10, 0, "no link")], "forced and forbidden: pin 2.*pin 3"),
        ([(1, None, "division"), (1, None, "no division")], "division is both.*pin 1.*pin 2"),
        ([(10, 0, "link"), (11, 0, "link"), (0, None, "no division")], "must not divide.*pin 3"),
        ([(0, 10, "link")], "earlier frame: pin 1"),
        ([(10, 11, "link")], "earlier frame: pin 1"),
        ([(20, None, "division")], "last frame"),
        ([(0, -1, "no link")], "first frame"),
        ([(99, 0, "link")], "pin 1 has the id 99"),
        ([(10, None, "link")], "-1 for no parent"),
        ([(10, 0, "lnk")], "did you mean 'link'"),
        ([(12, None, "division"), *((n, -1, "link") for n in range(21, 26))], "division of 12"),
        (
            [(20, -1, "no link"), *((20, n, "no link") for n in [*range(5), *range(10, 15)])],
            "no parent for 20",
        ),
    ],
)
def test_contradictions_are_named(five, rows, message):
    with pytest.raises(jt.InputError, match=message):
        parents(five, *rows)


def test_a_pinned_division_contradicts_divisions_off(five):
    with pytest.raises(jt.InputError, match="switched off"):
        parents(five, (12, None, "division"), divisions=False)
