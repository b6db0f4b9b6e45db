"""OME-Zarr, written and read back by ngff-zarr."""

from pathlib import Path

import geff
import ngff_zarr
import numpy as np
import pytest
import zarr
from ngff_zarr.v04.zarr_metadata import Omero, OmeroChannel, OmeroWindow

import jaxtrack as jt

SCALE = {"t": 5, "c": 1, "z": 3, "y": 0.5, "x": 0.5}
UNITS = {"t": "minute", "z": "micrometer", "y": "micrometer", "x": "micrometer"}


def create_multiscales(array, axes, channel_names=()):
    scale, units = ({axis: each[axis] for axis in axes if axis in each} for each in (SCALE, UNITS))
    image = ngff_zarr.to_ngff_image(array, dims=list(axes), scale=scale, axes_units=units)
    multiscales = ngff_zarr.to_multiscales(image, scale_factors=[], chunks=dict.fromkeys(axes, 80) | {"t": 2})
    if channel_names:
        window = OmeroWindow(0, 1, 0, 1)
        multiscales.metadata.omero = Omero([OmeroChannel("FFFFFF", window, name) for name in channel_names])
    return multiscales


def add_labels(path, version, axes="tyx", **label_images):
    group = zarr.create_group(f"{path}/labels", zarr_format=2 if version == "0.4" else 3)
    attributes = {"labels": list(label_images)}
    group.attrs.update(attributes if version == "0.4" else {"ome": attributes | {"version": version}})
    for name, array in label_images.items():
        ngff_zarr.to_ngff_zarr(f"{path}/labels/{name}", create_multiscales(array, axes), version=version)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_image_with_labels(volumes, version):
    image = create_multiscales(np.stack([volumes, volumes * 10], axis=1), "tczyx", ["DAPI", "GFP"])
    ngff_zarr.to_ngff_zarr("image.ome.zarr", image, version=version)
    add_labels("image.ome.zarr", version, "tzyx", nuclei=volumes, cells=volumes[..., ::-1])
    with pytest.raises(jt.InputError, match="nuclei, cells"):
        jt.read("image.ome.zarr")
    for table in (
        jt.read("image.ome.zarr/labels/nuclei"),
        jt.read("image.ome.zarr", channel=["nuclei", "GFP"]),
    ):
        assert table.loc[7, ["t", "x", "y", "z", "mean_intensity_GFP"]].tolist() == [5, 16.5, 6, 9, 20]
        assert table.attrs["units"]["z"] == "micrometer" and table.attrs["units"]["t"] == "minute"
    assert "mean_intensity_DAPI" not in table


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_plate_is_read_and_written(labels, version):
    stacks = {"B/2/0": labels, "B/2/1": labels[::-1], "C/10/0": labels[:, ::-1]}
    plate = ngff_zarr.Plate(
        columns=[ngff_zarr.PlateColumn("2"), ngff_zarr.PlateColumn("10")],
        rows=[ngff_zarr.PlateRow("B"), ngff_zarr.PlateRow("C")],
        wells=[ngff_zarr.PlateWell("B/2", 0, 0), ngff_zarr.PlateWell("C/10", 1, 1)],
        version=version,
    )
    ngff_zarr.to_hcs_zarr(ngff_zarr.HCSPlate("plate.zarr", plate), "plate.zarr")
    for name, stack in stacks.items():
        row, column, field = name.split("/")
        image = create_multiscales(stack * 10, "tyx")
        ngff_zarr.write_hcs_well_image("plate.zarr", image, plate, row, column, int(field), version=version)
        add_labels(f"plate.zarr/{name}", version, cells=stack)
    table = jt.read("plate.zarr", columns={"track": "label"})
    assert table["movie"].unique().tolist() == list(stacks)
    assert (table["mean_intensity"] == 10 * table["label"]).all()
    assert jt.read("plate.zarr", position="B2")["movie"].nunique() == 2

    jt.write(table, "out.ome.zarr")
    written = ngff_zarr.from_hcs_zarr("out.ome.zarr", validate=True)
    for name, stack in stacks.items():
        row, column, field = name.split("/")
        image = np.asarray(written.get_well(row, column).get_image(int(field)).images[0].data)
        tracks = jt.read("out.ome.zarr").query("movie == @name").groupby("label")["track"].first()
        np.testing.assert_array_equal(image, np.append(0, tracks)[stack])
    with pytest.raises(jt.InputError, match="would be lost"):
        jt.write(jt.read(labels), "plate.zarr")


def test_written_labels_match_the_graph_beside_them(volumes):
    table = jt.read(volumes, voxel_size="500,500,3000 nm", interval="5 min", columns={"track": "label"})
    table["track"] += 70_000
    for _ in range(2):  # The second replaces the first.
        jt.write(table, "out.ome.zarr")
    image = ngff_zarr.from_ngff_zarr("out.ome.zarr", validate=True).images[0]
    np.testing.assert_array_equal(image.data, np.where(volumes, volumes.astype(int) + 70_000, 0))
    assert image.scale == {axis: SCALE[axis] for axis in "tzyx"} and image.axes_units == UNITS
    assert jt.read("out.ome.zarr/0")["z"].tolist() == [9] * 18
    graph, metadata = geff.read("out.ome.zarr/tracks.geff")
    assert graph.number_of_edges() == 12
    assert Path("out.ome.zarr/tracks.geff", metadata.related_objects[0].path).samefile("out.ome.zarr")
    assert jt.read("out.ome.zarr")["parent"].tolist() == table["parent"].tolist()


def test_plain_zarr_and_damaged_chunks(labels, assert_same_cells):
    zarr.create_group("store.zarr").create_array("segmentation", data=labels, chunks=(1, 48, 72))
    for path in ("store.zarr", "store.zarr/segmentation"):
        assert_same_cells(jt.read(path), labels)
    Path("store.zarr/segmentation/c/3/0/0").write_bytes(b"damaged")
    with pytest.raises(jt.InputError, match="damaged"):
        jt.read("store.zarr")
