"""ImageJ ROI sets through roifile, as StarDist, Cellpose and the ROI Manager save them."""

import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxtrack.errors import InputError
from jaxtrack.io.images.axes import MAX_FRAME_COUNT
from jaxtrack.io.images.polygons import rasterize_polygons
from jaxtrack.io.images.stacks import OpenOptions, Stack, StackOpener, open_single, report_decoding_errors
from jaxtrack.io.safety import check_size, note, optional

Polygon = list[np.ndarray]
_AREA_TYPES = ("POLYGON", "RECT", "OVAL", "FREEHAND", "TRACED")


def _read_area_rois(path: Path) -> list[Any]:
    roifile = optional("roifile", "rois")
    with report_decoding_errors(path), zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename.lower().endswith(".roi")]
        check_size(sum(entry.file_size for entry in entries), "the unpacked ROI set")
        rois = [
            roifile.ImagejRoi.frombytes(archive.read(entry))
            for entry in entries
            if not entry.filename.startswith("__MACOSX")
        ]
    areas = [roi for roi in rois if roi.roitype.name in _AREA_TYPES]
    if len(areas) < len(rois):
        note(f"Left out {len(rois) - len(areas)} ROIs of {path.name} that are points or lines.")
    return areas


def _group_by_frame(rois: list[Any], path: Path) -> list[list[Polygon]]:
    """Group `rois` by their time position, or else by their slice: ImageJ calls a plain stack's frames slices."""
    if len({roi.t_position for roi in rois}) > 1 and len({roi.z_position for roi in rois}) > 1:
        raise InputError(
            f"the ROIs of {path.name} lie in several z slices, and 3D ROI sets are not supported"
        )
    fields = [[getattr(roi, name) for roi in rois] for name in ("t_position", "z_position", "position")]
    positions = max(fields, key=lambda field: (len(set(field)), any(field)))
    frame_count = max([1, *positions])
    if any(positions) and min(positions) < 1:
        raise InputError(
            f"some ROIs of {path.name} have no frame; associate each with one in the ROI Manager"
        )
    if frame_count > MAX_FRAME_COUNT:
        raise InputError(f"a ROI is in frame {frame_count:,}, and the limit is {MAX_FRAME_COUNT:,}")
    frames: list[list[Polygon]] = [[] for _ in range(frame_count)]
    for position, roi in zip(positions, rois, strict=True):
        frames[max(position - 1, 0)].append(roi.coordinates(multi=True))
    return frames


def _wrap_polygons(frames: list[list[Polygon]], shape: tuple[int, int], **metadata: Any) -> Stack:
    def take(axis: int | None, index: int) -> np.ndarray:
        return rasterize_polygons(frames[index], shape)

    def resize(image: Stack) -> Stack:
        plane = [image.axes.index(axis) for axis in "YX"] if "Y" in image.axes else [-2, -1]
        image_shape = image.shape[plane[0]], image.shape[plane[1]]
        # The last frames of the images may have no ROI.
        empty_count = (
            0
            if metadata or len(image.shape) == 2
            else image.shape[max(image.axes.find("T"), 0)] - len(frames)
        )
        return _wrap_polygons(frames + [[]] * empty_count, image_shape, **metadata)

    return replace(Stack((len(frames), *shape), np.dtype(np.int32), "TYX", take, resize=resize), **metadata)


def open_roi_frames(paths: Sequence[Path], **metadata: Any) -> Stack:
    """Return the label stack of one ROI set, or of a ROI set for each frame.

    A ROI set does not record the image size, so the frames extend just past the outermost ROI.
    """
    roi_sets = [_read_area_rois(path) for path in paths]
    if len(paths) == 1:
        frames, metadata = _group_by_frame(roi_sets[0], paths[0]), {}
    else:
        frames = [[roi.coordinates(multi=True) for roi in rois] for rois in roi_sets]
    vertices = np.concatenate(
        [np.zeros((1, 2)), *(ring for frame in frames for polygon in frame for ring in polygon)]
    )
    if not np.isfinite(vertices).all():
        raise InputError("a ROI has a coordinate that is not finite")
    width, height = (int(extent) + 2 for extent in vertices.max(axis=0))
    return _wrap_polygons(frames, (height, width), **metadata)


def open_rois(path: Path, files: ExitStack, options: OpenOptions) -> dict[str, StackOpener]:
    """Return the movie of a ROI set."""
    return open_single(open_roi_frames([path]))
