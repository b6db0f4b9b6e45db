"""TIFF files through tifffile, with the metadata of ImageJ and OME."""

import math
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from jaxtrack.errors import InputError
from jaxtrack.io.images.calibration import Calibration, create_calibration, decode_unit, get_unit_factor
from jaxtrack.io.images.parts import combine_parts
from jaxtrack.io.images.stacks import (
    OpenOptions,
    Stack,
    StackOpener,
    name_uniquely,
    open_single,
    report_decoding_errors,
)
from jaxtrack.io.safety import check_size

_SIGNED_OFFSET = -32768  # ImageJ stores signed 16-bit pixels as unsigned, with this calibration function
_MIN_PIXELS_PER_CM = 100  # a lower resolution is in the unit of ImageJ's description, whatever the tag says


def _read_imagej_calibration(metadata: dict[str, Any], page: tifffile.TiffPage) -> Calibration:
    x_unit = decode_unit(metadata.get("unit"))
    units = {axis: decode_unit(metadata.get(f"{axis}unit")) or x_unit for axis in "xyz"}
    sizes: dict[str, tuple[float | None, str | None]] = {"z": (float(metadata.get("spacing", 0)), units["z"])}
    for axis, resolution in zip("xy", page.resolution, strict=True):
        size, unit = 1 / resolution if resolution > 0 else 0, units[axis]
        if page.resolutionunit == tifffile.RESUNIT.CENTIMETER and resolution >= _MIN_PIXELS_PER_CM:
            unit = unit if get_unit_factor("cm", unit) else "µm"
            size *= get_unit_factor("cm", unit) or 1
        sizes[axis] = (size, unit)
    time_unit = decode_unit(metadata.get("tunit", "s"))
    is_print_resolution = x_unit == "inch" or (not x_unit and page.resolutionunit == tifffile.RESUNIT.INCH)
    return create_calibration(
        {} if is_print_resolution else sizes, float(metadata.get("finterval", 0)), None, time_unit
    )


def _read_ome_calibration(pixels: ElementTree.Element) -> Calibration:
    sizes = {
        axis.lower(): (
            float(pixels.get(f"PhysicalSize{axis}", 0)),
            decode_unit(pixels.get(f"PhysicalSize{axis}Unit", "µm")),
        )
        for axis in "XYZ"
    }
    planes = [plane for plane in pixels.iterfind("{*}Plane") if "DeltaT" in plane.attrib]
    times: dict[int, float] = {}
    time_unit = decode_unit(planes[0].get("DeltaTUnit", "s")) if planes else None
    for plane in planes:
        factor = get_unit_factor(decode_unit(plane.get("DeltaTUnit", "s")), time_unit) or math.nan
        time, index = float(plane.attrib["DeltaT"]) * factor, int(plane.get("TheT", 0))
        times[index] = min(time, times.get(index, math.inf))
    frame_times = [times.get(index, math.nan) for index in range(len(times))]
    calibration = create_calibration(sizes, None, frame_times, time_unit)
    if calibration.times and len(times) == int(pixels.get("SizeT", 1)):
        return calibration
    interval_unit = decode_unit(pixels.get("TimeIncrementUnit", "s"))
    return create_calibration(sizes, float(pixels.get("TimeIncrement", 0)), None, interval_unit)


def _translate_axes(axes: str, is_imagej: bool, has_true_channels: bool) -> str:
    """Return `Stack.axes` for tifffile's. Without axes, tifffile writes a stack as CYX or ZCYX."""
    letters = "".join(axis if axis in "TCZYX" else "?" for axis in axes)
    if axes.endswith("S"):
        letters = letters[:-1] + "C"
    if "T" in axes:
        return letters
    if "C" in axes and not has_true_channels:
        return letters.replace("Z", "z").replace("C", "c", 1)
    return letters.replace("Z", "z") if is_imagej else letters


def _take(
    tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries, axis: int | None, index: int
) -> np.ndarray:
    """Read one index along an axis of a series, from only the pages that hold it."""
    shape, page = series.shape, series.keyframe
    if axis is None:
        return series.asarray()
    frame_shape = shape[:axis] + shape[axis + 1 :]
    block_size = math.prod(shape[axis + 1 :])
    blocks = np.arange(math.prod(shape[:axis])) * shape[axis] + index
    if series.dataoffset is not None:  # Past 4 GB, ImageJ lists only the first page.
        dtype, file = series.dtype.newbyteorder(tiff.byteorder), tiff.filehandle
        parts = []
        for block in blocks.tolist():
            file.seek(series.dataoffset + block * block_size * dtype.itemsize)
            parts.append(file.read_array(dtype, block_size))
        return (parts[0] if len(parts) == 1 else np.stack(parts)).reshape(frame_shape)
    if block_size % page.size:  # The axis lies within a page.
        check_size(series.nbytes, "a page")
        return series.asarray().take(index, axis)
    page_count = block_size // page.size
    pages = (blocks[:, None] * page_count + np.arange(page_count)).ravel().tolist()
    return tiff.asarray(key=pages, series=series).reshape(frame_shape)


def _wrap_series(
    path: Path, tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries, pixels: ElementTree.Element | None
) -> Stack:
    imagej = tiff.imagej_metadata or {}
    channel_names: list[str] = []
    if pixels is not None:
        calibration = _read_ome_calibration(pixels)
        channel_names = [each.attrib["Name"] for each in pixels.iterfind("{*}Channel[@Name]")]
    else:  # Without ImageJ's description, the resolution is only a size for printing.
        calibration = _read_imagej_calibration(imagej, series.keyframe) if imagej else Calibration()
    is_signed = series.dtype == np.uint16 and (imagej.get("c0"), imagej.get("c1")) == (_SIGNED_OFFSET, 1)

    def take(axis: int | None, index: int) -> np.ndarray:
        with report_decoding_errors(path):
            image = _take(tiff, series, axis, index)
        return (image.astype(np.int32) + _SIGNED_OFFSET).astype(np.int16) if is_signed else image

    # ImageJ saves the display settings of each channel, and tifffile by default does not.
    has_true_channels = len(channel_names) > 1 or "Ranges" in imagej or "LUTs" in imagej
    return Stack(
        series.shape,
        series.dtype,
        _translate_axes(series.axes, bool(imagej), has_true_channels),
        take,
        calibration,
        channel_names,
        has_named_columns=False,
        is_multifile=series.is_multifile,
    )


def _open_page(path: Path, page: tifffile.TiffPage, _: ExitStack) -> Stack:
    def take(axis: int | None, index: int) -> np.ndarray:
        with report_decoding_errors(path):
            return page.asarray()

    return Stack(page.shape, np.dtype(page.dtype), _translate_axes(page.axes, False, True), take)


def open_tiff(path: Path, files: ExitStack, options: OpenOptions) -> dict[str, StackOpener]:
    """Return the movies of a TIFF file. Its series are movies, or the frames of one."""
    with report_decoding_errors(path):
        tiff = files.enter_context(tifffile.TiffFile(path, is_uniform=False))
        all_series = [series for series in tiff.series if not series.keyframe.is_reduced]
        if not all_series:
            raise InputError(f"{path.name} holds no image")
        if all_series[0].kind == "generic" and len(tiff.pages) > 1:
            # Without metadata, tifffile groups pages by shape and data type, which loses their order.
            pages = [page.aspage() for page in tiff.pages]
            frames = {
                str(index): partial(_open_page, path, page)
                for index, page in enumerate(pages)
                if not page.is_reduced
            }
            return combine_parts(frames, options._replace(axes=None))
        ome = ElementTree.fromstring(tiff.ome_metadata or "") if all_series[0].kind == "ome" else None
        all_pixels = iter(()) if ome is None else ome.iterfind("{*}Image/{*}Pixels")
        stacks = [_wrap_series(path, tiff, series, next(all_pixels, None)) for series in all_series]
    if len(stacks) == 1:
        return open_single(stacks[0])
    names = name_uniquely([series.name for series in all_series])
    parts = {name: open_single(stack)[""] for name, stack in zip(names, stacks, strict=False)}
    return combine_parts(parts, options, names[0].lower().rstrip("0123456789"))
