"""Splitting a movie into chunks of frames, and joining their lineages."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.batch.checkpoints import Checkpoints
from jaxtrack.batch.chunks import track_chunks
from jaxtrack.lineage.numbering import number_tracks
from jaxtrack.repair.tables import Repair
from jaxtrack.tracking import chunks
from jaxtrack.tracking.chunks import Chunk
from jaxtrack.tracking.joining import Lineages, join_results


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "MIN_CHUNK_ROWS", 50)


@pytest.fixture(scope="module")
def truth():
    movie = jt.simulate.mistakes(jt.simulate.nuclei(frames=40, cells=40), missed=0.1)
    return number_tracks(movie[["id", "frame", "x", "y", "parent"]].sample(frac=1, random_state=0))


def look_up_parents(cells):
    """A tracker that is right wherever the parent is within the chunk."""
    parent = cells["input_parent"].where(cells["input_parent"].isin(cells["id"]), -1)
    return SimpleNamespace(table=cells.assign(parent=parent, track=0, lineage=0, probability=1.0))


@pytest.mark.parametrize("worker_count", [2, 3, 50])
def test_joined_chunks_equal_the_whole_lineage(truth, worker_count):
    parts = chunks.split_table(truth, worker_count, overlap=5)
    assert len(parts) == worker_count or 3 < len(parts) <= 8
    table = track_chunks(truth, parts, None, look_up_parents, Checkpoints()).table
    pd.testing.assert_frame_equal(table[truth.columns], truth)


def test_chunks_of_a_growing_movie_have_similar_sizes():
    frame = np.repeat(np.arange(200), np.exp(np.linspace(1, 5, 200)).astype(int))
    sizes = [len(each.rows) for each in chunks.split_table(pd.DataFrame({"frame": frame}), 4, overlap=5)]
    assert len(sizes) == 4 and max(sizes) < 1.2 * min(sizes)


def test_disagreement_across_a_cut_makes_no_false_division():
    cells = pd.DataFrame({"id": [0, 1, 2], "frame": [0, 1, 2]})
    parts = [
        Chunk(np.arange(3), np.array(is_core)) for is_core in ([True, True, False], [False, False, True])
    ]
    table, _ = join_results(
        cells,
        parts,
        [Lineages(cells[["id"]].assign(parent=each, probability=0.6)) for each in ([-1, 0, 1], [-1, -1, 0])],
    )
    assert table["parent"].tolist() == [-1, 0, -1] and table["probability"].tolist() == [0.6, 0.6, 0]


def test_rerun_resumes_only_with_the_same_fingerprint(truth, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    parts, calls = chunks.split_table(truth, 3, overlap=5), []

    def fail_third_call(cells):
        calls.append(len(cells))
        if len(calls) == 3:
            raise MemoryError
        return look_up_parents(cells)

    def track(fingerprint):
        return track_chunks(
            truth, parts, None, fail_third_call, Checkpoints.open(tmp_path / "out.csv", fingerprint)
        )

    with pytest.raises(MemoryError):
        track("first")
    assert track("first").table["parent"].equals(truth["parent"]) and len(calls) == 4
    track("second")
    assert len(calls) == 7 and not list(tmp_path.rglob("first"))


def test_merge_longer_than_the_overlap_keeps_both_tracks():
    """Cells a and b share the mask of a in frames 2 to 37; the chunks number the hidden cell differently."""
    frame, is_b = np.divmod(np.arange(80), 2)
    is_hidden = (is_b == 1) & (frame >= 2) & (frame < 38)
    cells = pd.DataFrame({"frame": frame, "x": 10.0 * is_b, "y": 0.0, "source_id": np.arange(80) - is_hidden})
    inputs = cells[~is_hidden].rename(columns={"source_id": "id"})

    def repair_chunk(rows):
        real = cells[cells["frame"].isin(rows["frame"])]
        ids = real["source_id"] + is_hidden[real.index] * 1000 * (1 + rows["frame"].min())
        links = {"probability": 1.0, "runner_up": -1, "runner_up_probability": 0.0, "interpolated": False}
        real = number_tracks(real.assign(id=ids, parent=ids.shift(2, fill_value=-1), **links))
        repair = Repair(rows, real, np.full(len(rows), -1), np.ones(len(rows)), rows[:0])
        return SimpleNamespace(table=repair.project_lineage(real), repaired=real)

    parts = [Chunk(np.arange(27), np.arange(27) < 22), Chunk(np.arange(17, 44), np.arange(17, 44) >= 22)]
    table, repaired = track_chunks(inputs, parts, None, repair_chunk, Checkpoints())
    pd.testing.assert_frame_equal(table, repair_chunk(inputs).table)
    assert table.set_index("id")["parent"][77] == 3 and repaired["track"].tolist() == [1, 2] * 40
