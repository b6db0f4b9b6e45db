"""A time scale that all tracks share: one interval between points, and one window length.

Every staggered measure depends on both. A short track looks straighter than a long one that moves alike,
and a coarsely sampled track turns more sharply.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxtrack.errors import InputError
from jaxtrack.motility.tracks import Tracks

TOLERANCE = 1.1
"""Intervals or track lengths within this ratio count as equal."""
SHORT_TRACK_SHARE = 0.02
"""The share of tracks that may be shorter than the default window: too few to form a class."""
MIN_LIMITED_WINDOW = 7


class TimeScale(NamedTuple):
    """Windows of `window` steps of `interval` each, for the tracks with `min_points` points at that interval."""

    window: int
    interval: float
    min_points: int


def fit_time_scale(
    tracks: Tracks, min_points: int, window: int | None, interval: float | None
) -> tuple[Tracks, TimeScale]:
    """The resampled tracks and their time scale. A `window` or `interval` of None is chosen from `tracks`."""
    if window is not None and (window < 2 or window != int(window)):
        raise InputError(f"window must be a whole number of steps from 2, not {window}")
    own, min_points = estimate_track_intervals(tracks), max(min_points, int(window or 1) + 1)
    interval = choose_interval(tracks, own, interval)
    resampled = resample_tracks(tracks, own, interval)
    if window is None and resampled is tracks and tracks.sizes.min() == tracks.sizes.max():
        window = int(tracks.sizes[0] - 1)
    window = int(window or choose_window(resampled.sizes[resampled.sizes >= min_points] - 1))
    return resampled, TimeScale(window, interval, min_points)


def is_uniform(values: Float[np.ndarray, " n"]) -> bool:
    """Whether the positive `values` are all equal within `TOLERANCE`."""
    return not len(values) or bool(values.max() <= TOLERANCE * values.min())


def estimate_track_intervals(tracks: Tracks) -> Float[np.ndarray, " tracks"]:
    """Each track's time between frames, whatever its gaps; NaN for a single point."""
    with np.errstate(invalid="ignore"):
        mean = tracks.durations / (tracks.sizes - 1)
    if is_uniform(mean[tracks.sizes > 1]):
        return mean
    steps = pd.Series(tracks.ahead(tracks.time)).groupby(tracks.index)
    return steps.quantile(0.3, interpolation="lower").to_numpy()


def choose_interval(
    tracks: Tracks, intervals: Float[np.ndarray, " tracks"], requested: float | None = None
) -> float:
    """The longest frame interval of any movie, from the tracks' own `intervals`, or a longer `requested` one.

    A few short tracks that consist of gaps do not count: a movie's interval is a step-weighted quantile.
    """
    has_steps = tracks.sizes > 1
    if is_uniform(intervals[has_steps]):
        coarsest = float(np.median(intervals[has_steps])) if has_steps.any() else 1.0
    else:
        by_track = pd.DataFrame({"interval": intervals, "steps": tracks.sizes - 1})[has_steps]
        coarsest = max(
            float(np.quantile(movie["interval"], 0.8, weights=movie["steps"], method="inverted_cdf"))
            for _, movie in by_track.groupby(tracks.movie[has_steps])
        )
    if requested is not None and not coarsest / TOLERANCE <= requested < np.inf:
        raise InputError(
            f"window_interval must be at least the longest frame interval, {coarsest:g}, not {requested:g}"
        )
    return float(requested or coarsest)


def resample_tracks(tracks: Tracks, own: Float[np.ndarray, " tracks"], interval: float) -> Tracks:
    """The tracks, whose frame intervals are `own`, with the time `interval` between points.

    A finer track keeps the point nearest to each multiple of `interval` after its start. Interpolated
    points would smooth the path, and make it look straighter.
    """
    is_finer = own * TOLERANCE < interval
    if not is_finer.any():
        return tracks
    tick = np.rint(tracks.ages / interval)
    error = np.abs(tracks.ages - tick * interval)
    same_tick = tracks.ahead(tick) == 0
    next_is_nearer = same_tick & (tracks.ahead(error) < 0)
    previous_is_nearer = np.roll(same_tick & ~next_is_nearer, 1)
    is_nearest = ~next_is_nearer & ~previous_is_nearer & (error <= 0.6 * own[tracks.index])
    rows = np.flatnonzero(is_nearest | ~is_finer[tracks.index])
    sizes = np.bincount(tracks.index[rows])
    return dataclasses.replace(
        tracks,
        order=tracks.rows[rows],
        axes=[axis[rows] for axis in tracks.axes],
        time=tracks.time[rows],
        first=np.cumsum(sizes) - sizes,
        sizes=sizes,
    )


def choose_window(step_counts: Int[np.ndarray, " tracks"]) -> int:
    """The default window in steps, which all but `SHORT_TRACK_SHARE` of the tracks fill.

    It is at most a quarter of the median track, the usual limit for lags, so that a track averages over
    several windows; but that limit never takes it below `MIN_LIMITED_WINDOW`.
    """
    if not len(step_counts):
        return 2
    shortest = np.quantile(step_counts, SHORT_TRACK_SHARE, method="lower")
    return int(max(min(shortest, max(np.median(step_counts) / 4, MIN_LIMITED_WINDOW)), 2))
