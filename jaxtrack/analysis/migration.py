"""How the cells of each replicate move, on a time scale that all replicates share."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxtrack.analysis.estimates import Estimate, divide_where_positive, estimate_mean, fit_slopes
from jaxtrack.motility.classes import Classification
from jaxtrack.motility.measures import WINDOWED, measure_tracks
from jaxtrack.motility.population import msd
from jaxtrack.motility.segments import RATIOS
from jaxtrack.motility.timescale import TimeScale, estimate_track_intervals, resample_tracks
from jaxtrack.motility.tracks import Tracks

MSD_LAG_RANGE = (4, 10)
"""The MSD exponent is fitted up to the lag of one window, clipped to this range of steps."""


class Migration(NamedTuple):
    """`measures` has a row for each track, and `msd` for each replicate and lag. Both have the column `group`."""

    measures: pd.DataFrame
    msd: pd.DataFrame


def get_max_lag(scale: TimeScale) -> int:
    """The longest lag of the MSD curves, in steps of `scale.interval`."""
    return int(np.clip(scale.window, *MSD_LAG_RANGE))


def measure_migration(tracks: Tracks, scale: TimeScale) -> Migration:
    """`measure` on `scale`, with `window_persistence` and `window_directionality`, and the MSD curves."""
    resampled = resample_tracks(tracks, estimate_track_intervals(tracks), scale.interval)
    measures = measure_tracks(tracks, resampled, scale)
    lengths = np.linalg.norm(resampled.steps, axis=0)
    by_point = {
        "persistence": _compute_turn_cosines(resampled, lengths),
        "directionality": _compute_directionality(resampled, lengths, scale.window),
    }
    for name, values in by_point.items():
        means = pd.Series(values).groupby(resampled.index).mean()
        measures[WINDOWED + name] = means.where(resampled.sizes >= scale.min_points)
    measures["group"] = tracks.column("group").to_numpy()[tracks.first]
    # A movie whose interval does not divide `scale.interval` has shorter and longer steps than that.
    curves = msd(resampled, "group", max_lag=2 * get_max_lag(scale))
    return Migration(
        measures, curves[(curves["lag"] / scale.interval).between(0.9, get_max_lag(scale) + 0.1)]
    )


def _compute_turn_cosines(tracks: Tracks, lengths: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    products = (tracks.steps * np.roll(tracks.steps, 1, axis=1)).sum(axis=0)
    return divide_where_positive(products, lengths * np.roll(lengths, 1))


def _compute_directionality(
    tracks: Tracks, lengths: Float[np.ndarray, " rows"], window: int
) -> Float[np.ndarray, " rows"]:
    """Net distance over path length in the `window` steps from each point; NaN if the track ends sooner."""
    start = np.arange(len(lengths))
    end = np.minimum(start + window, tracks.last[tracks.index])
    path = np.r_[0, np.nancumsum(lengths)]
    distance = np.linalg.norm(tracks.points[:, end] - tracks.points, axis=0)
    return divide_where_positive(distance, (path[end] - path[start]) * (end - start == window)).clip(max=1)


def estimate_migration(migration: Migration, group_count: int) -> dict[str, Estimate]:
    """The mean over each replicate's tracks of every measure, and the slope of its MSD on logarithmic axes."""
    names = ("speed", "persistence", "directionality", "turning_angle", *RATIOS, "prolateness")
    estimates = {
        name: estimate_mean(migration.measures, WINDOWED + name, group_count)
        for name in names
        if WINDOWED + name in migration.measures
    }
    curves = migration.msd[migration.msd["msd"] > 0]
    points = curves.assign(series=curves["group"], x=np.log(curves["lag"]), y=np.log(curves["msd"]))
    return estimates | {
        "msd_exponent": Estimate(fit_slopes(points, group_count), estimates["speed"].sample_size)
    }


def estimate_class_shares(
    classes: Classification, group_count: int, measures: pd.DataFrame | None = None
) -> dict[str, Estimate]:
    """Each class's fraction of the classified tracks, or of other `measures`; nothing for a single class."""
    if classes.clusters < 2:
        return {}
    group = (classes.table if measures is None else measures)["group"]
    labels = classes.labels if measures is None else classes.predict(measures)
    counts = [
        np.bincount(group[labels == label], minlength=group_count) for label in range(1, classes.clusters + 1)
    ]
    totals = np.sum(counts, axis=0)
    return {
        f"class_{label}_share": Estimate(divide_where_positive(count, totals), totals)
        for label, count in enumerate(counts, 1)
    }
