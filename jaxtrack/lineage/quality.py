"""Tracking quality per movie, from result tables alone, and the movies that are outliers in it."""

import numpy as np
import pandas as pd

from jaxtrack.lineage.numbering import child_counts, parent_rows
from jaxtrack.lineage.status import CELL, has_status, is_real_cell
from jaxtrack.lineage.table import MOVIE_KEYS, rows_by_movie, steps

MIN_CERTAIN_PROBABILITY = 0.9
ERROR_RATES = ("orphan_rate", "loss_rate", "gap_rate", "uncertain_rate", "repair_rate")
MIN_MOVIE_COUNT = 3
OUTLIER_Z_SCORE = 3.5
MIN_RATE_EXCESS = 0.02  # A rate that is closer than this to the median is no outlier, however significant.
MAD_TO_DEVIATION = 1.4826


def _average(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else np.nan


def _measure_movie(table: pd.DataFrame) -> dict[str, float]:
    frame, parent = steps(table)[0], parent_rows(table)
    child_count = child_counts(parent)
    is_cell = is_real_cell(table)
    has_parent = parent >= 0
    probability = table["probability"].dropna().to_numpy(float) if "probability" in table else np.empty(0)
    return {
        "detections": len(table),
        "frames": int(frame.max()) + 1,
        "tracks": int((is_cell & (~has_parent | (child_count[parent] > 1))).sum()),
        "divisions": int((child_count > 1).sum()),
        "orphan_rate": _average(~has_parent[is_cell & (frame > 0)]),
        "loss_rate": _average(child_count[is_cell & (frame < frame.max())] == 0),
        "gap_rate": _average((frame - frame[parent])[has_parent] > 1),
        "uncertain_rate": _average(probability < MIN_CERTAIN_PROBABILITY),
        "repair_rate": _average(~has_status(table, CELL)),
    }


def measure_quality(table: pd.DataFrame) -> pd.DataFrame:
    """Summarise how well each movie was tracked, without a reference lineage.

    Args:
        table: Detections with `id` and `parent`, and optionally `probability` and `status`.

    Returns:
        A row for each movie, with the table's `condition`, `replicate` and `movie`, the counts `detections`, `frames`,
        `tracks` and `divisions`, and these fractions: `orphan_rate` (cells after the first frame without a
        parent), `loss_rate` (cells before the last frame without a successor), `gap_rate` (links that skip a
        frame), `uncertain_rate` (rows with `probability` below 0.9) and `repair_rate` (rows whose `status`
        is not "cell").
    """
    keys = [name for name in MOVIE_KEYS if name in table]
    table = table.filter(
        [*keys, "id", "parent", "frame", "t", "x", "y", "z", "track", "probability", "status"]
    )
    movies = (table.iloc[rows] for rows in rows_by_movie(table))
    return pd.DataFrame(
        [{key: movie[key].iloc[0] for key in keys} | _measure_movie(movie) for movie in movies]
    )


def flag_outliers(quality: pd.DataFrame) -> pd.DataFrame:
    """Flag the movies that have a much higher error rate than the others.

    A rate is an outlier if it exceeds the median over the movies by 0.02 and by 3.5 standard deviations. The
    deviation combines the median absolute deviation with the movie's binomial sampling error. Cell and
    division counts are not tested, since a treatment may change them. Fewer than 3 movies have no outliers.

    Args:
        quality: The rows of `measure_quality`, for all the movies to compare.

    Returns:
        `quality` with the columns `outlier` and `reason`, which names the rates and their medians.
    """
    reasons: list[list[str]] = [[] for _ in range(len(quality))]
    for name in ERROR_RATES:
        rate = quality[name].to_numpy(dtype=float)
        if np.isfinite(rate).sum() < MIN_MOVIE_COUNT:
            continue
        median = np.nanmedian(rate)
        sampling_variance = rate * (1 - rate) / quality["detections"].to_numpy(dtype=float)
        deviation = np.sqrt((MAD_TO_DEVIATION * np.nanmedian(np.abs(rate - median))) ** 2 + sampling_variance)
        for row in np.flatnonzero(rate - median > np.maximum(OUTLIER_Z_SCORE * deviation, MIN_RATE_EXCESS)):
            reasons[row].append(f"{name} {rate[row]:.1%} (median {median:.1%})")
    return quality.assign(outlier=list(map(bool, reasons)), reason=list(map("; ".join, reasons)))
