"""What the pictures share: colours that colour-blind readers can tell apart, and labels with units."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from jaxtrack.errors import InputError, unknown
from jaxtrack.lineage.numbering import child_counts

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
"""Okabe and Ito's palette, less its yellow, which is faint on white."""
BLUE, ORANGE, GREEN, PINK, SKY, VERMILION, BLACK = COLOURS
GREY = "#999999"
NAMES = ("track", "lineage", "cluster", "movie", "condition", "id", "parent", "label")
"""Columns whose numbers are names, not amounts."""
PIXEL_UNITS = {"x": "pixel", "y": "pixel", "length": "pixel", "width": "pixel", "area": "pixel²"}
SHADES = 48
SCALE = ListedColormap(mpl.colormaps["viridis"](np.linspace(0, 0.92, SHADES)))
"""For amounts: viridis, less its faintest end."""
SEGMENTS_PER_LINE = 5_000
"""Matplotlib's rasteriser refuses very long paths."""
MAX_VECTOR_SEGMENT_COUNT = 20_000
"""More segments are stored as pixels in PDF and SVG files, which would otherwise be too large to edit."""
LIGHT_GREY = "#D4D4D4"


def axes(ax: Axes | None, *, three_d: bool = False) -> Axes:
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.figure(layout="constrained").add_subplot(projection="3d" if three_d else None)


def plain(text: object) -> str:
    """A user's text, which Matplotlib must not read as mathematics."""
    return str(text).replace("$", r"\$")


def get_unit(table: pd.DataFrame, column: str) -> str | None:
    """A column's unit in its printed spelling. Masks without a calibration are measured in pixels."""
    units = table.attrs.get("units", {})
    is_uncalibrated = (
        "masks" in table.attrs and "x" not in units and table.attrs.get("voxel_size", {}).get("x") == 1
    )
    unit = units.get(column) or (PIXEL_UNITS.get(column) if is_uncalibrated else None)
    return unit and re.sub(r"\bum(?![a-z])", "µm", unit)


def label(table: pd.DataFrame, column: str, name: str | None = None) -> str:
    """A column's name, or `name`, with the column's unit."""
    unit = get_unit(table, column)
    name = name or {"t": "time"}.get(column) or str(column).replace("_", " ")
    return plain(f"{name} ({unit})" if unit and unit != name else name)


def as_space(ax: Axes, table: pd.DataFrame) -> None:
    """Label the axes as the sample's, at equal scales. In 2D, y runs down the page as in an image."""
    ax.set(xlabel=label(table, "x"), ylabel=label(table, "y"))
    if ax.name == "3d":
        ax.set(zlabel=label(table, "z"))
        ax.set_aspect("equal")
        spans = np.ptp(np.reshape(ax.get_w_lims(), (3, 2)), axis=1)  # type: ignore[attr-defined]
        for name, span in zip("xyz", spans, strict=True):
            getattr(ax, f"{name}axis").set_major_locator(
                MaxNLocator(max(1, round(5 * span / spans.max())), min_n_ticks=1)
            )
    else:
        ax.set_aspect("equal")
        ax.yaxis.set_inverted(True)


def key(ax: Axes, handles: Sequence[Any], title: str | None = None) -> None:
    """A legend beside the axes, where it hides nothing."""
    anchor = (1.12 if ax.name == "3d" else 1.01, 1)
    ax.legend(handles=handles, title=title, frameon=False, loc="upper left", bbox_to_anchor=anchor)


class Shading(NamedTuple):
    """A colour for each row, as an index into `colours`."""

    codes: Int[np.ndarray, " rows"]
    colours: Sequence[Any]


def shading(ax: Axes, table: pd.DataFrame, column: str | None) -> Shading:
    """Colour rows by a column, and add its colour bar or legend. Blanks are grey."""
    if column is None:
        return Shading(np.zeros(len(table), dtype=int), [BLUE])
    if column not in table:
        raise unknown("column", column, table.columns)
    series = table[column]
    if column in NAMES or series.dtype.kind not in "iuf":
        codes, names = pd.factorize(series, sort=True)
        if 1 < len(names) <= len(COLOURS):
            lines = [
                Line2D([], [], color=c, label=plain(name)) for c, name in zip(COLOURS, names, strict=False)
            ]
            key(ax, lines, label(table, column))
        return Shading(np.where(codes < 0, len(COLOURS), codes % len(COLOURS)), [*COLOURS, GREY])
    amounts = series.to_numpy(dtype=float, na_value=np.nan)
    known = np.isfinite(amounts)
    if not known.any():
        raise InputError(f"column {column!r} holds no numbers")
    low, high = np.percentile(amounts[known], [0.5, 99.5])
    scale = ScalarMappable(Normalize(low, high), SCALE)
    ax.figure.colorbar(
        scale, ax=ax, label=label(table, column), shrink=0.8, pad=0.14 if ax.name == "3d" else 0.02
    )
    codes = (np.asarray(scale.norm(np.where(known, amounts, low))) * SHADES).clip(0, SHADES - 1).astype(int)
    return Shading(np.where(known, codes, SHADES), [*SCALE(np.arange(SHADES)), GREY])


def strokes(
    start: Float[np.ndarray, "n dim"], end: Float[np.ndarray, "n dim"]
) -> Float[np.ndarray, "dim 3*n"]:
    """Separate segments as the coordinates of one broken line, which draws far faster than many."""
    return np.stack([start, end, np.full(start.shape, np.nan)], axis=1).reshape(-1, start.shape[1]).T


def segments(
    ax: Axes, start: Float[np.ndarray, "n dim"], end: Float[np.ndarray, "n dim"], shade: Shading, **style: Any
) -> None:
    """Draw straight segments, each in its own shade."""
    style.setdefault("rasterized", len(start) > MAX_VECTOR_SEGMENT_COUNT)
    batch = SEGMENTS_PER_LINE * min(len(shade.colours), 8)
    for begin in range(0, len(start), batch):
        codes = shade.codes[begin : begin + batch]
        for code in np.unique(codes):
            rows = begin + np.flatnonzero(codes == code)
            ax.plot(*strokes(start[rows], end[rows]), color=shade.colours[code], **style)


def line_width(count: int) -> float:
    """Thinner lines for more of them."""
    return float(np.clip(14 / np.sqrt(max(count, 1)), 0.3, 1.8))


def sample_tracks(member: Int[np.ndarray, " rows"], count: int) -> Bool[np.ndarray, " rows"]:
    """The rows of `count` tracks, chosen at random but reproducibly. `member` numbers each row's track from 0."""
    return (np.random.default_rng(0).permutation(member.max() + 1) < count)[member]


def along_links(
    ax: Axes,
    points: Float[np.ndarray, "rows dim"],
    parent: Int[np.ndarray, " rows"],
    shade: Shading,
    **style: Any,
) -> None:
    """Join each row's point to its parent's. A row without any link is a dot."""
    linked, children = parent >= 0, child_counts(parent)
    width = line_width(int((children != 1).sum()))
    segments(
        ax,
        points[parent[linked]],
        points[linked],
        Shading(shade.codes[linked], shade.colours),
        lw=width,
        **style,
    )
    alone = ~linked & (children == 0)
    dots = Shading(shade.codes[alone], shade.colours)
    segments(ax, points[alone], points[alone], dots, marker=".", ms=2 * width + 1, **style)
