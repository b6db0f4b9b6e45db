"""One way in for every format."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.frames import add_frame_column
from jaxtrack.io.safety import note
from jaxtrack.io.sources import Loaded, absolute, kind_of, load, naming
from jaxtrack.io.tables import cellprofiler, companions
from jaxtrack.io.tables.columns import NoPositions, standardise, whole
from jaxtrack.io.tables.headers import meaning, parse
from jaxtrack.io.tables.links import link
from jaxtrack.io.units import VoxelSize, align_axes, lookup, scale_space, scale_time, units_of


def _stack(sheets: dict[str, pd.DataFrame], convert: Callable[[pd.DataFrame], pd.DataFrame]) -> pd.DataFrame:
    """The sheets that hold detections as one table, in which each is a `condition`."""
    if len(sheets) == 1:
        return convert(next(iter(sheets.values())))
    tables, refusals = {}, {}
    for name, raw in sheets.items():
        try:
            with naming(f"sheet {name!r}"):
                if not raw.empty:
                    tables[name] = convert(raw)
        except NoPositions as error:
            refusals[name] = error
    if not tables:
        raise next(iter(refusals.values()), InputError("the workbook has no rows"))
    if refusals:
        note(f"Left out the sheets without positions and times: {', '.join(refusals)}.")
    if len(tables) == 1:
        return next(iter(tables.values()))
    units: dict[str, str] = {}
    for name, table in tables.items():
        for column, unit in units_of(table).items():
            if lookup(units.setdefault(column, unit)) != lookup(unit):
                raise InputError(
                    f"sheet {name!r} has {column} in {unit}, another in {units[column]}: choose a --sheet"
                )
    if len({tuple(name in table for name in ("z", "frame")) for table in tables.values()}) > 1:
        raise InputError("only some sheets have a column 'z' or 'frame': choose one with --sheet")
    table = pd.concat(tables.values(), ignore_index=True)
    names = pd.Series(np.repeat(list(tables), [len(each) for each in tables.values()]))
    if "movie" in table and "condition" in table:
        names += "/" + table["movie"].astype(str)
    table["movie" if "condition" in table else "condition"] = names
    table.attrs = next(iter(tables.values())).attrs | {"units": units}
    return table


def _other_half(path: Any, of_links: bool, decimal: str | None) -> tuple[Path, pd.DataFrame] | None:
    """The table of links beside a table of spots, or the reverse."""
    for other in companions.beside(path, of_links) if isinstance(path, Path) else ():
        with naming(other.name):
            raw = load(other, decimal=decimal).first
        if bool(companions.link_columns(raw)) != of_links:
            return other, raw
    return None


def _add_image_metadata(loaded: Loaded, path: Any, decimal: str | None) -> Path | None:
    """Add to CellProfiler's objects the metadata in the table of images beside them, and return its path."""
    if not isinstance(path, Path) or list(loaded.sheets) != [""] or "ImageNumber" not in loaded.first:
        return None
    if image_table := companions.find_image_table(path):
        with naming(image_table.name):
            images = load(image_table, {"frame": "ImageNumber"}, decimal).first
        loaded.sheets[""] = cellprofiler.add_image_metadata(loaded.first, images)
    return image_table


def _from(table: pd.DataFrame, *sources: Any) -> pd.DataFrame:
    """Record the files that the table came from, so that `write` can refuse to replace them."""
    paths = [Path(each) for each in sources if isinstance(each, str | Path)]
    paths = [path.parent if "*" in path.name and not path.exists() else path for path in paths]
    if paths:
        table.attrs["sources"] = list(dict.fromkeys(map(str, paths)))
    table.attrs["units"] = units_of(table)
    return table


def read(
    source: Any,
    *,
    columns: Mapping[str, str | int | None] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    voxel_size: VoxelSize | None = None,
    interval: float | str | None = None,
    images: Any = None,
    links: Any = None,
    tracks: bool = True,
    keep_hidden: bool = False,
    axes: str | None = None,
    channel: int | str | Sequence[int | str] | None = None,
    position: int | str | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
) -> pd.DataFrame:
    """Read detections or tracks into the table: a row for each detection, with `frame` or `t`, `x` and `y`.

    A source that holds tracks also gives `id`, `parent`, `track` and `lineage`. Other columns pass
    through, and units go to `table.attrs["units"]`. The format is recognised from the content.

    Args:
        source: A file or folder, a DataFrame, or label images as an array (time first) or a list of frames.
        columns: Which header is which column, such as `{"x": "PosX"}`, where the usual spellings fail.
            A number counts the columns from 1, and None says that the table has no such column.
        sheet: One sheet of a workbook. Without it, each sheet is a `condition`.
        decimal: "." or ",", where a table's numbers leave it open.
        voxel_size: One number, three in the order x, y, z, a dict by axis, or text such as "0.2,0.2,1.5 um".
        interval: The time between frames: a number, or text such as "5 min".
        images: Intensity images that match the label images, or a list of such movies.
        links: The table of edges or divisions for a table of spots, if its name does not say.
        tracks: False reads the detections alone, to be tracked anew, and neither checks nor builds links.
        keep_hidden: Keep what the file hides: TrackMate's filtered spots and tracks, hidden sheets, and the
            positions that btrack and Icy interpolate.
        axes: The axis order of an image stack, such as "TZYX", where the file leaves it ambiguous.
        channel: A name or a number from 1: the channel of the labels, if their file has several, and then
            the intensity channels to measure. A list selects several.
        position: One position (series, scene, well or field) of an image file: a name or a number from 1.
        min_size: Exclude the regions of label images whose area or volume is below this value.
        max_size: Exclude the regions of label images whose area or volume is above this value.
    """
    with naming(source):
        source, links = absolute(source), absolute(links)
        columns = {name: "" if header is None else str(header) for name, header in (columns or {}).items()}
        kind = kind_of(source)
        if decimal not in (None, ".", ","):
            raise InputError(f"the decimal mark is '.' or ',', not {decimal!r}")
        if sheet is not None and kind != "workbook":
            raise InputError("a sheet is named, but this is no workbook")
        image_options: dict[str, Any] = {
            "axes": axes,
            "channel": channel,
            "position": position,
            "min_size": min_size,
            "max_size": max_size,
        }
        if kind == "images":
            from jaxtrack.io.images.reading import read_label_images

            if links is not None:
                raise InputError("`links` applies to tables, and these are label images")
            table, paths = read_label_images(
                source,
                images=images,
                voxel_size=voxel_size,
                interval=interval,
                tracks=tracks,
                columns=columns,
                **image_options,
            )
            return _from(table, *paths)
        for name, value in image_options.items():
            if value is not None:
                raise InputError(f"`{name}` applies to label images, and this is a table")
        if images is not None and len(images):
            raise InputError("intensity images are measured within label images, and this is a table")

        loaded = load(source, columns, decimal, sheet, keep_hidden, tracks)
        image_table = _add_image_metadata(loaded, source, decimal)
        names = {
            name: header for name, header in loaded.axes.items() if header not in columns.values()
        } | columns
        convert = partial(standardise, columns=names, tracks=tracks, keep_hidden=keep_hidden)
        joined, other = None if links is None else read_plain(links, ()), None
        try:
            table = _stack(loaded.sheets, convert)
        except NoPositions:
            joined = loaded.first
            if not companions.link_columns(joined):
                raise
            if not (other := _other_half(source, True, decimal)):
                raise InputError("this table has only links: read the spots, with --links for it") from None
            table = convert(other[1])
        if tracks and joined is None and loaded.edges is None and "parent" not in table:
            other = _other_half(source, False, decimal)
            joined = other[1] if other else None
        if other:
            note(f"Read {other[0].name} too, which goes with {source.name}.")
        if voxel_size is not None:
            table = scale_space(table, voxel_size)
        by_time = "frame" not in names and all(
            "frame" not in map(meaning, raw) for raw in loaded.sheets.values()
        )
        table = add_frame_column(table) if interval is None else scale_time(table, interval)
        table = align_axes(table, loaded.allows_slices)
        if tracks:
            table = (
                link(table, loaded.edges, by_time)
                if joined is None
                else link(*companions.join(table, joined))
            )
        return _from(table, source, links, other and other[0], image_table)


def read_plain(
    source: Any, columns: Collection[str] = ("id", "parent", "pin"), *, sheet: str | None = None
) -> pd.DataFrame:
    """Read a table that need hold no positions, such as one of pins, as tolerantly as `read` does.

    Headers that differ from one of `columns` only in letter case, spacing or a unit get its spelling.

    Args:
        source: A path or a DataFrame.
        sheet: The sheet of a workbook.
    """
    with naming(source):
        table = load(absolute(source), {name: name for name in columns}, sheet=sheet).first
    spelt = {parse(name)[0]: name for name in columns if name not in table}
    table = table.rename(columns=lambda header: spelt.pop(parse(header)[0], header))
    return table.assign(**{name: whole(table[name]) for name in ("id", "parent") if name in table})
