"""From frame numbers or time stamps to consecutive frame indices."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxtrack.errors import InputError

# Time stamps may be grouped at a gap length that exceeds the next shorter one by this factor. It is
# above 2, so that one missing frame does not qualify.
MIN_GAP_RATIO = 2.1
MAX_THRESHOLD_COUNT = 4
SAMPLE_FRAME_COUNT = 16
# The separation that a grouping must exceed when the frames of its alternative hold one detection each.
SINGLE_DETECTION_SEPARATION = 0.8
MIN_ROWS_TO_REFUSE = 50

Indices = Int[np.ndarray, " rows"]
Times = Float[np.ndarray, " rows"]
Points = Float[np.ndarray, "rows dim"]


def index_frame_numbers(frame: Times) -> tuple[Indices, Times]:
    """Return each row's frame index from 0, and its frame number in units of the typical step.

    The typical step is the lower median of the differences between distinct frame numbers. A difference of
    several steps counts as missing frames, unless most of the five differences around it are as long,
    which is a change of frame rate. A shorter difference is one step.
    """
    distinct, inverse = _factorize_sorted(frame)
    differences = np.diff(distinct)
    if not differences.size:
        return inverse, inverse.astype(float)
    typical_step = np.quantile(differences, 0.5, method="lower")
    padded = np.pad(differences, 2, constant_values=typical_step)
    local_step = np.median(np.lib.stride_tricks.sliding_window_view(padded, 5), axis=1)
    counts = np.floor(differences / np.maximum(local_step, typical_step) + 0.5).clip(min=1)
    indices = np.append(0, np.cumsum(counts)).astype(np.int64)
    return indices[inverse], (frame - distinct[0]) / typical_step


def group_time_stamps(time: Times, points: Points, track: Indices | None = None) -> Indices:
    """Return each row's frame index from 0, where the rows of one frame may differ in `time`.

    Times alone cannot distinguish stamps that vary within a frame from bursts of whole frames. Of the
    groupings that the gaps between stamps suggest, this selects the one whose consecutive frames match best.
    A grouping that puts two rows of one `track` (-1 for none) in a frame is excluded.
    """
    stamps, inverse = _factorize_sorted(time)
    gaps = np.diff(stamps)
    lengths = np.unique(gaps)
    thresholds = lengths[:-1][lengths[1:] > MIN_GAP_RATIO * lengths[:-1]][-MAX_THRESHOLD_COUNT:]
    groupings = [inverse]
    for threshold in thresholds:
        frame = np.append(0, np.cumsum(gaps > threshold))[inverse]
        if track is None or _is_unique((track * len(stamps) + frame)[track >= 0]):
            groupings.append(frame)
    best = groupings[0]
    if len(groupings) > 1:
        best = max(groupings, key=lambda frame: _measure_separation(frame, points))
    if track is None:
        _check_frames(best, gaps, points)
    return best


def _factorize_sorted(values: Times) -> tuple[np.ndarray, Indices]:
    """Like `np.unique` with the inverse, by hashing, which is faster for few distinct values."""
    inverse, distinct = pd.factorize(values, sort=True)
    return distinct, inverse


def _is_unique(keys: Indices) -> bool:
    return len(np.unique_values(keys)) == len(keys)


def _measure_separation(frame: Indices, points: Points) -> float:
    """The lower quartile of the nearest-neighbour distances within a frame, over that from a frame to the next.

    It is about 1 or less if frames hold different cells or repeat a cell, and larger if they are whole.
    """
    from scipy.spatial import KDTree

    if np.median(np.bincount(frame)) < 2:
        return SINGLE_DETECTION_SEPARATION
    within, between = [], []
    for index in np.unique(np.linspace(0, frame.max() - 1, SAMPLE_FRAME_COUNT).astype(int)):
        current = points[frame == index]
        within.append(KDTree(current).query(current, k=[2])[0][:, 0])
        between.append(KDTree(points[frame == index + 1]).query(current)[0])
    spacing, displacement = (
        float(np.quantile(np.concatenate(each), 0.25, method="lower")) for each in (within, between)
    )
    if not np.isfinite(spacing) or spacing == 0:
        return 0.0
    return spacing / displacement if displacement else np.inf


def _check_frames(frame: Indices, gaps: np.ndarray, points: Points) -> None:
    """Refuse stamps that stay one to a frame although they are irregular and belong to different cells."""
    if len(frame) < MIN_ROWS_TO_REFUSE or frame.max() < 0.75 * len(frame):
        return
    ordered = points[np.argsort(frame, kind="stable")]
    jump = np.median(np.linalg.norm(np.diff(ordered, axis=0), axis=1))
    low, high = np.quantile(gaps, [0.25, 0.75])
    if high > MIN_GAP_RATIO * low and jump > 0.5 * np.linalg.norm(points.std(axis=0)):
        raise InputError(
            "nearly every row has its own 't', and the times do not fall into separate frames; "
            "add a column 'frame'"
        )
