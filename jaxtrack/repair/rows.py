"""The rows of repaired cells: measured on the edited masks, or estimated from moments without masks."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxtrack.core.runs import RunCache
from jaxtrack.errors import InputError
from jaxtrack.lineage.table import coordinates, read_column
from jaxtrack.repair.detections import Detections, Indices, get_size_column
from jaxtrack.repair.masks import FrameEdit
from jaxtrack.repair.mixtures import Mixture
from jaxtrack.threads import map_in_threads

RowMask = Bool[np.ndarray, " rows"]

MAX_POSITION_ERROR = 0.5
"""In pixels. A table whose positions differ more from its masks' centroids was transformed."""


def _matches_masks(cells: pd.DataFrame, movie: Any) -> bool:
    """Whether the rows of the first and the last frame lie at their labels' centroids."""
    frames, axes = cells["frame"], list("xyz"[: len(movie.shape)])
    if not {*axes, get_size_column(cells, len(axes))} <= set(cells):
        return False
    if len(cells) > 1 and len(coordinates(cells)) != len(axes):
        return False
    if not frames.isin(movie.frames).all() or cells.duplicated(["frame", "label"]).any():
        return False
    for frame in {frames.min(), frames.max()}:
        rows = cells[frames == frame]
        runs = movie.read_runs(frame)
        centroids = pd.DataFrame(runs.moments[0].T, runs.labels).reindex(rows["label"]).to_numpy()
        error = centroids - rows[axes].to_numpy(float) / get_pixel_size(movie)
        if not (np.abs(error) < MAX_POSITION_ERROR).all():
            return False
    return True


def get_pixel_size(movie: Any) -> np.ndarray:
    """The size of a pixel along x, y and z, in the table's units."""
    return np.array([movie.voxel_size.get(axis, 1.0) for axis in "xyz"[: len(movie.shape)]])


@contextmanager
def open_masks(cells: pd.DataFrame, is_only_movie: bool, run_cache: RunCache | None = None) -> Iterator[Any]:
    """The masks of one movie's rows; None if it has none, they were moved, or the rows no longer describe them."""
    handle, movie = cells.attrs.get("masks"), None
    with ExitStack() as files:
        if hasattr(handle, "open") and {"frame", "label"} <= set(cells):
            try:
                movie = files.enter_context(handle.open(cells["movie"].iloc[0] if "movie" in cells else None))
                movie.run_cache = run_cache or movie.run_cache
            except (InputError, OSError):
                movie = None
        is_usable = (
            movie is not None and (is_only_movie or movie.name is not None) and _matches_masks(cells, movie)
        )
        yield movie if is_usable else None


def replace_values(cells: pd.DataFrame, rows: np.ndarray, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """`cells` with new values at `rows`, in those of `columns` that it has."""
    updated = {}
    for name in columns.keys() & set(cells):
        old = cells[name].to_numpy()
        updated[name] = old.astype(np.result_type(old, columns[name]))
        updated[name][rows] = columns[name]
    return cells.assign(**updated)


def add_labels(cells: pd.DataFrame, is_new: RowMask, used: pd.DataFrame) -> pd.DataFrame:
    """`cells` with labels for the rows `is_new`, which follow the largest in each frame of the table `used`."""
    frames = cells["frame"][is_new]
    largest = used.groupby("frame")["label"].max().reindex(frames, fill_value=0).to_numpy(np.int64)
    return replace_values(
        cells, is_new, {"label": largest + 1 + frames.groupby(frames).cumcount().to_numpy()}
    )


def _measure_frames(
    movie: Any,
    frames: list[int],
    edits: Mapping[int, FrameEdit],
    with_overlaps: bool,
    changed_frames: set[int],
) -> pd.DataFrame:
    """The masks of each edited frame; with their overlaps, those of the frame after it too.

    Intensities are measured only in `changed_frames`.
    """

    def read_frames() -> Iterator[tuple[Any, ...]]:
        previous = None
        for previous_frame, frame, next_frame in zip(
            [None, *frames[:-1]], frames, [*frames[1:], None], strict=True
        ):
            is_measured = frame in edits or (with_overlaps and previous_frame in edits)
            if is_measured or (with_overlaps and next_frame in edits):
                runs = edits[frame](movie.read_runs(frame)) if frame in edits else movie.read_runs(frame)
                if is_measured:
                    names = previous.labels if previous else np.zeros(0, int)
                    intensities = movie.read_intensities(frame) if frame in changed_frames else {}
                    yield runs, frame, previous, names, "label", intensities
                previous = runs if with_overlaps else None

    parts = list(map_in_threads(movie.measure_runs, read_frames(), math.prod(movie.shape)))
    names = [name for name in parts[0] if with_overlaps or not name.startswith("overlap")]
    return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in names})


def measure_rows(
    cells: pd.DataFrame, is_changed: RowMask, movie: Any, edits: Mapping[int, FrameEdit], with_overlaps: bool
) -> tuple[pd.DataFrame, RowMask]:
    """`cells` with the changed rows measured on the edited masks, and whether each row has any pixels."""
    frames = np.array(movie.frames)
    frames = frames[(frames >= cells["frame"].min()) & (frames <= cells["frame"].max())]
    if not edits.keys() & set(frames):
        return cells, ~is_changed
    measured = _measure_frames(movie, frames.tolist(), edits, with_overlaps, set(cells["frame"][is_changed]))
    index = pd.MultiIndex.from_frame(cells[["frame", "label"]])
    rows = index.get_indexer(pd.MultiIndex.from_frame(measured[["frame", "label"]]))
    columns = {name: values.to_numpy()[rows >= 0] for name, values in measured.items() if name != "t"}
    rows, previous_frame = rows[rows >= 0], frames[frames.searchsorted(columns["frame"]) - 1]
    overlaps = {name: columns.pop(name) for name in list(columns) if name.startswith("overlap_")}
    for name in [name for name in overlaps if "_label_" in name]:
        found = index.get_indexer(pd.MultiIndex.from_arrays([previous_frame, overlaps.pop(name)]))
        overlaps[name.replace("label", "id")] = np.append(cells["id"], -1)[found]
    changed = {name: values[is_changed[rows]] for name, values in columns.items()}
    cells = replace_values(replace_values(cells, rows, overlaps), rows[is_changed[rows]], changed)
    return cells, ~is_changed | np.isin(np.arange(len(cells)), rows)


def estimate_rows(
    cells: pd.DataFrame, rows: Indices, detections: Detections, sources: Indices, moments: Mixture
) -> pd.DataFrame:
    """`cells` with the geometry of `moments` at `rows`, which are copies of the detections `sources`."""
    dim, old = detections.dim, cells.iloc[rows]
    columns = dict(zip("xyz", (moments.mean * detections.unit + detections.origin).T, strict=False))
    size_ratio = moments.size / detections.size[sources]
    for name in [
        get_size_column(cells, dim),
        *(name for name in cells if str(name).startswith("total_intensity")),
    ]:
        columns[name] = read_column(old, name) * size_ratio
    variances, axes = np.linalg.eigh(moments.covariance)
    columns["length"] = read_column(old, "length") * np.sqrt(
        variances[:, -1] / detections.variances[0, sources]
    )
    columns["width"] = read_column(old, "width") * np.sqrt(variances[:, 0] / detections.variances[1, sources])
    angle = (np.arctan2(axes[:, 1, -1], axes[:, 0, -1]) + np.pi / 2) % np.pi - np.pi / 2
    columns["angle"] = np.where(np.isfinite(read_column(old, "angle")), angle, np.nan)
    return replace_values(cells, rows, columns)
