"""Repairs of a small movie whose every error is known."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jaxtrack as jt
from jaxtrack.lineage.numbering import child_counts, parent_rows
from jaxtrack.repair.rounds import PlainTracking, find_repair, split_again
from jaxtrack.tracking.pin_tables import resolve_pins
from jaxtrack.tracking.tables import NO_PINS

FRAME_COUNT, CELL_COUNT, RADIUS = 24, 16, 7
MERGE_FRAMES, FRAGMENT_FRAMES, FALSE_FRAME, MISSED_FRAME = range(7, 17), (5, 6), 12, 18
MERGING_CELLS, FRAGMENTED_CELL, MISSED_CELL, FALSE_LABEL, FRAGMENT_LABEL = (5, 6), 9, 10, 30, 31


def create_truth():
    """Cells on a grid that jitter, two of which touch throughout `MERGE_FRAMES`."""
    rng = np.random.default_rng(0)
    frame, cell = np.indices((FRAME_COUNT, CELL_COUNT))
    points = 20 + 30 * np.stack([cell % 4, cell // 4], axis=-1) + rng.normal(0, 0.7, (*cell.shape, 2))
    approach = np.interp(np.arange(FRAME_COUNT), [2, 7, 16, 21], [0, 8.5, 8.5, 0])
    points[:, MERGING_CELLS, 0] += approach[:, None] * [1, -1]
    area = np.pi * RADIUS**2 * rng.lognormal(0, 0.1, CELL_COUNT) * rng.lognormal(0, 0.02, cell.shape)
    columns = {"frame": frame, "cell": cell, "x": points[..., 0], "y": points[..., 1], "area": area}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def add_errors(labels):
    """The label of cell `i` is `i + 1`."""
    labels = labels.copy()
    merged = labels[MERGE_FRAMES.start : MERGE_FRAMES.stop]
    merged[merged == MERGING_CELLS[1] + 1] = MERGING_CELLS[0] + 1
    for frame in FRAGMENT_FRAMES:
        left = labels[frame, ..., :48]
        left[left == FRAGMENTED_CELL + 1] = FRAGMENT_LABEL
    depth = [slice(10, 15)] * (labels.ndim - 3)
    labels[FALSE_FRAME, *depth, 92:97, 92:97] = FALSE_LABEL
    labels[MISSED_FRAME][labels[MISSED_FRAME] == MISSED_CELL + 1] = 0
    return labels


@pytest.fixture(scope="module")
def truth():
    return create_truth()


@pytest.fixture(scope="module")
def images(truth):
    return jt.simulate.render(truth)


@pytest.fixture(scope="module")
def masks(images):
    return add_errors(images.labels)


@pytest.fixture(scope="module")
def cells(masks, images):
    return jt.read(masks, images=images.intensity)


@pytest.fixture(scope="module")
def result(cells):
    return jt.track(cells)


def get_expected_status(table):
    is_merged = (table["label"] == MERGING_CELLS[0] + 1) & table["frame"].isin(MERGE_FRAMES)
    conditions = [is_merged, table["label"] == FRAGMENT_LABEL, table["label"] == FALSE_LABEL]
    return np.select(conditions, ["merged", "fragment", "false"], "cell").tolist()


def assert_tracks_match(repaired, truth, tolerance):
    """Each track follows one true cell through all frames."""
    assert len(repaired) == len(truth) and repaired["track"].nunique() == CELL_COUNT
    true_paths = truth[["x", "y"]].to_numpy().reshape(FRAME_COUNT, CELL_COUNT, 2).swapaxes(0, 1)
    for _, track in repaired.sort_values("frame").groupby("track"):
        assert np.abs(true_paths - track[["x", "y"]].to_numpy()).max(axis=(1, 2)).min() < tolerance


def test_every_input_row_gets_its_status(cells, result):
    table = result.table
    pd.testing.assert_frame_equal(table[cells.columns], cells)
    assert table["status"].tolist() == get_expected_status(table)
    fragments = table[table["status"] == "fragment"]
    assert (table.set_index("id")["label"][fragments["part_of"]] == FRAGMENTED_CELL + 1).all()
    unlinked = table[table["status"].isin(["false", "fragment"])]
    assert (unlinked["parent"] == -1).all() and not table["parent"].isin(unlinked["id"]).any()
    assert table["status_probability"].between(0.5, 1).all()
    assert "10 merged" in result.summary() and result.counts()["divisions"] == 0


def test_repaired_cells_are_the_true_cells(result, truth):
    repaired = result.repaired
    assert_tracks_match(repaired, truth, tolerance=2)
    assert repaired["area"].between(0.7 * truth["area"].min(), 1.2 * truth["area"].max()).all()
    assert repaired["mean_intensity"][~repaired["interpolated"]].between(90, 115).all()
    interpolated = repaired[repaired["interpolated"]]
    assert interpolated[["frame", "source_id"]].to_numpy().tolist() == [[MISSED_FRAME, -1]]


def test_other_cell_of_a_merged_row_passes_it_as_a_gap(result):
    table, missed = result.table, result.missed[result.missed["merged_into"] >= 0]
    assert missed["frame"].tolist() == list(MERGE_FRAMES)
    assert missed["merged_into"].tolist() == table["id"][table["status"] == "merged"].tolist()
    assert (table.set_index("id")["parent"][missed["after"]] == missed["before"].to_numpy()).all()


@pytest.mark.parametrize("name", ["table", "repaired"])
def test_written_masks_hold_the_repaired_cells(result, images, masks, tmp_path, name):
    table = result.table if name == "table" else pickle.loads(pickle.dumps(result.repaired))
    jt.write(table, tmp_path / "tracks.tif")
    with jt.read(tmp_path / "tracks.tif").attrs["masks"].open() as movie:
        written = np.array([movie.read_labels(frame) for frame in movie.frames])
    true_label = np.zeros(written.max() + 1, int)
    true_label[written[0]] = images.labels[0]
    assert (true_label[written] != images.labels).sum() < 0.005 * (images.labels > 0).sum()
    np.testing.assert_array_equal(masks, add_errors(images.labels))


def test_table_without_masks_is_repaired_from_positions_and_sizes(cells, truth):
    table = cells.copy()
    del table.attrs["masks"]
    result = jt.track(table)
    assert result.table["status"].tolist() == get_expected_status(cells)
    assert_tracks_match(result.repaired, truth, tolerance=4)


@pytest.mark.slow
@pytest.mark.parametrize("z_step", [1, 3])
def test_volumes_are_repaired(truth, z_step):
    volumes = truth.assign(z=12 + truth["cell"] % 3, volume=4 / 3 * RADIUS * truth["area"]).drop(
        columns="area"
    )
    result = jt.track(jt.read(add_errors(jt.simulate.render(volumes).labels)[:, ::z_step]))
    assert result.table["status"].tolist() == get_expected_status(result.table)
    assert_tracks_match(result.repaired, truth, tolerance=2)


def test_correct_masks_are_unchanged(images):
    result = jt.track(jt.read(images.labels))
    assert (result.table["status"] == "cell").all()
    shared = result.table.filter(result.repaired.columns)
    pd.testing.assert_frame_equal(result.repaired[shared.columns], shared)


def test_without_repair_each_mask_is_one_cell(cells):
    result = jt.track(cells, repair=False)
    assert (result.table["status"] == "cell").all() and len(result.repaired) == len(cells)


def test_pins_decide_the_number_of_cells(result):
    table = result.table
    ids = [table["id"][table["status"] == "false"].item(), *table["id"][table["frame"] == 2][:2]]
    pins = pd.DataFrame({"id": ids, "pin": ["cells", "cells", "false"], "count": [1, 2, 0]})
    pinned = result.apply_pins(pins)
    assert pinned.table.set_index("id")["status"][ids].tolist() == ["cell", "merged", "false"]
    assert [(pinned.repaired["source_id"] == each).sum() for each in ids] == [1, 2, 0]


def test_link_pin_selects_the_cell_that_a_merged_row_continues(result):
    table = result.table
    merged_id = table["id"][table["status"] == "merged"].iloc[0]
    hidden_id = result.missed["before"][result.missed["merged_into"] == merged_id].item()
    pinned = result.apply_pins(pd.DataFrame({"id": [merged_id], "parent": [hidden_id], "pin": ["link"]}))
    assert pinned.table.set_index("id").loc[merged_id, ["parent", "status"]].tolist() == [hidden_id, "merged"]
    assert pinned.counts()["tracks"] == CELL_COUNT


def test_second_round_splits_what_the_first_left_merged(cells, truth):
    def track_plainly(table):
        parent = parent_rows(jt.track(table, repair=False).table)
        return PlainTracking([(np.arange(len(table)), False)], parent, 3, True)

    status = np.array(get_expected_status(cells))
    pins = resolve_pins(
        pd.DataFrame({"id": cells["id"][status == "merged"], "pin": "cells", "count": 1}), cells
    )
    first = find_repair(cells, track_plainly(cells), pins)
    # One cell split in two stands for the merges that the first round did find.
    first = replace(first, cells=first.cells.assign(source_id=first.cells["source_id"].replace(1, 0)))
    tracking = track_plainly(first.cells)
    assert (split_again(first, tracking, pins).status[status == "merged"] == "cell").all()
    second = split_again(first, tracking, NO_PINS)
    assert second.status[2:].tolist() == status[2:].tolist() and second.cells["id"].is_unique
    assert len(second.cells) == len(truth) - 1 and (second.probability[status == "merged"] > 0.5).all()
    with second.cells.attrs["masks"].open() as movie:
        assert {len(np.unique(movie.read_labels(frame))) for frame in MERGE_FRAMES} == {CELL_COUNT + 1}


@pytest.mark.slow
def test_buds_get_their_mothers():
    truth = jt.simulate.budding(cells=100, seed=11)
    table = jt.track(truth.drop(columns=["parent", "track", "lineage", "true_bud"])).table
    is_bud = truth["true_bud"] & (truth["frame"] > 0)
    assert (table["parent"] == truth["parent"])[is_bud].mean() >= 0.9
    assert table["probability"][is_bud].mean() == pytest.approx(0.9, abs=0.08)


def test_even_divisions_are_not_buds():
    from jaxtrack.repair.budding import find_buds

    assert find_buds(jt.simulate.nuclei(frames=30, cells=80, cycle=15)).empty


@pytest.mark.slow
def test_real_watershed_of_nuclei_has_its_thirteen_divisions(data):
    repaired = jt.track(jt.read(data / "masks/hacat/masks", images=data / "masks/hacat/images")).repaired
    assert 13 <= (child_counts(parent_rows(repaired)) == 2).sum() <= 14


@pytest.mark.slow
def test_curated_masks_keep_their_status(data):
    table = jt.track(jt.read(data / "masks/bacteria/TRA")).table
    assert (table["status"] != "cell").mean() <= 0.001


def test_curated_positions_with_short_tracks_keep_their_status(data):
    cells = jt.read(data / "tracks/TCells.csv")[["t", "x", "y"]]
    assert (jt.track(cells).table["status"] == "cell").all()


def test_cells_that_enter_the_field_briefly_are_not_dropped_with_false_detections():
    truth = jt.simulate.mistakes(jt.simulate.nuclei(frames=60, cells=25, cycle=330, seed=4), false=0.04)
    is_dropped = jt.track(truth[["id", "frame", "x", "y", "area"]]).table["status"] == "false"
    is_real = truth["true_cell_count"] > 0
    is_linked = (truth["parent"] >= 0) | truth["id"].isin(truth["parent"])
    assert is_dropped[is_linked].mean() < 0.01 and is_dropped[~is_real].mean() > 0.85
