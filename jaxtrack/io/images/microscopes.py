"""Microscope vendors' files: ND2 and LIF through BioIO, and CZI through czifile."""

import functools
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from jaxtrack.errors import InputError
from jaxtrack.io.images.calibration import create_calibration
from jaxtrack.io.images.stacks import (
    OpenOptions,
    Stack,
    StackOpener,
    name_uniquely,
    report_decoding_errors,
    wrap_array,
)
from jaxtrack.io.safety import optional

_BIOIO_BLOCK_BYTES = 64 << 20  # Dask traverses the graph of all planes for each read.
_SECONDS_PER_TIME_COORDINATE = {"bioio_nd2": 1e-3, "bioio_lif": 1.0}


def _translate_axes(dimensions: str, shape: tuple[int, ...], path: Path) -> str:
    """Return `Stack.axes` for a vendor's `dimensions`, in which S is the colour samples."""
    for dimension, size in zip(dimensions, shape, strict=True):
        if dimension not in "TCZYXS" and size > 1:
            raise InputError(
                f"{path.name} has {size} tiles, views or phases on axis {dimension}: combine them first"
            )
    return "".join(dimension if dimension in "TZYX" else "C" for dimension in dimensions)


def _open_bioio_scene(path: Path, plugin: Any, scene_index: int, _: ExitStack) -> Stack:
    with report_decoding_errors(path):
        reader = plugin.Reader(path)
        reader.set_scene(scene_index)
        array, sizes = reader.xarray_dask_data, reader.physical_pixel_sizes
        # The plugins report a size of 1 for an uncalibrated file.
        voxel_sizes = {} if sizes.X == 1 else {axis.lower(): (getattr(sizes, axis), "µm") for axis in "XYZ"}
        interval = reader.time_interval.total_seconds() if reader.time_interval else None
        times = None
        if interval is None and "T" in array.coords:
            times = array.coords["T"].to_numpy() * _SECONDS_PER_TIME_COORDINATE[plugin.__name__]
        return wrap_array(
            array.data,
            _translate_axes(reader.dims.order, array.shape, path),
            path,
            _BIOIO_BLOCK_BYTES,
            calibration=create_calibration(voxel_sizes, interval, times, "s"),
            channel_names=[str(name) for name in reader.channel_names or ()],
        )


def open_bioio(extra: str, path: Path, files: ExitStack, options: OpenOptions) -> dict[str, StackOpener]:
    """Return the scenes of a file, with the BioIO plugin that the package's `extra` installs."""
    plugin = optional(f"bioio_{extra}", extra)
    with report_decoding_errors(path):
        names = name_uniquely(plugin.Reader(path).scenes)
    return {
        name: functools.partial(_open_bioio_scene, path, plugin, index) for index, name in enumerate(names)
    }


def _open_czi_scene(path: Path, scene: Any, _: ExitStack) -> Stack:
    def take(axis: int | None, index: int) -> np.ndarray:
        with report_decoding_errors(path):
            if axis is None:
                return scene.asarray()
            frame = scene(**{scene.dims[axis]: scene.start[axis] + index}, roi=scene.bbox).asarray()
            return frame.reshape(scene.shape[:axis] + scene.shape[axis + 1 :])

    with report_decoding_errors(path):
        scales = scene.coord_scales
        sizes = {axis.lower(): (round(scales.get(axis, 0) * 1e6, 12), "µm") for axis in "XYZ"}
        times = scene.coords["T"] - scene.coords["T"][0] if "T" in scene.coords else None
        return Stack(
            scene.shape,
            scene.dtype,
            _translate_axes(scene.axes, scene.shape, path),
            take,
            create_calibration(sizes, None, times, "s"),
            list(scene.channels),
        )


def open_czi(path: Path, files: ExitStack, options: OpenOptions) -> dict[str, StackOpener]:
    """Return the scenes of a CZI file. The tiles of a mosaic are composited."""
    czifile = optional("czifile", "czi")
    with report_decoding_errors(path):
        scenes = list(files.enter_context(czifile.CziFile(path)).scenes.values())
        names = name_uniquely([scene.name for scene in scenes])
    return {
        name: functools.partial(_open_czi_scene, path, scene)
        for name, scene in zip(names, scenes, strict=True)
    }
