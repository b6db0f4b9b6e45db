"""The lazy reference to a table's label images, which is kept in `table.attrs["masks"]`."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxtrack.core.runs import Runs, encode, paint_labels
from jaxtrack.errors import InputError, unknown
from jaxtrack.io.images.detection import TRACK_FILE_NAMES
from jaxtrack.io.images.movie import Edit, LabelMovie, MaskOptions
from jaxtrack.io.images.opening import open_source
from jaxtrack.io.images.stacks import OpenOptions, StackOpener


def _select_positions(names: list[str], position: int | str | None) -> list[str]:
    """Return the `names` that `position` selects: a name, a well such as "B/3" or "B3", or a number from 1."""
    if position is None:
        return names
    key = str(position)
    wells = {name: name.rpartition("/")[0] for name in names}
    selected = [name for name in names if key in (name, wells[name], wells[name].replace("/", ""))]
    if not selected and key.isdecimal() and 1 <= int(key) <= len(names):
        return [names[int(key) - 1]]
    if not selected:
        raise unknown("position", position, names)
    return selected


def _can_pair_in_order(label_names: list[str], image_names: list[str]) -> bool:
    """Return whether there are as many of each, and no name or number shows that a position is missing."""
    if len(label_names) != len(image_names):
        return False
    numbers = [
        [re.findall(r"\d+", name) for name in pair] for pair in zip(label_names, image_names, strict=True)
    ]
    offsets = {int(label[-1]) - int(image[-1]) for label, image in numbers if label and image}
    return len(offsets) <= 1 and not set(label_names) & set(image_names)


class MovieSet:
    """The open source of a handle. `names` lists its selected movies, and is `[None]` if it has only one."""

    def __init__(self, options: MaskOptions, files: ExitStack) -> None:
        self._options = options
        self._labels = open_source(options.source, files, OpenOptions(True, options.axes, options.channels))
        has_movies = len(self._labels) > 1
        image_options = OpenOptions(False, expects_movies=has_movies or options.position is not None)
        self._images = [open_source(each, files, image_options) for each in options.images]
        self.names: list[str | None] = [None]
        if has_movies:
            self.names = list(_select_positions(list(self._labels), options.position))
        elif options.position not in (None, 1, "1", *self._labels) and all(
            len(each) == 1 for each in self._images
        ):
            raise InputError(f"`position` is {options.position!r}, but the images hold only one position")

    def _pair_images(self, images: Mapping[str, StackOpener], name: str | None) -> StackOpener:
        """Return the position of `images` that belongs to the labels' movie `name`."""
        names = list(images)
        if name in images:
            return images[name]  # type: ignore[index]
        if name is not None and _can_pair_in_order(list(self._labels), names):
            return images[names[list(self._labels).index(name)]]
        if len(self.names) == 1 and len(names) > 1:
            names = _select_positions(names, self._options.position)
        if len(self.names) > 1 or len(names) > 1:
            raise InputError(
                f"the labels have {len(self.names)} positions and the intensity images {len(names)} "
                f"({', '.join(names[:8]) or 'unnamed'}): select one with --position"
            )
        return images[names[0]]

    @contextmanager
    def open_movie(self, name: object = None) -> Iterator[LabelMovie]:
        """Open the movie `name`, which is ignored if only one is selected."""
        if len(self.names) > 1 and str(name) not in self.names:
            raise unknown("movie of the label images", name, self.names)
        movie_name = str(name) if len(self.names) > 1 else self.names[0]
        with ExitStack() as files:
            stack = self._labels[movie_name or next(iter(self._labels))](files)
            images = [self._pair_images(each, movie_name)(files) for each in self._images]
            yield LabelMovie(movie_name, stack, images, self._options)


def resolve_source(source: Any) -> Any:
    """Return a path as an absolute `Path`, and any other source of images as it is."""
    return Path(source).expanduser().absolute() if isinstance(source, str | os.PathLike) else source


def find_track_file(source: Any) -> Path | None:
    """Return the list of tracks that makes `source` a directory of the Cell Tracking Challenge."""
    paths = [source / name for name in TRACK_FILE_NAMES] if isinstance(source, Path) else []
    return next(filter(Path.is_file, paths), None)


def _edit_image(edit: Callable[..., np.ndarray], movie_name: str | None, frame: int, runs: Runs) -> Runs:
    return encode(edit(movie_name, frame, paint_labels(runs)))


class MaskHandle(str):
    """Opens label images again exactly as they were measured.

    It is a `str`, the path of the labels, because pandas encodes `attrs` as JSON when it writes Parquet.
    pandas also deep-copies `attrs` in every operation, which returns this same object.
    """

    options: MaskOptions

    def __new__(cls, options: MaskOptions) -> Self:
        source = resolve_source(options.source)
        if isinstance(source, Path):
            source = source.parent if source.name in TRACK_FILE_NAMES else source
            source = source / "TRA" if (source / "TRA").is_dir() else source
        handle = super().__new__(
            cls, str(source) if isinstance(source, Path) else f"<array at {id(source):#x}>"
        )
        labels_are_tracks = options.labels_are_tracks or find_track_file(source) is not None
        handle.options = replace(options, source=source, labels_are_tracks=labels_are_tracks)
        return handle

    def __reduce__(self) -> tuple[type, tuple[MaskOptions]]:
        return type(self), (self.options,)

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def with_edit(self, edit: Callable[[str | None, int, np.ndarray], np.ndarray]) -> Self:
        """Return a handle whose label images are `edit(movie_name, frame, labels)` of this one's."""
        return self.with_run_edit(partial(_edit_image, edit))

    def with_run_edit(self, edit: Edit) -> Self:
        """`with_edit` for a function of run-length encoded labels."""
        return type(self)(replace(self.options, edits=(*self.options.edits, edit)))

    @contextmanager
    def open_all(self) -> Iterator[MovieSet]:
        """Open the source, to go through its movies."""
        with ExitStack() as files:
            yield MovieSet(self.options, files)

    @contextmanager
    def open(self, movie_name: object = None) -> Iterator[LabelMovie]:
        """Open the movie whose value in the table's `movie` column is `movie_name`."""
        with self.open_all() as movies, movies.open_movie(movie_name) as movie:
            yield movie
