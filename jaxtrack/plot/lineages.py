"""Pictures of families over time: trees, signals and growth."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from jaxtrack.errors import InputError
from jaxtrack.lineage.families import (
    family,
    frame_column,
    get_cell_values,
    numbered,
    one_movie,
    size_column,
    time_column,
    values,
)
from jaxtrack.lineage.numbering import parent_rows, roots
from jaxtrack.lineage.signals import ancestry, time_unit
from jaxtrack.lineage.status import select_real_cells
from jaxtrack.lineage.table import MOVIE_KEYS, movies, numbers
from jaxtrack.plot import style
from jaxtrack.review.geometry import compute_track_heights

if TYPE_CHECKING:
    from jaxtrack.lineage.growth import Growth

MAX_LEAF_COUNT = 160
MAX_POINT_COUNT = 5_000
MAX_TRACK_COUNT, SAMPLED_TRACK_COUNT = 1_000, 200
MIN_SUMMARIZED_TRACK_COUNT = 30


def tree(
    table: pd.DataFrame,
    color: str | None = None,
    *,
    lineages: int | Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Lineage trees, with time running to the right, coloured by a column.

    `lineages` picks families by their numbers. By default the largest are drawn, as many as fit
    (some 160 leaves), and the axis says if that is not all.

    Args:
        table: The tracked cells, a row for each detection.
        color: The column to colour by.
        ax: The axes to draw on; by default those of a new figure.
    """
    table = numbered(one_movie(select_real_cells(table)))
    everything = family(table)
    founder = roots(everything.mother)
    count = int((everything.mother < 0).sum())
    if lineages is None:
        leaves = np.bincount(founder, ~everything.divides)
        largest = np.argsort(-np.bincount(founder[everything.member]), kind="stable")[:count]
        drawn = largest[: max(1, int((np.cumsum(leaves[largest] + 2) <= MAX_LEAF_COUNT).sum()))]
        table = table[np.isin(founder[everything.member], drawn)]
    else:
        if absent := set(np.atleast_1d(lineages).tolist()) - set(table["lineage"]):
            raise InputError(f"the table has no lineage {min(absent)}")
        table = table[table["lineage"].isin(np.atleast_1d(lineages))]
    shown = family(table)
    place = compute_track_heights(shown)
    height, founders = place[shown.member], np.flatnonzero(shown.mother < 0)

    ax = style.axes(ax)
    shade = style.shading(ax, table, color)
    alive = pd.Series(shown.time).groupby(shown.time).transform("size").to_numpy()
    widths = (np.round(8 * 130 / (alive + len(founders))) / 8).clip(0.5, 2.5)  # thick while there is room
    width = widths.min()
    origin = np.where(shown.parent >= 0, shown.parent, np.arange(len(table)))
    corner = np.column_stack([shown.time[origin], height])
    born = shown.first[shown.mother >= 0]
    fork = np.column_stack([shown.time, height])[origin[born]]
    ax.plot(*style.strokes(fork, corner[born]), color=style.GREY, lw=min(width, 0.8))
    ends = np.column_stack([shown.time, height])
    for each in np.unique(widths):
        rows = widths == each
        style.segments(
            ax,
            corner[rows],
            ends[rows],
            shade._replace(codes=shade.codes[rows]),
            lw=each,
            snap=False,
        )
    ax.plot(shown.time[shown.first[founders]], place[founders], ".", color=style.BLACK, ms=2 * width)
    ticks = founders if len(founders) <= 25 else founders[:0]
    ax.set_yticks(place[ticks], [style.plain(name) for name in table["lineage"].iloc[shown.first[ticks]]])
    part = (
        f" (the largest {len(founders):,} of {count:,})" if lineages is None and len(founders) < count else ""
    )
    ax.set_ylabel(f"lineage{part}")
    _as_time(ax, table)
    ax.margins(y=0.01 + 0.2 / len(place))
    ax.yaxis.set_inverted(True)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def signals(
    table: pd.DataFrame,
    column: str | None = None,
    *,
    color: str | None = None,
    track: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A column, by default size, along every track. `track` marks the line from its founder to it.

    From 30 tracks, the median and the quartiles of all are added. Of more than 1,000 tracks, 200 are drawn.

    Args:
        table: The tracked cells, a row for each detection.
        color: The column to colour by.
        ax: The axes to draw on; by default those of a new figure.
    """
    table, column = numbered(select_real_cells(table)), column or size_column(table)
    if column is None:
        raise InputError("the table has no area, volume or length; name the column to draw")
    clock, tracks = time_column(table), family(table)
    points, count = np.column_stack([tracks.time, get_cell_values(table, column)]), len(tracks.first)
    is_drawn = style.sample_tracks(tracks.member, count if count <= MAX_TRACK_COUNT else SAMPLED_TRACK_COUNT)
    drawn, is_summarized = table[is_drawn], count >= MIN_SUMMARIZED_TRACK_COUNT
    parent = parent_rows(drawn)
    parent[np.isin(np.flatnonzero(is_drawn), tracks.first)] = -1
    ax = style.axes(ax)
    shade = style.shading(ax, drawn, color)
    if color is None and (track is not None or is_summarized):
        shade = shade._replace(colours=[style.LIGHT_GREY])
    style.along_links(ax, points[is_drawn], parent, shade, zorder=1)
    if is_summarized:
        by_frame = pd.DataFrame(points).groupby(numbers(table, frame_column(table)))
        time, (low, median, high) = by_frame[0].median(), (by_frame[1].quantile(q) for q in (0.25, 0.5, 0.75))
        colour = style.BLACK if color else style.BLUE
        ax.plot(time, median, color=colour, lw=2, label=f"median of all {count:,} tracks")
        ax.fill_between(time, low, high, color=colour, alpha=0.25, lw=0, zorder=1.5, label="quartiles")
    if track is not None:
        line = ancestry(table, track)
        along = numbers(line, clock), values(line, column)
        ax.plot(*along, ".-", color=style.VERMILION, label=style.plain(f"founder to track {track}"))
    if named := ax.get_legend_handles_labels()[0]:
        ax.add_artist(Legend(ax, named, [str(line.get_label()) for line in named], loc="upper left"))
    ax.set_ylabel(style.label(table, column))
    _as_time(ax, table)
    return ax


def counts(table: pd.DataFrame, column: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The growth curve: the number of cells over time, or their summed `column`, with a line per movie.

    The scale is logarithmic if the values span more than a factor of ten.

    Args:
        table: The tracked cells, a row for each detection.
        ax: The axes to draw on; by default those of a new figure.
    """
    table = select_real_cells(table)
    clock = time_column(table)
    amount = pd.Series(np.ones(len(table)) if column is None else values(table, column))
    time = pd.Series(numbers(table, clock))
    moment = [movies(table), numbers(table, "frame") if "frame" in table else time]
    totals, times = amount.groupby(moment).sum(), time.groupby(moment).mean()
    ax = style.axes(ax)
    for movie, total in totals.groupby(level=0):
        ax.plot(times.loc[movie], total, ".-", color=style.COLOURS[movie % len(style.COLOURS)], ms=4, lw=1)
    names = table.filter(MOVIE_KEYS).groupby(movies(table)).first().astype(str).to_numpy()
    if 1 < len(names) <= len(style.COLOURS):
        lines = [
            Line2D([], [], color=colour, label=style.plain(", ".join(name)))
            for colour, name in zip(style.COLOURS, names, strict=False)
        ]
        style.key(ax, lines)
    if 0 < 10 * totals.min() < totals.max():
        _logarithmic(ax)
    else:
        ax.set_ylim(min(0, totals.min()), 1.05 * totals.max())
        ax.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=column is None))
    ax.set_ylabel("cells" if column is None else style.label(table, column, f"total {column}"))
    _as_time(ax, table)
    return ax


def growth(fit: "Growth", *, ax: Axes | None = None) -> Axes:
    """Each cell's size since its first detection, relative to its fitted start, under the model's curve.

    Args:
        fit: The result of `fit_growth`.
        ax: The axes to draw on; by default those of a new figure.
    """
    table, tracks = fit.table, family(fit.table)
    start = values(table, f"fitted_{fit.column}")[tracks.first][tracks.member]
    age, ratio = tracks.time - tracks.time[tracks.first][tracks.member], values(table, fit.column) / start
    rows = np.flatnonzero(np.isfinite(ratio) & ((tracks.first != tracks.last)[tracks.member]))
    ages = np.linspace(0, np.percentile(age[rows], 99.5), 100)
    typical = np.median(start[rows])
    curve = np.array([fit(typical, each) for each in ages]) / typical
    rng = np.random.default_rng(0)
    rows = rng.permutation(rows[age[rows] <= ages[-1]])[:MAX_POINT_COUNT]

    ax = style.axes(ax)
    spread = tracks.interval * rng.uniform(
        -0.15, 0.15, len(rows)
    )  # or the points of one age would hide each other
    ax.plot(age[rows] + spread, ratio[rows], ".", color=style.BLUE, ms=3, alpha=0.35, mew=0)
    name = ", ".join(f"{name} {value:.4g}" for name, value in fit.parameters.items())
    (line,) = ax.plot(ages, curve, color=style.VERMILION, lw=2, label=f"{fit.name}: {name}")
    ax.legend(
        handles=[Line2D([], [], color=style.BLUE, marker=".", ls="", label="detections"), line],
        loc="upper left",
    )
    unit = style.plain(f" ({time_unit(table)})" if time_unit(table) else "")
    ax.set(
        xlabel=f"time since the track's start{unit}",
        ylabel=style.plain(f"{fit.column} over its starting value"),
    )
    return ax


def _as_time(ax: Axes, table: pd.DataFrame) -> None:
    ax.set_xlabel(style.label(table, time_column(table)))
    if time_column(table) == "frame":
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def _logarithmic(ax: Axes) -> None:
    ax.set_yscale("log")
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    ax.yaxis.set_minor_formatter(NullFormatter())
