"""The image that a written TrackMate file names, and the outlines of its spots."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtrack.core.runs import encode
from jaxtrack.errors import InputError
from jaxtrack.io.images.handle import MaskHandle
from jaxtrack.io.images.outlines import trace_outlines
from jaxtrack.io.images.relabelling import RelabelledMovie, open_table_movie
from jaxtrack.io.safety import note

MAX_VERTEX_COUNT = 128
MAX_BLANK_IMAGE_SIZE = 2048

# For each row, the (x, y) vertices relative to its position.
RowOutlines = list[np.ndarray | None]


def _describe_blank_image(spots: pd.DataFrame) -> dict[str, Any]:
    """The attributes of `ImageData` for an image that spans the spots, which TrackMate creates if it has none."""
    extent = spots[["x", "y", "z"]].max().clip(lower=0)
    pixel_size = max(1.0, extent.max() / MAX_BLANK_IMAGE_SIZE)
    shape = (np.ceil(extent / pixel_size).astype(int) + 1).tolist()
    step_count = spots["frame"].max() - spots["frame"].min()
    return {
        "filename": "",
        "folder": "",
        **dict(zip(("width", "height", "nslices"), shape, strict=True)),
        "nframes": spots["frame"].max() + 1,
        **dict.fromkeys(("pixelwidth", "pixelheight", "voxeldepth"), pixel_size),
        "timeinterval": (spots["t"].max() - spots["t"].min()) / step_count if step_count else 1.0,
    }


def _trace_rows(table: pd.DataFrame, frames: RelabelledMovie) -> tuple[RowOutlines, np.ndarray]:
    """Each row's outline and centroid in pixels. The centroid is NaN where a row has no outline."""
    outlines, centroids = RowOutlines([None] * len(table)), np.full((len(table), 2), np.nan)
    # Labels restart in each frame, since the tracer allocates an entry for every value up to the largest.
    labels = table.groupby("frame").cumcount().to_numpy() + 1
    rows = table.groupby(frames.row_indices).indices
    for index, frame in enumerate(frames.paint_frames(labels)):
        if frame.any():
            runs = encode(frame)
            centroids[rows[index][runs.labels - 1]] = runs.moments[0].T
            for label, polygon in trace_outlines(frame, MAX_VERTEX_COUNT).items():
                outlines[rows[index][label - 1]] = polygon
    return outlines, centroids


def _estimate_pixel_size(points: np.ndarray, centroids: np.ndarray) -> np.ndarray | None:
    """The factor along x and y from `centroids` to `points`, if one fits to within a pixel."""
    is_usable = (centroids > 0).all(axis=1) & (points > 0).all(axis=1)
    if not is_usable.any():
        return None
    size = np.median(points[is_usable] / centroids[is_usable], axis=0)
    return size if np.median(np.abs(points / size - centroids)[is_usable]) < 1 else None


def _read_masks(table: pd.DataFrame) -> tuple[dict[str, Any], RowOutlines]:
    """The attributes of `ImageData` for the table's images, and the outlines in its label images, if 2D."""
    options, outlines = table.attrs["masks"].options, RowOutlines([None] * len(table))
    with open_table_movie(table) as movie:
        frames = RelabelledMovie(table, movie)
        voxel_size = np.array([movie.voxel_size.get(axis, 1.0) for axis in "xyz"], dtype=float)
        if len(movie.shape) == 2:
            points = table[["x", "y"]].to_numpy(dtype=float)
            outlines, centroids = _trace_rows(table, frames)
            # A table that has been through a file no longer records the pixel size that it was read with.
            if (pixel_size := _estimate_pixel_size(points, centroids)) is not None:
                voxel_size[:2] = pixel_size
            outlines = [
                None if outline is None else outline * voxel_size[:2] - point
                for outline, point in zip(outlines, points, strict=True)
            ]
    image: dict[str, Any] = dict(zip(("width", "height", "nslices"), (*movie.shape[::-1], 1), strict=False))
    image |= dict(zip(("pixelwidth", "pixelheight", "voxeldepth"), voxel_size, strict=True))
    image["nframes"] = frames.shape[0]
    if path := next(
        (Path(each) for each in (*options.images, options.source) if isinstance(each, str | Path)), None
    ):
        image |= {"filename": path.name, "folder": f"{path.parent}/"}
    return image, outlines


def describe_image(table: pd.DataFrame, spots: pd.DataFrame) -> tuple[dict[str, Any], RowOutlines]:
    """The attributes of `ImageData`, and each row's outline: from the table's masks, or its TrackMate file.

    Args:
        table: The rows to write, with the `attrs` of their source.
        spots: The same rows with every feature that TrackMate requires.
    """
    image = _describe_blank_image(spots) | table.attrs.get("trackmate_image", {})
    if isinstance(table.attrs.get("masks"), MaskHandle) and {"frame", "label"} <= set(table.columns):
        try:
            stated, outlines = _read_masks(table)
            return image | stated, outlines
        except (InputError, OSError) as error:
            note(f"The TrackMate file has no outlines, as the label images cannot be read again: {error}")
    return image, table.attrs["outlines"].select(table) if "outlines" in table.attrs else [None] * len(table)
