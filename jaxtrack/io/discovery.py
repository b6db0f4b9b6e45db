"""Finding the movies in a directory tree."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtrack.errors import InputError
from jaxtrack.io.images.detection import TRACK_FILE_NAMES, is_image_source, is_zarr_node
from jaxtrack.io.safety import PathLike, note
from jaxtrack.io.sources import load
from jaxtrack.io.tables import companions
from jaxtrack.io.tables.headers import find_column, identify

QUALITY_FILE_NAME = "quality.csv"
TABLE_EXTENSIONS = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".mdf")
AMBIGUOUS_EXTENSIONS = (
    ".txt",
    ".xml",
    ".h5",
    ".hdf5",
    ".gz",
    ".bz2",
    ".xz",
    ".zip",
)  # Other files have these too.
MAX_AUXILIARY_BYTES = 1 << 16  # A larger table is taken for a movie without being opened.
MAX_LABEL_EDGE_FRACTION = 0.6  # Of foreground pixels, those that differ from the next foreground pixel.
LABEL_WORDS = frozenset(("mask", "masks", "label", "labels", "seg", "segmentation", "segmented"))


class MovieSource(NamedTuple):
    """A movie's `path` for `jaxtrack.read`, and its `name` relative to the input, without an extension."""

    path: Path
    name: str


def strip_extension(path: Path) -> Path:
    """`path` without its format's extension. The `.5uM` of `0.5uM` and the `.v2` of a directory are kept."""
    if path.is_dir():
        return path.with_suffix("") if path.suffix.lower() in (".geff", ".zarr") else path
    stem = re.sub(r"(\.[a-z][a-z0-9]*)?(\.(gz|bz2|xz|zip))?$", "", path.name, count=1, flags=re.IGNORECASE)
    return path.with_name(
        stem.replace("*", "").strip("_- ") or "frames" if "*" in stem else stem or path.name
    )


def _get_sort_key(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _list_visible(directory: Path) -> list[Path]:
    """The entries in natural order, without hidden files and the lock files of spreadsheets."""
    entries = [each for each in directory.iterdir() if not each.name.startswith((".", "~$", "__"))]
    return sorted(entries, key=_get_sort_key)


def _has_lineage(directory: Path) -> bool:
    """Whether the directory is a GEFF store or a Cell Tracking Challenge directory."""
    return not is_image_source(directory) or any(
        (directory / each).exists() for each in ("TRA", *TRACK_FILE_NAMES)
    )


def _walk_directories(directory: Path, excluded: set[Path]) -> Iterator[Path]:
    """`directory` and those below it. `excluded` gains each of them, which ends cycles of symbolic links."""
    excluded.add(directory.resolve())
    yield directory
    for entry in () if _has_lineage(directory) or is_zarr_node(directory) else _list_visible(directory):
        if entry.is_dir() and entry.resolve() not in excluded:
            yield from _walk_directories(entry, excluded)


def _list_image_movies(directory: Path, **options: Any) -> list[Path]:
    from jaxtrack.io.images.listing import list_image_movies
    from jaxtrack.io.images.stacks import OpenOptions

    return [directory] if is_zarr_node(directory) else list_image_movies(directory, OpenOptions(**options))


def find_intensity_movies(root: Path, expects_stacks: bool) -> list[Path]:
    """The stacks and series of frames in the tree at `root`, except those named as label images.

    `expects_stacks` says whether a file of three unnamed axes is a 2D movie rather than a 3D frame.
    """
    if not root.is_dir() or is_zarr_node(root):
        return [root]
    return [
        movie
        for directory in _walk_directories(root, set())
        for movie in _list_image_movies(directory, is_labels=False, expects_movies=expects_stacks)
        if movie == root or not LABEL_WORDS.intersection(_split_words(movie, root))
    ]


def _has_intensities(path: Path) -> bool:
    """Whether the first frame varies from pixel to pixel, or is uniform. Labels are piecewise constant."""
    from jaxtrack.io.images.reading import read_first_frame

    try:
        frame = read_first_frame(path)
    except InputError:
        return False  # Reading it as a movie reports the cause.
    pixels = frame.ravel()
    is_foreground = (pixels[1:] != 0) & (pixels[:-1] != 0)
    edge_count = np.count_nonzero(is_foreground & (pixels[1:] != pixels[:-1]))
    is_uniform = is_foreground.all() and not edge_count
    return bool(is_uniform or edge_count > MAX_LABEL_EDGE_FRACTION * np.count_nonzero(is_foreground))


def _split_words(path: Path, root: Path) -> list[str]:
    name = "" if path == root else str(strip_extension(path).relative_to(root))
    return re.findall(r"[^\W\d_]+|\d+", name.casefold())


def _select_label_movies(paths: list[Path], root: Path) -> list[Path]:
    """Leave out intensity images, known by their pixels or by a counterpart: `pos1_gfp` beside `pos1_mask`."""
    words = {path: _split_words(path, root) for path in paths}
    label_names = {
        tuple(word for word in name if word not in LABEL_WORDS)
        for name in words.values()
        if LABEL_WORDS.intersection(name)
    }

    def has_label_counterpart(name: list[str]) -> bool:
        reduced = [name[:index] + name[index + 1 :] for index, word in enumerate(name) if word.isalpha()]
        return not LABEL_WORDS.intersection(name) and any(
            tuple(each) in label_names for each in (name, *reduced)
        )

    return [path for path in paths if not has_label_counterpart(words[path]) and not _has_intensities(path)]


def _has_detections(path: Path, columns: Mapping[str, str]) -> bool:
    """False for a sample sheet, a summary or a table of edges. A damaged table counts, so that it is reported."""
    is_ambiguous = path.suffix.lower() in AMBIGUOUS_EXTENSIONS
    if not is_ambiguous and path.stat().st_size > MAX_AUXILIARY_BYTES and not companions.beside(path, True):
        return True
    try:
        sheets = [each for each in load(path, columns).sheets.values() if not each.empty]
    except InputError:
        return not is_ambiguous

    def has_positions(headers: list[str]) -> bool:
        try:
            return bool(
                {"x", "y"} & identify(headers, {}).keys()
                or any(find_column(headers, columns[axis]) for axis in "xy" if columns.get(axis))
            )
        except InputError:
            return True

    if not sheets:
        return not is_ambiguous
    return any(has_positions(list(each.columns)) and not companions.link_columns(each) for each in sheets)


def _search_tree(
    root: Path, exclude: Collection[Path], columns: Mapping[str, str], axes: str | None
) -> list[Path]:
    stores, images, tables = [], [], []
    for directory in _walk_directories(root, set(exclude)):
        if _has_lineage(directory):
            stores.append(directory)
            continue
        found = _list_image_movies(directory, is_labels=True, axes=axes and axes.upper())
        images += [each for each in found if each.resolve() not in exclude]
        tables += [
            each
            for each in _list_visible(directory)
            if each.suffix.lower() in TABLE_EXTENSIONS + AMBIGUOUS_EXTENSIONS
            and not each.is_dir()
            and each.name != QUALITY_FILE_NAME
            and each.resolve() not in exclude
            and not is_image_source(each)
        ]
    labels = _select_label_movies(images, root)
    if labels == [root] or (images == [root] and not (stores or tables)):
        return [root]
    frame_directories = set(labels)
    movie_tables = [
        each for each in tables if each.parent not in frame_directories and _has_detections(each, columns)
    ]
    movies = {*stores, *labels, *movie_tables}
    for paths, reason in (
        (images, "intensity images, which --images pairs with label images"),
        (tables, "files that are not movies"),
    ):
        if skipped := [str(each.relative_to(root)) for each in paths if each not in movies]:
            remainder = f" and {len(skipped) - 5} more" if len(skipped) > 5 else ""
            note(f"Skipped in {root} as {reason}: {', '.join(skipped[:5])}{remainder}.")
    if not movies:
        raise InputError(f"{root} contains no tables of detections and no label images")
    return sorted(movies, key=_get_sort_key)


def find_movies(
    inputs: Iterable[PathLike],
    *,
    exclude: Iterable[PathLike] = (),
    columns: Mapping[str, str] | None = None,
    axes: str | None = None,
) -> list[MovieSource]:
    """List the movies in files and directory trees.

    A table, a stack of label images, a directory of frames, a GEFF store and a Cell Tracking Challenge
    directory are one movie each. Within a tree, hidden files, intensity images and tables without positions
    are skipped.

    Args:
        inputs: Movies, which are passed through, and directories to search.
        exclude: Files and directories in those trees to skip, such as the output directory.
        columns: Which header is which column, as for `read`.
        axes: The axes of the label images, as for `read`, where their files leave them open.
    """
    excluded = {Path(each).expanduser().resolve() for each in exclude}
    movies = []
    for root in (Path(each).expanduser() for each in inputs):
        for path in (
            _search_tree(root, excluded, columns or {}, axes)
            if root.is_dir() and not is_zarr_node(root)
            else [root]
        ):
            if path == root:
                name = strip_extension(Path(os.path.abspath(root))).name
            else:
                name = strip_extension(path).relative_to(root).as_posix()
            movies.append(MovieSource(path, name))
    return movies
