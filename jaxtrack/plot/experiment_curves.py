"""The curves of an experiment: a line for each replicate, in the colour of its condition."""

from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.axes import Axes

from jaxtrack.errors import InputError, unknown
from jaxtrack.lineage.signals import EVENTS, Event
from jaxtrack.plot.motility_curves import use_log_axes
from jaxtrack.plot.motility_groups import legend, look
from jaxtrack.plot.style import axes, label, plain

if TYPE_CHECKING:
    from jaxtrack.analysis import Experiment

MIN_TRACE_COVERAGE = 0.5
"""A trace ends where it has less than this fraction of its most cells; the rest would be the slow cells alone."""


def _draw_replicates(
    ax: Axes, experiment: "Experiment", curves: pd.DataFrame, x: str, y: str, **style: Any
) -> Axes:
    looks = {name: look(name, index) for index, name in enumerate(experiment.conditions)}
    for (condition, _), rows in curves.groupby(["condition", "replicate"], sort=False):
        ax.plot(rows[x], rows[y], color=looks[condition].colour, ls=looks[condition].line, **style)
    legend(ax, list(looks.values()))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def survival_curves(experiment: "Experiment", *, ax: Axes | None = None) -> Axes:
    """The Kaplan-Meier curve of each replicate. It crosses the dotted line at the median cycle time.

    Args:
        experiment: From `experiment`.
        ax: The axes to draw on; by default those of a new figure.
    """
    curves = experiment.survival
    if curves.empty:
        raise InputError("no cell is born in any movie")
    ax = _draw_replicates(axes(ax), experiment, curves, "age", "undivided", drawstyle="steps-post")
    ax.axhline(0.5, color="0.6", lw=0.8, ls=":")
    ax.set(xlabel=label(curves, "age", "time since birth"), ylabel="fraction of cells not yet divided")
    # A few cells that never divide must not compress the rest of the curves.
    cycle_times = experiment.cycles["cycle_time"]
    ax.set(xlim=(0, min(curves["age"].max(), 1.5 * cycle_times.quantile(0.99))), ylim=(0, 1.03))
    return ax


def aligned_traces(
    experiment: "Experiment", signal: str, event: Event = "birth", *, ax: Axes | None = None
) -> Axes:
    """Mean traces, aligned to birth or division: a thin line for each replicate, and their mean in bold.

    Args:
        experiment: From `experiment`.
        signal: One of its signals.
        event: "birth" or "division".
        ax: The axes to draw on; by default those of a new figure.
    """
    for kind, name, known in (("signal", signal, experiment.settings["signals"]), ("event", event, EVENTS)):
        if name not in known:
            raise unknown(kind, name, known)
    traces = experiment.traces.query("signal == @signal and event == @event")
    if traces.empty:
        raise InputError(f"no cell's {event} is in any movie")
    peak = traces.groupby(["condition", "replicate"])["count"].transform("max")
    traces = traces[traces["count"] >= MIN_TRACE_COVERAGE * peak]
    ax = _draw_replicates(axes(ax), experiment, traces, "time", "value", lw=0.8, alpha=0.5)
    means = traces.groupby(["condition", "time"], as_index=False).agg(
        value=("value", "mean"), size=("value", "size")
    )
    means = means[means["size"] == means.groupby("condition")["size"].transform("max")]
    _draw_replicates(ax, experiment, means.assign(replicate="mean"), "time", "value", lw=2.5)
    ax.set(xlabel=label(traces, "time", f"time since {event}"), ylabel=plain(signal.replace("_", " ")))
    return ax


def replicate_msd(experiment: "Experiment", *, ax: Axes | None = None) -> Axes:
    """The mean squared displacement of each replicate, on logarithmic axes. Its slope is the MSD exponent.

    Args:
        experiment: From `experiment`.
        ax: The axes to draw on; by default those of a new figure.
    """
    curves = experiment.msd[experiment.msd["msd"] > 0]
    return use_log_axes(_draw_replicates(axes(ax), experiment, curves, "lag", "msd"), curves)
