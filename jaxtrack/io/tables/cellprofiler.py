"""CellProfiler's object tables, whose `ImageNumber` counts the images of all movies in order of their names."""

from itertools import pairwise

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.safety import note
from jaxtrack.io.tables.clock import parse_seconds
from jaxtrack.io.tables.dialects import METADATA_FRAMES, METADATA_TIMES
from jaxtrack.io.tables.headers import matches, parse
from jaxtrack.io.tables.movie_columns import assign_movies
from jaxtrack.lineage.table import get_frame_indices, movies, positions, set_aside

MAX_CELLS_PER_LABEL = 2000  # in one frame; the assignment needs their squared number of distances


def add_image_metadata(objects: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
    """Add the metadata and group columns of the table of images to the table of objects."""
    if "ImageNumber" not in images or not images["ImageNumber"].is_unique:
        return objects
    names = [
        name for name in images if name.startswith(("Metadata_", "Group_Number")) and name not in objects
    ]
    metadata = images.set_index("ImageNumber")[names]
    return objects.assign(
        **metadata.loc[:, metadata.nunique() > 1].reindex(objects["ImageNumber"]).set_axis(objects.index)
    )


def _parse_times(column: pd.Series) -> tuple[pd.Series, str | None] | None:
    """A metadata column as numbers with their unit: from numbers, durations, dates or text such as `t07`."""
    if pd.api.types.is_numeric_dtype(column):
        return column, None
    if (seconds := parse_seconds(column)) is not None:
        return seconds, "s"
    digits = column.astype(str).str.extract(r"^\D*(\d+(?:\.\d+)?)\D*$")[0]
    return None if digits.isna().any() else (pd.to_numeric(digits), None)


def _use_metadata_time(table: pd.DataFrame) -> tuple[pd.DataFrame, str | None]:
    """Take `frame` from the time metadata with the most distinct values. Return its header too."""
    parsed = {
        name: times
        for name in table
        if matches(f"{METADATA_FRAMES} {METADATA_TIMES}", parse(name)[0])
        and table[name].nunique() > 1
        and table[name].notna().all()
        and (times := _parse_times(table[name]))
    }
    if not parsed:
        return table, None
    name = max(parsed, key=lambda name: parsed[name][0].nunique())
    time, unit = parsed[name]
    if matches(METADATA_FRAMES, parse(name)[0]) and unit is None and (time % 1 == 0).all():
        table = table.assign(frame=time.astype(np.int64))
        table.attrs.pop("first_frame", None)
        return table, name
    table = table.assign(frame=time.rank(method="dense").astype(np.int64))
    if "t" not in table:
        table = table.assign(t=time)
        table.attrs["units"] |= {"t": unit} if unit else {}
    return table, name


def _translate_parent_images(table: pd.DataFrame, image_number: pd.Series) -> pd.Series:
    """`parent_frame` from the parent's image number, which by default is that of the movie's previous image."""
    images = pd.DataFrame({"frame": table["frame"], "movie": movies(table)}).groupby(image_number).first()
    if "parent_frame" in table:
        return table["parent_frame"].map(images["frame"]).astype("Int64")
    return image_number.map(images.groupby("movie")["frame"].shift()).astype("Int64")


def assign_frames(table: pd.DataFrame, header: str, find_movies: bool) -> pd.DataFrame:
    """Replace the image numbers in `frame`, which came from column `header`, by frames within each movie."""
    image_number = table["frame"]
    table, time_header = _use_metadata_time(table)
    table = assign_movies(table) if find_movies else table
    movie = movies(table)
    if time_header:
        if (image_number.groupby([movie, table["frame"]]).nunique() > 1).any():
            raise InputError(
                f"several images of one movie have the same {time_header!r}; name the column that separates "
                "their movies with --column movie=HEADER, or that of the frames with --column frame=HEADER"
            )
        if matches(METADATA_TIMES, parse(time_header)[0]):
            table["frame"] = table["frame"].groupby(movie).rank(method="dense").astype(np.int64)
    elif movie.any() and image_number.groupby(movie).min().max() > 1:
        table = table.assign(frame=get_frame_indices(table) + 1)
    if table["frame"].equals(image_number):
        return table
    note(f"Frames follow {time_header or 'the order of the images in each movie'}, not {header}.")
    if "parent_label" in table:
        table["parent_frame"] = _translate_parent_images(table, image_number)
    return table.assign(**{header: image_number})


def convert_labels_to_tracks(table: pd.DataFrame) -> pd.DataFrame:
    """Make `track` of `TrackObjects_Label`, where the table has no other links.

    Both daughters keep their mother's label. The cells that share a label are linked by least total distance,
    and a cell that remains is a daughter of the nearest cell of the frame before.
    """
    header = next((name for name in table if "trackobjectslabel" in parse(name)[0]), None)
    if header is None or {"track", "parent", "parent_label"} & set(table.columns):
        return table
    keys = pd.DataFrame({"movie": movies(table), "label": table[header].mask(table[header] == 0)})
    is_shared = keys.assign(frame=table["frame" if "frame" in table else "t"]).dropna().duplicated()
    if not is_shared.any():
        return table.assign(track=keys["label"].convert_dtypes())
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    note(f"Sisters share their {header}, so they were told apart by distance.")
    points, time = positions(table), table["frame" if "frame" in table else "t"].to_numpy()
    parent = np.full(len(table), -1)
    for rows in keys.groupby(["movie", "label"]).indices.values():
        rows = rows[np.argsort(time[rows], kind="stable")]
        frames = np.split(rows, np.flatnonzero(np.diff(time[rows])) + 1)
        if max(map(len, frames)) > MAX_CELLS_PER_LABEL:
            raise InputError(
                f"over {MAX_CELLS_PER_LABEL:,} cells of a frame share a {header}, which is the limit"
            )
        for earlier, later in pairwise(frames):
            distance = cdist(points[earlier], points[later])
            parent[later] = earlier[distance.argmin(axis=0)]
            sources, targets = linear_sum_assignment(distance)
            parent[later[targets]] = earlier[sources]
    return set_aside(table, ("id",)).assign(id=np.arange(len(table)), parent=parent)
