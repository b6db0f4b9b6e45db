"""One open movie of label images with its intensity images, read and measured a frame at a time."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxtrack.core.runs import RunCache, Runs, encode, paint_labels
from jaxtrack.errors import InputError
from jaxtrack.io.images import instances, regions
from jaxtrack.io.images.axes import resolve_intensity_axes, resolve_label_axes
from jaxtrack.io.images.calibration import merge_voxel_sizes
from jaxtrack.io.images.intensities import (
    Channel,
    IntensitySource,
    find_channel,
    get_channel_names,
    match_frames,
    select_channels,
)
from jaxtrack.io.images.stacks import Stack, sample_indices
from jaxtrack.io.safety import note
from jaxtrack.io.units import scale_time

SAMPLE_FRAME_COUNT = 8  # the frames that decide whether a movie is a binary mask

# Takes the movie's name, a frame number and that frame's labels, and returns new labels.
Edit = Callable[[str | None, int, Runs], Runs]


@dataclass(frozen=True, eq=False, repr=False)
class MaskOptions:
    """Everything that determines the label images of a table. `jaxtrack.read` describes most fields."""

    source: Any
    images: Sequence[Any] = ()
    axes: str | None = None
    channels: Sequence[int | str] = ()
    position: int | str | None = None
    voxel_size: tuple[Mapping[str, float], str | None] | None = None  # the known sizes, and their unit
    interval: float | str | None = None
    min_size: float = 0
    max_size: float = np.inf
    labels_are_tracks: bool = False  # so that no label is split or renumbered
    edits: Sequence[Edit] = ()


class LabelMovie:
    """The label images of one movie as they are measured, with 0 for background and a label for each cell.

    Attributes:
        name: The movie's value in the `movie` column, or None if its source has only one.
        frames: The frame numbers, ascending.
        shape: The shape of a frame.
        voxel_size: The size along x, y and, where it is known, z.
        space_unit: The unit of `voxel_size`.
        times: The time of each frame, if known.
        time_unit: The unit of `times`.
        run_cache: For a caller that reads the frames repeatedly, also through handles with further edits.
    """

    def __init__(self, name: str | None, stack: Stack, images: Sequence[Stack], options: MaskOptions) -> None:
        self.name, self._options = name, options
        selection = [channel for channel in options.channels if channel != stack.label_name]
        if stack.resize and images:
            stack = stack.resize(images[0])
        self._labels = resolve_label_axes(stack, options.axes, bool(selection) and not images)
        self._labels.check_limits()
        self._read_frame = functools.lru_cache(maxsize=1)(self._labels.read_frame)
        self._label_channel = self._select_label_channel(selection)
        self.frames: Sequence[int] = stack.frame_numbers or range(self._labels.get_length("T"))
        self.shape = self._labels.frame_shape
        self._indices = {frame: index for index, frame in enumerate(self.frames)}
        self._noted_messages: set[str] = set()
        self.run_cache = RunCache()

        own_source = IntensitySource(self._labels, range(len(self.frames)), self._read_frame)
        sources = list(map(self._attach_images, images)) or self._attach_parent_image(stack)
        has_own_channels = self._labels.get_length("C") > 1
        selection = selection[has_own_channels:]
        self._channels: dict[str, Channel] = (
            select_channels([own_source], selection, self._label_channel)
            if has_own_channels and not sources
            else select_channels(sources, selection)
        )
        calibrations = [source.frames.stack.calibration for source in (own_source, *sources)]
        voxel_size, self.space_unit = options.voxel_size or merge_voxel_sizes(calibrations)
        self.voxel_size = {axis: voxel_size[axis] for axis in "xyz"[: len(self.shape)] if axis in voxel_size}
        self.times, self.time_unit = self._find_times([own_source, *sources])

    def _select_label_channel(self, selection: Sequence[int | str]) -> int:
        names = get_channel_names(self._labels)
        if len(names) == 1:
            return 0
        if not selection:
            raise InputError(
                f"the images have several channels or colours ({len(names)}), and label images have one number "
                "per pixel: select the labels with --channel, or correct the axes with --axes"
            )
        return find_channel(selection[0], names)

    def _attach_images(self, stack: Stack) -> IntensitySource:
        frames = resolve_intensity_axes(stack, self._labels)
        frames.check_limits()
        read_frame = functools.lru_cache(maxsize=1)(frames.read_frame)
        return IntensitySource(frames, match_frames(frames, self._labels), read_frame)

    def _attach_parent_image(self, stack: Stack) -> list[IntensitySource]:
        try:
            return [self._attach_images(stack.parent_image)] if stack.parent_image else []
        except InputError as error:
            note(f"The image stored with the labels is not measured: {error}.")
            return []

    def _find_times(
        self, sources: Sequence[IntensitySource]
    ) -> tuple[Float[np.ndarray, " frames"] | None, str | None]:
        if self._options.interval is not None:
            clock = scale_time(pd.DataFrame({"frame": self.frames}), self._options.interval)
            return clock["t"].to_numpy(), clock.attrs["units"].get("t")
        for source in sources:
            calibration = source.frames.stack.calibration
            if len(calibration.times or ()) == source.frames.get_length("T") and None not in source.indices:
                return np.array(calibration.times)[np.array(source.indices)], calibration.time_unit
            if calibration.interval:
                return np.array(self.frames) * calibration.interval, calibration.time_unit
        return None, None

    def _note_once(self, message: str) -> None:
        if message not in self._noted_messages:
            self._noted_messages.add(message)
            note(message)

    def _encode_frame(self, index: int) -> Runs:
        return encode(self._read_frame(index)[self._label_channel])

    @functools.cached_property
    def _sampled_values(self) -> set[int]:
        return instances.find_values(
            map(self._encode_frame, sample_indices(len(self.frames), SAMPLE_FRAME_COUNT))
        )

    @functools.cached_property
    def _binary_values(self) -> instances.BinaryValues | None:
        if len(self._sampled_values) != 2 or self._options.labels_are_tracks:
            return None
        frames = map(self._encode_frame, sample_indices(len(self.frames), SAMPLE_FRAME_COUNT))
        return instances.orient_binary_values(frames, self._sampled_values)

    def _find_instances(self, index: int) -> Runs:
        binary_values, runs = self._binary_values, self._encode_frame(index)
        if binary_values and (components := instances.label_binary_mask(runs, binary_values)):
            if binary_values.background:
                self._note_once(
                    f"The masks are binary, with the background value {binary_values.background}."
                )
            return components
        instances.check_not_microscope_image(runs)
        if len(self._sampled_values) > 1 and (background := instances.find_background_label(runs)):
            self._note_once("The label that surrounds all others is read as background.")
            runs = instances.remove_background_label(runs, background)
        if runs.labels.min(initial=0) < 0:
            raise InputError(
                f"a label image holds whole numbers from 0, but this one has {runs.labels.min()}"
            )
        if self._options.labels_are_tracks:
            return runs
        if (split := instances.split_shared_labels(runs)) is not runs:
            self._note_once("Distant regions that share a label are read as separate cells, with new labels.")
        return split

    def _select_by_size(self, runs: Runs) -> Runs:
        sizes = runs.pixel_counts * regions.get_scale(self.voxel_size, len(self.shape)).prod()
        is_kept = (self._options.min_size <= sizes) & (sizes <= self._options.max_size)
        return runs if is_kept.all() else runs.with_values(runs.expand_to_runs(runs.labels * is_kept))

    def _read_edited_runs(self, frame: int, edit_count: int) -> Runs:
        def create_runs() -> Runs:
            if not edit_count:
                return self._select_by_size(self._find_instances(self._indices[frame]))
            edit = self._options.edits[edit_count - 1]
            return edit(self.name, frame, self._read_edited_runs(frame, edit_count - 1))

        return self.run_cache.get_runs((self.name, frame, edit_count), create_runs)

    def read_runs(self, frame: int) -> Runs:
        """Return the run-length encoding of `read_labels(frame)`."""
        return self._read_edited_runs(frame, len(self._options.edits))

    def read_labels(self, frame: int) -> Int[np.ndarray, "*shape"]:
        """Return the label image of frame number `frame`, whose values are the table's `label`."""
        return paint_labels(self.read_runs(frame))

    def read_intensities(self, frame: int) -> dict[str, np.ndarray]:
        """Return the intensity images of frame number `frame` by column suffix, without channels that lack it."""
        return {
            suffix: source.read_frame(index)[channel_index]
            for suffix, (source, channel_index) in self._channels.items()
            if (index := source.indices[self._indices[frame]]) is not None
        }

    def measure_runs(
        self,
        runs: Runs,
        frame: int,
        previous: Runs | None,
        previous_names: np.ndarray,
        key: str,
        intensities: Mapping[str, np.ndarray],
    ) -> dict[str, np.ndarray]:
        """Return the table's columns for `runs`. `overlap_{key}_1` and so on hold entries of `previous_names`.

        `intensities` are from `read_intensities`. This reads no file, so any thread may call it.
        """
        count = len(runs.labels)
        indices, fractions = regions.measure_overlaps(runs, previous)
        columns = {"frame": np.full(count, frame), **regions.measure_geometry(runs, self.voxel_size)}
        columns["label"] = runs.labels
        for prefix, values in (
            (f"overlap_{key}", np.append(previous_names, -1)[indices]),
            ("overlap", fractions),
        ):
            columns |= {f"{prefix}_{rank}": column for rank, column in enumerate(values.T, start=1)}
        columns |= regions.measure_intensities(runs, {**dict.fromkeys(self._channels), **intensities})
        return (
            columns
            if self.times is None
            else columns | {"t": np.full(count, self.times[self._indices[frame]])}
        )

    def measure_labels(
        self, labels: np.ndarray, frame: int, previous: np.ndarray | None = None
    ) -> pd.DataFrame:
        """Return a row for each label of any label image, with the table's columns and units.

        Args:
            labels: A label image of this movie's `shape`.
            frame: The frame number, which selects the intensity images and the time.
            previous: The label image that `overlap_label_1` to `_3` and `overlap_1` to `_3` refer to.
        """
        previous_runs = None if previous is None else encode(previous)
        names = previous_runs.labels if previous_runs else np.zeros(0, int)
        columns = self.measure_runs(
            encode(labels), frame, previous_runs, names, "label", self.read_intensities(frame)
        )
        return pd.DataFrame(
            {
                name: column
                for name, column in columns.items()
                if previous_runs or not name.startswith("overlap")
            }
        )
