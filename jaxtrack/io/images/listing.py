"""The movies among the image files of one directory: stacks, and series of frames."""

import re
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from jaxtrack.errors import InputError
from jaxtrack.io.images.detection import is_image_source
from jaxtrack.io.images.directories import BY_PRODUCT, FRAME_ENDINGS, get_series_key, list_frame_files
from jaxtrack.io.images.opening import open_source
from jaxtrack.io.images.parts import combine_parts
from jaxtrack.io.images.stacks import OpenOptions, Stack

_EXTENSIONS = (*FRAME_ENDINGS, ".nd2", ".czi", ".lif")
_ALSO_TABLE_EXTENSIONS = (".zip", ".h5", ".hdf5")


def _split_numbers(path: Path) -> list[str]:
    """The name as text and numbers in turn, so that the numbers have odd indices."""
    *parts, last = re.split(r"(\d+)", path.stem)
    return [*parts, last + path.suffix]


def _find_varying_fields(files: list[Path]) -> dict[int, str]:
    """The index in `_split_numbers` of each number that varies among `files`, with the text before it."""
    fields = list(zip(*map(_split_numbers, files), strict=False))
    return {
        index: fields[index - 1][0].casefold()
        for index in range(1, len(fields), 2)
        if len(set(fields[index])) > 1
    }


def _are_stacks(files: list[Path], options: OpenOptions) -> bool:
    """Whether each file of a series is a movie. If that is ambiguous, reading the series says so."""

    def open_stack(path: Path, resources: ExitStack) -> Stack:
        return next(iter(open_source(path, resources, options).values()))(resources)

    if len(files) == 1:
        return True
    prefix = [*_find_varying_fields(files).values()] or [""]
    with suppress(InputError):
        return (
            len(combine_parts({each.name: partial(open_stack, each) for each in files}, options, prefix[-1]))
            > 1
        )
    return False


def _get_patterns(files: list[Path]) -> list[Path]:
    """A pattern for each movie of a series of frames: `pos1_t*.tif` and `pos2_t*.tif`."""
    varying = _find_varying_fields(files)
    time_fields = [
        index for index, text in varying.items() if re.search(r"(^|[^a-z])(t|time|frame)[-_]?$", text)
    ]
    # Slices in files of their own are no movies, and reading them as one series refuses them.
    has_slices = any(re.search(r"(z|slice)[-_]?$", text) for text in varying.values())
    wildcards = varying if has_slices else (time_fields or list(varying))[-1:]
    names = (
        "".join("*" if index in wildcards else part for index, part in enumerate(_split_numbers(each)))
        for each in files
    )
    return [files[0].with_name(name) for name in dict.fromkeys(names)]


def list_image_movies(directory: Path, options: OpenOptions) -> list[Path]:
    """A source for each movie whose files are directly in `directory`: a file, a pattern or `directory` itself."""
    series = defaultdict(list)
    for file in sorted(directory.iterdir()):
        extension, name = file.suffix.lower(), file.name.casefold()
        is_image = extension in _EXTENSIONS and (
            extension not in _ALSO_TABLE_EXTENSIONS or is_image_source(file)
        )
        if is_image and file.is_file() and not name.startswith(".") and not BY_PRODUCT.search(name):
            series[get_series_key(name)].append(file)
    stacks, frames = [], []
    for files in series.values():
        if not _are_stacks(files, options):
            frames.append(files)
        elif files[0].suffix.lower() != ".png":  # A single PNG is a figure.
            stacks += files
    if frames and (options.is_labels or len(series) == 1):
        with suppress(InputError):  # The directory has several series of frames.
            selected = next(iter(list_frame_files(directory, options.is_labels).values())).paths[0]
            if selected not in stacks:
                return [directory, *stacks]
    return [*(pattern for files in frames for pattern in _get_patterns(files)), *stacks]
