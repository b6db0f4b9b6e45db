"""One way out for every format."""

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from jaxtrack.errors import InputError, unknown
from jaxtrack.io.safety import PathLike, atomic, optional, protect_inputs
from jaxtrack.io.sources import without_index
from jaxtrack.io.tables import delimited, parquet
from jaxtrack.io.tables.links import one_movie
from jaxtrack.lineage.table import positions
from jaxtrack.repair.writing import select_mask_rows

ENDINGS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".txt": "tsv",
    ".xlsx": "excel",
    ".parquet": "parquet",
    ".geff": "geff",
    ".zarr": "ome-zarr",
    ".xml": "trackmate",
    ".tif": "masks",
    ".tiff": "masks",
    "": "ctc",
}
_WRITER_MODULES = {
    "excel": "tables.excel",
    "geff": "formats.geff",
    "trackmate": "formats.trackmate_writer",
    "masks": "images.tiff_writer",
    "ome-zarr": "formats.ome_zarr_writer",
    "ctc": "images.ctc",
}
MASK_FORMATS = {
    "masks": "a TIFF stack",
    "ome-zarr": "OME-Zarr",
    "ctc": "a Cell Tracking Challenge directory",
}
_EXTRAS = {"geff": ("geff", "geff"), "ome-zarr": ("geff", "zarr"), "parquet": ("pyarrow", "parquet")}
# All the entries that an earlier output holds. A directory with any other is the user's.
_DIRECTORY_FORMATS = {
    "ctc": r"mask\d+\.tif|res_track\.txt",
    "geff": r"nodes|edges|\.zattrs|\.zgroup|zarr\.json",
    "ome-zarr": r"\d+|[A-Za-z]{1,2}|tracks\.geff|\.zattrs|\.zgroup",
}
_SYSTEM_FILES = (".DS_Store", "Thumbs.db")


def _has_masks(table: pd.DataFrame) -> bool:
    return "masks" in table.attrs and "label" in table and "frame" in table


def _infer_format(table: pd.DataFrame, target: Path) -> str:
    ending = target.suffix.lower()
    if ending not in ENDINGS:
        raise unknown("ending of the output", target.suffix, [each or "none" for each in ENDINGS])
    is_graph_only = ending == ".zarr" and not (_has_masks(table) or target.name.lower().endswith(".ome.zarr"))
    return "geff" if is_graph_only else ENDINGS[ending]


def _has_output_marker(directory: Path, format: str) -> bool:
    """Return whether `directory` has what distinguishes an output from images with the same names."""
    if format == "ome-zarr":
        return (directory / ".zattrs").is_file() and b'"jaxtrack"' in (directory / ".zattrs").read_bytes()
    return format != "ctc" or (directory / "res_track.txt").is_file()


def _check_replaceable(target: Path, format: str) -> None:
    """Refuse an existing `target` that cannot be an earlier output in `format`."""
    if target.is_dir() != (format in _DIRECTORY_FORMATS):
        raise InputError(
            f"{target} is an existing {'folder' if target.is_dir() else 'file'}; choose another name"
        )
    if target.is_dir():
        names = [each.name for each in target.iterdir() if each.name not in _SYSTEM_FILES]
        foreign = [name for name in names if not re.fullmatch(_DIRECTORY_FORMATS[format], name)]
        if foreign or (names and not _has_output_marker(target, format)):
            raise InputError(
                f"the folder {target} holds {min(foreign or names)}, which would be lost; choose another"
            )


def check_output(table: pd.DataFrame, path: PathLike, *, format: str | None = None) -> str:
    """Return the format in which `write` would write `table` to `path`, or raise the error that it would raise.

    Call it before long work, so that a misnamed output is refused at once.

    Args:
        table: The table to write, or the detections that it will be made from.
        path: The output.
        format: As for `write`.
    """
    target = Path(path).expanduser()
    format = _infer_format(table, target) if format is None else format
    if format not in ENDINGS.values():
        raise unknown("format", format, dict.fromkeys(ENDINGS.values()))
    protect_inputs(path, *table.attrs.get("sources", ()))
    if format in MASK_FORMATS and not _has_masks(table):
        raise InputError(
            f"cannot write {path}: that name means masks in {MASK_FORMATS[format]}, and the table did not come "
            "from label images; write .csv, or convert with --masks a table that has their `frame` and `label`"
        )
    if target.exists():
        _check_replaceable(target, format)
    if format in _EXTRAS:
        optional(*_EXTRAS[format])
    if format in ("geff", "trackmate", *MASK_FORMATS):
        positions(table)
    if format in ("trackmate", "masks", "ctc"):
        one_movie(table, str(path))
    return format


def write(table: pd.DataFrame, path: PathLike, *, format: str | None = None, masks: Any = None) -> None:
    """Write the table. An earlier output is replaced only once the new one is whole, and an input never is.

    Args:
        table: Detections or tracks. CSV, Excel and Parquet take any DataFrame.
        path: Its ending picks the format: .csv, .tsv, .xlsx, .parquet, .geff, .xml (TrackMate),
            .tif or .ome.zarr (masks labelled by track), or none (a Cell Tracking Challenge directory).
        format: "csv", "tsv", "excel", "parquet", "geff", "trackmate", "masks", "ome-zarr" or "ctc", whatever
            the ending.
        masks: The label images to relabel, if the table was not read from them: a path, an array, or the
            `attrs["masks"]` of a table that was read from them with options such as `axes`.
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"write takes a table, such as result.table, not a {type(table).__name__}")
    table = without_index(table)
    if masks is not None:
        table.attrs["masks"] = ""  # The handle is created once the output is checked.
        if isinstance(masks, str | os.PathLike):
            table.attrs["sources"] = [*table.attrs.get("sources", ()), str(masks)]
    format = check_output(table, path, format=format)
    if format in MASK_FORMATS and hasattr(table.attrs["masks"], "repaired"):
        table = select_mask_rows(table)
    # A table from `pandas.read_parquet` has only the path of its masks.
    has_outlines = format == "trackmate" and masks is not None and {"frame", "label"} <= set(table.columns)
    if has_outlines or (format in MASK_FORMATS and (masks is not None or type(table.attrs["masks"]) is str)):
        from jaxtrack.io.images.relabelling import attach_masks

        table = attach_masks(table, table.attrs["masks"] if masks is None else masks)
    with atomic(path) as scratch:
        if format in ("csv", "tsv"):
            delimited.write(table, scratch, "," if format == "csv" else "\t")
        elif format == "parquet":
            parquet.write(table, scratch)
        else:
            import_module(f"jaxtrack.io.{_WRITER_MODULES[format]}").write(table, scratch)
