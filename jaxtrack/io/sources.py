"""Recognising a source by its content, and loading its tables under their own headers."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.images.detection import is_image_source
from jaxtrack.io.tables import compression, delimited, parquet

# Files are known by how they begin, whatever their names say.
_MAGIC = {
    "workbook": (b"PK\3\4", b"\xd0\xcf\x11\xe0"),
    "parquet": (b"PAR1",),
    "hdf5": (b"\x89HDF",),
    "other": (b"%PDF", b"\xff\xd8\xff", b"MATLAB"),
}


class Loaded(NamedTuple):
    sheets: dict[str, pd.DataFrame]  # Only a workbook has more than one.
    edges: np.ndarray | None = None
    axes: Mapping[str, str] = MappingProxyType({})  # which header is which column, where the file says
    # Whether z may count slices beside a physical x: not in another program's header, which should give a size.
    allows_slices: bool = True

    @property
    def first(self) -> pd.DataFrame:
        return next(iter(self.sheets.values()))


def absolute(source: Any) -> Any:
    """A path that stays right if the working folder changes; anything else as it is."""
    return Path(source).expanduser().absolute() if isinstance(source, str | os.PathLike) else source


@contextmanager
def naming(source: Any) -> Iterator[None]:
    """Begin each message with what was being read."""
    try:
        yield
    except InputError as error:
        if not isinstance(source, str | os.PathLike):
            raise
        raise type(error)(f"{source}: {error}") from error.__cause__


def kind_of(source: Any) -> str:
    """One of "table" (in memory), "text", "workbook", "parquet", "hdf5", "compressed", "geff" and "images"."""
    if isinstance(source, pd.DataFrame | Mapping):
        return "table"
    if not isinstance(source, Path):
        if not (isinstance(source, list | tuple) or hasattr(source, "ndim")):
            raise InputError(f"read takes a path, a DataFrame or label images, not a {type(source).__name__}")
        return "images"
    if is_image_source(source):
        return "images"
    if source.is_dir():
        return "geff"
    if not source.is_file():
        raise InputError(
            "this is neither a file nor a folder" if source.exists() else "no such file or folder"
        )
    if compression.is_compressed(source):
        return "compressed"
    with source.open("rb") as file:
        start = file.read(8)
    kind = next((kind for kind, marks in _MAGIC.items() if start.startswith(marks)), "text")
    if kind == "other":
        raise InputError("this is no format that jaxtrack reads; unpack it, or export a table or TIFF labels")
    return kind


def without_index(table: pd.DataFrame) -> pd.DataFrame:
    """The table with the named levels of its index as columns, and rows numbered from 0."""
    levels = [name for name in table.index.names if name is not None and name not in table]
    return (table.reset_index(levels) if levels else table).reset_index(drop=True)


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """A DataFrame with distinct text for headers."""
    table = without_index(table).rename(columns=str)
    for name in table.columns[table.columns.duplicated()]:
        if table[name].T.duplicated().sum() < table[name].shape[1] - 1:
            raise InputError(f"two columns are named {name!r}, and they differ")
    return table if table.columns.is_unique else table.loc[:, ~table.columns.duplicated()]


def _from_sheets(sheets: dict[str, pd.DataFrame]) -> Loaded:
    return Loaded(sheets, allows_slices=all("space_unit" in sheet for sheet in sheets.values()))


def _load_xml(text: str, keep_hidden: bool, tracks: bool) -> Loaded:
    from jaxtrack.io.formats import particles, trackmate, xml_elements

    elements = xml_elements.parse_elements(text)
    if elements["detection"]:
        table, edges = particles.read(elements, keep_hidden)
        return Loaded({"": table}, edges)
    spots, edges = trackmate.read(elements, keep_hidden, tracks)
    return Loaded({"": spots}, edges)


def load(
    source: Any,
    columns: Mapping[str, str] = MappingProxyType({}),
    decimal: str | None = None,
    sheet: str | None = None,
    keep_hidden: bool = False,
    tracks: bool = True,
) -> Loaded:
    """Load any source but label images. A format's library is imported only when it is met."""
    kind = kind_of(source)
    if kind == "table":
        return Loaded({"": _flat(source if isinstance(source, pd.DataFrame) else pd.DataFrame(source))})
    if kind == "compressed":
        with compression.decompress(source) as path:
            if compression.is_compressed(path):
                raise InputError("the file is compressed twice; decompress it first")
            return load(path, columns, decimal, sheet, keep_hidden, tracks)
    if kind == "parquet":
        return Loaded({"": _flat(parquet.read(source))})
    if kind == "workbook":
        from jaxtrack.io.tables import excel

        return _from_sheets(excel.read(source, sheet, columns, decimal, keep_hidden))
    if kind == "hdf5":
        from jaxtrack.io.formats import btrack

        return Loaded({"": btrack.read(source, tracks)})
    if kind == "geff":
        from jaxtrack.io.formats import geff

        nodes, edges, axes = geff.read(source)
        return Loaded({"": nodes}, edges, axes)
    if kind != "text":
        raise InputError("this is no table")
    with delimited.open_text(source) as file:
        opening = file.read(1000).lstrip()
        file.seek(0)
        if opening.startswith(("<?xml", "<!", "<TrackMate", "<Tracks", "<root", "<html")):
            return _load_xml(file.read(), keep_hidden, tracks)
        if opening.startswith("MTrackJ") and opening.partition("\n")[0].split()[-2:] == ["Data", "File"]:
            from jaxtrack.io.formats import mtrackj

            return Loaded({"": mtrackj.read(file.read())})
        return _from_sheets({"": delimited.read(file, columns, decimal)})
