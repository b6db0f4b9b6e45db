"""Statistics of a population of tracks.

Each function takes the table of points and gives a table. `by` names a column, such as `condition` or
`cluster` (see `Classification.label`), whose value at a track's first point is that track's group.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxtrack.errors import InputError
from jaxtrack.motility.clocks import Clocks, fit_clocks
from jaxtrack.motility.measures import linear_values
from jaxtrack.motility.segments import named, turn
from jaxtrack.motility.tracks import Tracks, Values, keys

BLOCK = 32_768
_MOTION_UNITS = {"speed": "{length}/{time}", "turning_angle": "degree"}


@dataclass(frozen=True)
class _Groups:
    """Tracks in groups, with the clock of each movie."""

    tracks: Tracks
    by: str | None
    names: pd.Index
    code: Int[np.ndarray, " rows"]
    clocks: Clocks

    @classmethod
    def of(cls, table: pd.DataFrame | Tracks, by: str | None) -> "_Groups":
        tracks = Tracks.of(table)
        values = (
            pd.Series(0, range(len(tracks.first))) if by is None else tracks.column(by).iloc[tracks.first]
        )
        code, names = pd.factorize(values, sort=True, use_na_sentinel=False)
        return cls(tracks, by, names, code[tracks.index], fit_clocks(tracks, code))

    def named(self, result: pd.DataFrame, **units: str) -> pd.DataFrame:
        """Turn the first level of the index, the groups' codes, into the column `by`."""
        code = result.index.get_level_values(0).to_numpy(dtype=int)
        result = result.reset_index(drop=True)
        if self.by in result:
            raise InputError(f"cannot group by {self.by!r}, which is a column of the result; rename it")
        if self.by is not None:
            result.insert(0, self.by, self.names[code])
        return self.tracks.with_units(result, **units)

    def by_age(self, **columns: Values) -> pd.DataFrame:
        """The mean and spread of values of the points, by group and by time since each track began."""
        age = self.tracks.ages
        bins = pd.DataFrame({"time": age, **columns}).groupby([self.code, self.clocks.get_keys(age)])
        spread = bins[list(columns)].std().add_suffix("_sd")
        return pd.concat([bins.mean(), spread, bins.size().rename("count")], axis=1)


def steps(table: pd.DataFrame, by: str | None = None) -> pd.DataFrame:
    """A row for each step: its track, starting `time`, `length`, `speed`, and the `turning_angle` before it.

    The angle is NaN at a track's first step, and beside a step of length zero.

    Args:
        table: The tracked cells, a row for each detection.
        by: A column that groups the tracks, such as `condition` or `cluster`.
    """
    tracks = Tracks.of(table)
    starts = np.delete(np.arange(len(tracks.time)), tracks.last)
    result = tracks.names().iloc[tracks.index[starts]].reset_index(drop=True)
    if by is not None and by not in keys(tracks.table):
        result[by] = tracks.column(by).iloc[tracks.first[tracks.index[starts]]].array
    result = result.assign(**{name: values[starts] for name, values in _motion(tracks).items()})
    return tracks.with_units(result, time="{time}", length="{length}", **_MOTION_UNITS)


def _motion(tracks: Tracks) -> dict[str, Values]:
    length = np.linalg.norm(tracks.steps, axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        angle = turn(np.roll(tracks.steps, 1, axis=1), tracks.steps)
    speed = length / tracks.ahead(tracks.time)
    return {"time": tracks.time, "length": length, "speed": speed, "turning_angle": angle}


def summary(table: pd.DataFrame, by: str | None = None) -> pd.DataFrame:
    """By group: `tracks`, the steps' `speed` and `turning_angle` (and `_sd`), and two coefficients.

    In d dimensions, `motility` is the M of Mokhtari et al. 2013, Eq. 18: the mean distance from the start
    rises as sqrt(2 d M t). `diffusion` is the D at which the mean square rises as 2 d D t. Both are slopes
    of lines with an intercept, from the first step on, for as long as half the tracks last.

    Args:
        table: The tracked cells, a row for each detection.
        by: A column that groups the tracks, such as `condition` or `cluster`.
    """
    groups = _Groups.of(table, by)
    tracks, dim = groups.tracks, len(groups.tracks.points)
    motion = pd.DataFrame(_motion(tracks)).groupby(groups.code)
    result = pd.DataFrame({"tracks": np.bincount(groups.code[tracks.first])})
    units = dict.fromkeys(["motility", "diffusion"], "{length}²/{time}")
    for name, unit in _MOTION_UNITS.items():
        result[name], result[f"{name}_sd"] = motion[name].mean(), motion[name].std()
        units[name] = units[f"{name}_sd"] = unit
    result[["motility", "diffusion"]] = np.nan
    duration = pd.Series(tracks.durations).groupby(groups.code[tracks.first]).median()
    interval = pd.Series(groups.clocks.interval).groupby(groups.clocks.group).min()
    until = np.maximum(duration, 2 * interval) + interval / 2
    for code, curve in _distances(groups).groupby(level=0):
        used = curve[(curve.index.get_level_values(1) > 0) & (curve["time"] < until[code])]
        if len(used) > 1:
            time, weight = used["time"].to_numpy(), np.sqrt(used["count"].to_numpy())
            rise = np.polyfit(np.sqrt(time), used["distance"], 1, w=weight)[0]
            growth = np.polyfit(time, used["square"], 1, w=weight)[0]
            result.loc[code, ["motility", "diffusion"]] = np.array([max(rise, 0) ** 2, max(growth, 0)]) / (
                2 * dim
            )
    return groups.named(result, **units)


def displacement_curve(table: pd.DataFrame, by: str | None = None) -> pd.DataFrame:
    """By `time` since a track's start: mean `distance` from there and `square`, their `_sd`, `count`.

    Args:
        table: The tracked cells, a row for each detection.
        by: A column that groups the tracks, such as `condition` or `cluster`.
    """
    groups = _Groups.of(table, by)
    units = {
        "distance": "{length}",
        "distance_sd": "{length}",
        "square": "{length}²",
        "square_sd": "{length}²",
    }
    return groups.named(_distances(groups), time="{time}", **units)


def _distances(groups: _Groups) -> pd.DataFrame:
    tracks = groups.tracks
    square = ((tracks.points - tracks.points[:, tracks.first[tracks.index]]) ** 2).sum(axis=0)
    return groups.by_age(distance=np.sqrt(square), square=square)


def linear_curve(table: pd.DataFrame, by: str | None = None) -> pd.DataFrame:
    """By `time` since a track's start: the mean of each linear measure (Eq. 21), its `_sd`, and `count`.

    Args:
        table: The tracked cells, a row for each detection.
        by: A column that groups the tracks, such as `condition` or `cluster`.
    """
    groups = _Groups.of(table, by)
    curve = groups.by_age(**linear_values(groups.tracks, named(len(groups.tracks.points))))
    return groups.named(curve[curve["time"] > 0], time="{time}")


def alive(table: pd.DataFrame | Tracks, by: str | None = None, *, aligned: bool = False) -> pd.DataFrame:
    """By `time`: how many `tracks` have begun and not yet ended. A track is alive during its gaps.

    With `aligned`, time counts from each track's own start: how many last at least that long.

    Args:
        table: The tracked cells, a row for each detection.
        by: A column that groups the tracks, such as `condition` or `cluster`.
    """
    groups = _Groups.of(table, by)
    tracks = groups.tracks
    time = tracks.ages if aligned else tracks.time
    tick = groups.clocks.get_keys(time - time.min())
    points = pd.DataFrame({"time": time, "begun": 0, "ended": 0})
    points.loc[tracks.first, "begun"] = points.loc[tracks.last, "ended"] = 1
    bins = points.groupby([groups.code, tick]).agg({"time": "mean", "begun": "sum", "ended": "sum"})
    count = (bins["begun"] - bins["ended"]).cumsum() + bins["ended"]
    return groups.named(bins[["time"]].assign(tracks=count), time="{time}")


def msd(table: pd.DataFrame | Tracks, by: str | None = None, *, max_lag: int = 100) -> pd.DataFrame:
    """By `lag`, a time: the mean squared displacement `msd` over all `count` pairs of a track's points.

    `max_lag` is in frame intervals of each movie.

    Args:
        table: The tracked cells, a row for each detection.
        by: A column that groups the tracks, such as `condition` or `cluster`.
    """
    groups = _Groups.of(table, by)
    points = groups.tracks.points
    curve = _by_lag(groups, np.arange(points.shape[1]), points, lambda a, b: (a - b) ** 2, max_lag)
    return groups.named(curve.rename(columns={"mean": "msd"}), lag="{time}", msd="{length}²")


def autocorrelation(table: pd.DataFrame, by: str | None = None, *, max_lag: int = 100) -> pd.DataFrame:
    """By `lag`, a time: the mean cosine `autocorrelation` between the directions of `count` pairs of steps.

    Steps of length zero have no direction and are left out. `max_lag` is in frame intervals of each movie.

    Args:
        table: The tracked cells, a row for each detection.
        by: A column that groups the tracks, such as `condition` or `cluster`.
    """
    groups = _Groups.of(table, by)
    length = np.linalg.norm(groups.tracks.steps, axis=0)
    moving = np.flatnonzero(length > 0)
    curve = _by_lag(groups, moving, groups.tracks.steps[:, moving] / length[moving], np.multiply, max_lag)
    return groups.named(curve.rename(columns={"mean": "autocorrelation"}), lag="{time}")


def _by_lag(
    groups: _Groups,
    rows: Int[np.ndarray, " used"],
    vectors: Float[np.ndarray, "dim used"],
    pair: Callable[[Values, Values], Values],
    max_lag: int,
) -> pd.DataFrame:
    """The mean of `pair`, summed over the axes, for all pairs of `rows` in one track, by group and lag."""
    if max_lag < 1:
        raise InputError(f"max_lag must be at least 1, not {max_lag}")
    clocks = groups.clocks
    time, track, clock = groups.tracks.time[rows], groups.tracks.index[rows], clocks.index[rows]
    max_elapsed = np.minimum(max_lag * clocks.interval, groups.tracks.durations.max())
    bin_counts = clocks.count_ticks(max_elapsed, np.arange(len(max_elapsed))) + 1
    first_bin = np.cumsum(bin_counts) - bin_counts
    sums = np.zeros((3, bin_counts.sum()))
    # Blocks of first points keep the arrays in the cache.
    for block in range(0, len(rows), BLOCK):
        early, offset = np.arange(block, min(block + BLOCK, len(rows))), 0
        while len(early := early[early + (offset := offset + 1) < len(rows)]):
            elapsed = time[early + offset] - time[early]
            tick = clocks.count_ticks(elapsed, clock[early])
            near = (track[early + offset] == track[early]) & (tick < bin_counts[clock[early]])
            early, late = early[near], early[near] + offset
            value, bins = (
                sum(pair(axis[early], axis[late]) for axis in vectors),
                first_bin[clock[early]] + tick[near],
            )
            for total, weights in zip(sums, (None, elapsed[near], value), strict=True):
                total += np.bincount(bins, weights, len(total))
    seen = np.flatnonzero(sums[0])
    clock = np.searchsorted(first_bin, seen, side="right") - 1
    key = (seen - first_bin[clock]) * clocks.keys_per_tick[clock]
    pooled = pd.DataFrame(sums[:, seen].T, columns=["count", "lag", "mean"])
    pooled = pooled.groupby([clocks.group[clock], key]).sum()
    return pooled[["lag", "mean"]].div(pooled["count"], axis=0).assign(count=pooled["count"].astype(int))
