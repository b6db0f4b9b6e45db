"""Which rows are one movie: wells, sites, positions and the like become `movie`."""

import numpy as np
import pandas as pd

from jaxtrack.io.safety import note
from jaxtrack.io.tables.dialects import SOURCE_COLUMNS
from jaxtrack.io.tables.headers import is_movie_header, matches, parse
from jaxtrack.lineage.numbering import Rows, parent_rows
from jaxtrack.lineage.table import has_ids, movies, set_aside

MAX_PLATE_COLUMNS = 48


def _list_candidates(table: pd.DataFrame) -> list[str]:
    """The columns whose names may identify a movie. A plate's wells may be given by `Row` and `Column`."""
    grid = [
        name
        for name in table
        if matches("row col(umn)?", parse(name)[0])
        and table[name].dtype.kind in "iu"
        and table[name].between(1, MAX_PLATE_COLUMNS).all()
    ]
    return [name for name in table if is_movie_header(name) or (len(grid) == 2 and name in grid)]


def _is_crossed_by_tracks(table: pd.DataFrame, time: pd.Series, movie: Rows, group: Rows) -> bool:
    """Whether the table's own links join rows of different groups, which then are no movies."""
    if "parent" in table and has_ids(table):
        parent = parent_rows(table)
        return bool(((parent >= 0) & (group[parent] != group)).any())
    if "track" not in table:
        return False
    rows = pd.DataFrame({"movie": movie, "track": table["track"], "time": time, "group": group})
    rows = rows[rows["track"].notna() & (rows["track"] != -1)]
    if rows.duplicated(["movie", "track", "time"]).any():  # Track numbers restart in each group.
        return False
    return bool(rows.groupby(["movie", "track"])["group"].nunique().gt(1).any())


def _separates_movies(table: pd.DataFrame, name: str, movie: Rows, group: Rows) -> bool:
    """Whether column `name`, which divides `movie` into `group`, separates movies and not frames or cells."""
    column, time = table[name], table["frame" if "frame" in table else "t"]
    if column.isna().mean() > 0.5 or (column.dtype.kind == "f" and (column.dropna() % 1 != 0).any()):
        return False
    spans = pd.DataFrame({"time": time, "movie": movie}).groupby(group)
    spans = spans.agg(start=("time", "min"), end=("time", "max"), movie=("movie", "first"))
    if (spans["start"] == spans["end"]).mean() > 0.5 and time.nunique() > 1:
        return False
    spans = spans.sort_values("start")
    previous_end = spans.groupby("movie")["end"].cummax().groupby(spans["movie"]).shift()
    if not (spans["start"] <= previous_end).any():  # One movie may be saved as consecutive files.
        return not matches(SOURCE_COLUMNS, parse(name)[0])
    return not _is_crossed_by_tracks(table, time, movie, group)


def assign_movies(table: pd.DataFrame) -> pd.DataFrame:
    """Make `movie` of the columns that separate movies, with their values joined by underscores."""
    candidates = _list_candidates(table)
    if not candidates:
        return table
    movie, keys = movies(table), []
    for name in candidates:
        codes, values = pd.factorize(table[name], use_na_sentinel=False)
        group = pd.factorize(movie * len(values) + codes)[0]
        if group.max() > movie.max() and _separates_movies(table, name, movie, group):
            movie = group
            keys.append(name)
    if not keys:
        return table
    note(
        f"Split the rows into {movie.max() + 1} movies by {', '.join(keys)}; "
        "--column movie=HEADER names another column, and --column movie= none."
    )
    first_rows = np.unique(movie, return_index=True)[1]
    parts = table[["movie", *keys] if "movie" in table else keys].iloc[first_rows].astype(object)
    names = pd.Series([row[0] if len(row) == 1 else "_".join(map(str, row)) for row in parts.to_numpy()])
    return set_aside(table, ("movie",)).assign(movie=names.array.take(movie))
