"""Which row of a result is which row of a reference: by id, or by position within aligned frames."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.spatial import KDTree

from jaxtrack.errors import InputError
from jaxtrack.lineage.families import frame_column
from jaxtrack.lineage.numbering import Rows, find_rows
from jaxtrack.lineage.status import is_real_cell
from jaxtrack.lineage.table import MOVIE_KEYS, movies, numbers, positions, steps

# Another alignment replaces that of equal frame numbers if it lowers the mean distance to this fraction.
MAX_COST_RATIO = 0.8
_HINT = "to match rows by position instead of by id, give by_position=True (--by-position)"

Points = Float[np.ndarray, "rows dim"]
Frames = Float[np.ndarray, " rows"]


def match_by_id(result: pd.DataFrame, truth: pd.DataFrame) -> Rows:
    """The row of `result` for each row of `truth`, or -1; refuses ids that name different detections."""
    rows = find_rows(result, truth["id"], truth)
    present = rows >= 0
    if not present.any():
        raise InputError(f"the result and the reference have no id in common; {_HINT}")
    if "frame" in result and "frame" in truth:
        ours, theirs = numbers(result, "frame")[rows[present]], numbers(truth, "frame")[present]
        differs = np.flatnonzero(ours - ours.min() != theirs - theirs.min())
        if differs.size:
            row = differs[0]
            raise InputError(
                f"id {truth['id'].to_numpy()[present][row]} is in frame {ours[row]:.0f} of the result but in "
                f"frame {theirs[row]:.0f} of the reference; {_HINT}"
            )
    if present.sum() >= 20 and all(axis in table for axis in "xy" for table in (result, truth)):
        # The units may differ, but within a frame the coordinates must rise and fall together.
        both = pd.DataFrame(np.hstack([positions(result)[rows[present], :2], positions(truth)[present, :2]]))
        both -= both.groupby(
            [movies(truth)[present], truth[frame_column(truth)].to_numpy()[present]]
        ).transform("mean")
        agreement = both.corr().iloc[:2, 2:].abs().max(axis=1)
        if agreement.min() < 0.5:
            raise InputError(f"the same ids lie at unrelated places in the result and the reference; {_HINT}")
    return rows


def _group_rows(frame: Frames) -> dict:
    return pd.Series(frame).groupby(frame).indices


def _measure_spacing(points: Points, frame: Frames) -> float:
    """The median distance between neighbours in a frame, or the extent of the movie if there are none."""
    groups = _group_rows(frame).values()
    distances = np.concatenate([KDTree(points[rows]).query(points[rows], k=[2])[0][:, 0] for rows in groups])
    distances = distances[np.isfinite(distances) & (distances > 0)]
    return float(np.median(distances) if distances.size else np.linalg.norm(np.ptp(points, axis=0)) or 1)


def _match_frames(points: Points, frame: Frames, true_points: Points, true_frame: Frames) -> Rows:
    """The index in `points` of each of `true_points` if each is the other's nearest in their frame, or -1."""
    candidates, matches = _group_rows(frame), np.full(len(true_points), -1)
    for value, true_rows in _group_rows(true_frame).items():
        if (rows := candidates.get(value)) is not None:
            nearest = KDTree(points[rows]).query(true_points[true_rows])[1]
            reverse = KDTree(true_points[true_rows]).query(points[rows])[1]
            is_mutual = reverse[nearest] == np.arange(len(true_rows))
            matches[true_rows[is_mutual]] = rows[nearest[is_mutual]]
    return matches


def _list_alignments(result: pd.DataFrame, truth: pd.DataFrame) -> list[tuple[Frames, Frames]]:
    """Frames for both tables: as numbered first, then shifted by 1 or to a common start or end, then by index."""
    frame, true_frame = (numbers(table, frame_column(table)) for table in (result, truth))
    offsets = (0, 1, -1, frame.min() - true_frame.min(), frame.max() - true_frame.max())
    by_index = (steps(result)[0].astype(float), steps(truth)[0].astype(float))
    return [*((frame - offset, true_frame) for offset in dict.fromkeys(offsets)), by_index]


def _match_movie(
    result: pd.DataFrame, truth: pd.DataFrame, points: Points, true_points: Points
) -> tuple[Rows, bool]:
    """Match under the alignment of frames with the least distance. Also return whether frames were shifted."""
    alignments = _list_alignments(result, truth)
    spacing = _measure_spacing(true_points, alignments[-1][1])
    costs, matchings = [], []
    for frame, true_frame in alignments:
        matches = _match_frames(points, frame, true_points, true_frame)
        distance = np.where(matches < 0, np.inf, np.linalg.norm(points[matches] - true_points, axis=1))
        matchings.append(np.where(distance <= spacing, matches, -1))
        costs.append(np.minimum(distance, spacing).mean())
        if costs[0] == 0:
            break
    best = int(np.argmin(costs)) if min(costs) < MAX_COST_RATIO * costs[0] else 0
    return matchings[best], best > 0


def match_by_position(result: pd.DataFrame, truth: pd.DataFrame) -> tuple[Rows, bool]:
    """The row of `result` for each row of `truth`, or -1, and whether their frames are numbered differently."""
    points, true_points = positions(result), positions(truth)
    if points.shape[1] != true_points.shape[1]:
        raise InputError(f"the result is {points.shape[1]}D and the reference {true_points.shape[1]}D")
    keys = [name for name in MOVIE_KEYS if name in truth and name in result]
    for table in (result, truth):
        if movies(table).max() > movies(table[keys]).max():
            raise InputError("one table has several movies, and the other lacks the column that names them")
    movie, true_movie = np.split(movies(pd.concat([result[keys], truth[keys]])), [len(result)])
    candidates = _group_rows(np.where(is_real_cell(result), movie, -1))
    matches, is_realigned = np.full(len(truth), -1), False
    for value, true_rows in _group_rows(true_movie).items():
        if (rows := candidates.get(value)) is not None:
            found, is_shifted = _match_movie(
                result.iloc[rows], truth.iloc[true_rows], points[rows], true_points[true_rows]
            )
            matches[true_rows], is_realigned = (
                np.where(found < 0, -1, rows[found]),
                is_realigned or is_shifted,
            )
    if (matches >= 0).mean() < 0.5:
        raise InputError(
            "under half of the reference's detections are in the result; do frames and units agree?"
        )
    return matches, is_realigned
