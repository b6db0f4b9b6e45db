"""Arrays in NumPy and HDF5 files."""

import functools
import json
import math
import re
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxtrack.errors import InputError, unknown
from jaxtrack.io.images import cellpose
from jaxtrack.io.images.calibration import create_calibration
from jaxtrack.io.images.directories import LABEL_NAME
from jaxtrack.io.images.parts import combine_parts
from jaxtrack.io.images.stacks import (
    OpenOptions,
    Stack,
    StackOpener,
    open_single,
    parse_axis_names,
    report_decoding_errors,
    wrap_array,
)
from jaxtrack.io.safety import check_size, optional


def select_arrays(
    arrays: Mapping[str, StackOpener], path: Path, member: str, options: OpenOptions
) -> dict[str, StackOpener]:
    """Return the movies among the named `arrays` of a container.

    They are those at or below `member`, or else those with a name for labels. Arrays whose names differ
    only in a number are frames or movies.
    """
    names = [name for name in arrays if not member or f"{name}/".startswith(f"{member}/")]
    if not names:
        raise unknown("array", member, arrays) if arrays else InputError(f"{path.name} holds no image array")
    names = [name for name in names if bool(LABEL_NAME.search(name)) == options.is_labels] or names
    if len({re.sub(r"\d+(?=\D*$)", "*", name) for name in names}) > 1:
        raise InputError(
            f"{path.name} holds several arrays ({', '.join(names[:8])}): name one, as in {path.name}/{names[0]}"
        )
    names.sort(key=lambda name: list(map(int, re.findall(r"\d+", name))))
    return combine_parts(
        {name: arrays[name] for name in names}, options, re.sub(r"\d+\D*$", "", names[0].lower())
    )


def _wrap_npy_stream(path: Path, file: IO[bytes], byte_count: int) -> Stack:
    """Return the stack of an open `.npy` stream of `byte_count` bytes, which is read a frame at a time."""
    with report_decoding_errors(path):
        is_version_1 = np.lib.format.read_magic(file) == (1, 0)
        read_header = (
            np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        )
        shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        check_size(byte_count, path.name)
        return wrap_array(cellpose.load_masks(file))
    data_offset = file.tell()

    def read_block(block_shape: tuple[int, ...], index: int) -> np.ndarray:
        check_size(block_bytes := math.prod(block_shape) * dtype.itemsize, f"the array in {path.name}")
        with report_decoding_errors(path):
            file.seek(data_offset + index * block_bytes)
            return np.frombuffer(file.read(block_bytes), dtype).reshape(block_shape, order="CF"[is_fortran])

    read_array = functools.cache(lambda: read_block(shape, 0))

    def take(axis: int | None, index: int) -> np.ndarray:
        if axis == 0 and not is_fortran:
            return read_block(shape[1:], index)
        return read_array() if axis is None else np.moveaxis(read_array(), axis, 0)[index]

    return Stack(shape, dtype, "?" * len(shape), take)


def open_npy(path: Path, files: ExitStack, options: OpenOptions) -> dict[str, StackOpener]:
    """Return the movie in a `.npy` file, or the masks in Cellpose's `_seg.npy`."""
    return open_single(_wrap_npy_stream(path, files.enter_context(path.open("rb")), path.stat().st_size))


def open_npz(path: Path, files: ExitStack, options: OpenOptions, member: str = "") -> dict[str, StackOpener]:
    """Return the movies in a `.npz` file, or in its array named `member`."""
    archive = files.enter_context(zipfile.ZipFile(path))

    def open_entry(entry: zipfile.ZipInfo, entry_files: ExitStack) -> Stack:
        return _wrap_npy_stream(path, entry_files.enter_context(archive.open(entry)), entry.file_size)

    arrays = {
        entry.filename.removesuffix(".npy"): functools.partial(open_entry, entry)
        for entry in archive.infolist()
    }
    return select_arrays(arrays, path, member, options)


def _open_dataset(path: Path, dataset: Any, _: ExitStack) -> Stack:
    """Return the stack of an HDF5 dataset, with ilastik's axis tags and the voxel size of Fiji's HDF5 plugin."""
    if dataset.external or dataset.is_virtual:
        raise InputError(f"dataset {dataset.name!r} is stored in another file; name that file")
    with report_decoding_errors(path):
        if "axistags" in dataset.attrs:
            axis_names = [axis["key"] for axis in json.loads(dataset.attrs["axistags"])["axes"]]
        else:
            axis_names = [dimension.label for dimension in dataset.dims]
        sizes = np.ravel(dataset.attrs.get("element_size_um", ()))[::-1].tolist()
        calibration = create_calibration(
            {axis: (size, "µm") for axis, size in zip("xyz", sizes, strict=False)}
        )
        return wrap_array(dataset, parse_axis_names(axis_names), path, calibration=calibration)


def open_hdf5(path: Path, files: ExitStack, options: OpenOptions, member: str = "") -> dict[str, StackOpener]:
    """Return the movies in an HDF5 file, or in its dataset or group named `member`."""
    h5py = optional("h5py", "hdf5")
    arrays: dict[str, StackOpener] = {}

    def collect_dataset(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.ndim >= 2:
            arrays[name] = functools.partial(_open_dataset, path, node)

    with report_decoding_errors(path):
        files.enter_context(h5py.File(path, "r")).visititems(collect_dataset)
    return select_arrays(arrays, path, member, options)
