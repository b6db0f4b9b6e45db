"""Static objects among moving cells. They are tracked apart, so that they set neither the maps nor the scales."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int
from pykdtree.kdtree import KDTree

from jaxtrack.core.frame_tree import FrameTree
from jaxtrack.lineage.table import positions, steps
from jaxtrack.tracking.layout import Points

PROBED_FRAME_COUNT = 8  # A movie with fewer frames has no static population.
SITE_RADIUS = 0.15  # In median distances between nearest neighbours.
MIN_OCCUPANCY = 0.7  # The share of frames in which a static object is detected.
MIN_STATIC_SHARE = 0.05  # Fewer static rows do not bias the estimates.
MIN_SPEED_RATIO = 3.0  # Of the other rows' median step over the static rows'.
MAX_SIZE_VARIATION = (
    0.1  # The median deviation of a static object's log size, unless it is far smaller than the cells.
)
SAMPLE_SIZE = 500


def _find_sites(points: Points, frame: Int[np.ndarray, " rows"]) -> tuple[Points, float]:
    """The positions that are occupied in most of some evenly spaced frames, and the radius that counts as the same."""
    probed = np.linspace(0, frame.max(), PROBED_FRAME_COUNT).astype(int)
    clouds = [points[frame == each] for each in probed]
    trees = [KDTree(cloud) for cloud in clouds]
    sample = clouds[0][:: 1 + len(clouds[0]) // SAMPLE_SIZE].copy()
    radius = SITE_RADIUS * float(np.median(trees[0].query(sample, 2)[0][:, 1]))

    def is_occupied(sites: Points) -> Bool[np.ndarray, " sites"]:
        return np.mean([tree.query(sites)[0] < radius for tree in trees], axis=0) >= MIN_OCCUPANCY

    if not np.isfinite(radius) or is_occupied(sample).mean() < MIN_STATIC_SHARE:
        return points[:0], radius
    sites = np.concatenate([clouds[0], clouds[1][trees[0].query(clouds[1])[0] >= 2 * radius]])
    return sites[is_occupied(sites)], radius


def find_static_rows(table: pd.DataFrame, pins: pd.DataFrame) -> Bool[np.ndarray, " rows"]:
    """The rows of one movie's objects that only jitter about one position, provided that the other rows move faster.

    An object with a pinned row is left among the others.
    """
    points, frame = positions(table), pd.factorize(steps(table)[0], sort=True)[0]
    none = np.zeros(len(table), bool)
    if frame.max() + 1 < PROBED_FRAME_COUNT:
        return none
    sites, radius = _find_sites(points, frame)
    if not len(sites):
        return none
    is_pinned = np.isin(table["id"], pins[["id", "parent"]])
    distance, site = KDTree(sites).query(points)
    rows = pd.DataFrame({"site": site, "frame": frame, "distance": distance, "is_pinned": is_pinned})[
        distance < radius
    ]
    if size := next((name for name in ("volume", "area") if name in table), None):
        table_sizes = pd.Series(pd.to_numeric(table[size], errors="coerce").to_numpy(float, na_value=np.nan))
        values = table_sizes[rows.index]
        ratio = values / values.groupby(rows["site"]).transform("median")
        rows = rows[~((ratio > 2) | (ratio < 0.5))]  # A cell that passes over the site.
        varies = np.abs(np.log(ratio[rows.index])).median() > MAX_SIZE_VARIATION
        if varies and values[rows.index].median() > table_sizes.drop(rows.index).median() / 2:
            return none  # These are cells that grow and divide in place.
    rows = rows.sort_values(["site", "frame", "distance"]).drop_duplicates(["site", "frame"])
    by_site = pd.DataFrame(points[rows.index], rows.index).groupby(rows["site"])
    rows["spread"] = np.linalg.norm(points[rows.index] - by_site.transform("median"), axis=1)
    rows["step"] = np.linalg.norm(by_site.diff(), axis=1)
    summary = rows.groupby("site").agg(
        count=("frame", "size"),
        spread=("spread", "median"),
        step=("step", "median"),
        is_pinned=("is_pinned", "any"),
    )
    # Jitter spreads 0.7 steps about its centre, and a random walk farther.
    is_static = (summary["count"] >= MIN_OCCUPANCY * (frame.max() + 1)) & (
        summary["spread"] <= 1.5 * summary["step"]
    )
    rows = rows[rows["site"].map(is_static & ~summary["is_pinned"]).to_numpy(bool)]
    others = np.setdiff1d(np.arange(len(table)), rows.index, assume_unique=True)
    if (
        len(rows) < MIN_STATIC_SHARE * len(table)
        or not len(others)
        or rows["spread"].median() > rows["step"].median()
    ):
        return none
    sample = others[:: 1 + len(others) // SAMPLE_SIZE]
    step = FrameTree(points[others], frame[others]).query(points[sample], frame[sample] + 1)[0]
    if (
        not np.isfinite(step).any()
        or np.median(step[np.isfinite(step)]) <= MIN_SPEED_RATIO * rows["step"].median()
    ):
        return none
    return np.isin(np.arange(len(table)), rows.index)
