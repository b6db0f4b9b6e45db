"""Concatenated results, whose ids repeat, behave as each does alone."""

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.lineage.numbering import parent_rows

FIRST = pd.DataFrame({"id": [0, 1, 2, 3], "frame": [0, 1, 2, 2], "parent": [-1, 0, 1, 1]})
SECOND = pd.DataFrame({"id": [1, 0, 2, 5], "frame": [0, 1, 2, 2], "parent": [-1, 1, 0, 3]})


@pytest.mark.parametrize("key", ["condition", "replicate", "movie"])
def test_ids_are_resolved_within_each_movie(key):
    table = pd.concat([FIRST.assign(**{key: "a"}), SECOND.assign(**{key: "b"})])
    assert parent_rows(table).tolist() == [-1, 0, 1, 1, -1, 4, 5, -1]
    assert jt.lineage.number_tracks(table)["track"].tolist() == [1, 1, 2, 3, 4, 4, 4, 5]
    assert jt.lineage.subsample(table, 2)["parent"].tolist() == [-1, 0, 0, -1, 1, -1]
    assert jt.score(table[::-1], table).wrong == 0
    np.testing.assert_array_equal(parent_rows(jt.lineage.consensus([table, table[::-1]])), parent_rows(table))


def test_repeated_ids_without_a_movie_column_are_refused():
    with pytest.raises(jt.InputError, match="column 'movie'"):
        parent_rows(pd.concat([FIRST, SECOND]))
