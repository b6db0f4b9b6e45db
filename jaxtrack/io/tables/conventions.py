"""What other programs' tables mean beyond their headers: frames, movies, placeholder rows and buds."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.frames import has_whole_times
from jaxtrack.io.safety import note
from jaxtrack.io.tables import cellprofiler
from jaxtrack.io.tables.dialects import DIALECTS, FRAMES_FROM_ONE
from jaxtrack.io.tables.headers import dialect_of, find_column, matches, parse
from jaxtrack.io.tables.movie_columns import assign_movies
from jaxtrack.io.units import lookup, units_of
from jaxtrack.lineage.table import has_ids, movies


def _get_column(table: pd.DataFrame, name: str) -> pd.Series | None:
    """The column whose header is `name` in any letter case and punctuation."""
    return table.get(find_column(list(table), name))


def _drop_flagged_rows(table: pd.DataFrame, name: str, description: str) -> pd.DataFrame:
    """Drop the rows in which column `name` is true. Their tracks continue across the gaps."""
    if (flags := _get_column(table, name)) is None:
        return table
    is_flagged = flags.astype(str).str.casefold().isin(["true", "1", "1.0"]).to_numpy()
    if is_flagged.all():
        raise InputError(f"all rows are {description}; --keep-hidden (keep_hidden=True) reads them")
    if not is_flagged.any():
        return table
    note(f"Left out {is_flagged.sum()} {description}; --keep-hidden (keep_hidden=True) keeps them.")
    return table[~is_flagged].reset_index(drop=True)


def _is_time_a_frame_index(table: pd.DataFrame, headers: list[str], header: str) -> bool:
    """Whether `t` counts frames: by its unit, or in the layouts of Ultrack, btrack and napari's tracks."""
    if not has_whole_times(table):
        return False
    if lookup(units_of(table).get("t")):
        return True
    keys = [parse(each)[0] for each in headers]
    is_napari_order = {"x", "y"} <= set(keys) and keys.index("y") < keys.index("x")
    lists_tracks = "track" in table or ("id" in table and not table["id"].is_unique)
    return (
        parse(header)[0] == "t"
        and bool({"id", "trackid"} & set(keys))
        and ((is_napari_order and lists_tracks) or bool({"parenttrackid", "root", "dummy"} & set(keys)))
    )


def _add_acdc_mothers(table: pd.DataFrame) -> pd.DataFrame:
    """Cell-ACDC names a bud's mother in `relative_ID`, and a daughter's in `parent_ID_tree`."""
    relationship, relative, mother = (
        _get_column(table, name) for name in ("relationship", "relative_ID", "parent_ID_tree")
    )
    if relationship is not None and relative is not None and (relationship == "bud").any():
        mother = relative.where(relationship == "bud")
    if mother is None:
        return table
    start = table.groupby([movies(table), "track"])["frame"].transform("min")
    is_born = start > table["frame"].groupby(movies(table)).transform("min")
    return table.assign(parent_track=mother.where(is_born).fillna(-1).astype(np.int64))


def apply_conventions(
    table: pd.DataFrame,
    headers: list[str],
    named: Mapping[str, str],
    columns: Mapping[str, str],
    tracks: bool,
    keep_hidden: bool,
) -> pd.DataFrame:
    """Complete a table whose columns have been renamed.

    Args:
        table: The table under the library's column names.
        headers: The file's own headers.
        named: The header that each renamed column had.
        columns: The user's own choices among `named`, which are final.
        tracks: Whether links are needed.
        keep_hidden: Whether to keep the rows that the program marks as no detections.
    """
    dialect = dialect_of(headers)
    frame_key = parse(named.get("frame", ""))[0]
    first_frame = 1 if matches(FRAMES_FROM_ONE, frame_key) else dialect.first_frame
    if "frame" not in table and _is_time_a_frame_index(table, headers, named["t"]):
        table = table.assign(frame=table["t"].astype(np.int64))
        first_frame = 0 if parse(named["t"])[0] == "t" else first_frame
    if first_frame is not None and "frame" in table:
        table.attrs.setdefault("first_frame", first_frame)
    if dialect.hidden and not keep_hidden and not ("parent" in table and has_ids(table)):
        table = _drop_flagged_rows(table, *dialect.hidden)

    if frame_key == "imagenumber" and "frame" not in columns:
        table = cellprofiler.assign_frames(table, named["frame"], find_movies="movie" not in columns)
    elif "movie" not in columns:
        table = assign_movies(table)
    if tracks and dialect is DIALECTS["CellProfiler"]:
        table = cellprofiler.convert_labels_to_tracks(table)
    if tracks and dialect is DIALECTS["Cell-ACDC"] and "track" in table and "parent_track" not in table:
        table = _add_acdc_mothers(table)
    return table
