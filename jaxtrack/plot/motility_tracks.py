"""Where a behaviour happens: along one track, and in the sample."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from jaxtrack import motility
from jaxtrack.errors import InputError, unknown
from jaxtrack.motility.segments import Measure
from jaxtrack.motility.tracks import Tracks
from jaxtrack.plot.motility_groups import groups, legend
from jaxtrack.plot.style import GREY, SCALE, as_space, axes, label, plain

MAX_POINTS = 100_000
MAX_STEPS = 2_000
SHADES = SCALE.with_extremes(bad=GREY)


def staggered_map(
    track: pd.DataFrame | Float[np.ndarray, "points dim"],
    measure: str = "confinement",
    *,
    extra: Mapping[str, Measure] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One track's staggered matrix as a heat map (Mokhtari et al. 2013, Figure 6).

    `track` is that track's rows of the table, or its points in order. Segments at rest are grey.
    Of a longer track, the first 2,000 steps are drawn.

    Args:
        measure: The name of the measure.
        extra: Further measures by name, each a function of a `Segment`.
        ax: The axes to draw on; by default those of a new figure.
    """
    if isinstance(track, pd.DataFrame):
        tracks = Tracks.of(track)
        if len(tracks.first) > 1:
            raise InputError(f"a heat map shows one track, and these rows hold {len(tracks.first):,}")
        track = tracks.points.T
    matrix, ax = np.asarray(motility.staggered(track[: MAX_STEPS + 1], extra)[measure]), axes(ax)
    low, high = (None, None) if measure in (extra or {}) else (0, 1)
    edge = len(matrix) + 0.5
    image = ax.imshow(matrix, SHADES, vmin=low, vmax=high, extent=(0.5, edge, edge, 0.5))
    _colour_bar(ax, image, measure)
    ax.set(xlabel="first step of the segment", ylabel="last step of the segment")
    if len(track) > MAX_STEPS + 1:
        ax.set_title(f"the first {MAX_STEPS:,} of {len(track) - 1:,} steps", fontsize="medium")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True))
    return ax


def class_map(
    table: pd.DataFrame, classes: motility.Classification, *, centred: bool = False, ax: Axes | None = None
) -> Axes:
    """The tracks in the sample, seen along z, in their clusters' colours. A marker ends each.

    With `centred`, all start at the origin. Beyond 100,000 points, an even choice of tracks is drawn.

    Args:
        table: The tracked cells, a row for each detection.
        classes: The result of `classify`.
        ax: The axes to draw on; by default those of a new figure.
    """
    tracks, ax, looks = Tracks.of(classes.label(table)), axes(ax), []
    points = tracks.points[:2].T
    if centred:
        points = points - points[tracks.first][tracks.index]
    ends = pd.DataFrame({"first": tracks.first, "last": tracks.last})
    ends["cluster"] = tracks.column("cluster").to_numpy()[tracks.first]
    for look, rows in groups(ends[_shown(tracks)], "cluster", unclassified=True):
        paths = [points[first : last + 1] for first, last in zip(rows["first"], rows["last"], strict=True)]
        ax.add_collection(LineCollection(paths, colors=look.colour, linewidths=0.8, alpha=0.8))
        x, y = points[rows["last"]].T
        ax.scatter(x, y, 9, look.colour, marker=look.marker, lw=0, zorder=2)
        looks.append(look)
    legend(ax, looks, markers=True)
    as_space(ax, table)
    if centred:
        ax.set(xlabel=label(table, "x", "x from start"), ylabel=label(table, "y", "y from start"))
    return ax


def local_map(
    table: pd.DataFrame, measure: str = "confinement", *, window: int = 10, ax: Axes | None = None
) -> Axes:
    """The tracks, seen along z, coloured by a measure of the `window` steps around each point.

    Args:
        table: The tracked cells, a row for each detection.
        ax: The axes to draw on; by default those of a new figure.
    """
    local = motility.local_measures(table, window=window)
    if measure not in local:
        raise unknown("measure", measure, local.columns)
    tracks, ax = Tracks.of(local), axes(ax)
    starts = np.flatnonzero(_shown(tracks)[tracks.index] & ~np.isnan(tracks.steps[0]))
    points, values = tracks.points[:2].T, tracks.column(measure).to_numpy(dtype=float)
    lines = LineCollection(
        list(np.stack([points[starts], points[starts + 1]], axis=1)),
        array=(values[starts] + values[starts + 1]) / 2,
        cmap=SHADES,
        clim=(0, 1),
        linewidths=1.2,
    )
    ax.add_collection(lines)
    ax.autoscale_view()
    _colour_bar(ax, lines, f"local {measure}")
    as_space(ax, table)
    return ax


def _colour_bar(ax: Axes, shown: ScalarMappable, name: str) -> None:
    """As tall as the axes, whatever their aspect."""
    ax.figure.colorbar(shown, cax=ax.inset_axes((1.04, 0, 0.05, 1)), label=plain(name))


def _shown(tracks: Tracks) -> Bool[np.ndarray, " tracks"]:
    return np.arange(len(tracks.first)) % (len(tracks.time) // MAX_POINTS + 1) == 0
