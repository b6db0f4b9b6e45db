import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from jaxtrack import InputError, score
from jaxtrack.cli import app
from jaxtrack.lineage import number_tracks, subsample


def random_lineage(rng, frames=7, cells=6):
    """Each detection takes any detection of the frame before as its parent, or none."""
    frame = np.repeat(np.arange(frames), cells)
    parent = np.where(frame > 0, (frame - 1) * cells + rng.integers(cells, size=frame.size), -1)
    parent[rng.random(frame.size) < 0.15] = -1
    ids = 10 + 3 * np.arange(frame.size)
    return pd.DataFrame({"id": ids, "frame": frame + 4, "parent": np.where(parent < 0, -1, ids[parent])})


def families(table):
    children = table[table.parent >= 0].groupby("parent").id.apply(frozenset)
    return {(mother, daughters) for mother, daughters in children.items() if len(daughters) > 1}


@pytest.mark.parametrize("seed", range(10))
def test_score_agrees_with_counting_by_sets(seed):
    rng = np.random.default_rng(seed)
    truth = random_lineage(rng)
    result = truth.assign(parent=truth.parent.where(rng.random(len(truth)) < 0.8, random_lineage(rng).parent))
    found = score(result.sample(frac=1, random_state=seed), truth)

    wrong = set(truth.id[truth.parent != result.parent])
    daughters = set().union(*(daughters for _, daughters in families(truth)))
    assert (found.wrong, found.n) == (len(wrong), 36)
    assert (found.sister_wrong, found.same_cell_wrong) == (len(wrong & daughters), len(wrong - daughters))
    ours, theirs = families(result), families(truth)
    assert found.division_f1 == pytest.approx(2 * len(ours & theirs) / (len(ours) + len(theirs)))
    track = number_tracks(result).set_index("id").track
    within = truth[(truth.parent >= 0) & ~truth.id.isin(daughters)]
    breaks = sum(track[row.id] != track[row.parent] for row in within.itertuples())
    assert found.pieces == pytest.approx(1 + breaks / number_tracks(truth).track.nunique())


def test_the_first_frame_of_each_movie_is_not_scored():
    truth = pd.DataFrame(
        {"id": [0, 1, 2, 3], "movie": list("aabb"), "frame": [0, 1, 5, 6], "parent": [-1, 0, -1, 2]}
    )
    found = score(truth.assign(parent=[-1, 0, -1, -1]), truth)
    assert (found.wrong, found.n, found.division_f1) == (1, 2, 1)
    assert "50.00%" in str(found)


def test_rows_that_the_result_lacks_are_unlinked():
    truth = pd.DataFrame({"id": [0, 1, 2], "frame": [0, 1, 2], "parent": [-1, 0, 1]})
    found = score(truth[:2], truth)
    assert (found.wrong, found.absent, found.pieces) == (1, 1, 2)


def test_ids_that_name_other_detections_are_refused():
    truth = random_lineage(np.random.default_rng(0))
    with pytest.raises(InputError, match="no id in common"):
        score(truth.assign(id=truth.id + 1), truth)
    with pytest.raises(InputError, match="but in frame"):
        score(truth.assign(id=truth.id.to_numpy()[::-1]), truth)


def test_other_ids_for_the_same_cells_are_refused_and_matched_by_position():
    rng = np.random.default_rng(0)
    truth = random_lineage(rng, cells=30).assign(x=rng.random(210), y=rng.random(210))
    renamed = dict(zip(truth.id, truth.groupby("frame").id.transform(rng.permutation), strict=True)) | {
        -1: -1
    }
    result = truth.assign(id=truth.id.map(renamed), parent=truth.parent.map(renamed), x=truth.x + 1e-4)
    with pytest.raises(InputError, match="unrelated places"):
        score(result, truth)
    assert score(truth.assign(x=5 * truth.y, y=-truth.x), truth).wrong == 0
    found = score(result[:-1], truth, by_position=True)
    assert (found.wrong, found.absent) == (int(truth.parent.iloc[-1] >= 0), 1)
    with pytest.raises(InputError, match="units"):
        score(result.assign(x=100 * result.x + 9), truth, by_position=True)


def test_the_command_prints_the_score(tmp_path):
    truth = pd.DataFrame({"id": [0, 1, 2], "frame": [0, 1, 1], "x": [0, 1, 2], "y": 0, "parent": [-1, 0, 0]})
    truth.to_csv(tmp_path / "truth.csv", index=False)
    truth.assign(parent=[-1, 0, -1]).to_csv(tmp_path / "result.csv", index=False)
    run = CliRunner().invoke(
        app, ["score", str(tmp_path / "result.csv"), str(tmp_path / "truth.csv"), "--json"]
    )
    assert json.loads(run.stdout).items() >= {"wrong": 1, "sister_error": 0.5, "division_f1": 0}.items()


@pytest.mark.parametrize("step", [1, 2, 3])
def test_subsample_agrees_with_walking_up_the_tree(step):
    table = random_lineage(np.random.default_rng(step))
    parent = dict(zip(table.id, table.parent, strict=True)) | {-1: -1}
    kept = table[(table.frame - 4) % step == 0]
    expected = kept.id
    for _ in range(step):
        expected = expected.map(parent)
    fewer = subsample(table, step)
    assert fewer.parent.tolist() == expected.tolist()
    assert fewer.frame.tolist() == ((kept.frame - 4) // step).tolist()


@pytest.fixture
def moving_cells(drifting):
    cells = drifting(cells=20, frames=8, step=1.0)
    return cells.assign(parent=np.maximum(cells.id - 20, -1))


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("numbering", ["frame + 1", "frame - 1", "frame + 100", "5 * frame + 1", "frame"])
def test_score_by_position_aligns_frames(moving_cells, numbering, noise):
    jitter = np.random.default_rng(0).normal(0, noise, len(moving_cells))
    result = moving_cells.assign(frame=moving_cells.eval(numbering), x=moving_cells.x + jitter)
    for truth in (moving_cells, moving_cells[moving_cells.cell < 5]):
        found = score(result, truth, by_position=True)
        assert (found.wrong, found.absent, found.realigned) == (0, 0, numbering != "frame")


def test_score_by_position_counts_divisions_into_false_detections(moving_cells):
    extra = pd.DataFrame(
        {"id": [900, 901, 902, 903], "frame": [3, 3, 4, 4], "x": -50.0, "y": [0.0, 9, 8, 10]}
    ).assign(parent=[45, -1, 901, 901])
    found = score(pd.concat([moving_cells, extra]), moving_cells, by_position=True)
    assert (found.divisions_found, found.division_f1, found.wrong) == (2, 0, 0)


def test_divisions_outside_a_partial_reference_are_not_false(moving_cells):
    result = moving_cells.assign(parent=moving_cells.parent.mask(moving_cells.id == 159, 138))
    for truth in (result[result.cell < 10], result[result.frame < 7]):
        assert score(result, truth, by_position=True).divisions_found == 0


@pytest.mark.parametrize("by_position", [False, True])
def test_blank_parents_of_the_reference_are_not_scored(moving_cells, by_position):
    truth = moving_cells.assign(parent=moving_cells.parent.astype("Int64").mask(moving_cells.cell < 4))
    found = score(moving_cells, truth, by_position=by_position)
    assert (found.wrong, found.n, found.unannotated) == (0, 16 * 7, 4 * 7)
