"""How the cells of each replicate grow, divide and are lost."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxtrack.analysis.estimates import Estimate, divide_where_positive, estimate_mean, fit_slopes
from jaxtrack.analysis.survival import SurvivalCurve, find_median, fit_survival
from jaxtrack.lineage.families import Family
from jaxtrack.lineage.signals import EVENTS, LOST, correlate_pairs, find_relatives, get_event_offsets
from jaxtrack.motility.population import alive
from jaxtrack.motility.tracks import Tracks

Intervals = Float[np.ndarray, " replicates"]
"""The frame interval of each replicate."""

SIZES = ("birth_size", "division_size", "added_size")


def fit_survival_curves(cycles: pd.DataFrame, intervals: Intervals) -> dict[int, SurvivalCurve]:
    """The curve of each `group` that has cells of known age, which are those whose birth was seen."""
    born = cycles.loc[cycles["generation"] > 0, ["group", "observed_time", "divides"]]
    return {
        group: fit_survival(cells["observed_time"].to_numpy(), cells["divides"].to_numpy(), intervals[group])
        for group, cells in born.groupby("group")
    }


def estimate_cycles(
    cycles: pd.DataFrame, tree: Family, curves: dict[int, SurvivalCurve], intervals: Intervals
) -> dict[str, Estimate]:
    """The median cycle time, the mean sizes, and the correlations of cycle time between relatives."""
    group, group_count = cycles["group"].to_numpy(), len(intervals)
    medians = [
        find_median(curves[each], intervals[each]) if each in curves else np.nan
        for each in range(group_count)
    ]
    estimates = {
        "cycle_time": estimate_mean(cycles, "cycle_time", group_count)._replace(
            value=np.array(medians), sample_size=np.bincount(group[tree.mother >= 0], minlength=group_count)
        )
    }
    estimates |= {name: estimate_mean(cycles, name, group_count) for name in SIZES if name in cycles}
    mothers, sisters = find_relatives(tree.mother)
    for name, pairs, orders in (("sister", sisters, 2), ("mother_daughter", mothers, 1)):
        times = cycles["cycle_time"].to_numpy()[pairs]
        values, counts = np.full(group_count, np.nan), np.zeros(group_count, dtype=int)
        for each, columns in pd.Series(pairs[0]).groupby(group[pairs[0]]).indices.items():
            values[each], counts[each] = correlate_pairs(times[:, columns])
        estimates[f"{name}_correlation"] = Estimate(values, counts // orders)
    return estimates


def estimate_rates(cycles: pd.DataFrame, intervals: Intervals, time_unit: str) -> dict[str, Estimate]:
    """Divisions and losses per cell and unit of time. A cell that leaves through the border is not lost."""
    group, is_lost = cycles["group"].to_numpy(), (cycles["fate"] == LOST).to_numpy()
    time_at_risk = np.bincount(group, cycles["observed_time"] + is_lost * intervals[group], len(intervals))
    estimates = {}
    for name, has_event in (("division_rate", cycles["divides"].to_numpy()), ("loss_rate", is_lost)):
        events = np.bincount(group[has_event], minlength=len(intervals))
        estimates[name] = Estimate(
            divide_where_positive(events, time_at_risk), events, time_unit and f"1/{time_unit}"
        )
    return estimates


def estimate_population_growth(
    tracks: Tracks, movie_group: Int[np.ndarray, " movies"], time_unit: str
) -> dict[str, Estimate]:
    """The slope of the log cell count over time, with an intercept for each movie, and the doubling time."""
    counts = alive(tracks, "movie")
    group, group_count = movie_group[counts["movie"]], movie_group.max() + 1
    points = counts.assign(group=group, series=counts["movie"], x=counts["time"], y=np.log(counts["tracks"]))
    rate, frames = fit_slopes(points, group_count), np.bincount(group, minlength=group_count)
    return {
        "population_growth_rate": Estimate(rate, frames, time_unit and f"1/{time_unit}"),
        "doubling_time": Estimate(divide_where_positive(np.log(2), rate), frames, time_unit),
    }


def average_traces(
    cells: pd.DataFrame, tree: Family, signals: Sequence[str], interval: float
) -> pd.DataFrame:
    """By `group`, `signal`, `event` and `time` since it in steps of `interval`: the mean `value`, and `count`."""
    traces = []
    for event in EVENTS:
        time = np.rint(get_event_offsets(tree, event) / interval) * interval
        bins = cells.assign(time=time + 0.0).groupby(["group", "time"])  # Adding 0 turns -0 into 0.
        traces += [
            bins[signal].agg(value="mean", count="count").reset_index().assign(signal=signal, event=event)
            for signal in signals
        ]
    columns = ["group", "signal", "event", "time", "value", "count"]
    return pd.concat(traces, ignore_index=True)[columns].dropna() if traces else pd.DataFrame(columns=columns)
