"""A small file that declares a huge image is refused before its pixels are allocated."""

import struct
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import roifile
import tifffile
import zarr

import jaxtrack as jt

LARGE_FRAMES, MANY_FRAMES = (2, 70_000, 70_000), (10**7, 8, 8)


def write_hdf5(path, shape):
    with h5py.File(path, "w") as file:
        file.create_dataset("masks", shape, "u2", chunks=(1, 8, 8))


def write_zarr(path, shape):
    zarr.create_array(path, shape=shape, dtype="u2", chunks=(1, 8, 8))


def write_npz(path, shape):
    with zipfile.ZipFile(path, "w") as archive, archive.open("masks.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"shape": shape, "fortran_order": False, "descr": "<u2"})


def write_tiff(path, shape):
    tiles = iter([b""] * 18**2)
    tifffile.imwrite(path, tiles, shape=shape[1:], dtype="u2", tile=(4096, 4096), compression="zlib")


def write_png(path, shape):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", *shape[1:], 16, 0, 0, 0, 0), b"IDAT" + zlib.compress(b"")]
    data = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(data))


def write_rois(path, shape):
    roi = roifile.ImagejRoi.frompoints([[0, 0], [0, 5], np.minimum(shape[1:], 50_000)])
    roi.position = shape[0]
    roifile.roiwrite(f"{path}.zip", [roi])
    Path(f"{path}.zip").rename(path)


@pytest.mark.parametrize(
    ("write", "shape"),
    [
        (write, LARGE_FRAMES)
        for write in (write_hdf5, write_zarr, write_npz, write_tiff, write_png, write_rois)
    ]
    + [(write, MANY_FRAMES) for write in (write_hdf5, write_zarr, write_npz, write_rois)],
)
def test_limits_are_checked_before_reading(write, shape, labels):
    jt.read(labels)  # imports the readers
    write("masks", shape)
    tracemalloc.start()
    try:
        with pytest.raises(jt.InputError, match=r"limit is (4 GiB|1,000,000)"):
            jt.read("masks")
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
