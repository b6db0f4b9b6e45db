"""Each movie's frame interval, and time bins that are exact for every movie of a table."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxtrack.motility.tracks import Tracks

MAX_SUBDIVISIONS = 5
"""Of the frame interval. Durations that need a finer grid are treated as timing jitter."""
KEYS_PER_TICK = 24
"""Resolutions that differ by under half of 1 / KEYS_PER_TICK share their bins."""


def estimate_clock(durations: Float[np.ndarray, " steps"]) -> tuple[float, int]:
    """The frame interval, and the number of ticks into which it must be divided to represent `durations`.

    The interval is the shortest frequent duration, since gaps only lengthen steps. Sampling at alternate
    intervals of 2 and 3 gives (2, 2), and jitter about one interval gives one tick.
    """
    if not len(durations):
        return 1.0, 1
    shortest = np.quantile(durations, 0.1, method="lower")
    interval = np.quantile(durations[durations < 1.45 * shortest], 0.5, method="lower")
    # Longer gaps would amplify the error of `interval`.
    ratios = durations[durations < 5.5 * interval] / interval
    ticks = np.arange(1, MAX_SUBDIVISIONS + 1)[:, None] * ratios
    errors = np.quantile(np.abs(ticks - np.rint(ticks)), 0.99, axis=1, method="higher")
    best = int(np.argmin(errors.round(3))) if errors.min() < 0.25 else 0
    # Jitter of the time stamps cancels in the sum over consecutive steps.
    return float(interval * ticks[best].sum() / np.rint(ticks[best]).sum()), best + 1


class Clocks(NamedTuple):
    """A clock for each movie within each group of tracks.

    Attributes:
        index: Each point's clock.
        group: Each clock's group.
        interval: The time between frames.
        resolution: The duration of one tick, which divides `interval`.
        keys_per_tick: Ticks times this are keys, which are equal for equal times within a group.
    """

    index: Int[np.ndarray, " rows"]
    group: Int[np.ndarray, " clocks"]
    interval: Float[np.ndarray, " clocks"]
    resolution: Float[np.ndarray, " clocks"]
    keys_per_tick: Int[np.ndarray, " clocks"]

    def count_ticks(self, elapsed: Float[np.ndarray, " n"], clock: Int[np.ndarray, " n"]) -> np.ndarray:
        """`elapsed` in whole ticks of each `clock`: a gap counts for its real length, and jitter for nothing."""
        return np.rint(elapsed / self.resolution[clock]).astype(np.int64)

    def get_keys(self, elapsed: Float[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
        """The time bin of each point's `elapsed` time."""
        return self.count_ticks(elapsed, self.index) * self.keys_per_tick[self.index]


def fit_clocks(tracks: Tracks, group: Int[np.ndarray, " tracks"]) -> Clocks:
    """Estimate the clocks from the steps of `tracks`. `group` numbers the tracks' groups from 0."""
    pairs, clock = np.unique(group * (tracks.movie.max() + 1) + tracks.movie, return_inverse=True)
    index, durations = clock[tracks.index], tracks.ahead(tracks.time)
    interval, subdivisions = np.ones(len(pairs)), np.ones(len(pairs))
    for each, steps in pd.Series(durations).groupby(index):
        interval[each], subdivisions[each] = estimate_clock(steps.dropna().to_numpy())
    resolution, clock_group = interval / subdivisions, pairs // (tracks.movie.max() + 1)
    finest = pd.Series(resolution).groupby(clock_group).transform("min").to_numpy()
    keys_per_tick = np.rint(KEYS_PER_TICK * resolution / finest).astype(np.int64)
    return Clocks(index, clock_group, interval, resolution, keys_per_tick)
