"""The axes, series and calibrations of TIFF files, as tifffile writes them."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

import jaxtrack as jt


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
def test_stacks_without_axes(labels, volumes, flavour, assert_same_cells):
    for stack in (labels, volumes):
        tifffile.imwrite("masks.tif", stack, **{flavour: True})
        tifffile.imwrite("raw.tif", stack * 10, **{flavour: True})
        table = jt.read("masks.tif", images="raw.tif")
        assert_same_cells(table, stack)
        assert (table["mean_intensity"] == 10 * table["label"]).all()


def test_axes_option_resolves_two_slices_or_two_channels(volumes, assert_same_cells):
    stack = volumes[:, 2:4]
    tifffile.imwrite("masks.tif", stack, imagej=True)
    with pytest.raises(jt.InputError, match="--axes TZYX or --axes TCYX"):
        jt.read("masks.tif")
    assert_same_cells(jt.read("masks.tif", axes="TZYX"), stack)
    assert_same_cells(jt.read("masks.tif", channel=2), stack[:, 1])
    assert_same_cells(jt.read(stack.transpose(2, 3, 1, 0), axes="yxzt"), stack)
    with pytest.raises(jt.InputError, match="have the shape"):
        jt.read("masks.tif", axes="TYX")


def test_labels_beside_their_images(labels, command):
    stack = np.stack([labels * 10 + 1, labels], axis=1)
    tifffile.imwrite("both.ome.tif", stack, metadata={"axes": "TCYX", "Channel": {"Name": ["GFP", "cells"]}})
    with pytest.raises(jt.InputError, match="--channel"):
        jt.read("both.ome.tif")
    with pytest.raises(jt.InputError, match="unknown channel"):
        jt.read("both.ome.tif", channel=0)
    table = jt.read("both.ome.tif", channel="cells", columns={"track": "label"})
    assert (table["mean_intensity"] == 10 * table["label"] + 1).all()
    jt.write(table, "tracks.csv")
    assert (
        command("convert", "tracks.csv", "--masks", "both.ome.tif", "--channel", 2, "-o", "out.tif")[0] == 0
    )
    np.testing.assert_array_equal(tifffile.imread("out.tif"), labels)


def test_ome_stack_with_one_time_point(labels, volumes, assert_same_cells):
    tifffile.imwrite("volume.ome.tif", volumes[:1], metadata={"axes": "TZYX"})
    assert_same_cells(jt.read("volume.ome.tif"), volumes[:1])
    tifffile.imwrite("slices.ome.tif", labels, metadata={"axes": "ZYX"})
    with pytest.raises(jt.InputError, match="--axes TYX"):
        jt.read("slices.ome.tif")


def test_series_are_movies(labels, assert_same_cells):
    stacks = {"left": labels, "right": labels[:3, :, ::-1], "small": labels[:, :24]}
    for path, factor in (("masks.ome.tif", 1), ("raw.ome.tif", 10)):
        with tifffile.TiffWriter(path) as tiff:
            for name, stack in stacks.items():
                tiff.write(stack * factor, metadata={"axes": "TYX", "Name": name})
    table = jt.read("masks.ome.tif", images="raw.ome.tif")
    assert table["id"].is_unique and (table["mean_intensity"] == 10 * table["label"]).all()
    for name, stack in stacks.items():
        assert_same_cells(table[table["movie"] == name], stack)
    assert set(table.query("movie == 'right'")["overlap_id_1"]) == {-1, *range(30, 42)}
    assert_same_cells(jt.read("masks.ome.tif", position=2), stacks["right"])
    assert len(jt.read(stacks["small"], images="raw.ome.tif", position="small")) == 15
    jt.write(table.query("movie == 'right'").eval("track = label"), "right.tif")
    np.testing.assert_array_equal(tifffile.imread("right.tif"), stacks["right"])
    with pytest.raises(jt.InputError, match="--position"):
        jt.read(labels, images="raw.ome.tif")


def test_series_without_axes_are_ambiguous(labels):
    with tifffile.TiffWriter("masks.tif") as tiff:
        tiff.write(labels)
        tiff.write(labels[:, ::-1])
    with pytest.raises(jt.InputError, match="--axes TYX"):
        jt.read("masks.tif")
    assert jt.read("masks.tif", axes="TYX")["movie"].tolist() == ["1"] * 30 + ["2"] * 30


@pytest.mark.parametrize("metadata", [None, {}])
def test_pages_of_different_types_and_sizes(labels, metadata, assert_same_cells):
    with tifffile.TiffWriter("types.tif") as types, tifffile.TiffWriter("sizes.tif") as sizes:
        for index, frame in enumerate(labels := np.tile(labels, (2, 1, 1))):
            types.write(frame.astype(["u1", "u2"][index % 2]), metadata=metadata)
            sizes.write(np.pad(frame, (0, int(index == 3))), metadata=metadata)
    assert_same_cells(jt.read("types.tif"), labels)
    with pytest.raises(jt.InputError, match=r"\(49, 73\)"):
        jt.read("sizes.tif")


def imagej(resolution=2, resolution_unit="NONE", **metadata):
    return {
        "imagej": True,
        "resolution": (resolution,) * 2,
        "resolutionunit": resolution_unit,
        "metadata": metadata,
    }


def ome(**sizes):
    return {"ome": True, "metadata": {f"PhysicalSize{name}": value for name, value in sizes.items()}}


@pytest.mark.parametrize(
    ("options", "x_size", "z_size", "x_unit", "z_unit"),
    [
        (ome(X=500, XUnit="nm", Y=0.5, Z=0.003, ZUnit="mm"), 500, 3000, "nm", "nm"),
        (ome(X=0.5, Y=0.5), 0.5, 1, "µm", "slice"),
        (ome(X=0.5, Y=0.5, Z=1, ZUnit="pixel"), 0.5, 1, "µm", "slice"),
        (ome(X=0.5, XUnit="&#181;m", Y=0.5, Z=3), 0.5, 3, "µm", "µm"),
        (imagej(unit="um", zunit="nm", spacing=3000), 0.5, 3, "um", "um"),
        (imagej(unit="\\u00B5m"), 0.5, 1, "µm", "slice"),
        (imagej(unit="&#181;m", spacing=3), 0.5, 3, "µm", "µm"),
        (imagej(20_000, "CENTIMETER", unit="um", spacing=3), 0.5, 3, "um", "um"),
        (imagej(20_000, "CENTIMETER"), 0.5, 1, "µm", "slice"),
        (imagej(1, spacing=3), 1, 3, "pixel", "pixel"),
        (imagej(72, "INCH"), 1, 1, "pixel", "slice"),
        (imagej(1), 1, 1, "pixel", "slice"),
    ],
)
def test_calibrations(volumes, options, x_size, z_size, x_unit, z_unit):
    tifffile.imwrite("masks.tif", volumes, **options | {"metadata": options["metadata"] | {"axes": "TZYX"}})
    table = jt.read("masks.tif")
    assert table.loc[0, ["x", "y", "z"]].tolist() == pytest.approx([10 * x_size, 12 * x_size, 3 * z_size])
    assert (table.attrs["units"]["x"], table.attrs["units"]["z"]) == (x_unit, z_unit)
    jt.write(table, "out.tif")
    assert (jt.read("out.tif").attrs["units"]["z"] == "slice") == (z_unit in ("slice", "pixel"))


def test_z_size_comes_from_the_images_or_stays_unknown(volumes):
    tifffile.imwrite("masks.tif", volumes, **imagej(unit="um", axes="TZYX"))
    tifffile.imwrite("raw.tif", volumes, **imagej(0.002, unit="nm", spacing=3000, axes="TZYX"))
    assert jt.read("masks.tif", images="raw.tif").attrs["voxel_size"] == {"x": 0.5, "y": 0.5, "z": 3}
    assert jt.read(volumes, voxel_size="0.5,0.5 um").attrs["units"]["z"] == "slice"
    assert jt.read(volumes, voxel_size={"z": 6}).attrs["units"]["z"] == "pixel"


def test_imagej_signed_pixels(labels, assert_same_cells):
    options = {"imagej": True, "metadata": {"axes": "TYX", "cf": 0, "c0": -32768.0, "c1": 1.0}}
    tifffile.imwrite("masks.tif", labels + 32768, **options)
    tifffile.imwrite("raw.tif", 32768 - labels, **options)
    table = jt.read("masks.tif", images="raw.tif")
    assert table["label"].tolist() == (-table["mean_intensity"]).tolist() == [1, 2, 3, 4, 5, 6] * 5


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        (
            {"Plane": {"DeltaT": [0, 5, 10, 40, 45], "DeltaTUnit": ["min"] * 5}, "TimeIncrement": 1},
            [0, 5, 10, 40, 45],
        ),
        ({"Plane": {"DeltaT": [0] * 5}, "TimeIncrement": 2, "TimeIncrementUnit": "min"}, [0, 2, 4, 6, 8]),
    ],
)
def test_times_are_read_and_written(labels, metadata, expected):
    tifffile.imwrite("masks.ome.tif", labels, metadata={"axes": "TYX", **metadata})
    jt.write(jt.read("masks.ome.tif"), "out.tif")
    for table in map(jt.read, ("masks.ome.tif", Path("out.tif"))):
        assert table["t"].unique().tolist() == expected and table.attrs["units"]["t"] == "min"
