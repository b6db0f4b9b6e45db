"""Which image of a movie a frame number refers to."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.units import is_physical, units_of
from jaxtrack.lineage.numbering import Rows
from jaxtrack.lineage.table import get_frame_indices, movies, numbers

# The keys of `table.attrs` that describe the numbering, and the columns that store them in text files.
NUMBERING_COLUMNS = {"first_frame": "first_image_frame", "frame_step": "image_frame_step"}


def _infer_numbering(frame: np.ndarray) -> dict[str, int]:
    """Frames whose lowest number is 1 are counted from 1, and all others from 0."""
    lowest = int(frame.min())
    return {"first_frame": lowest if lowest == 1 else min(lowest, 0), "frame_step": 1}


def describe_numbering(image_numbers: Sequence[int]) -> dict[str, int]:
    """The entries of `attrs` for a movie whose images have these ascending numbers."""
    step = np.quantile(np.diff(image_numbers), 0.5, method="lower") if len(image_numbers) > 1 else 1
    return {"first_frame": int(image_numbers[0]), "frame_step": int(step)}


def get_stated_numbering(table: pd.DataFrame) -> dict[str, int]:
    """The entries of the numbering that a file must store, because the frame numbers do not imply them."""
    stated = {key: int(table.attrs[key]) for key in NUMBERING_COLUMNS if key in table.attrs}
    if not stated or "frame" not in table or table.empty:
        return {}
    inferred = _infer_numbering(numbers(table, "frame"))
    return {key: value for key, value in stated.items() if value != inferred[key]}


def has_whole_times(table: pd.DataFrame) -> bool:
    """Whether `t` could be a frame number: whole numbers, with no unit other than frames."""
    return not is_physical(units_of(table).get("t")) and bool((numbers(table, "t") % 1 == 0).all())


def get_image_indices(table: pd.DataFrame) -> Rows:
    """The index from 0 of each row's image, as TrackMate, GEFF and napari count frames.

    `attrs["first_frame"]` is the frame number of the first image, and `attrs["frame_step"]` the difference
    between the numbers of consecutive images. Without `frame`, a `t` in steps of 1 is the frame number,
    and any other is counted by distinct times.
    """
    frame = numbers(table, "frame" if "frame" in table else "t")
    if "frame" not in table and not (has_whole_times(table) and 1 in np.diff(np.unique(frame))):
        return get_frame_indices(table)
    inferred = _infer_numbering(frame)
    numbering = inferred | get_stated_numbering(table)
    if numbering["first_frame"] > frame.min():  # The frames were renumbered after they were read.
        numbering = inferred
    indices = np.rint((frame - numbering["first_frame"]) / numbering["frame_step"]).astype(np.int64)
    if len(np.unique_values(indices)) < len(np.unique_values(frame)):
        first = round((frame.min() - numbering["first_frame"]) / numbering["frame_step"])
        return first + get_frame_indices(table)
    return indices


def add_frame_column(table: pd.DataFrame) -> pd.DataFrame:
    """Add `frame` to a table whose `t` differs between the rows of a frame. Return any other unchanged."""
    if "frame" in table or ("parent" in table and "track" not in table):
        return table
    try:
        frame = get_frame_indices(table)
    except InputError:  # Tracks with times of their own need no frames, and the tracker raises this again.
        return table
    is_grouped = table["t"].groupby([movies(table), frame]).nunique().max() > 1
    return table.assign(frame=frame) if is_grouped else table


def describe_frames(table: pd.DataFrame) -> dict[str, Any]:
    """What `restore_frames` needs to undo `get_image_indices`, as JSON values."""
    if "frame" not in table:
        return {}
    pairs = np.unique(np.stack([get_image_indices(table), numbers(table, "frame").astype(np.int64)]), axis=1)
    numbering = _infer_numbering(pairs[1]) | get_stated_numbering(table)
    is_irregular = pairs[1] != numbering["first_frame"] + numbering["frame_step"] * pairs[0]
    return numbering | {"exceptions": pairs[:, is_irregular].T.tolist()}


def restore_frames(table: pd.DataFrame, description: Mapping[str, Any]) -> pd.DataFrame:
    """Turn the image indices in `frame` back into the frame numbers that `describe_frames` described."""
    if not description or "frame" not in table:
        return table
    frame = description["first_frame"] + description["frame_step"] * table["frame"]
    exceptions = table["frame"].map(dict(description["exceptions"]))
    table = table.assign(frame=exceptions.fillna(frame).astype(frame.dtype))
    table.attrs |= {key: description[key] for key in NUMBERING_COLUMNS}
    return table
