"""Directories of frames and of stacks, as segmenters and imagers name them."""

import os
import pickle
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile

import jaxtrack as jt


def write_frames(names, frames, directory="masks"):
    Path(directory).mkdir(exist_ok=True)
    for name, frame in zip(names, frames, strict=False):
        tifffile.imwrite(f"{directory}/{name}.tif", frame)


@pytest.mark.parametrize(
    ("stamps", "minutes"),
    [
        (["00d23h00m", "00d23h30m", "01d00h00m", "01d01h00m"], [1380, 1410, 1440, 1500]),
        (["2024y01m31d_23h30m", "2024y02m01d_00h00m", "2024y02m01d_00h30m"], [0, 30, 60]),
        (["2024-01-31_22-00-00", "2024-01-31_23-00-00", "2024-02-01_00-00-30"], [0, 60, 120.5]),
        (["20240131_1400", "20240131_1430", "20240131_1500"], [0, 30, 60]),
        (["2024-01-31_23h", "2024-02-01_01h", "2024-02-01_03h"], [0, 120, 240]),
        (["24h_30min", "24h_1h", "24h_1h30min"], [1470, 1500, 1530]),
        (["0h", "0.5h", "1h", "10h"], [0, 30, 60, 600]),
    ],
)
def test_time_stamps_in_names(labels, stamps, minutes, assert_same_cells):
    write_frames([f"VID7_C3_1_{stamp}_cp_masks" for stamp in stamps], labels)
    table = jt.read("masks")
    assert_same_cells(table, labels[: len(stamps)])
    assert table["t"].unique().tolist() == minutes and table.attrs["units"]["t"] == "min"


@pytest.mark.parametrize("pattern", ["20240131_{:04}", "20240131_1430_{:02}", "24h_t{}s1", "3d_{}"])
def test_counters_are_no_time_stamps(labels, pattern):
    write_frames(map(pattern.format, (1, 2, 4)), labels)
    table = jt.read("masks")
    assert table["frame"].unique().tolist() == [1, 2, 4] and "t" not in table


def test_wells_with_time_stamps_are_movies(labels):
    for factor, well in enumerate(["C3_1", "C3_2", "D10_1"], start=1):
        names = [f"VID7_{well}_00d{hour:02}h00m" for hour in range(5)]
        write_frames([f"{name}_cp_masks" for name in names[1:]], labels[1:])
        write_frames(names, np.arange(5, dtype="u1")[:, None, None] * factor + 0 * labels)
    table = jt.read("masks", images="masks")
    assert (
        table["mean_intensity"] == table["t"] / 60 * table["movie"].map({"C3_1": 1, "C3_2": 2, "D10_1": 3})
    ).all()


def test_series_with_different_gaps_are_matched_by_number(labels):
    write_frames([f"mask{number}" for number in (0, 1, 3, 4)], labels)
    write_frames(
        [f"t{number}" for number in (0, 1, 2, 3)], [0 * labels[0] + number for number in range(4)], "raw"
    )
    intensities = jt.read("masks", images="raw").groupby("frame")["mean_intensity"].mean()
    np.testing.assert_array_equal(intensities, [0, 1, 3, np.nan])


def test_directory_of_stacks(labels, volumes, assert_same_cells):
    write_frames(
        ["pos1_masks", "pos2_masks", "pos1", "pos2"], [labels, labels[::-1], labels, labels[::-1] * 2]
    )
    table = jt.read("masks", images="masks")
    assert_same_cells(table.query("movie == 'pos2_masks'"), labels[::-1])
    assert (table["mean_intensity"] / table["label"]).tolist() == [1] * 30 + [2] * 30
    write_frames(["pos1", "pos3"], [labels, labels], "raw")
    with pytest.raises(jt.InputError, match="--position"):
        jt.read("masks", images="raw")
    write_frames(["run1", "run2"], [labels, labels], "ambiguous")
    with pytest.raises(jt.InputError, match="2D movie or a 3D frame"):
        jt.read("ambiguous")
    assert jt.read("ambiguous", axes="TYX")["movie"].nunique() == 2
    assert jt.read("ambiguous", axes="TZYX")["z"].tolist() == [2] * 12
    write_frames(["run0", "run1", "run2"], volumes, "volumes")
    assert_same_cells(jt.read("volumes"), volumes)


def save_segmentation(path, masks):
    """The entries and the call of `cellpose.io.masks_flow_to_seg`."""
    flows = [np.zeros((1, *masks.shape, 3), "u1"), np.zeros(masks.shape, "f4")]
    entries = {"outlines": masks * 0, "masks": masks, "chan_choose": [0, 0], "ismanual": np.zeros(6, bool)}
    np.save(path, entries | {"filename": Path(path), "flows": flows, "diameter": np.float64(8)})


@pytest.mark.parametrize("outputs", [["seg"], ["seg", "png"], ["png", "tif"]])
def test_cellpose_directory(labels, outputs, assert_same_cells):
    Path("run").mkdir()
    for index, frame in enumerate(labels):
        base = f"run/unlabelled_t{index}"
        tifffile.imwrite(f"{base}.tif", frame * 10)
        tifffile.imwrite(f"{base}_flows_cp_masks.tif", np.zeros((*frame.shape, 3), "u1"))
        tifffile.imwrite(f"{base}_dP_cp_masks.tif", np.zeros((2, *frame.shape), "f4"))
        PIL.Image.new("RGB", (9, 9)).save(f"{base}_outlines_cp_masks.png")
        PIL.Image.new("RGB", (9, 9)).save(f"{base}_cp_output.png")
        Path(f"{base}_cp_outlines.txt").write_text("1,2,3,4\n")
        if "seg" in outputs:
            save_segmentation(f"{base}_seg.npy", np.asfortranarray(frame) if index else frame)
        for ending in {"png", "tif"}.intersection(outputs):
            PIL.Image.fromarray(frame).save(f"{base}_cp_masks.{ending}")
    table = jt.read("run", images="run")
    assert_same_cells(table, labels)
    assert (table["mean_intensity"] == 10 * table["label"]).all()


class CreatesDirectory:
    def __reduce__(self):
        return os.mkdir, ("created",)


def test_pickles_run_no_code(labels, assert_same_cells):
    np.save("with_masks_seg.npy", {"masks": labels, "model": CreatesDirectory()})
    np.save("without_masks_seg.npy", {"model": CreatesDirectory()})
    assert_same_cells(jt.read("with_masks_seg.npy"), labels)
    with pytest.raises(jt.InputError, match="--save_tif"):
        jt.read("without_masks_seg.npy")
    assert not Path("created").exists()
    pickle.loads(pickle.dumps(CreatesDirectory()))
    assert Path("created").exists()


def test_png_modes(labels, monkeypatch, assert_same_cells):
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 100)  # makes every frame a large one
    palette = PIL.Image.fromarray(labels[0].astype("u1")).convert("P")
    palette.putpalette(list(range(255, 0, -1)))
    palette.save("palette.png")
    Path("colour.png").write_bytes(
        imagecodecs.png_encode(labels[0, ..., None] * np.array([1, 300, 9000], "u2"))
    )
    table = jt.read("palette.png", images="colour.png")
    assert_same_cells(table, labels[:1])
    assert table.filter(like="mean_intensity").iloc[2].tolist() == [3, 900, 27_000]
