"""Tables of staggered measures: a row for each track, or for each point."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.lineage.table import set_aside
from jaxtrack.motility import sweeps, tiles, timescale
from jaxtrack.motility.segments import Measure, Named, named
from jaxtrack.motility.sweeps import MOVED
from jaxtrack.motility.tracks import Tracks, keys

STATUSES = np.array(["ok", "still", "too short"], dtype=object)
PLAIN = ("points", "duration", "path_length", "net_distance", "speed", "turning_angle", "status")
TIME_SCALE = ("window", "window_interval")
WINDOWED = "window_"
"""The prefix of the columns that are measured on the common time scale."""


def measure(
    table: pd.DataFrame,
    *,
    min_points: int = 4,
    extra: Mapping[str, Measure] | None = None,
    window: int | None = None,
    window_interval: float | None = None,
) -> pd.DataFrame:
    """The average staggered measures of every track (Mokhtari et al. 2013, Eq. 22).

    Args:
        table: a row for each point, in any order, with `track`, `t` or `frame`, `x`, `y` and perhaps `z`.
            Tracks of different `movie`, `replicate` or `condition` are different tracks. Rows whose
            `status` is "false" or "fragment" are no cells, and are skipped.
        min_points: shorter tracks get the status "too short".
        extra: your own staggered measures by name, each a JAX function of one `Segment`.
        window: the number of steps over which tracks are compared. By default, whole tracks if all are
            alike, and otherwise a length that 98% of those with `min_points` points reach. If it is given,
            it raises `min_points` to `window + 1`.
        window_interval: the duration of those steps. By default, the longest frame interval of any movie.

    Returns:
        A row for each track, in order of appearance: its name; `confinement`, `asphericity`, `outreach`,
        `displacement`, in 3D `prolateness`, and your own; then `points`, `duration`, `path_length`,
        `net_distance`, `speed`, `turning_angle` and `status`. The status is "ok", "too short", or "still"
        for a track that never moves and so has no measures. `classify` takes only those that are "ok".

        These depend on a track's length and frame interval. `window_confinement` and so on, with
        `window_speed` and `window_turning_angle`, do not: they are the means over all runs of `window`
        steps of `window_interval` each, and NaN for a track with under `min_points` points at that interval.
    """
    tracks = Tracks.of(table)
    resampled, scale = timescale.fit_time_scale(tracks, min_points, window, window_interval)
    return measure_tracks(tracks, resampled, scale, extra)


def measure_tracks(
    tracks: Tracks, resampled: Tracks, scale: timescale.TimeScale, extra: Mapping[str, Measure] | None = None
) -> pd.DataFrame:
    """The result of `measure` for `tracks`, given them `resampled` to the time `scale`."""
    window, window_interval, min_points = scale
    measures = _measures(tracks, extra)
    sums = tiles.by_track(sweeps.totals, measures, tracks)
    staggered, motion = _average_sums(sums, measures, tracks)
    plain = (
        tracks.sizes,
        tracks.durations,
        sums[sweeps.PATH],
        np.sqrt(sum((axis[tracks.last] - axis[tracks.first]) ** 2 for axis in tracks.axes)),
        *motion.values(),
        pd.Index(STATUSES).take(np.where(tracks.sizes < min_points, 2, sums[MOVED] == 0)),
    )
    columns = tracks.names().to_dict("series") | staggered | dict(zip(PLAIN, plain, strict=True))

    if resampled is not tracks or window < tracks.sizes.max() - 1:
        sums = tiles.by_track(sweeps.window_totals, measures, resampled, min(window, tiles.MAX_POINTS))
        staggered, motion = _average_sums(sums, measures, resampled)
    columns |= dict(zip(TIME_SCALE, (window, window_interval), strict=True))
    for name, values in (staggered | motion).items():
        columns[WINDOWED + name] = np.where(resampled.sizes >= min_points, values, np.nan)
    units = {"speed": "{length}/{time}", "turning_angle": "degree"}
    return tracks.with_units(
        pd.DataFrame(columns, copy=False),
        duration="{time}",
        path_length="{length}",
        net_distance="{length}",
        window_interval="{time}",
        **units,
        **{WINDOWED + name: unit for name, unit in units.items()},
    )


def _average_sums(
    sums: dict[str, np.ndarray], measures: Named, tracks: Tracks
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """From a sweep's sums by track: the staggered means, and the speed and turning angle."""
    with np.errstate(invalid="ignore"):
        return _bounded({name: sums[name] / sums[MOVED] for name, _ in measures}), {
            "speed": sums[sweeps.PATH] / tracks.durations,
            "turning_angle": sums[sweeps.TURNED] / sums[sweeps.TURNS],
        }


def linear_measures(table: pd.DataFrame, *, extra: Mapping[str, Measure] | None = None) -> pd.DataFrame:
    """The table with a column for each measure, taken from the track's first point to each row's.

    They are NaN until the cell has moved. A column of the same name is kept as `input_<name>`.

    Args:
        extra: Further measures by name, each a function of a `Segment`.
    """
    tracks = Tracks.of(table)
    return _added(tracks, linear_values(tracks, _measures(tracks, extra)))


def linear_values(tracks: Tracks, measures: Named) -> dict[str, np.ndarray]:
    """The linear measures at each of the sorted points."""
    by_step = tiles.by_step(sweeps.from_first, measures, tracks)
    values = {name: np.roll(by_step[name], 1) for name, _ in measures}
    for column in values.values():
        column[tracks.first] = np.nan
    return _bounded(values)


def local_measures(
    table: pd.DataFrame, *, window: int = 10, extra: Mapping[str, Measure] | None = None
) -> pd.DataFrame:
    """The table with a column for each measure, saying how the cell moves around each row's point.

    The value is the mean over the segments of 2 to `window` steps that hold the point: the band beside
    the diagonal of the staggered matrix. It is NaN where none of them moves. A column of the same name
    is kept as `input_<name>`.

    Args:
        extra: Further measures by name, each a function of a `Segment`.
    """
    if window < 2:
        raise InputError(
            f"the window must be at least 2 steps, not {window}: a single step is always straight"
        )
    tracks = Tracks.of(table)
    measures = _measures(tracks, extra)
    sums = tiles.by_step(sweeps.by_ends, measures, tracks, min(window, tiles.MAX_POINTS))

    def covering(name: str) -> np.ndarray:
        """A segment counts from its first point on, and no longer after its last."""
        begun, ended = sums[sweeps.BEGUN + name], sums[sweeps.ENDED + name]
        ends_here = np.roll(ended, 1)
        return pd.Series(begun - ends_here).groupby(tracks.index).cumsum().to_numpy() + ends_here

    count = covering(MOVED)
    count[count == 0] = np.nan
    return _added(tracks, _bounded({name: covering(name) / count for name, _ in measures}))


def _measures(tracks: Tracks, extra: Mapping[str, Measure] | None) -> Named:
    for name in extra or {}:
        if name in (*PLAIN, *TIME_SCALE, "interval", *keys(tracks.table)) or name.startswith(WINDOWED):
            raise InputError(f"{name!r} is a column of the result already; give your measure another name")
    return named(len(tracks.axes), extra)


def _bounded(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The paper's measures lie between 0 and 1; rounding must not take them outside."""
    own = dict(named(3))
    return {name: values.clip(0, 1) if name in own else values for name, values in columns.items()}


def _added(tracks: Tracks, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    table = set_aside(tracks.table, tuple(columns))
    return table.assign(**{name: tracks.unsorted(values) for name, values in columns.items()})
