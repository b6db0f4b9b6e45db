"""Saving a review, and opening it again.

Beside the table `name.csv` go `name.pins.csv`, and `name.review.json` with the arguments of `read` and `track`.
Masks that were edited, and images that exist only in memory, go to the directories `name_masks` and `name_images`.
"""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tifffile

from jaxtrack import io
from jaxtrack.errors import InputError
from jaxtrack.io.safety import PathLike
from jaxtrack.lineage.table import RESULTS
from jaxtrack.review.images import open_movie
from jaxtrack.review.session import ReviewSession, ReviewState
from jaxtrack.tracking.pin_tables import locate_pins, resolve_pins

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
FRAME_FILE_PATTERN = r"frame_\d+\.tif"


def get_record_path(path: PathLike) -> Path:
    return Path(path).with_suffix(".review.json")


def _write_frames(directory: Path, frames: Any, read_frame: Callable[[int], np.ndarray], axes: str) -> Path:
    """A TIFF file for each frame, so that the names keep the frame numbers."""
    names = [each.name for each in directory.glob("[!.]*")]
    for name in (name for name in names if not re.fullmatch(FRAME_FILE_PATTERN, name)):
        raise InputError(f"the directory {directory} holds {name}, which would be lost; choose another name")
    with io.atomic(directory) as temporary_path:
        temporary_path.mkdir()
        for frame in frames:
            options: dict[str, Any] = {
                "compression": "zlib",
                "photometric": "minisblack",
                "metadata": {"axes": axes},
            }
            tifffile.imwrite(temporary_path / f"frame_{frame:04d}.tif", read_frame(frame), **options)
    return directory


def _store_images(cells: pd.DataFrame, path: Path) -> dict[str, Any] | None:
    """Write the pixels that no file holds, and return the arguments with which `read` gives `cells` again."""
    with open_movie(cells) as movie:
        if movie is None:
            return None
        options, axes = cells.attrs["masks"].options, "ZYX"[-len(movie.shape) :]
        arguments = {
            "source": options.source,
            "images": list(options.images),
            "axes": options.axes,
            "channel": list(options.channels) or None,
            "position": options.position or movie.name,
            "interval": options.interval,
            "min_size": options.min_size,
            "max_size": options.max_size if np.isfinite(options.max_size) else None,
        }
        if not options.edits and all(isinstance(each, Path) for each in (options.source, *options.images)):
            return arguments
        directory = path.with_name(f"{path.stem}_masks")
        source = _write_frames(directory, movie.frames, movie.read_labels, axes)
        arguments = {"source": source, "interval": options.interval, "images": list(options.images)}
        is_plain = (
            all(isinstance(each, Path) for each in options.images) and not options.channels and not movie.name
        )
        if movie.read_intensities(movie.frames[0]) and not (options.images and is_plain):
            directory = path.with_name(f"{path.stem}_images")

            def read_channels(frame: int) -> np.ndarray:
                return np.stack(list(movie.read_intensities(frame).values()))

            arguments["images"] = [_write_frames(directory, movie.frames, read_channels, f"C{axes}")]
        return arguments


def save_pins(pins: pd.DataFrame, table: pd.DataFrame, path: PathLike) -> None:
    """Write pins with the frames, labels and positions of their cells, so that they survive edits of the masks.

    Args:
        pins: in any form that `track` accepts, such as `result.pins`.
        table: the cells that they name, with `id`.
        path: the file to write, for `--pins`.
    """
    located = locate_pins(pins, table)
    located.attrs = {}
    io.write(located, path)


def save_session(session: ReviewSession, path: PathLike) -> None:
    """Write the corrected table with its pins, and all else that `load_session` needs.

    Args:
        session: the review to save. Its undo history is cleared if the masks that it reads are replaced.
        path: the table's file, ending in .csv, .tsv or .parquet.
    """
    state, path = session.state, Path(path).expanduser().absolute()
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"a review is saved as {', '.join(TABLE_SUFFIXES)}, not as {path.name}")
    io.check_output(state.table, path)
    arguments = _store_images(state.cells, path)
    if arguments is not None:
        with open_movie(state.cells) as movie:
            sizes = ",".join(map(repr, map(float, movie.voxel_size.values())))
            arguments["voxel_size"] = f"{sizes} {movie.space_unit or ''}".strip()
        options = state.cells.attrs["masks"].options
        if options.edits and isinstance(options.source, Path) and options.source == arguments["source"]:
            del session.history[:-1]
    save_pins(state.pins, state.table, path.with_suffix(".pins.csv"))
    io.write(state.table, path)
    record = {
        "read": arguments,
        "track": state.options,
        "dismissed": sorted((int(cell), kind) for cell, kind in state.dismissed),
    }

    def encode_path(value: Path) -> str:
        """Relative if it is beside the table, so that their directory can be moved."""
        return os.fspath(value.relative_to(path.parent) if value.is_relative_to(path.parent) else value)

    with io.atomic(get_record_path(path)) as temporary_path:
        temporary_path.write_text(json.dumps(record, indent=1, default=encode_path), encoding="utf-8")


def load_session(path: PathLike) -> ReviewSession:
    """Open a saved review. Its table is exactly as saved, and is solved again at the next correction.

    Args:
        path: the table that `save_session` wrote.
    """
    path = Path(path).expanduser().absolute()
    if not get_record_path(path).is_file():
        raise InputError(f"{path} is not a saved review: {get_record_path(path).name} is missing")
    record = json.loads(get_record_path(path).read_text(encoding="utf-8"))
    table = io.read(path)
    del table.attrs["sources"]  # So that saving may replace it.
    cells = table.drop(columns=[*RESULTS, "status", "part_of", "status_probability"], errors="ignore")
    if arguments := record["read"]:
        source, images = (
            path.parent / arguments.pop("source"),
            [path.parent / each for each in arguments.pop("images")],
        )
        cells = io.read(source, images=images, tracks=False, **arguments)
        table.attrs = cells.attrs | table.attrs
    pins = resolve_pins(io.read_plain(path.with_suffix(".pins.csv")), table)
    dismissed = frozenset(map(tuple, record["dismissed"]))
    return ReviewSession(ReviewState(cells, table, pins, None, record["track"], dismissed))
