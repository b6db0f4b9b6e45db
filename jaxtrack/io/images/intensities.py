"""Matching the frames and channels of intensity images to a movie of labels."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxtrack.errors import InputError, unknown
from jaxtrack.io.images.axes import FrameSequence
from jaxtrack.io.safety import note


class IntensitySource(NamedTuple):
    frames: FrameSequence
    indices: Sequence[int | None]  # the image of each frame of labels
    read_frame: Callable[[int], np.ndarray]


class Channel(NamedTuple):
    source: IntensitySource
    channel_index: int


def match_frames(images: FrameSequence, labels: FrameSequence) -> list[int | None]:
    """Return the image of each frame of `labels`: by the files' numbers or times, or else in order."""
    label_keys = labels.stack.frame_keys or range(labels.get_length("T"))
    image_keys = images.stack.frame_keys or range(images.get_length("T"))
    image_indices = {key: index for index, key in enumerate(image_keys)}
    indices = [image_indices.get(key) for key in label_keys]
    match_count = len(indices) - indices.count(None)
    if len(image_keys) == len(label_keys):
        # Numbers that mostly agree, and differ by more than an offset, mean that each series lacks some frames.
        has_gaps = 2 * match_count > len(indices) and np.ptp(np.subtract(image_keys, label_keys)) > 0
        if not (has_gaps and images.stack.frame_keys and labels.stack.frame_keys):
            return list(range(len(indices)))
    elif not images.stack.frame_keys or match_count < min(len(label_keys), len(image_keys)):
        raise InputError(f"there are {len(label_keys)} frames of labels and {len(image_keys)} of images")
    if match_count < len(indices):
        note(f"Only {match_count} of {len(indices)} frames have an image; the others' intensities are blank.")
    return indices


def get_channel_names(frames: FrameSequence) -> Sequence[str]:
    """Return a name for each channel, which is empty if the file has none."""
    count = frames.get_length("C")
    return frames.stack.channel_names if len(frames.stack.channel_names) == count else [""] * count


def find_channel(channel: int | str, names: Sequence[str]) -> int:
    """Return the index in `names` of `channel`, which is a name or a number from 1."""
    choices = [*names, *map(str, range(1, len(names) + 1))]
    folded = [choice.casefold() for choice in choices]
    if (key := str(channel).casefold()) not in filter(None, folded):
        raise unknown("channel", channel, filter(None, choices))
    return folded.index(key) % len(names)


def select_channels(
    sources: Sequence[IntensitySource], selection: Sequence[int | str], excluded: int | None = None
) -> dict[str, Channel]:
    """Return the channels of `sources` by column suffix: those in `selection`, or else all but `excluded`."""
    channels = [
        Channel(source, index) for source in sources for index in range(source.frames.get_length("C"))
    ]
    names = [name for source in sources for name in get_channel_names(source.frames)]
    if selection and not channels:
        raise InputError(
            "`channel` is given, but no image has channels; if the labels do, pass --axes, such as TCYX"
        )
    indices = [find_channel(channel, names) for channel in selection] or range(len(channels))
    suffixes = {}
    for index in (index for index in indices if index != excluded):
        has_name = channels[index].source.frames.stack.has_named_columns
        suffixes[index] = re.sub(r"\W+", "_", names[index]).strip("_") if has_name else ""
    if len(suffixes) > 1:
        suffixes = {index: suffix or str(index + 1) for index, suffix in suffixes.items()}
    if len(set(suffixes.values())) < len(suffixes):
        suffixes = {index: str(index + 1) for index in suffixes}
    return {suffix and f"_{suffix}": channels[index] for index, suffix in suffixes.items()}
