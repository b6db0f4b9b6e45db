"""The tracks of a table as a family tree."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxtrack.errors import InputError, unknown
from jaxtrack.lineage.numbering import Rows, child_counts, number_tracks, parent_rows, roots
from jaxtrack.lineage.status import is_at_border, is_single_cell
from jaxtrack.lineage.table import movies, numbers

PerTrack = Int[np.ndarray, " tracks"]

SIZE_COLUMNS = ("volume", "area", "length")


class Family(NamedTuple):
    """Tracks are indexed from 0 here, in order of their start, whatever their `track` numbers."""

    parent: Rows
    """Each row's parent row, or -1."""
    member: Rows
    """Each row's track."""
    time: Float[np.ndarray, " rows"]
    first: PerTrack
    """Each track's first row."""
    last: PerTrack
    mother: PerTrack
    """Each track's mother track, or -1."""
    divides: Bool[np.ndarray, " tracks"]
    generation: PerTrack

    @property
    def interval(self) -> float:
        """The usual time between a detection and its parent."""
        return float(np.median((self.time - self.time[self.parent])[self.parent >= 0]))

    @property
    def division_time(self) -> Float[np.ndarray, " tracks"]:
        """The time of each track's first daughter's first detection; NaN if it does not divide."""
        is_born, time = self.mother >= 0, np.full(len(self.first), np.nan)
        np.fmin.at(time, self.mother[is_born], self.time[self.first[is_born]])
        return time

    def estimate_intervals(self, group: Rows, group_count: int) -> Float[np.ndarray, " groups"]:
        """`interval` within each `group` of rows, such as a movie; NaN for a group without links."""
        durations = np.where(self.parent >= 0, self.time - self.time[self.parent], np.nan)
        return pd.Series(durations).groupby(group).median().reindex(range(group_count)).to_numpy()


def family(table: pd.DataFrame) -> Family:
    """Index the unbranched runs that `id` and `parent` define."""
    parent, time = parent_rows(table), numbers(table, time_column(table))
    backwards = np.flatnonzero((parent >= 0) & (time[parent] >= time))
    if backwards.size:
        raise InputError(f"the parent of id {table['id'].iloc[backwards[0]]} is not earlier than its child")
    children = child_counts(parent)
    continues = (parent >= 0) & (children[parent] == 1)
    first = np.flatnonzero(~continues)
    first = first[np.lexsort((time[first], movies(table)[first]))]
    member = np.empty(len(table), dtype=np.int64)
    member[first] = np.arange(len(first))
    member = member[roots(np.where(continues, parent, -1))]
    last = np.empty_like(first)
    last[member[children != 1]] = np.flatnonzero(children != 1)
    mother = np.where(parent[first] >= 0, member[parent[first]], -1)
    generation, ancestor = (mother >= 0).astype(np.int64), mother
    while (ancestor >= 0).any():  # pointer doubling
        generation = generation + np.where(ancestor >= 0, generation[ancestor], 0)
        ancestor = np.where(ancestor >= 0, ancestor[ancestor], -1)
    return Family(parent, member, time, first, last, mother, children[last] > 1, generation)


def numbered(table: pd.DataFrame) -> pd.DataFrame:
    """The table with `track` and `lineage`: its own where it has them."""
    missing = [name for name in ("track", "lineage") if name not in table]
    return table.assign(**number_tracks(table)[missing]) if missing else table


def time_column(table: pd.DataFrame) -> str:
    """`t` if every row has a time, or else `frame`."""
    timed = "t" in table and pd.api.types.is_numeric_dtype(table["t"]) and table["t"].notna().all()
    return "t" if timed else "frame"


def frame_column(table: pd.DataFrame) -> str:
    """The column whose values tell frames apart."""
    return "t" if "t" in table and "frame" not in table else "frame"


def size_column(table: pd.DataFrame) -> str | None:
    """`volume`, `area` or `length`, whichever the table has first."""
    return next((name for name in SIZE_COLUMNS if name in table and table[name].notna().any()), None)


def values(table: pd.DataFrame, column: str) -> Float[np.ndarray, " rows"]:
    """A column of numbers in which blanks are allowed; they, and infinities, become NaN."""
    if column not in table:
        raise unknown("column", column, table.columns)
    found = pd.to_numeric(table[column], errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if not np.isfinite(found).any():
        raise InputError(f"column {column!r} holds no numbers")
    return np.where(np.isfinite(found), found, np.nan)


def get_cell_values(table: pd.DataFrame, column: str) -> Float[np.ndarray, " rows"]:
    """`values`, with NaN in the rows that are not one whole cell, and for a size also at the image border."""
    is_valid = is_single_cell(table)
    if column in (*SIZE_COLUMNS, "width", "radius"):
        is_valid &= ~is_at_border(table)
    return np.where(is_valid, values(table, column), np.nan)


def one_movie(table: pd.DataFrame) -> pd.DataFrame:
    """The table, which must hold a single movie."""
    if table.empty:
        raise InputError("the table has no rows")
    if movies(table).any():
        raise InputError("the table holds several movies; pick one, as in table[table.movie == name]")
    return table
