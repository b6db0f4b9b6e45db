"""The handle in `attrs["masks"]`, the intensity features, and the frames that masks are written to."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from pandas.testing import assert_frame_equal

import jaxtrack as jt


def test_intensity_features_by_brute_force(labels):
    levels = 100 + 50 * np.arange(5)[:, None, None]
    images = np.random.default_rng(0).normal(levels + 20 * labels, 1 + labels)
    for row in jt.read(labels, images=images).itertuples():
        frame, mask = images[row.frame], labels[row.frame]
        pixels = frame[mask == row.label]
        assert row.corrected_intensity == pytest.approx(pixels.mean() - np.median(frame[mask == 0]))
        assert row.std_intensity == pytest.approx(pixels.std())


def test_sampled_background_follows_a_gradient():
    labels = np.zeros((1, 1024, 1024), np.uint8)
    labels[0, :8, :8] = 1
    images = np.broadcast_to(np.arange(1024), labels.shape)
    assert jt.read(labels, images=images)["corrected_intensity"][0] == pytest.approx(3.5 - 511.5, abs=5)


def test_handle_reproduces_the_table(labels):
    labels[:, :2, :2] = 9
    table = jt.read(labels > 0, images=[labels, labels * 2], voxel_size=0.5, interval="5 min", min_size=2)
    with pickle.loads(pickle.dumps(table)).query("frame > 0").attrs["masks"].open() as movie:
        rows = movie.measure_labels(movie.read_labels(3), 3, previous=movie.read_labels(2))
        assert list(movie.read_intensities(3)) == ["_1", "_2"]
    expected = table.query("frame == 3").reset_index(drop=True)
    assert_frame_equal(rows.filter(regex="^(?!overlap_label)"), expected.filter(regex="^(?!id|overlap_id)"))
    assert rows["overlap_label_1"].tolist() == table["label"][expected["overlap_id_1"]].tolist()


def test_handle_survives_pandas_and_parquet(labels):
    tifffile.imwrite("masks.tif", labels)
    table = jt.read("masks.tif", columns={"track": "label"})
    assert pd.concat([table[:9], table[9:]]).copy().attrs["masks"] is table.attrs["masks"]
    table.to_parquet("table.parquet")
    jt.write(pd.read_parquet("table.parquet"), "out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), labels)


def flip_frame(movie_name, frame, labels):
    return labels[::-1]


def test_writers_use_the_edited_frames(labels):
    table = jt.read(labels, columns={"track": "label"})
    table.attrs["masks"] = table.attrs["masks"].with_edit(flip_frame)
    jt.write(table, "out.tif")
    jt.write(table, "RES")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), labels[:, ::-1])
    np.testing.assert_array_equal(tifffile.imread("RES/mask002.tif"), labels[2, ::-1])


@pytest.mark.parametrize("first_frame", [0, 1])
@pytest.mark.parametrize("first_file", [None, 0, 1, 10])
@pytest.mark.parametrize("frames", [[0, 1, 2, 3, 4], [1, 2], [0, 1, 2]])
def test_table_frames_land_on_their_images(labels, first_frame, first_file, frames):
    table = jt.read(labels, voxel_size=0.3).query("frame in @frames")
    table = pd.DataFrame(table[["x", "y", "label"]].to_dict("list")).assign(
        frame=table["frame"].to_numpy() + first_frame, track=table["label"].to_numpy()
    )
    masks = labels if first_file is None else Path("masks")
    if first_file is not None:
        masks.mkdir()
        for number, frame in enumerate(labels, start=first_file):
            tifffile.imwrite(masks / f"mask{number:03}.tif", frame)
    jt.write(table, "out.tif", masks=masks)
    np.testing.assert_array_equal(
        tifffile.imread("out.tif"), labels * np.isin(range(5), frames)[:, None, None]
    )


def test_irregular_file_numbers_are_consecutive_images(labels):
    Path("masks").mkdir()
    for number, frame in zip((1, 10, 20, 30, 40), labels, strict=True):
        tifffile.imwrite(f"masks/mask{number}.tif", frame)
    table = jt.read("masks", columns={"track": "label"})
    jt.write(table, "out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), labels)
    assert np.unique(jt.io.to_napari(table.query("frame > 1"))[0][:, 1]).tolist() == [1, 2, 3, 4]


def test_masks_hold_real_cells_only(labels):
    table = jt.read(labels, columns={"track": "label"})
    table["status"] = table["label"].map({2: "fragment", 3: "false"}).fillna("cell")
    table["part_of"] = (table["id"] - 1).where(table["label"] == 2, -1)
    jt.write(table, "out.tif")
    jt.write(table, "RES")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), np.array([0, 1, 1, 0, 4, 5, 6])[labels])
    assert jt.read("RES")["track"].unique().tolist() == [1, 4, 5, 6]
