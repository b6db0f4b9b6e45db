"""The objects and tracks in btrack's HDF5 files."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.safety import check_size, optional

_FILTER = re.compile(r"(\w+)(<=|>=|==|<|>)(\d+)")
_COMPARISONS: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
}


def _read_objects(group: Any) -> pd.DataFrame:
    coordinates = group["coords"][:]
    columns = {name: coordinates[:, index] for index, name in enumerate(("frame", "x", "y", "z"))}
    if "labels" in group:
        columns["state"] = group["labels"][:, 0].astype(np.int64)
    for name, dataset in group.get("properties", {}).items():
        if dataset.ndim and len(dataset) == len(coordinates):
            values = dataset[:]
            columns.setdefault(name, values.reshape(-1) if values.size == len(values) else list(values))
    return pd.DataFrame(columns)


def _select_tracked_rows(objects: pd.DataFrame, expression: str | None) -> np.ndarray:
    """The rows that passed the filter before tracking, such as `area>100`. Tracks index into these."""
    if expression is None:
        return np.arange(len(objects))
    match = _FILTER.match(expression)
    if match is None or match[1] not in objects:
        raise InputError(f"the tracks refer to objects filtered by {expression!r}, which cannot be evaluated")
    return np.flatnonzero(_COMPARISONS[match[2]](objects[match[1]], int(match[3])))


def _add_tracks(objects: pd.DataFrame, group: Any) -> pd.DataFrame:
    """Add `track` and `parent_track`. A negative reference is a placeholder in a gap, and has no row."""
    references, ranges, summary = (group[name][:].astype(np.int64) for name in ("tracks", "map", "LBEPR"))
    owner = np.searchsorted(ranges[:, 1], np.flatnonzero(references >= 0), side="right")
    rows = _select_tracked_rows(objects, group.attrs.get("f_expr"))[references[references >= 0]]
    track, mother = np.full((2, len(objects)), -1)
    track[rows], mother[rows] = summary[owner, 0], summary[owner, 3]
    return objects.assign(track=track, parent_track=mother)


def _count_bytes(file: Any, h5py: Any) -> int:
    """The size in memory of the objects and tracks, which must be stored in the file itself."""
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    size = 0
    for name, link in links.items():
        is_local = not isinstance(link, h5py.ExternalLink)
        if (
            is_local
            and name.startswith(("objects", "tracks"))
            and isinstance(item := file[name], h5py.Dataset)
        ):
            is_local = not (item.external or item.is_virtual)
            size += item.size * max(8, item.dtype.itemsize)
        if not is_local:
            raise InputError(f"dataset {name!r} is stored in another file")
    return size


def read(path: Path, tracks: bool) -> pd.DataFrame:
    """A row for each object. Several types of object get the column `object_type`."""
    h5py = optional("h5py", "hdf5")
    tables, track_offset = {}, 0
    try:
        with h5py.File(path, "r") as file:
            check_size(_count_bytes(file, h5py), "the table of objects")
            for name, group in file["objects"].items():
                table = _read_objects(group)
                if tracks and f"tracks/{name}" in file:
                    table = _add_tracks(table, file["tracks"][name])
                    links = table[["track", "parent_track"]]
                    table[links.columns] = links.where(links <= 0, links + track_offset)
                    track_offset = max(track_offset, table["track"].max())
                tables[name] = table
        table = pd.concat(tables, names=["object_type", None]).reset_index(0, drop=len(tables) == 1)
    except InputError:
        raise
    except (OSError, KeyError, IndexError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"this HDF5 file is in no format that jaxtrack reads, or is damaged: {error}"
        ) from error
    table.attrs["first_frame"] = 0
    return table.reset_index(drop=True)
