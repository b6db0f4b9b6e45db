"""A quantity's value in each replicate."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

PerReplicate = Float[np.ndarray, " replicates"]


class Estimate(NamedTuple):
    """A quantity in each replicate.

    Attributes:
        value: NaN where the replicate does not determine it.
        sample_size: The number of tracks, cells, pairs or events behind each value.
        unit: Empty if there is none, or if it is unknown.
        observations: `group` (the replicate's index) and `value` for each cell, if cells have a value.
    """

    value: PerReplicate
    sample_size: Int[np.ndarray, " replicates"]
    unit: str = ""
    observations: pd.DataFrame | None = None


def divide_where_positive(numerator: np.ndarray | float, denominator: np.ndarray) -> PerReplicate:
    """The quotient, and NaN where `denominator` is not positive."""
    return np.divide(numerator, denominator, out=np.full(len(denominator), np.nan), where=denominator > 0)


def estimate_mean(table: pd.DataFrame, column: str, group_count: int) -> Estimate:
    """The mean of `column` for each value of the table's `group`."""
    observations = pd.DataFrame({"group": table["group"], "value": table[column].astype(float)}).dropna()
    counts, sums = (
        np.bincount(observations["group"], each, group_count) for each in (None, observations["value"])
    )
    unit = table.attrs.get("units", {}).get(column, "")
    return Estimate(divide_where_positive(sums, counts), counts, unit, observations)


def fit_slopes(points: pd.DataFrame, group_count: int) -> PerReplicate:
    """The least-squares slope of `y` on `x` in each `group`, with an intercept for each `series`."""
    x, y = (points[["x", "y"]] - points.groupby("series")[["x", "y"]].transform("mean")).to_numpy().T
    return divide_where_positive(
        *(np.bincount(points["group"], each, group_count) for each in (x * y, x * x))
    )


def tabulate_estimates(
    estimates: dict[str, Estimate], samples: Float[np.ndarray, "rows samples"]
) -> pd.DataFrame:
    """A row for each `quantity` and `group`, with the spread of that row's values in `samples`."""
    table = pd.concat(
        pd.DataFrame({"quantity": name, "value": each.value, "count": each.sample_size, "unit": each.unit})
        for name, each in estimates.items()
    ).reset_index(names="group")
    sampled = pd.DataFrame(samples)
    return table.assign(
        tracking_rms=np.sqrt((sampled.sub(table["value"], axis=0) ** 2).mean(axis=1)),
        tracking_low=sampled.quantile(0.05, axis=1),
        tracking_high=sampled.quantile(0.95, axis=1),
    )


def tabulate_observations(estimates: dict[str, Estimate]) -> pd.DataFrame:
    """The cells' `value` by `group` and `quantity`."""
    return pd.concat(
        each.observations.assign(quantity=name)[["group", "quantity", "value"]]
        for name, each in estimates.items()
        if each.observations is not None
    )
