"""How the motility pictures tell groups apart: each cluster keeps its colour and marker in all of them."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxtrack.plot.style import COLOURS, GREY, key, plain

MARKERS = "o^sDvP"
MAX_LEGEND = 12


class Look(NamedTuple):
    """How one group is drawn."""

    name: str
    colour: str
    marker: str
    line: str


def look(name: str, number: int) -> Look:
    """The look of the group at this place, counted from 0; grey for a negative one."""
    if number < 0:
        return Look(name, GREY, "X", ":")
    rounds, place = divmod(number, len(COLOURS))
    return Look(name, COLOURS[place], MARKERS[number % len(MARKERS)], ("-", "--", "-.")[rounds % 3])


def groups(
    table: pd.DataFrame, by: str | None, *, unclassified: bool = False
) -> Iterator[tuple[Look, pd.DataFrame]]:
    """Each group's look and rows. Tracks in no cluster come only if asked for."""
    if by is None:
        yield look("all tracks", 0), table
        return
    clusters = by == "cluster" and pd.api.types.is_integer_dtype(table[by]) and not (table[by] == 0).any()
    for number, (value, rows) in enumerate(table.groupby(by, dropna=False, observed=True)):
        if not clusters:
            yield look(str(value), number), rows
        elif value > 0 or unclassified:
            yield look(f"cluster {value}" if value > 0 else "not classified", value - 1), rows


def legend(ax: Axes, looks: list[Look], *, markers: bool = False) -> None:
    """Name the groups, if there are several."""
    if len(looks) > 1:
        handles = [
            Line2D([], [], color=colour, marker=marker * markers, ls=line, ms=5, label=plain(name))
            for name, colour, marker, line in looks[:MAX_LEGEND]
        ]
        key(ax, handles, f"first {MAX_LEGEND} of {len(looks)}" if len(looks) > MAX_LEGEND else None)
