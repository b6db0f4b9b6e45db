"""NumPy, HDF5, Dask and xarray arrays, and ImageJ ROI sets, each written by its own library."""

import json
from pathlib import Path

import dask.array
import h5py
import numpy as np
import pytest
import roifile
import xarray
from skimage.measure import find_contours, points_in_poly

import jaxtrack as jt
from jaxtrack.io.images.polygons import rasterize_polygons


def test_npz(labels, volumes, assert_same_cells):
    np.savez_compressed("one.npz", volumes)
    np.savez("frames.npz", *labels, *labels, *labels)
    np.savez("named.npz", raw=labels * 10, masks=np.asfortranarray(labels))
    np.savez("unnamed.npz", X=labels * 10, y=labels)
    assert_same_cells(jt.read("one.npz"), volumes)
    assert_same_cells(jt.read("frames.npz"), np.tile(labels, (3, 1, 1)))
    for table in (jt.read("named.npz", images="named.npz"), jt.read("unnamed.npz/y", images="unnamed.npz/X")):
        assert_same_cells(table, labels)
        assert (table["mean_intensity"] == 10 * table["label"]).all()
    with pytest.raises(jt.InputError, match=r"several arrays \(X, y\)"):
        jt.read("unnamed.npz")
    with pytest.raises(jt.InputError, match="overwrite the input"):
        jt.write(table, "unnamed.npz", format="csv")


def test_ilastik_export(volumes, assert_same_cells):
    with h5py.File("export.h5", "w") as file:
        data = volumes.transpose(0, 3, 2, 1)[..., None]
        dataset = file.create_dataset("exported_data", data=data, chunks=(2, 8, 8, 7, 1), compression="gzip")
        dataset.attrs["axistags"] = json.dumps({"axes": [{"key": key, "resolution": 0} for key in "txyzc"]})
    assert_same_cells(jt.read("export.h5"), volumes)


def test_btrack_segmentation(labels, assert_same_cells):
    with h5py.File("btrack.h5", "w") as file:
        file["segmentation/images"] = labels
    assert_same_cells(jt.read("btrack.h5"), labels)
    with h5py.File("btrack.h5", "a") as file:
        file["objects/obj_type_1/coords"] = np.zeros((2, 5))
    assert len(jt.read("btrack.h5")) == 2
    assert_same_cells(jt.read("btrack.h5/segmentation"), labels)


@pytest.mark.parametrize("name", ["masks.npy", "masks.npz", "masks.h5"])
def test_truncated_files_are_refused(labels, name):
    np.save("masks.npy", labels)
    np.savez("masks.npz", labels)
    with h5py.File("masks.h5", "w") as file:
        file["masks"] = labels
    Path(name).write_bytes(Path(name).read_bytes()[:20_000])
    with pytest.raises(jt.InputError):
        jt.read(name)


def test_dask_chunks_are_computed_one_at_a_time(labels, assert_same_cells):
    computed = []

    def record(block, block_id=None):
        computed.append(block_id[0])
        return block

    array = dask.array.from_array(labels, chunks=(2, -1, -1)).map_blocks(record, meta=labels[:0])
    assert_same_cells(jt.read(array), labels)
    assert computed == [0, 1, 2]


def test_xarray_names_and_coordinates(labels):
    coordinates = {
        "x": ("x", 0.5 * np.arange(72), {"units": "µm"}),
        "time": np.arange(5) * np.timedelta64(2, "m"),
    }
    masks = (
        xarray.DataArray(labels, coordinates, ("time", "y", "x")).transpose("x", "time", "y").chunk(time=1)
    )
    images = xarray.concat([masks, masks * 10], "channel").assign_coords(channel=["DAPI", "GFP 488"])
    table = jt.read(masks, images=images)
    assert table.loc[7, ["x", "y", "t", "mean_intensity_GFP_488"]].tolist() == [16.5, 6, 120, 20]
    assert table.attrs["units"]["area"] == "µm²"


def trace_rois(frame, **fields):
    """ImageJ's pixel (0, 0) is the unit square, so StarDist adds 0.5 to its vertices."""
    outlines = [find_contours(frame == label)[0][:, ::-1] + 0.5 for label in np.unique(frame)[1:]]
    rois = [roifile.ImagejRoi.frompoints(outline) for outline in outlines]
    for roi in rois:
        vars(roi).update(fields)
    return rois


@pytest.mark.parametrize("field", ["position", "t_position", "z_position"])
def test_roi_set(labels, field, assert_same_cells):
    labels[[1, 4]] = 0
    rois = [roi for index, frame in enumerate(labels) for roi in trace_rois(frame, **{field: index + 1})]
    roifile.roiwrite("RoiSet.zip", rois, name=[f"{index:03}" for index in range(len(rois))])
    assert_same_cells(jt.read("RoiSet.zip"), labels)
    table = jt.read("RoiSet.zip", images=labels * 10)
    assert (table["mean_intensity"] == 10 * table["label"]).all()


def test_roi_set_for_each_frame(labels, assert_same_cells):
    Path("rois").mkdir()
    for index, frame in enumerate(labels):
        roifile.roiwrite(f"rois/t{index}_rois.zip", trace_rois(frame), name=list("abcdef"))
    assert_same_cells(jt.read("rois"), labels)


@pytest.mark.parametrize("seed", range(3))
def test_polygons_agree_with_scikit_image(seed):
    polygons = np.random.default_rng(seed).uniform(-5, 25, (3, 7, 2))
    centres = np.indices((18, 20))[::-1].reshape(2, -1).T + 0.5
    is_inside = np.array([points_in_poly(centres, polygon) for polygon in polygons])
    expected = np.where(is_inside.any(axis=0), is_inside.argmax(axis=0) + 1, 0)
    np.testing.assert_array_equal(rasterize_polygons(polygons[:, None], (18, 20)).ravel(), expected)
