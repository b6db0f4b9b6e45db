"""A table's rows, sorted into tracks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxtrack.errors import InputError, unknown
from jaxtrack.lineage.numbering import number_tracks
from jaxtrack.lineage.status import select_real_cells
from jaxtrack.lineage.table import MOVIE_KEYS, coordinates, movies, numbers

Values = Float[np.ndarray, " rows"]


def keys(table: pd.DataFrame) -> list[str]:
    """The columns that together name a track."""
    return [key for key in (*MOVIE_KEYS, "track") if key in table]


def with_tracks(table: pd.DataFrame) -> pd.DataFrame:
    """The table's real cells, with a `track` column: its own, or one made from `id` and `parent`."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"expected a table of detections, such as `result.table`, not {type(table).__name__}"
        )
    table = select_real_cells(table)
    if "track" in table:
        return table
    if "parent" in table:
        return number_tracks(table)
    raise InputError(
        "the table has no column 'track'; name the column of track numbers so, or track it first"
    )


@dataclass(frozen=True)
class Tracks:
    """Positions and times, track after track and in order of time. `order` gives the table's rows."""

    table: pd.DataFrame
    order: Int[np.ndarray, " rows"] | slice
    axes: list[Values]
    time: Values
    first: Int[np.ndarray, " tracks"]
    sizes: Int[np.ndarray, " tracks"]
    units: dict[str, str]  # of "length" and "time", where known

    @classmethod
    def of(cls, table: "pd.DataFrame | Tracks") -> "Tracks":
        """Tracks come in order of their first row. A track that is in two places at once is an error."""
        if isinstance(table, Tracks):
            return table
        table = with_tracks(table)
        axes = coordinates(table)
        time, time_unit = _times(table)
        name = _track_codes(table)
        order: Any = slice(None)  # most tables are in order already
        starts = np.flatnonzero(name[1:] != name[:-1]) + 1
        number, names = pd.factorize(name[np.r_[0, starts]])
        if len(names) < len(number) or not _rising(time, starts).all():
            number = np.repeat(number, np.diff(starts, prepend=0, append=len(name)))
            if (time[1:] >= time[:-1]).all():
                order = _stable_order(number)
            else:
                order = _stable_order(pd.factorize(time, sort=True)[0])
                order = order[_stable_order(number[order])]
            axes = [axis[order] for axis in axes]
            time, starts = time[order], np.cumsum(np.bincount(number))[:-1]
            if not (rising := _rising(time, starts)).all():
                at = np.argmin(rising)
                raise InputError(
                    f"{describe(table, order[at])} has more than one point at time {time[at]:g}; "
                    "give each cell of a division its own track, and each movie its own `movie`"
                )
        first = np.r_[0, starts]
        units = {"length": _length_unit(table, len(axes)), "time": time_unit}
        known = {kind: unit for kind, unit in units.items() if unit}
        return cls(table, order, axes, time, first, np.diff(first, append=len(time)), known)

    @cached_property
    def last(self) -> Int[np.ndarray, " tracks"]:
        """Where each track ends."""
        return self.first + self.sizes - 1

    @cached_property
    def durations(self) -> Float[np.ndarray, " tracks"]:
        """The time from each track's first point to its last."""
        return self.time[self.last] - self.time[self.first]

    @property
    def rows(self) -> Int[np.ndarray, " rows"]:
        """The position in `table` of each point."""
        return np.arange(len(self.table))[self.order]

    @cached_property
    def movie(self) -> Int[np.ndarray, " tracks"]:
        """Each track's movie, numbered from 0."""
        return movies(self.table)[self.order][self.first]

    @cached_property
    def ages(self) -> Values:
        """Each point's time since the start of its track."""
        return self.time - self.time[self.first][self.index]

    @cached_property
    def points(self) -> Float[np.ndarray, "dim rows"]:
        """The axes as one array."""
        return np.stack(self.axes)

    @cached_property
    def index(self) -> Int[np.ndarray, " rows"]:
        """The track of each point."""
        return np.repeat(np.arange(len(self.first)), self.sizes)

    @cached_property
    def steps(self) -> Float[np.ndarray, "dim rows"]:
        """From each point to the next; NaN at a track's last."""
        return self.ahead(self.points)

    def ahead(self, values: Float[np.ndarray, "*parts rows"]) -> Float[np.ndarray, "*parts rows"]:
        """The change from each point to the next; NaN at a track's last."""
        change = np.empty(values.shape)
        np.subtract(values[..., 1:], values[..., :-1], out=change[..., :-1])
        change[..., self.last] = np.nan
        return change

    def names(self) -> pd.DataFrame:
        """The columns that name each track."""
        rows = self.first if isinstance(self.order, slice) else self.order[self.first]
        return pd.DataFrame(
            {key: self.table[key].iloc[rows].reset_index(drop=True) for key in keys(self.table)}
        )

    def column(self, name: str) -> pd.Series:
        """A column of the table, in the order of the points."""
        if name not in self.table:
            raise unknown("column", name, self.table.columns)
        return self.table[name].iloc[self.order].reset_index(drop=True)

    def unsorted(self, values: np.ndarray) -> np.ndarray:
        """Values of the points, back in the order of the table's rows."""
        result = np.empty_like(values)
        result[self.order] = values
        return result

    def with_units(self, result: pd.DataFrame, **patterns: str) -> pd.DataFrame:
        """Note in `result` the units that can be made from patterns such as "{length}/{time}"."""
        missing = {"length", "time"} - set(self.units)
        result.attrs["units"] = result.attrs.get("units", {}) | {
            column: pattern.format(**self.units)
            for column, pattern in patterns.items()
            if column in result and not any(kind in pattern for kind in missing)
        }
        return result


def keep_tracks(table: pd.DataFrame, min_points: int) -> pd.DataFrame:
    """The rows of the tracks that have at least `min_points` points.

    Args:
        table: The tracked cells, a row for each detection.
    """
    table = with_tracks(table)
    name = pd.factorize(_track_codes(table))[0]
    return table[np.bincount(name)[name] >= min_points]


def describe(table: pd.DataFrame, row: int) -> str:
    """The track of a row, as a message names it."""
    return " of ".join(f"{key} {table[key].iloc[row]}" for key in reversed(keys(table)))


def _track_codes(table: pd.DataFrame) -> Int[np.ndarray, " rows"]:
    """An integer for each row, the same within a track and only there."""
    track = table["track"]
    if isinstance(track, pd.DataFrame):
        raise InputError("the table has more than one column named 'track'")
    if len(keys(table)) == 1 and isinstance(track.dtype, np.dtype) and track.dtype.kind in "iu":
        return track.to_numpy()
    code, names = pd.factorize(track)
    if (code < 0).any():
        raise InputError(f"column 'track' is blank in row {np.argmin(code) + 1}; every point needs a track")
    return movies(table) * len(names) + code


def _stable_order(codes: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """A stable argsort of numbers below 2^31. Sorting them packed with their rows is several times faster."""
    packed = codes.astype(np.int64, copy=False) << 32 | np.arange(len(codes))
    packed.sort()
    return packed & 0xFFFFFFFF


def _rising(time: Values, starts: Int[np.ndarray, " later_tracks"]) -> Bool[np.ndarray, " rows-1"]:
    rising = time[1:] > time[:-1]
    rising[starts - 1] = True
    return rising


def _times(table: pd.DataFrame) -> tuple[Values, str | None]:
    """`t` where the table has it, or else `frame`, and the unit."""
    if "t" not in table or ("frame" in table and table["t"].isna().all(axis=None)):
        return numbers(table, "frame"), "frame"
    time = numbers(table, "t")
    if table["t"].dtype.kind in "mM":
        if table["t"].isna().any():
            raise InputError(f"column 't' is blank in row {np.argmax(table['t'].isna()) + 1}")
        return (table["t"] - table["t"].min()).dt.total_seconds().to_numpy(), "s"
    return time, table.attrs.get("units", {}).get("t")


def _length_unit(table: pd.DataFrame, dim: int) -> str | None:
    given = table.attrs.get("units", {})
    units = {axis: given[axis] for axis in "xyz"[:dim] if given.get(axis)}
    if len(set(units.values())) > 1:
        found = ", ".join(f"{axis} in {unit}" for axis, unit in units.items())
        raise InputError(
            f"distances need one unit, but the table has {found}: "
            "give the size of a voxel with --voxel-size X,Y,Z (voxel_size= in `read`)"
        )
    return next(iter(units.values()), None)
