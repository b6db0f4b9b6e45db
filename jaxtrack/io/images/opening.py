"""Opening any source of images as movies by name. A format's library is imported only when it is needed."""

import functools
import glob
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxtrack.errors import InputError
from jaxtrack.io.images import containers, microscopes, ome_zarr, png, rois, tiff
from jaxtrack.io.images.detection import detect_file_format, is_zarr_node, split_member
from jaxtrack.io.images.directories import FrameFiles, list_frame_files
from jaxtrack.io.images.parts import combine_parts, stack_frames
from jaxtrack.io.images.stacks import OpenOptions, Stack, StackOpener, open_single, wrap_array, wrap_xarray

_FILE_OPENERS: dict[str, Callable[..., dict[str, StackOpener]]] = {
    "tiff": tiff.open_tiff,
    "png": png.open_png,
    "npy": containers.open_npy,
    "npz": containers.open_npz,
    "hdf5": containers.open_hdf5,
    "rois": rois.open_rois,
    "czi": microscopes.open_czi,
    "nd2": functools.partial(microscopes.open_bioio, "nd2"),
    "lif": functools.partial(microscopes.open_bioio, "lif"),
}


def _open_file(path: Path, files: ExitStack, options: OpenOptions, *member: str) -> dict[str, StackOpener]:
    if (name := detect_file_format(path)) is None:
        raise InputError(f"the image {path.name} is damaged or cut short, or in no supported image format")
    return _FILE_OPENERS[name](path, files, options, *member)


def _open_part(path: Path, options: OpenOptions, files: ExitStack) -> Stack:
    """Open a file of a directory, which is one frame or one movie."""
    movies = _open_file(path, files, options)
    if len(movies) > 1:
        raise InputError(f"{path.name} holds {len(movies)} movies: name that file, not its directory")
    return next(iter(movies.values()))(files)


def _open_series(series: FrameFiles, files: ExitStack, options: OpenOptions) -> dict[str, StackOpener]:
    if len(series.paths) == 1:
        return _open_file(series.paths[0], files, options)
    metadata = {"frame_numbers": series.numbers, "frame_keys": series.seconds or series.numbers}
    if detect_file_format(series.paths[0]) == "rois":
        movies = open_single(rois.open_roi_frames(series.paths, **metadata))
    else:
        parts = {path.stem: functools.partial(_open_part, path, options) for path in series.paths}
        movies = combine_parts(parts, options, series.prefix, **metadata)
    if series.seconds is None or len(movies) > 1:
        return movies
    stack = movies[""](files)
    minutes = [(second - series.is_dated * series.seconds[0]) / 60 for second in series.seconds]
    return open_single(replace(stack, calibration=replace(stack.calibration, times=minutes, time_unit="min")))


def _open_array(array: Any, _: ExitStack | None = None) -> Stack:
    if hasattr(array, "coords"):
        return wrap_xarray(array)
    return wrap_array(array if hasattr(array, "shape") else np.asarray(array))


def open_source(source: Any, files: ExitStack, options: OpenOptions) -> dict[str, StackOpener]:
    """Return the movies of a file, store, directory, pattern, array or list of frames, by name."""
    if isinstance(source, list | tuple):
        if not source:
            raise InputError("the movie has no frames")
        frames = {str(index): functools.partial(_open_array, frame) for index, frame in enumerate(source)}
        return open_single(stack_frames(frames, _open_array(source[0])))
    if not isinstance(source, Path):
        return open_single(_open_array(source))
    path, member = split_member(source)
    if path.is_file():
        return _open_file(path, files, options, *filter(None, [member]))
    if is_zarr_node(path):
        return ome_zarr.open_zarr(path, files, options)
    if not path.is_dir() and not glob.has_magic(str(path)):
        raise InputError(f"there is no file or directory {path}")
    return {
        well or name: opener
        for well, series in list_frame_files(path, options.is_labels).items()
        for name, opener in _open_series(series, files, options).items()
    }
