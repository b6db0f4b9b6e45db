"""The entry point for reading label images."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.frames import describe_numbering
from jaxtrack.io.images import ctc
from jaxtrack.io.images.axes import resolve_label_axes
from jaxtrack.io.images.calibration import get_column_units
from jaxtrack.io.images.detection import split_member
from jaxtrack.io.images.handle import MaskHandle, find_track_file, resolve_source
from jaxtrack.io.images.movie import LabelMovie, MaskOptions
from jaxtrack.io.images.opening import open_source
from jaxtrack.io.images.progress import show_progress
from jaxtrack.io.images.stacks import OpenOptions
from jaxtrack.io.tables.links import link
from jaxtrack.io.units import VoxelSize, quantity, voxel
from jaxtrack.threads import map_in_threads

# Takes the handle, one of its open movies and the first id, and returns what `measure_movie` would.
MeasureMovie = Callable[[MaskHandle, LabelMovie, int], pd.DataFrame]


def _list_image_sources(images: Any, labels: Any) -> list[Any]:
    """Return intensity images as a list of movies. A list of single frames is one movie."""
    if not isinstance(images, list | tuple):
        return [] if images is None else [resolve_source(images)]
    are_frames = isinstance(labels, list | tuple) and len(images) == len(labels) > 0
    if images and not isinstance(images[0], str | os.PathLike) and (are_frames or np.ndim(images[0]) == 2):
        return [images]
    return list(map(resolve_source, images))


def _parse_voxel_size(voxel_size: VoxelSize) -> tuple[dict[str, float], str | None]:
    """Return the sizes and their unit. A dict without z, or a pair of numbers, leaves the z size unknown."""
    sizes, unit = voxel(voxel_size)
    if isinstance(voxel_size, Mapping):
        has_z = "z" in voxel_size
    else:
        has_z = len(quantity(voxel_size, "voxel size", "space")[0]) != 2
    return {axis: size for axis, size in sizes.items() if has_z or axis != "z"}, unit


def create_handle(
    source: Any,
    *,
    images: Any = None,
    voxel_size: VoxelSize | None = None,
    axes: str | None = None,
    channel: int | str | Sequence[int | str] | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    **options: Any,
) -> MaskHandle:
    """Return the handle of the label images `source`. `options` are further fields of `MaskOptions`."""
    low, high = min_size or 0, np.inf if max_size is None else max_size
    if not 0 <= low <= high:
        raise InputError(
            f"`min_size` must lie between 0 and `max_size`, but they are {min_size} and {max_size}"
        )
    return MaskHandle(
        MaskOptions(
            source,
            _list_image_sources(images, source),
            axes=axes and axes.upper(),
            channels=list(channel)
            if isinstance(channel, list | tuple)
            else []
            if channel is None
            else [channel],  # type: ignore[list-item]
            voxel_size=None if voxel_size is None else _parse_voxel_size(voxel_size),
            min_size=low,
            max_size=high,
            **options,
        )
    )


def measure_movie(movie: LabelMovie, first_id: int, indices: slice = slice(None)) -> pd.DataFrame:
    """Return a row for each label in the frames at `indices`, with ids from `first_id`."""

    def read_frames() -> Iterator[tuple[Any, ...]]:
        previous, ids, next_id = None, np.zeros(0, int), first_id
        description = f"Measuring {movie.name or 'masks'}".replace("[", r"\[")
        for frame in show_progress(movie.frames[indices], description):
            runs = movie.read_runs(frame)
            yield runs, frame, previous, ids, "id", movie.read_intensities(frame)
            previous, ids = runs, next_id + np.arange(len(runs.labels))
            next_id += len(ids)

    parts = list(map_in_threads(movie.measure_runs, read_frames(), math.prod(movie.shape)))
    table = pd.DataFrame(
        {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    )
    table.insert(0, "id", first_id + np.arange(len(table)))
    if movie.name is not None:
        table.insert(1, "movie", movie.name)
    units = get_column_units(movie.voxel_size, movie.space_unit, table.columns)
    table.attrs = {"units": units | ({"t": movie.time_unit} if movie.time_unit else {})}
    return table


def _measure_all_frames(_: MaskHandle, movie: LabelMovie, first_id: int) -> pd.DataFrame:
    return measure_movie(movie, first_id)


def _describe_movie(movie: LabelMovie) -> dict[str, Any]:
    """Return the entries of `attrs` that relate the table's positions and frames to the images."""
    return {"voxel_size": movie.voxel_size, **describe_numbering(movie.frames)}


def measure_movies(handle: MaskHandle, measure: MeasureMovie = _measure_all_frames) -> pd.DataFrame:
    """Return the table of all the movies of `handle`. `measure` returns the rows of one, from a first id."""
    tables: list[pd.DataFrame] = []
    descriptions, row_count = [], 0
    with handle.open_all() as movies:
        for name in movies.names:
            with movies.open_movie(name) as movie:
                tables.append(table := measure(handle, movie, row_count))
            if table.attrs != tables[0].attrs or ("z" in table) != ("z" in tables[0]):
                raise InputError(
                    f"the positions {movies.names[0]} and {name} differ in their units or dimensions: "
                    "select one with --position"
                )
            descriptions.append(_describe_movie(movie))
            row_count += len(table)
    if not row_count:
        has_filter = handle.options.min_size > 0 or handle.options.max_size < np.inf
        cause = (
            "no region has a size between `min_size` and `max_size`"
            if has_filter
            else "the label images are all background"
        )
        raise InputError(f"{cause}, so the table has no rows")
    table = pd.concat(tables, ignore_index=True)
    table.attrs["masks"] = handle
    if paths := [str(each) for each in handle.options.images if isinstance(each, Path)]:
        table.attrs["images"] = paths
    for key, value in descriptions[0].items():
        if all(each[key] == value for each in descriptions):
            table.attrs[key] = value
    return table


def read_label_images(
    source: Any,
    *,
    tracks: bool,
    columns: Mapping[str, str],
    measure: MeasureMovie = _measure_all_frames,
    **options: Any,
) -> tuple[pd.DataFrame, list[Any]]:
    """Return the table of regions and the sources that were read. `jaxtrack.read` describes the parameters."""
    if columns and dict(columns) != {"track": "label"}:
        raise InputError("the only entry of `columns` that applies to label images is track=label")
    handle = create_handle(source, labels_are_tracks=bool(columns) and tracks, **options)
    table = measure_movies(handle, measure)
    if tracks and (track_file := find_track_file(handle.options.source)):
        table = link(ctc.add_tracks(table, track_file)).drop(columns="parent_track")
    elif tracks and columns:
        table = link(table.assign(track=table["label"]))
    sources = [source, handle.options.source, *handle.options.images]
    return table, [split_member(each)[0] for each in sources if isinstance(each, Path)]


def read_first_frame(path: Path) -> np.ndarray:
    """Return the first channel of the first frame at `path` as it is stored, whether labels or intensities."""
    with ExitStack() as files:
        opener = next(iter(open_source(path, files, OpenOptions(is_labels=True)).values()))
        frames = resolve_label_axes(opener(files), None, selects_channel=False)
        frames.check_limits()
        return frames.read_frame(0)[0]
