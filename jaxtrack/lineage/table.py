"""The rules of the table of detections: its times, positions, movies and ids."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxtrack.errors import InputError
from jaxtrack.lineage.time_axis import group_time_stamps, index_frame_numbers

# Rows that differ in any of these columns belong to different movies.
MOVIE_KEYS = ("condition", "replicate", "movie")
STATUSES = ("cell", "false", "fragment", "merged")
RESULTS = ("parent", "track", "lineage", "probability", "runner_up", "runner_up_probability")


def _check_single_column(table: pd.DataFrame, name: str) -> None:
    if isinstance(table[name], pd.DataFrame):
        raise InputError(f"the table has more than one column named {name!r}")


def read_column(table: pd.DataFrame, name: str, dtype: type = float) -> Float[np.ndarray, " rows"]:
    """An optional column as floats, with NaN where it is absent or not a finite number."""
    if name not in table:
        return np.full(len(table), np.nan, dtype)
    _check_single_column(table, name)
    values = pd.to_numeric(table[name], errors="coerce").to_numpy(dtype=dtype, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan)


def numbers(table: pd.DataFrame, column: str) -> Float[np.ndarray, " rows"]:
    """A column that must hold a finite number in every row. It is read-only, as it may be the table's own memory."""
    if column not in table:
        raise InputError(f"the table has no column {column!r}; it has {', '.join(map(str, table.columns))}")
    _check_single_column(table, column)
    given = table[column] if table[column].dtype == float else pd.to_numeric(table[column], errors="coerce")
    values = given.astype(float).to_numpy().view()
    values.flags.writeable = False
    if not (finite := np.isfinite(values)).all():
        found = table[column].iloc[bad := finite.argmin()]
        what = "is blank" if pd.isna(found) else f"holds {str(found)!r}"
        raise InputError(f"column {column!r} {what} in row {bad + 1}, where a finite number is needed")
    return values


def coordinates(table: pd.DataFrame) -> list[Float[np.ndarray, " rows"]]:
    """The columns x, y and z. A z that never varies within a movie means 2D."""
    if table.empty:
        raise InputError("the table has no rows")
    axes = [numbers(table, "x"), numbers(table, "y")]
    if "z" in table and table["z"].notna().any():
        z = numbers(table, "z")
        # The first rows mostly settle it, which saves grouping a long table.
        if _z_varies(table.head(64), z[:64]) or _z_varies(table, z):
            axes.append(z)
    return axes


def _z_varies(table: pd.DataFrame, z: Float[np.ndarray, " rows"]) -> bool:
    movie = movies(table)
    level = np.empty(movie.max() + 1)
    level[movie] = z
    return bool((z != level[movie]).any())


def positions(table: pd.DataFrame) -> Float[np.ndarray, "rows dim"]:
    """The `coordinates` as one array."""
    return np.stack(coordinates(table)).T


def movies(table: pd.DataFrame) -> Int[np.ndarray, " rows"]:
    """Each row's movie, numbered from 0. Rows that differ in one of `MOVIE_KEYS` are never linked."""
    keys = [key for key in MOVIE_KEYS if key in table]
    if not keys:
        return np.zeros(len(table), dtype=np.int64)
    return table.groupby(keys, sort=False, dropna=False, observed=True).ngroup().to_numpy()


def rows_by_movie(table: pd.DataFrame) -> list[Int[np.ndarray, " rows"]]:
    """The positions in the table of each movie's rows."""
    movie = movies(table)
    return np.split(np.argsort(movie, kind="stable"), np.cumsum(np.bincount(movie))[:-1])


def steps(table: pd.DataFrame) -> tuple[Int[np.ndarray, " rows"], Float[np.ndarray, " rows"]]:
    """Each row's frame within one movie, counted from 0, and its time in units of the usual interval.

    One step is the typical difference between frame numbers, and a longer difference is missing frames.
    With `t` alone, time stamps are grouped into frames, and each group is the next frame.
    """
    if "frame" in table or "t" not in table:
        frame = numbers(table, "frame")
        fractional = np.flatnonzero(frame != np.round(frame))
        if fractional.size:
            row = fractional[0]
            raise InputError(
                f"column 'frame' holds {frame[row]} in row {row + 1}; name a column of times 't'"
            )
        step, time = index_frame_numbers(frame)
    else:
        points = positions(table) if "x" in table else np.zeros((len(table), 1))
        track = pd.factorize(table["track"].replace(-1, None))[0] if "track" in table else None
        step = group_time_stamps(numbers(table, "t"), points, track)
        time = step.astype(float)
    if "t" not in table or not pd.api.types.is_numeric_dtype(table["t"]) or table["t"].isna().any():
        return step, time
    clock = table["t"].groupby(step).mean()
    interval = np.diff(clock.to_numpy(dtype=float)) / np.diff(clock.index)
    if interval.size == 0 or (interval <= 0).any():
        return step, time
    return step, ((clock - clock.iloc[0]) / np.median(interval)).loc[step].to_numpy(dtype=float)


def get_frame_indices(table: pd.DataFrame) -> Int[np.ndarray, " rows"]:
    """Each row's frame as `steps` counts it, from 0 in every movie."""
    frame = np.empty(len(table), dtype=np.int64)
    for rows in rows_by_movie(table):
        frame[rows] = steps(table.iloc[rows])[0]
    return frame


def has_ids(table: pd.DataFrame) -> bool:
    """Whether `id` is a column of unique integers, none negative (-1 means "no parent")."""
    if "id" not in table:
        return False
    ids = table["id"]
    return bool(
        pd.api.types.is_integer_dtype(ids) and ids.notna().all() and ids.is_unique and (ids >= 0).all()
    )


def set_aside(table: pd.DataFrame, columns: tuple[str, ...] = RESULTS) -> pd.DataFrame:
    """Rename those of `columns` that the table has to `input_<name>`, overwriting nothing."""
    renamed = {}
    for column in columns:
        name = column
        while name in table:
            name = renamed[column] = f"input_{name}"
    return table.rename(columns=renamed) if renamed else table.copy(deep=False)


def with_ids(table: pd.DataFrame) -> pd.DataFrame:
    """The table with a unique integer `id`: its own, or else the row number, with its own as `input_id`."""
    if has_ids(table):
        return table
    table = set_aside(table, ("id",))
    table.insert(0, "id", np.arange(len(table)))
    return table
