"""Deciding which dimension of a stack is time, channel and depth, and reading its frames."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Shaped

from jaxtrack.errors import InputError
from jaxtrack.io.images.stacks import Stack, sample_indices
from jaxtrack.io.safety import check_size

MAX_FRAME_COUNT = 1_000_000
_SINGLETON = "-"  # a dimension of length 1 that is dropped
_UNCERTAIN = "?zc"


@dataclass(frozen=True)
class FrameSequence:
    """A stack whose `axes` are all decided."""

    stack: Stack
    axes: str

    def get_length(self, axis: str) -> int:
        """Return the length of `axis`, which is 1 if the stack lacks it."""
        return math.prod(
            size for letter, size in zip(self.axes, self.stack.shape, strict=True) if letter == axis
        )

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return tuple(map(self.get_length, "ZYX" if self.get_length("Z") > 1 else "YX"))

    def check_limits(self) -> None:
        """Refuse a stack that is empty, holds no real numbers or exceeds the limits, before it is read."""
        frame_count, dtype = self.get_length("T"), self.stack.dtype
        if not frame_count:
            raise InputError("the movie has no frames")
        if dtype.kind not in "iufb" or not math.prod(self.stack.shape) or not {"Y", "X"} <= set(self.axes):
            raise InputError(
                f"a frame is a 2D or 3D array of numbers, not {dtype} of shape {self.stack.shape}"
            )
        if frame_count > MAX_FRAME_COUNT:
            raise InputError(f"the movie has {frame_count:,} frames, and the limit is {MAX_FRAME_COUNT:,}")
        check_size(math.prod(self.stack.shape) // frame_count * dtype.itemsize, "a frame")

    def read_frame(self, index: int) -> Shaped[np.ndarray, "channels *shape"]:
        """Read all the channels of the frame at `index`."""
        frame = self.stack.take(self.axes.index("T") if "T" in self.axes else None, index)
        order = np.argsort(
            [f"{_SINGLETON}CZYX".index(axis) for axis in self.axes if axis != "T"], kind="stable"
        )
        return frame.transpose(order).reshape(-1, *self.frame_shape)


def measure_foreground_profile(stack: Stack) -> Float[np.ndarray, " planes"]:
    """Return the fraction of nonzero pixels in up to 9 planes along the first axis, including both ends."""
    axis = next(axis for axis, size in enumerate(stack.shape) if size > 1)
    check_size(math.prod(stack.shape[axis + 1 :]) * stack.dtype.itemsize, "a plane")
    return np.array([np.mean(stack.take(axis, index) != 0) for index in sample_indices(stack.shape[axis], 9)])


def resembles_time_lapse(profile: Float[np.ndarray, " planes"]) -> bool:
    """Return whether a foreground profile is that of frames. That of z slices tapers towards both ends."""
    return bool(profile.min() > 0 and profile[[0, -1]].max() >= 0.8 * profile.max())


def _drop_singletons(axes: str, shape: tuple[int, ...]) -> str:
    """Mark the dimensions of length 1 that a network's output has for its channel or depth."""
    letters, surplus = list(axes), len(axes) - axes.count("T") - 2
    for index, size in enumerate(shape):
        if size == 1 and letters[index] not in "TYX" and surplus > 0:
            letters[index], surplus = _SINGLETON, surplus - 1
    return "".join(letters)


def _assign_axes(axes: str, letters: str) -> str:
    """Replace the dimensions of `axes` that are not dropped with `letters`."""
    remaining = iter(letters)
    return "".join(axis if axis == _SINGLETON else next(remaining) for axis in axes)


def _apply_user_axes(stack: Stack, axes: str) -> str:
    if len(set(axes)) < len(axes) or not set("YX") <= set(axes) <= set("TCZYX"):
        raise InputError(f"`axes` consists of Y, X and any of T, C and Z, once each, not {axes!r}")
    if len(axes) == len(stack.shape):
        return axes
    squeezed = "".join(_SINGLETON if size == 1 else "?" for size in stack.shape)
    if squeezed.count("?") != len(axes):
        raise InputError(f"`axes` is {axes!r}, but the labels have the shape {stack.shape}")
    return _assign_axes(squeezed, axes)


def _create_ambiguity_error(stack: Stack, *readings: str) -> InputError:
    options = " or ".join(f"--axes {reading}" for reading in readings)
    return InputError(f"the axes of the label stack of shape {stack.shape} are ambiguous: pass {options}")


def _is_single_volume(stack: Stack, axes: str) -> bool:
    """Return whether a stack with a z axis and no time axis is one 3D frame. ImageJ calls any stack slices."""
    has_z_size = "z" in stack.calibration.voxel_size
    if axes == "zYX":
        return has_z_size and not resembles_time_lapse(measure_foreground_profile(stack))
    if axes == "ZYX" and not has_z_size and resembles_time_lapse(measure_foreground_profile(stack)):
        raise _create_ambiguity_error(stack, "TYX", "ZYX")
    return axes == "ZYX"


def resolve_label_axes(stack: Stack, user_axes: str | None, selects_channel: bool) -> FrameSequence:
    """Decide the axes of a label stack: uncertain ones are time and then depth.

    Args:
        stack: The labels.
        user_axes: The `axes` option, which overrides the stack's metadata.
        selects_channel: Whether the user selects a channel of this stack, which confirms a "c" axis.
    """
    if user_axes is not None:
        return FrameSequence(stack, _apply_user_axes(stack, user_axes))
    axes = stack.axes.replace("c", "C") if selects_channel else stack.axes
    if (
        set(axes) <= {"T", "?"}
        and len(axes) > 2
        and 1 < stack.shape[-1] <= 4
        and min(stack.shape[-3:-1]) > 16
    ):
        axes = axes[:-3] + "YXC"  # colour samples
    if "T" not in axes and len(axes) > 2 and axes[0] == "?":
        axes = "T" + axes[1:]
    axes = _drop_singletons(axes, stack.shape)
    letters = axes.replace(_SINGLETON, "")
    if letters.endswith("??") and "Y" not in letters:
        letters = letters[:-2] + "YX"
    if _is_single_volume(stack, letters):
        return FrameSequence(stack, _assign_axes(axes, "ZYX"))
    if "c" in letters and len(letters) == 4 and stack.shape[axes.index("c")] == 2:
        raise _create_ambiguity_error(stack, "TZYX", "TCYX")
    missing = [axis for axis in "TZ" if axis not in letters]
    if sum(letter in _UNCERTAIN for letter in letters) > len(missing):
        raise _create_ambiguity_error(stack, "TZCYX", "TCZYX")
    letters = "".join(missing.pop(0) if letter in _UNCERTAIN else letter for letter in letters)
    return FrameSequence(stack, _assign_axes(axes, letters))


def resolve_intensity_axes(stack: Stack, labels: FrameSequence) -> FrameSequence:
    """Decide the axes of an intensity stack, so that its frames have the shape of those of `labels`."""
    axes = _drop_singletons(stack.axes, stack.shape)
    declared, frame_count = axes.replace(_SINGLETON, ""), labels.get_length("T")
    scored = {}
    for letters in itertools.product(*("TCZYX" if letter in _UNCERTAIN else letter for letter in declared)):
        candidate = FrameSequence(stack, _assign_axes(axes, "".join(letters)))
        guessed = [new for new, old in zip(letters, declared, strict=True) if old in _UNCERTAIN]
        if (
            all(letters.count(letter) == 1 for letter in [*guessed, "Y", "X"])
            and ("Y" in declared or ("YX" in "".join(letters) and letters[-1] in "XC"))
            and candidate.frame_shape == labels.frame_shape
        ):
            scored[candidate.axes] = (
                candidate.get_length("T") == frame_count,
                letters[0] == "T",
                sum(new == old.upper() for new, old in zip(letters, declared, strict=True)),
                letters[-1] == "X",
            )
    if not scored:
        raise InputError(
            f"the intensity stack has the shape {stack.shape}, and a frame of the labels {labels.frame_shape}"
        )
    best = [candidate for candidate, score in scored.items() if score == max(scored.values())]
    if len(best) > 1:
        raise InputError(
            f"the intensity stack of shape {stack.shape} may have the axes {best[0]} or {best[1]}: "
            "save it with axis names, or pass each channel separately"
        )
    return FrameSequence(stack, best[0])
