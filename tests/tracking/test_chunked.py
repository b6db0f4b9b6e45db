"""A movie that `track` cuts into chunks of frames offers what a whole one does."""

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.tracking import chunks, tables


def track_in_chunks(cells, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "MAX_WHOLE_ROWS", 500)
        patch.setattr(chunks, "MAX_CHUNK_ROWS", 600)
        patch.setattr(chunks, "MIN_CHUNK_ROWS", 50)
        patch.setattr(chunks, "MIN_CHUNK_OVERLAPS", 2)
        result = jt.track(cells, **options)
    assert len(result.chunks) > 1
    return result


@pytest.fixture(scope="module")
def cells(drifting):
    movie = drifting(25, 60, step=0.15).assign(status="user's")
    return movie.drop(movie.query("cell == 7 and frame % 4 == 1").index).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def chunked_and_whole(cells):
    return track_in_chunks(cells), jt.track(cells)


def test_table_equals_that_of_the_whole_movie(chunked_and_whole):
    chunked, whole = chunked_and_whole
    pd.testing.assert_frame_equal(
        *(each.table.drop(columns="runner_up") for each in chunked_and_whole), atol=0.05
    )
    assert chunked.counts() == whole.counts() and chunked.summary() == whole.summary()
    assert chunked.energy.names == whole.energy.names and chunked.settings == whole.settings


def test_derived_tables_cover_each_frame_once(chunked_and_whole):
    chunked, whole = chunked_and_whole
    assert list(chunked.maps) == list(whole.maps) and chunked.energies.index.equals(whole.energies.index)
    pd.testing.assert_frame_equal(chunked.smoothed, whole.smoothed, atol=0.2)
    for name in ("missed", "repaired"):
        found, expected = (
            getattr(each, name).sort_values(["track", "frame"], ignore_index=True)
            for each in chunked_and_whole
        )
        assert list(found) == list(expected)
        np.testing.assert_allclose(
            found[["track", "frame", "x"]], expected[["track", "frame", "x"]], atol=0.2
        )
    assert len(chunked.candidates.query("probability > 0.5")) == (whole.table["parent"] >= 0).sum()
    assert chunked.explain_link(1400)["parent"].iloc[0] == 1375
    assert (chunked.sample_lineages(2)[1]["parent"] == whole.table["parent"]).mean() > 0.99


def test_pins_hold_in_every_chunk(chunked_and_whole):
    ids = np.arange(100, 1500, 100)
    pinned = chunked_and_whole[0].apply_pins(pd.DataFrame({"id": ids, "parent": -1}))
    assert (pinned.table.set_index("id")["parent"][ids] == -1).all()
    with pytest.raises(jt.InputError, match="spans more frames"):
        chunked_and_whole[0].apply_pins(pd.DataFrame({"id": [1490], "parent": [3]}))


def test_errors_are_repaired_in_every_chunk():
    truth = jt.simulate.nuclei(frames=60, cells=25, cycle=330.0, seed=3)
    cells = jt.simulate.mistakes(truth, false=0.04, seed=1)[["id", "frame", "x", "y", "area"]]
    chunked, whole = track_in_chunks(cells), jt.track(cells)
    assert (chunked.table["status"] == whole.table["status"]).mean() > 0.98
    assert (chunked.table["status"][~cells["id"].isin(truth["id"])] != "cell").mean() > 0.85
    assert chunked.counts()["cells"] == pytest.approx(whole.counts()["cells"], rel=0.02)
