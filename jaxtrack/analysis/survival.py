"""The distribution of cycle times when some cycles are censored."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import stats

PerCell = Float[np.ndarray, " cells"]


class SurvivalCurve(NamedTuple):
    """The fraction of cells that is still `undivided` after each `age`, which starts at 0."""

    age: Float[np.ndarray, " points"]
    undivided: Float[np.ndarray, " points"]


def fit_survival(
    observed_time: PerCell, divides: Bool[np.ndarray, " cells"], interval: float
) -> SurvivalCurve:
    """The Kaplan-Meier estimate. A cell that is not seen to divide is censored after its `observed_time`.

    Censoring is put half a frame `interval` later, so that jitter cannot move it before that frame's divisions.
    """
    times = np.where(divides, observed_time, observed_time + interval / 2)
    curve = stats.ecdf(stats.CensoredData.right_censored(times, ~divides)).sf
    return SurvivalCurve(np.r_[0, curve.quantiles], np.r_[1, curve.probabilities])


def find_median(curve: SurvivalCurve, interval: float) -> float:
    """The age by which half of the cells have divided; NaN if the curve ends above one half.

    Each drop of the curve is spread over one frame `interval`, as for the median of grouped data.
    Otherwise the result would be a whole number of frames, which is a step of 5% for a cycle of 20.
    """
    knots = np.r_[curve.age[1:] - interval / 2, curve.age[1:] + interval / 2]
    drops, order = -np.diff(curve.undivided), np.argsort(knots)
    slopes = np.cumsum(np.r_[drops, -drops][order]) / interval
    knots = knots[order]
    divided = np.r_[0, np.cumsum(slopes[:-1] * np.diff(knots))].round(9)
    if divided[-1] < 0.5:
        return np.nan
    after = int(np.argmax(divided >= 0.5))
    return float(np.interp(0.5, divided[after - 1 : after + 1], knots[after - 1 : after + 1]))


def tabulate_survival(curves: dict[int, SurvivalCurve]) -> pd.DataFrame:
    """The `curves` of all groups, as `group`, `age` and `undivided`."""
    tables = [pd.DataFrame({"group": group, **curve._asdict()}) for group, curve in curves.items()]
    return pd.concat(tables) if tables else pd.DataFrame(columns=["group", *SurvivalCurve._fields])
