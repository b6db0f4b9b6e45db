"""Pictures in the sample's own space: links, tracks, and the tracked movie."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Shaped
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from jaxtrack.errors import InputError
from jaxtrack.lineage.families import frame_column, numbered, one_movie, values
from jaxtrack.lineage.numbering import child_counts, parent_rows
from jaxtrack.lineage.status import select_real_cells
from jaxtrack.lineage.table import numbers, positions
from jaxtrack.plot import style

Image = Shaped[np.ndarray, "*z y x"]

DOUBTFUL = 0.9
"""A link of lower probability is marked."""
MAX_NUMBERED_CELL_COUNT = 60
MAX_COLOURED_TRACK_COUNT, SAMPLED_TRACK_COUNT = 1_000, 250


def links(
    table: pd.DataFrame,
    frame: float,
    *,
    image: Image | None = None,
    pixel: float = 1.0,
    numbered_cells: bool | None = None,
    doubtful: float = DOUBTFUL,
    ax: Axes | None = None,
) -> Axes:
    """The links that arrive in `frame`, seen from above. Open dots are earlier positions.

    Args:
        image: The picture of that frame, drawn dark on light; a 3D one is projected.
        pixel: The size of its pixels, in the table's units.
        numbered_cells: Write each cell's track number, and after a division its sister's in brackets.
            By default they are written if there are at most 60 cells.
        doubtful: Cells whose `probability` is lower than this get a square.
        ax: The axes to draw on; by default those of a new figure.
    """
    table = numbered(one_movie(select_real_cells(table)))
    points, parent, frames = positions(table)[:, :2], parent_rows(table), numbers(table, frame_column(table))
    here = frames == frame
    if not here.any():
        raise InputError(
            f"frame {frame:g} has no cells; the movie runs from {frames.min():g} to {frames.max():g}"
        )
    children = child_counts(parent)
    linked = here & (parent >= 0)
    daughter = linked & (children[parent] > 1)
    before = frames == frames[frames < frame].max(initial=-np.inf)
    unsure = here & (values(table, "probability") < doubtful if "probability" in table else False)

    ax = style.axes(ax)
    if image is not None:
        _backdrop(ax, image, pixel)
    scale = float(np.clip(40 / np.sqrt(here.sum()), 1.2, 4))
    shown: list[Line2D] = []
    for name, rows, colour in (
        ("same cell", linked & ~daughter, style.BLUE if here.sum() < 1000 else style.LIGHT_GREY),
        ("division", daughter, style.ORANGE),
    ):
        if rows.any():
            start, end = points[parent[rows]], points[rows]
            shown += ax.plot(*style.strokes(start, end), color=colour, lw=scale / 2.5, label=name)
            ax.plot(*start.T, "o", ms=scale, mec=colour, mfc="white", mew=scale / 5)
            ax.plot(*end.T, "o", ms=scale, color=colour)
    for name, rows, marker, colour, size in (
        ("starts", here & ~linked, "^", style.GREEN, 1.5),
        ("ends", before & (children == 0), "x", style.BLACK, 1.5),
        (f"probability < {doubtful:g}", unsure, "s", style.VERMILION, 3),
    ):
        if rows.any():
            shown += ax.plot(
                *points[rows].T, marker, ms=size * scale, color=colour, mfc="none", mew=1.4, label=name
            )
    if here.sum() <= MAX_NUMBERED_CELL_COUNT if numbered_cells is None else numbered_cells:
        track = table["track"].to_numpy()
        halo = [withStroke(linewidth=2, foreground="white")]
        for row in np.flatnonzero(here):
            sisters = [str(track[other]) for other in np.flatnonzero(parent == parent[row]) if other != row]
            text = f"{track[row]} ({', '.join(sisters)})" if daughter[row] else track[row]
            place: dict[str, Any] = {"xytext": (3, 3), "textcoords": "offset points", "in_layout": False}
            ax.annotate(style.plain(text), points[row], fontsize=7, path_effects=halo, **place)
    if image is not None:  # show the cells, not the empty part of the image
        low, high = points[here | before].min(axis=0), points[here | before].max(axis=0)
        margin = 0.08 * (high - low).max() + 20 * pixel
        ax.set(xlim=(low[0] - margin, high[0] + margin), ylim=(low[1] - margin, high[1] + margin))
    style.key(ax, shown, f"into {style.label(table, frame_column(table))} {frame:g}")
    style.as_space(ax, table)
    return ax


def tracks(table: pd.DataFrame, color: str | None = "track", *, ax: Axes | None = None) -> Axes:
    """All tracks, coloured by a column. 3D cells get 3D axes; on 2D axes they are seen from above.

    Of more than 1,000 tracks coloured by `track`, a random 250 get a colour and the others are grey.

    Args:
        table: The tracked cells, a row for each detection.
        color: The column to colour by.
        ax: The axes to draw on; by default those of a new figure.
    """
    table = numbered(select_real_cells(table))
    points, parent = positions(table), parent_rows(table)
    ax = style.axes(ax, three_d=points.shape[1] == 3)
    points = np.pad(points, ((0, 0), (0, 1)))[:, : 3 if ax.name == "3d" else 2]
    member, names = pd.factorize(table["track"], use_na_sentinel=False)
    if color == "track" and len(names) > MAX_COLOURED_TRACK_COUNT:
        style.along_links(ax, points, parent, style.Shading(np.zeros_like(member), [style.LIGHT_GREY]))
        is_sampled = style.sample_tracks(member, SAMPLED_TRACK_COUNT)
        table, points = table[is_sampled], points[is_sampled]
        parent = parent_rows(table)
        ax.set_title(f"{SAMPLED_TRACK_COUNT} of {len(names):,} tracks in colour", fontsize="medium")
    style.along_links(ax, points, parent, style.shading(ax, table, color))
    style.as_space(ax, table)
    return ax


def animation(
    table: pd.DataFrame,
    color: str | None = "lineage",
    *,
    images: Shaped[np.ndarray, "frames *z y x"] | None = None,
    pixel: float = 1.0,
    tail: int = 5,
    fps: float = 6,
    ax: Axes | None = None,
) -> FuncAnimation:
    """The tracked movie from above, each cell trailing its last `tail` links.

    Use `.save("movie.gif")`, or in a notebook `IPython.display.HTML(movie.to_jshtml())`.
    `images[k]` is the picture of frame `k`.

    Args:
        table: The tracked cells, a row for each detection.
        color: The column to colour by.
        pixel: The side of a pixel of `images`, in the table's units.
        fps: Frames per second.
        ax: The axes to draw on; by default those of a new figure.
    """
    table = numbered(one_movie(select_real_cells(table)))
    points, parent, clock = positions(table)[:, :2], parent_rows(table), frame_column(table)
    step, frames = pd.factorize(numbers(table, clock), sort=True)
    pictures = frames.astype(int) if clock == "frame" else np.arange(len(frames))
    if images is not None and not 0 <= pictures[0] <= pictures[-1] < len(images):
        raise InputError(
            f"there are {len(images)} images, but frames {pictures[0]} to {pictures[-1]} need one"
        )
    ax = style.axes(ax)
    backdrop = None if images is None else _backdrop(ax, images[pictures[-1]], pixel)
    shade = style.shading(ax, table, color)
    colours = to_rgba_array(shade.colours)[shade.codes]
    dots = ax.scatter(
        points[:, 0], points[:, 1], s=np.clip(5000 / np.bincount(step).max(), 2, 30), linewidths=0, zorder=3
    )
    (trails,) = ax.plot([], [], color="#555555", lw=0.7)
    style.as_space(ax, table)
    ax.autoscale_view()
    ax.set_autoscale_on(False)
    by_step = table.groupby(step).indices

    def draw(index: int) -> list[Artist]:
        rows = by_step[index]
        dots.set(offsets=points[rows], facecolors=colours[rows])
        trail = [rows[:0]]
        for _ in range(tail):
            trail.append(rows[parent[rows] >= 0])
            rows = np.unique(parent[trail[-1]])
        ends = np.concatenate(trail)
        trails.set_data(*style.strokes(points[parent[ends]], points[ends]))
        if backdrop is not None and images is not None:
            backdrop.set_data(_project(images[pictures[index]]))
        ax.set_title(f"{style.label(table, clock)} {frames[index]:g}")
        return [dots, trails]

    draw(0)
    return FuncAnimation(ax.figure.figure, draw, frames=len(frames), interval=1000 / fps)


def check_image(image: Image) -> Image:
    """The image of one frame as an array, which must be 2D or 3D."""
    image = np.asarray(image)
    if image.ndim not in (2, 3):
        raise InputError(
            f"the image of one frame has the axes (y, x) or (z, y, x), not the shape {image.shape}"
        )
    return image


def _project(image: Image) -> Shaped[np.ndarray, "y x"]:
    """A 2D image as it is, or the maximum projection of a 3D one."""
    image = check_image(image)
    return image.max(axis=0) if image.ndim == 3 else image


def _get_contrast_limits(image: Shaped[np.ndarray, "y x"]) -> tuple[float, float]:
    """The values to show as white and black. The brightest cells come out mid-grey, so marks stand out."""
    low, high = np.percentile(image, [1, 99.9])
    return float(low), float(low + 1.8 * (high - low or 1))


def _backdrop(ax: Axes, image: Image, pixel: float) -> AxesImage:
    image = _project(image)
    extent = pixel * (np.array([0, image.shape[1], image.shape[0], 0]) - 0.5)
    low, high = _get_contrast_limits(image)
    return ax.imshow(image, cmap="gray_r", vmin=low, vmax=high, extent=tuple(extent))
