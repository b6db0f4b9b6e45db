"""The motion that all cells of a movie share, such as the drift of the stage."""

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxtrack.errors import InputError
from jaxtrack.lineage.table import numbers
from jaxtrack.motility.tracks import Tracks, keys


def drift(table: pd.DataFrame, *, median: bool = False) -> pd.DataFrame:
    """By movie and `time`: how far the sample has moved in `x`, `y` and `z` since the first frame.

    From each frame to the next, it moves by the mean step of the cells seen in both. `median` suits
    a few fast cells among many at rest. Migration that the cells share counts as drift too.

    Args:
        table: The tracked cells, a row for each detection.
    """
    tracks = Tracks.of(table)
    shift, frame = _shifts(tracks, median)
    rows = np.unique(frame, return_index=True)[1]
    result = pd.DataFrame({key: tracks.column(key).iloc[rows].array for key in keys(tracks.table)[:-1]})
    result = result.assign(time=tracks.time[rows], **{axis: shift[axis].to_numpy() for axis in shift})
    return tracks.with_units(result, time="{time}", **dict.fromkeys(shift, "{length}"))


def remove_drift(table: pd.DataFrame, *, median: bool = False) -> pd.DataFrame:
    """The table's real cells, with `drift` taken off their positions.

    Args:
        median: Whether the drift is the median step, rather than the mean.
    """
    tracks = Tracks.of(table)
    shift, frame = _shifts(tracks, median)
    steady = tracks.points - shift.to_numpy()[frame].T
    # A cell that only drifted must come to rest exactly, or rounding errors would be measured as its path.
    moved = ~(np.abs(np.roll(tracks.ahead(steady), 1, axis=1)) <= 1e-13 * np.abs(tracks.points).max()).all(
        axis=0
    )
    steady = steady[:, np.maximum.accumulate(np.where(moved, np.arange(len(moved)), 0))]
    return tracks.table.assign(**dict(zip(shift, map(tracks.unsorted, steady), strict=True)))


def _shifts(tracks: Tracks, median: bool) -> tuple[pd.DataFrame, Int[np.ndarray, " rows"]]:
    """The drift at each frame of each movie, and which of those frames each point lies in."""
    movie = tracks.movie[tracks.index]
    moment = numbers(tracks.table, "frame")[tracks.order] if "frame" in tracks.table else tracks.time
    frames = pd.Series(movie).groupby([movie, moment])
    frame = frames.ngroup().to_numpy()
    direct = tracks.ahead(frame) == 1
    steps = pd.DataFrame(dict(zip("xyz", tracks.steps[:, direct], strict=False))).groupby(frame[direct] + 1)
    if steps.ngroups == 0 or steps.size().max() < 2:
        raise InputError(
            "drift cannot be told from migration: no two tracks share a pair of consecutive frames"
        )
    # A cell that is alone in view would otherwise be brought to a halt.
    shared = (steps.median() if median else steps.mean())[steps.size() > 1]
    shift = shared.reindex(range(frames.ngroups), fill_value=0.0)
    return shift.groupby(frames.first().to_numpy()).cumsum(), frame
