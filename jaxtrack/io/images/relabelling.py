"""The frames that the writers of masks write: a table's label images with new labels."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxtrack.core.runs import paint
from jaxtrack.errors import InputError
from jaxtrack.io.frames import describe_numbering, get_image_indices
from jaxtrack.io.images.axes import MAX_FRAME_COUNT
from jaxtrack.io.images.calibration import get_unit_factor
from jaxtrack.io.images.handle import MaskHandle
from jaxtrack.io.images.movie import LabelMovie, MaskOptions
from jaxtrack.io.images.progress import show_progress
from jaxtrack.io.images.stacks import sample_indices
from jaxtrack.io.safety import note
from jaxtrack.io.tables.links import graph_of, integer_names
from jaxtrack.io.units import is_physical, units_of
from jaxtrack.lineage.numbering import find_rows
from jaxtrack.lineage.status import FRAGMENT, has_status, is_real_cell
from jaxtrack.lineage.time_axis import index_frame_numbers

ALIGNMENT_FRAME_COUNT = 5  # the frames whose positions are compared to decide how a table counts frames


def _measure_misfit(rows: pd.DataFrame, movie: LabelMovie) -> tuple[float, float]:
    """Return how many pixels the positions of `rows` deviate from their labels' centroids, in any unit.

    The first value allows an offset for each axis. The second allows one for both, so it also detects a drift.
    """
    pairs = []
    for frame, cells in rows.groupby("frame"):
        runs = movie.read_runs(int(frame))
        indices = pd.Index(runs.labels).get_indexer(cells["label"])
        if (indices < 0).any():
            return np.inf, np.inf
        pairs.append([cells[["x", "y"]].to_numpy(dtype=float).T, runs.moments[0][:2, indices]])
    positions, centroids = np.concatenate(pairs, axis=2)

    def fit_line(inputs: np.ndarray, outputs: np.ndarray) -> float:
        design = np.column_stack([inputs - inputs.mean(), np.ones(len(inputs))])
        return round(float(np.std(design @ np.linalg.lstsq(design, outputs)[0] - outputs)), 1)

    return sum(map(fit_line, positions, centroids)), fit_line(positions.ravel(), centroids.ravel())


def _align_frames(table: pd.DataFrame, movie: LabelMovie) -> Int[np.ndarray, " rows"]:
    """Return the movie's frame number of each row. The table may instead count the images from 0 or from 1."""
    frames, numbers = table["frame"].to_numpy(dtype=np.int64), np.array(movie.frames)
    candidates = [frames] if np.isin(frames, numbers).all() else []
    for indices in (get_image_indices(table), frames - 1, frames):
        is_in_range = indices.min() >= 0 and indices.max() < len(numbers)
        if is_in_range and not any(np.array_equal(numbers[indices], each) for each in candidates):
            candidates.append(numbers[indices])
    if len(candidates) < 2:
        return candidates[0] if candidates else frames
    distinct = np.unique(frames)
    is_sampled = np.isin(frames, distinct[sample_indices(len(distinct), ALIGNMENT_FRAME_COUNT)])
    return min(candidates, key=lambda each: _measure_misfit(table.assign(frame=each)[is_sampled], movie))


def attach_masks(table: pd.DataFrame, masks: Any) -> pd.DataFrame:
    """Return `table` with a handle for `masks`, which it was not read from, and with their frame numbers."""
    options = masks.options if isinstance(masks, MaskHandle) else MaskOptions(masks)
    if "voxel_size" in table.attrs:
        options = replace(options, voxel_size=(table.attrs["voxel_size"], units_of(table).get("x")))
    handle, frames = MaskHandle(options), table["frame"].to_numpy(dtype=np.int64, copy=True)
    with handle.open_all() as movies:
        for name, rows in group_rows_by_movie(table, len(movies.names)).items():
            with movies.open_movie(name) as movie:
                frames[rows] = _align_frames(table.iloc[rows], movie)
    table = table.assign(frame=frames)
    table.attrs |= {"masks": handle, **describe_numbering(movie.frames)}
    return table


def group_rows_by_movie(table: pd.DataFrame, movie_count: int) -> Mapping[Any, Int[np.ndarray, " rows"]]:
    """Return the rows of each of a source's `movie_count` movies by name."""
    if movie_count > 1 and "movie" in table:
        return table.groupby("movie", sort=False, observed=True).indices
    return {None: np.arange(len(table))}


def get_track_labels(table: pd.DataFrame) -> tuple[pd.DataFrame, Int[np.ndarray, " rows"]]:
    """Return the table as a lineage, and each row's track as a label."""
    table, _ = graph_of(table)
    labels = integer_names(table, "track", 1, 2**32 - 1)
    if "track" in table and (table["track"] != labels).any():
        note("Labels are whole numbers from 1, so the masks number the tracks anew, as they appear.")
    return table, labels


def _apply_status(table: pd.DataFrame, labels: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """Return `labels` with 0 for each false detection, and for each fragment the label of its cell."""
    labels = labels * is_real_cell(table)
    if "part_of" not in table:
        return labels
    return np.where(
        has_status(table, FRAGMENT), np.append(labels, 0)[find_rows(table, table["part_of"])], labels
    )


class RelabelledMovie:
    """The frames of `movie`, from index 0 in typical steps. A frame that the movie lacks is empty.

    Attributes:
        row_indices: The index of the frame of each row of the table.
        shape: The shape of the whole stack, with time first.
    """

    def __init__(self, table: pd.DataFrame, movie: LabelMovie) -> None:
        self._table, self._movie = table, movie
        indices = index_frame_numbers(np.array(movie.frames, dtype=float))[0]
        if indices[-1] >= MAX_FRAME_COUNT:
            raise InputError(
                f"the numbers in the images' names span more than the limit of {MAX_FRAME_COUNT:,} frames"
            )
        if absent := set(table["frame"].unique().tolist()) - set(movie.frames):
            raise InputError(f"the table has cells in frame {min(absent)}, which the label images lack")
        self._frames = dict(zip(indices.tolist(), movie.frames, strict=True))
        self.row_indices = indices[np.searchsorted(movie.frames, table["frame"])]
        self.shape = (int(indices[-1]) + 1, *movie.shape)

    def get_voxel_size(self) -> dict[str, float]:
        """Return the known physical sizes in micrometres."""
        factor = get_unit_factor(self._movie.space_unit, "µm")
        return {axis: size * factor for axis, size in self._movie.voxel_size.items()} if factor else {}

    def get_times(self) -> tuple[Float[np.ndarray, " frames"], str] | None:
        """Return the time of each frame and its unit, from the table or else from the movie."""
        unit, movie = units_of(self._table).get("t"), self._movie
        if is_physical(unit) and len(np.unique(self.row_indices)) > 1:
            known = self._table["t"].groupby(self.row_indices).mean()
        elif is_physical(unit := movie.time_unit) and movie.times is not None and len(movie.times) > 1:
            known = pd.Series(movie.times, list(self._frames))
        else:
            return None
        interval = np.median(np.diff(known) / np.diff(known.index))
        indices = np.arange(self.shape[0])
        times = np.interp(indices, known.index, known - interval * known.index) + interval * indices
        return (times, str(unit)) if interval > 0 else None

    def paint_frames(self, labels: Int[np.ndarray, " rows"]) -> Iterator[np.ndarray]:
        """Yield each frame with the `labels` of the table's rows. A cell that the table lacks is erased."""
        dtype, old_labels = get_label_dtype(labels), self._table["label"].to_numpy()
        labels = _apply_status(self._table, labels)
        rows_by_index = self._table.groupby(self.row_indices).indices
        for index in show_progress(range(self.shape[0]), "Writing masks"):
            if (rows := rows_by_index.get(index)) is None:
                yield np.zeros(self._movie.shape, dtype)
                continue
            runs = self._movie.read_runs(frame := self._frames[index])
            cells = pd.Index(runs.labels).get_indexer(old_labels[rows])
            if (is_invalid := (cells < 0) | pd.Index(cells).duplicated()).any():
                raise InputError(
                    f"label {old_labels[rows][is_invalid][0]} of frame {frame} is not in the images, or is in two rows"
                )
            values = np.zeros(len(runs.labels), dtype)
            values[cells] = labels[rows]
            yield paint(runs, values)


def get_label_dtype(labels: Int[np.ndarray, " rows"]) -> np.dtype:
    """Return the data type of masks with these `labels`."""
    return np.dtype(np.uint16 if labels.max() < 2**16 else np.uint32)


def open_table_movie(table: pd.DataFrame) -> AbstractContextManager[LabelMovie]:
    """Open the label images of a table that holds one movie."""
    return table.attrs["masks"].open(table["movie"].iloc[0] if "movie" in table else None)
