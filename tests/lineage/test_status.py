import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.lineage import status


def test_false_and_fragment_rows_are_not_cells():
    table = pd.DataFrame(
        {
            "id": [0, 1, 2, 3, 4, 0],
            "movie": list("aaaaab"),
            "status": ["cell", "fragment", "FALSE", "merged", None, "cell"],
            "part_of": [-1, 0, -1, -1, -1, -1],
        }
    )
    assert list(status.select_real_cells(table).index) == [0, 3, 4, 5]
    assert list(status.is_single_cell(table)) == [False, False, False, False, True, True]


@pytest.mark.parametrize("columns", [{}, {"status": ["alive", "false"]}, {"status": [False, False]}])
def test_rows_are_cells_without_a_tracker_status(columns):
    table = pd.DataFrame({"id": [0, 1], **columns})
    assert status.select_real_cells(table) is table and status.is_single_cell(table).all()


@pytest.fixture
def repaired():
    """Track 1 divides into 2 and 3. 2 is born in a merged mask and divides; 3 leaves the field."""
    rows = [
        (0, 0, -1, 8, "cell", False), (1, 1, 0, 10, "cell", False),
        (2, 2, 1, 11, "merged", False), (3, 3, 2, 9, "cell", False),
        (4, 2, 1, 5, "cell", False), (5, 3, 4, 2, "cell", True),
        (6, 4, 3, 4, "cell", False), (7, 4, 3, 3, "cell", False), (8, 5, 6, 5, "cell", False),
        (9, 4, -1, 1, "fragment", False), (10, 2, -1, 1, "false", False),
    ]  # fmt: skip
    table = pd.DataFrame(rows, columns=["id", "frame", "parent", "area", "status", "touches_border"])
    return table.assign(part_of=np.where(table["id"] == 9, 7, -1), x=table["id"], y=0, gfp=table["area"])


def test_cycles_describe_real_whole_cells(repaired):
    found = jt.lineage.cycles(repaired, ["gfp"])
    assert list(found["fate"]) == ["divides", "divides", "leaves field", "movie ends", "lost"]
    assert list(found["touches_border"]) == [False, False, True, False, False]
    assert list(found["observed_time"]) == [2, 2, 1, 1, 0]
    np.testing.assert_array_equal(found["birth_size"], [np.nan, np.nan, 5, 4, np.nan])
    np.testing.assert_array_equal(found["mean_gfp"], [9, 9, 3.5, 4.5, np.nan])
    aligned = jt.lineage.align_signal(repaired, "gfp", "division")
    np.testing.assert_array_equal(aligned[["time", "gfp"]].T, [[-2, -1, -2, -1], [8, 10, np.nan, 9]])


def test_measures_skip_false_and_fragment_rows(repaired):
    assert jt.measure(repaired)["points"].sum() == len(jt.lineage.with_ages(repaired)) == 9


def test_concatenated_results_with_repeated_ids(repaired):
    both = pd.concat([repaired.assign(replicate=name, movie="pos1") for name in "ab"])
    for describe in (jt.measure, jt.lineage.cycles):
        first, second = (
            rows.drop(columns=["replicate", "track", "lineage", "mother"], errors="ignore").reset_index(
                drop=True
            )
            for _, rows in describe(both).groupby("replicate")
        )
        pd.testing.assert_frame_equal(first, second)
        assert len(first) == 5
