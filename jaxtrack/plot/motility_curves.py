"""Distributions and curves of a population of tracks. `by` names a column that splits it into groups."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from jaxtrack import motility
from jaxtrack.errors import unknown
from jaxtrack.plot.motility_groups import groups, legend
from jaxtrack.plot.style import axes, label


def speeds(table: pd.DataFrame, by: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The distribution of the steps' speeds. The last bin also holds the fastest thousandth.

    Args:
        table: The tracked cells, a row for each detection.
        by: A column that groups the tracks, such as `condition` or `cluster`.
        ax: The axes to draw on; by default those of a new figure.
    """
    steps = motility.steps(table, by)
    top = steps["speed"].quantile(0.999)
    return _histograms(steps, by, "speed", np.linspace(0, top if top > 0 else 1, 41), axes(ax))


def turning_angles(table: pd.DataFrame, by: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The distribution of the angles between consecutive steps.

    Args:
        table: The tracked cells, a row for each detection.
        by: A column that groups the tracks, such as `condition` or `cluster`.
        ax: The axes to draw on; by default those of a new figure.
    """
    ax = _histograms(motility.steps(table, by), by, "turning_angle", np.linspace(0, 180, 37), axes(ax))
    ax.set_xticks(range(0, 181, 30))
    return ax


def displacement_curve(table: pd.DataFrame, by: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Mean distance from the start against the root of time, which is a straight line for random walks.

    Args:
        table: The tracked cells, a row for each detection.
        by: A column that groups the tracks, such as `condition` or `cluster`.
        ax: The axes to draw on; by default those of a new figure.
    """
    curve = motility.displacement_curve(table, by)
    ax = _curves(curve.assign(root=np.sqrt(curve["time"])), by, "root", "distance", axes(ax))
    unit = curve.attrs["units"].get("time")
    curve.attrs["units"]["root"] = unit and f"√{unit}"
    ax.set_xlabel(label(curve, "root", "root of time since start"))
    ax.set_ylabel(label(curve, "distance", "distance from start, mean ± SD"))
    ax.set_ylim(bottom=0)
    return ax


def linear_curve(
    table: pd.DataFrame, by: str | None = None, *, measure: str = "confinement", ax: Axes | None = None
) -> Axes:
    """The mean of a measure taken from each track's first point, as the track grows.

    Args:
        table: The tracked cells, a row for each detection.
        by: A column that groups the tracks, such as `condition` or `cluster`.
        ax: The axes to draw on; by default those of a new figure.
    """
    curve = motility.linear_curve(table, by)
    known = [name for name in curve if f"{name}_sd" in curve]
    if measure not in known:
        raise unknown("measure", measure, known)
    ax = _curves(curve, by, "time", measure, axes(ax))
    ax.set_xlabel(label(curve, "time", "time since start"))
    ax.set(ylabel=f"linear {measure}, mean ± SD", ylim=(0, 1.03))
    return ax


def msd(table: pd.DataFrame, by: str | None = None, *, max_lag: int = 30, ax: Axes | None = None) -> Axes:
    """Mean squared displacement on logarithmic axes: slope 1 is a random walk, and 2 a straight run.

    Args:
        table: The tracked cells, a row for each detection.
        by: A column that groups the tracks, such as `condition` or `cluster`.
        max_lag: The longest lag, in frame intervals.
        ax: The axes to draw on; by default those of a new figure.
    """
    curve = motility.msd(table, by, max_lag=max_lag)
    curve = curve[curve["msd"] > 0]
    return use_log_axes(_curves(curve, by, "lag", "msd", axes(ax)), curve)


def use_log_axes(ax: Axes, curve: pd.DataFrame) -> Axes:
    """Scale and label the axes for `curve`, which has `lag` and a positive `msd`."""
    if len(curve):
        ax.set(xscale="log", yscale="log")
        for axis, values in ((ax.xaxis, curve["lag"]), (ax.yaxis, curve["msd"])):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if values.max() < 100 * values.min() else (1,)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
    ax.set(xlabel=label(curve, "lag", "lag"), ylabel=label(curve, "msd", "mean squared displacement"))
    return ax


def autocorrelation(
    table: pd.DataFrame, by: str | None = None, *, max_lag: int = 30, ax: Axes | None = None
) -> Axes:
    """How fast cells forget their direction.

    Args:
        table: The tracked cells, a row for each detection.
        by: A column that groups the tracks, such as `condition` or `cluster`.
        max_lag: The longest lag, in frame intervals.
        ax: The axes to draw on; by default those of a new figure.
    """
    curve, ax = motility.autocorrelation(table, by, max_lag=max_lag), axes(ax)
    ax.axhline(0, color="0.8", lw=0.8)
    _curves(curve, by, "lag", "autocorrelation", ax)
    ax.set(xlabel=label(curve, "lag", "lag"), ylabel="direction autocorrelation")
    return ax


def tracks_alive(
    table: pd.DataFrame, by: str | None = None, *, aligned: bool = False, ax: Axes | None = None
) -> Axes:
    """The number of tracks at each time of the movie or, with `aligned`, since their own start.

    Args:
        table: The tracked cells, a row for each detection.
        by: A column that groups the tracks, such as `condition` or `cluster`.
        ax: The axes to draw on; by default those of a new figure.
    """
    curve = motility.alive(table, by, aligned=aligned)
    ax = _curves(curve, by, "time", "tracks", axes(ax))
    ax.set_xlabel(label(curve, "time", "time since start" if aligned else "time"))
    ax.set(ylabel="tracks", ylim=(0, curve["tracks"].max() * 1.05))
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=(1, 2, 5), integer=True))
    return ax


def _histograms(steps: pd.DataFrame, by: str | None, column: str, edges: np.ndarray, ax: Axes) -> Axes:
    looks = []
    for look, rows in groups(steps[steps[column].notna()], by):
        counts = np.histogram(rows[column].clip(upper=edges[-1]), edges)[0]
        ax.stairs(100 * counts / max(len(rows), 1), edges, color=look.colour, ls=look.line, lw=1.5)
        looks.append(look)
    legend(ax, looks)
    ax.set(xlabel=label(steps, column), xlim=edges[[0, -1]])
    ax.set_ylabel("share of the group's steps (%)" if by else "share of steps (%)")
    return ax


def _curves(curve: pd.DataFrame, by: str | None, x: str, y: str, ax: Axes) -> Axes:
    looks = []
    for look, rows in groups(curve, by):
        every = max(len(rows) // 8, 1)
        ax.plot(rows[x], rows[y], color=look.colour, ls=look.line, marker=look.marker, ms=4, markevery=every)
        if f"{y}_sd" in rows:
            spread = rows[f"{y}_sd"]
            ax.fill_between(rows[x], rows[y] - spread, rows[y] + spread, color=look.colour, alpha=0.15, lw=0)
        looks.append(look)
    legend(ax, looks, markers=True)
    return ax
