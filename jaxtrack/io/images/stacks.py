"""The lazily read array that every image format is opened as."""

import functools
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtrack.errors import InputError
from jaxtrack.io.images.calibration import Calibration, create_calibration
from jaxtrack.io.safety import check_size

# An array that is chunked along time is read in blocks of frames up to this size, so each chunk is decoded once.
MAX_BLOCK_BYTES = 256 << 20
_AXIS_NAMES = {"t": "T", "time": "T", "frame": "T", "c": "C", "channel": "C", "z": "Z", "y": "Y", "x": "X"}


@dataclass(frozen=True)
class Stack:
    """An array in a file or in memory, with its metadata.

    `axes` has a letter for each dimension: T, C, Z, Y or X where the source declares it, "z" or "c" where the
    declaration may be a writer's default, and "?" where it is unknown. `take(axis, index)` reads like
    `numpy.take`; with `axis` None it reads the whole array.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    axes: str
    take: Callable[[int | None, int], np.ndarray]
    calibration: Calibration = field(default_factory=Calibration)
    channel_names: Sequence[str] = ()
    has_named_columns: bool = True  # whether intensity columns are suffixed with `channel_names`
    frame_numbers: Sequence[int] | None = None  # from file names
    frame_keys: Sequence[float] | None = None  # numbers or time stamps that match labels to images
    is_multifile: bool = False  # whether the stack spans the other files of its directory
    label_name: str | None = None  # of a label image in an OME-Zarr image
    parent_image: "Stack | None" = None  # the intensity image that is stored with these labels
    resize: "Callable[[Stack], Stack] | None" = (
        None  # for outlines, which take the shape of an intensity image
    )


# Opens one movie of a source, and leaves its files to the ExitStack to close.
StackOpener = Callable[[ExitStack], Stack]


class OpenOptions(NamedTuple):
    is_labels: bool
    axes: str | None = None
    channels: Sequence[int | str] = ()
    expects_movies: bool = False  # for intensity images: whether the labels hold several movies


def open_single(stack: Stack) -> dict[str, StackOpener]:
    """Return the movies of a source that is just `stack`."""
    return {"": lambda _: stack}


def sample_indices(length: int, count: int) -> list[int]:
    """Return at most `count` evenly spaced indices below `length`, including the first and the last."""
    return np.unique(np.linspace(0, length - 1, count).round().astype(int)).tolist()


def name_uniquely(names: Sequence[str | None]) -> list[str]:
    """Return `names`, or the numbers from 1 if any name is missing or repeated."""
    if all(names) and len(set(names)) == len(names):
        return list(map(str, names))
    return [str(number) for number in range(1, len(names) + 1)]


@contextmanager
def report_decoding_errors(path: Path) -> Iterator[None]:
    """Raise InputError for a damaged file. Each codec has its own exceptions, and tifffile only logs some."""

    def raise_on_missing_data(record: logging.LogRecord) -> bool:
        if re.search("invalid page offset|corrupted|missing", record.getMessage()):
            raise ValueError(record.getMessage())
        return True

    logging.getLogger("tifffile").addFilter(raise_on_missing_data)
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise InputError(f"the image {path.name} is damaged or cut short: {error}") from error
    finally:
        logging.getLogger("tifffile").removeFilter(raise_on_missing_data)


def parse_axis_names(names: Iterable[object]) -> str:
    """Return the letters of `Stack.axes` for dimension names such as "time" and "y"."""
    return "".join(_AXIS_NAMES.get(str(name).lower(), "?") for name in names)


def wrap_array(
    array: Any, axes: str | None = None, path: Path | None = None, min_block_bytes: int = 0, **metadata: Any
) -> Stack:
    """Return the stack of any array with NumPy's slicing: NumPy, Dask, xarray, Zarr or HDF5.

    If `path` is given, read errors are reported as damage to that file. At least `min_block_bytes` are read
    at once, for an array with a high cost per read.
    """
    shape, dtype = tuple(array.shape), np.dtype(array.dtype)
    chunk_shape = [int(np.max(lengths)) for lengths in getattr(array, "chunks", None) or [1] * len(shape)]
    check_size(math.prod(chunk_shape) * dtype.itemsize, "a chunk of the array")

    def read_selection(selection: Any) -> np.ndarray:
        if path is None:
            return np.asarray(array[selection])
        with report_decoding_errors(path):
            return np.asarray(array[selection])

    @functools.lru_cache(maxsize=1)
    def read_block(axis: int, start: int, length: int) -> np.ndarray:
        return read_selection((*[slice(None)] * axis, slice(start, start + length)))

    def take(axis: int | None, index: int) -> np.ndarray:
        if axis is None:
            return read_selection(...)
        frame_bytes = math.prod(shape) // shape[axis] * dtype.itemsize
        length = min(chunk_shape[axis], MAX_BLOCK_BYTES // frame_bytes)
        length = max(length, min_block_bytes // frame_bytes, 1)
        return np.moveaxis(read_block(axis, index - index % length, length), axis, 0)[index % length]

    return Stack(shape, dtype, axes or "?" * len(shape), take, **metadata)


def wrap_xarray(array: Any) -> Stack:
    """Return the stack of a DataArray, with the axes, calibration and channel names of its coordinates."""
    axes = parse_axis_names(array.dims)
    coordinates = {
        axis: array[name] for axis, name in zip(axes, array.dims, strict=True) if name in array.coords
    }
    sizes = {
        axis.lower(): (float(values[1] - values[0]), values.attrs.get("units"))
        for axis, values in coordinates.items()
        if axis in "XYZ" and len(values) > 1 and values.dtype.kind in "iuf"
    }
    times, time_unit = None, None
    if "T" in coordinates:
        times, time_unit = coordinates["T"].to_numpy(), coordinates["T"].attrs.get("units")
        if times.dtype.kind in "mM":
            times, time_unit = (times - times[0]) / np.timedelta64(1, "s"), "s"
    has_names = "C" in coordinates and coordinates["C"].dtype.kind not in "iu"
    return wrap_array(
        array.variable,
        axes,
        calibration=create_calibration(sizes, times=times, time_unit=time_unit),
        channel_names=[str(name) for name in coordinates["C"].to_numpy()] if has_names else (),
    )
