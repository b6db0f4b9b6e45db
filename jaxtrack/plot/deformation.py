"""Pictures of how the sample deforms."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.spatial import KDTree

from jaxtrack.errors import InputError
from jaxtrack.lineage.families import frame_column, one_movie
from jaxtrack.lineage.flow import Maps, displacement_field
from jaxtrack.lineage.status import select_real_cells
from jaxtrack.lineage.table import numbers, positions
from jaxtrack.plot import style

MOST_ARROWS = 600


def warp(table: pd.DataFrame, maps: Maps, frame: int, *, lines: int = 13, ax: Axes | None = None) -> Axes:
    """A square grid over the cells of `frame`, and where that frame's fitted map sends it, from above.

    In 3D the grid is laid at the height of the nearest cells.

    Args:
        table: The tracked cells, a row for each detection.
        maps: The fitted map of each frame: `result.maps`.
        lines: The number of grid lines along the longer side.
        ax: The axes to draw on; by default those of a new figure.
    """
    if frame not in maps:
        raise InputError(
            f"no map starts at frame {frame}; they start at {min(maps, default=0)} to {max(maps, default=0)}"
        )
    table = select_real_cells(table)
    cells = positions(one_movie(table))[numbers(table, frame_column(table)) == frame]
    low, high = cells[:, :2].min(axis=0), cells[:, :2].max(axis=0)
    side = max((high - low).max() / (lines - 2), 1e-9 * np.abs(high).max(), 1e-30)
    fine = 6
    squares = np.floor((high - low) / side) + 1
    ticks = [
        mid + side * np.linspace(-n / 2, n / 2, int(n) * fine + 1)
        for mid, n in zip((low + high) / 2, squares, strict=True)
    ]
    grid = np.stack(np.meshgrid(*ticks), axis=-1)
    if cells.shape[1] == 3:
        near = KDTree(cells[:, :2]).query(grid, k=range(1, min(8, len(cells)) + 1))[1]
        grid = np.dstack([grid, cells[near, 2].mean(axis=-1)])
    warped = np.asarray(maps[frame](grid.reshape(-1, grid.shape[-1]))).reshape(grid.shape)

    ax = style.axes(ax)
    shown = ax.plot(
        *cells[:, :2].T, ".", color=style.BLACK, ms=2 * style.line_width(len(cells)) + 1, label="cells"
    )
    for mesh, colour, width, name in (
        (grid, "#BBBBBB", 0.6, f"frame {frame}"),
        (warped, style.BLUE, 1, "next frame"),
    ):
        for family in (mesh[:, ::fine], mesh[::fine].swapaxes(0, 1)):
            drawn = ax.plot(family[..., 0], family[..., 1], color=colour, lw=width, label=name)
        shown.append(drawn[0])
    style.key(ax, shown)
    style.as_space(ax, table)
    return ax


def displacement(
    table: pd.DataFrame,
    start: float | None = None,
    stop: float | None = None,
    *,
    maps: Maps | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The displacement field from frame `start` to `stop`, from above.

    See `jaxtrack.lineage.displacement_field`. Of many cells, 600 are drawn. Arrows too short to see are
    magnified, and the colour bar says by how much.

    Args:
        table: The tracked cells, a row for each detection.
        maps: The fitted map of each frame: `result.maps`.
        ax: The axes to draw on; by default those of a new figure.
    """
    field = displacement_field(select_real_cells(table), start, stop, maps=maps)
    field = field.sample(min(len(field), MOST_ARROWS), random_state=0)
    length = np.linalg.norm(field.filter(regex="^d"), axis=1)
    extent = np.ptp(field[["x", "y"]].to_numpy(), axis=0).max()
    zoom = max(1, int(0.12 * extent / (np.percentile(length, 99) or np.inf)))
    field[["dx", "dy"]] *= zoom
    ax = style.axes(ax)
    arrows = ax.quiver(
        *(field[name] for name in ("x", "y", "dx", "dy")),
        length,
        angles="xy",
        scale_units="xy",
        scale=1,
        width=0.004,
        cmap=style.SCALE,
    )
    ax.update_datalim(field[["x", "y"]].to_numpy() + field[["dx", "dy"]].to_numpy())
    ax.autoscale_view()
    name = style.label(table, "x", "displacement") + f"; arrows {zoom} times as long" * (zoom > 1)
    ax.figure.colorbar(arrows, ax=ax, label=name, shrink=0.8, pad=0.02)
    style.as_space(ax, table)
    return ax
