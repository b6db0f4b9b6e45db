"""The scale of z relative to x and y, estimated from a movie whose z may count slices."""

import numpy as np
import pandas as pd

from jaxtrack.core.frame_tree import FrameTree
from jaxtrack.lineage.table import coordinates, steps

SAMPLE_SIZE = 1500  # Cells, in whole frame pairs.
MIN_MATCH_COUNT = 30
MIN_ANISOTROPY, MAX_ANISOTROPY = (
    1.6,
    30.0,
)  # A smaller factor is left to the calibration of the distance terms.
MAX_AMBIGUITY = (
    0.55  # The median ratio of the nearest successor's distance to the next one's; 0.8 if unrelated.
)
ITERATIONS = 4


def estimate_z_scale(table: pd.DataFrame) -> float:
    """The factor on z that makes the cells' steps isotropic.

    It is 1 for a 2D movie, if `attrs["units"]` gives z the unit of x, or if the steps do not clearly call for another.
    """
    axes, units = coordinates(table), table.attrs.get("units", {})
    if len(axes) == 2 or (units.get("z") and units["z"] == units.get("x")):
        return 1.0
    frame = pd.factorize(steps(table)[0], sort=True)[0]
    counts = np.bincount(frame)
    pair_count = max(SAMPLE_SIZE * len(counts) // len(frame), 2)
    sampled = np.searchsorted(
        np.cumsum(counts), np.linspace(0, counts[:-1].sum(), pair_count, endpoint=False), "right"
    )
    sources, targets = (np.flatnonzero(np.isin(frame, sampled + offset)) for offset in (0, 1))
    sources = sources[frame[sources] < len(counts) - 1]
    if len(sources) < MIN_MATCH_COUNT:
        return 1.0
    points, scale, ambiguity = np.stack(axes, axis=1), 1.0, 1.0
    points -= points.mean(axis=0)
    points /= np.abs(points).max()
    for _ in range(ITERATIONS):
        scaled = points * [1, 1, scale]
        distance, nearest = FrameTree(scaled[targets], frame[targets]).query(
            scaled[sources], frame[sources] + 1, 2
        )
        step = pd.DataFrame(points[targets[nearest[:, 0]]] - points[sources])
        spread = _get_spread(step, frame[sources])
        if not spread.all():
            return 1.0
        previous, scale = (
            scale,
            float(np.clip(spread[:2].mean() / spread[2], 1 / MAX_ANISOTROPY, MAX_ANISOTROPY)),
        )
        ambiguity = np.median(distance[:, 0] / np.maximum(distance[:, 1], 1e-12))
        if abs(np.log(scale / previous)) < 0.2:
            break
    return scale if max(scale, 1 / scale) > MIN_ANISOTROPY and ambiguity < MAX_AMBIGUITY else 1.0


def _get_spread(step: pd.DataFrame, frame: np.ndarray) -> np.ndarray:
    """The mean size of each component of the steps about their frame's mean, with the largest tenth clipped."""
    residual = (step - step.groupby(frame).transform("mean")).abs().to_numpy()
    return np.minimum(residual, np.quantile(residual, 0.9, axis=0)).mean(axis=0)
