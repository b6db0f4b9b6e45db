"""Combining the parts of a source: the files of a directory, the series of a TIFF or the items of a list."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from jaxtrack.errors import InputError
from jaxtrack.io.images.axes import measure_foreground_profile, resembles_time_lapse
from jaxtrack.io.images.stacks import OpenOptions, Stack, StackOpener, open_single

# The text before the number that varies in the parts' names.
_FRAME_PREFIX = re.compile(r"(?<![a-z])(t|tp|tm|time|timepoint|frame)[-_ =]?$")
_MOVIE_PREFIX = re.compile(r"(?<![a-z])(p|pos|position|xy|s|site|series|scene|well|field|fov|movie)[-_ =]?$")


def stack_frames(parts: Mapping[str, StackOpener], first: Stack, **metadata: Any) -> Stack:
    """Return the stack in which each of `parts`, of which `first` is the first, is a frame."""
    names = list(parts)

    def take(axis: int | None, index: int) -> np.ndarray:
        if axis != 0:
            raise InputError("each file, series or list item is a frame, so `axes` must begin with T")
        with ExitStack() as files:
            part = parts[names[index]](files)
            if part.shape != first.shape:
                raise InputError(
                    f"frame {names[index]} has the shape {part.shape}, and the first {first.shape}"
                )
            return part.take(None, 0)

    axes = "T" + first.axes.replace("T", "?")
    return replace(first, shape=(len(names), *first.shape), axes=axes, take=take, **metadata)


def _are_movies(parts: Mapping[str, StackOpener], first: Stack, options: OpenOptions, prefix: str) -> bool:
    """Return whether each part is a movie rather than a frame."""
    sizes = [(axis, size) for axis, size in zip(first.axes, first.shape, strict=True) if size > 1]
    if options.axes is not None:
        return "T" in options.axes and len(options.axes) == len(sizes)
    if "T" in dict(sizes):
        return True
    dimension_count = sum(axis != "C" for axis, _ in sizes)
    if dimension_count < 3 or _FRAME_PREFIX.search(prefix):
        return False
    if not options.is_labels:
        return options.expects_movies
    if _MOVIE_PREFIX.search(prefix) or (dimension_count > 3 and not options.channels):
        return True
    if "Z" in first.axes or "z" in first.calibration.voxel_size or dimension_count > 3:
        return False
    with ExitStack() as files:
        if list(parts.values())[-1](files).shape[:-2] != first.shape[:-2]:
            return True
    profile = measure_foreground_profile(first)
    # Confluent cells fill every plane either way; a movie then has more frames than there are positions.
    if resembles_time_lapse(profile) and (profile.min() < 0.9 or len(parts) < sizes[0][1]):
        raise InputError(
            f"each of the {len(parts)} stacks of shape {first.shape} may be a 2D movie or a 3D frame: "
            "pass --axes TYX for a movie each, or --axes TZYX for one 3D movie"
        )
    return False


def combine_parts(
    parts: Mapping[str, StackOpener], options: OpenOptions, prefix: str = "", **metadata: Any
) -> dict[str, StackOpener]:
    """Return `parts` as separate movies, or as the frames of one movie.

    Args:
        parts: The openers of the parts by name, in order.
        options: How the source is opened.
        prefix: The lower-case text before the number that varies in the parts' names.
        metadata: Fields of the stack of frames.
    """
    first_opener = next(iter(parts.values()))
    with ExitStack() as files:
        first = first_opener(files)
        if len(parts) == 1 or first.is_multifile:
            return {"": first_opener}
        if _are_movies(parts, first, options, prefix):
            return dict(parts)
    return open_single(stack_frames(parts, first, **metadata))
