"""The series of images in a directory, and the frame numbers and times in their names."""

import glob
import re
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtrack.errors import InputError
from jaxtrack.io.safety import IMAGE_ENDINGS

FRAME_ENDINGS = (*IMAGE_ENDINGS, ".npz", ".h5", ".hdf5", ".zip")
LABEL_NAME = re.compile("mask|label|seg|man_track", re.IGNORECASE)
# What Cellpose saves beside its masks.
BY_PRODUCT = re.compile(r"_(flows|dp|cellprob|outlines|cp_output|overlay)(_cp|_cp_masks)?\.\w+$")
# A series is selected by the first pattern that leaves any. Cellpose appends a suffix to the image's name,
# which may itself contain a word of LABEL_NAME.
_LABEL_PATTERNS = (
    r"_cp_masks\.tiff?$",
    r"_cp_masks\.png$",
    rf"({LABEL_NAME.pattern}).*\.(tiff?|png)$",
    LABEL_NAME.pattern,
    r"\.zip$",
)
_NON_INTENSITY_PATTERNS = (rf"{LABEL_NAME.pattern}|\.zip$", r"_masks\.\w+$|_seg\.npy$|\.zip$")

_DATE = (
    r"(?<!\d)(?P<year>(?:19|20)\d\d)[-_y]?(?P<month>[01]\d)[-_m]?(?P<day>[0-3]\d)d?[-_t ]*(?P<hour>[0-2]\d)"
    r"(?:[-_:.h]?(?P<minute>[0-5]\d)(?:[-_:.m]?(?P<second>[0-5]\d))?)?(?!\d)[hms]?"
)
_DURATION = re.compile(r"(\d+(?:\.\d+)?)(days?|d|hrs?|h|mins?|m|sec|s)")
_TIME_STAMP = re.compile(rf"{_DATE}|(?:{_DURATION.pattern})(?:[-_]?{_DURATION.pattern})*(?![a-z\d])")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_WELL_AND_SITE = re.compile(r"(?<![a-z\d])[a-p]\d{1,2}_\d{1,2}(?=_)", re.IGNORECASE)  # as Incucyte names them


class FrameFiles(NamedTuple):
    paths: list[Path]  # in order of time
    numbers: list[int]
    prefix: str  # the text before the number that varies
    seconds: list[float] | None = None
    is_dated: bool = False


def get_series_key(name: str) -> str:
    """Return the part of a lower-case file name that all the files of its series share."""
    key, stamp_count = _TIME_STAMP.subn("*", name)
    return re.sub(r"\d+", "*", _WELL_AND_SITE.sub("*", key) if stamp_count else key)


def _select_series(path: Path, is_labels: bool) -> list[Path]:
    series = defaultdict(list)
    for file in sorted(path.iterdir() if path.is_dir() else map(Path, glob.glob(str(path)))):
        if file.suffix.lower() in FRAME_ENDINGS and not file.name.startswith("."):
            series[get_series_key(file.name.casefold())].append(file)
    if not series:
        raise InputError(f"there are no TIFF, PNG, NumPy or HDF5 images or ROI sets in {path.name}")
    keys = [key for key in series if not BY_PRODUCT.search(key)] or list(series)
    if is_labels:
        keys = [key for key in keys if f"{key.rpartition('.')[0]}_seg.npy" not in series]  # Cellpose's inputs
        candidates = ([key for key in keys if re.search(pattern, key)] for pattern in _LABEL_PATTERNS)
    else:
        candidates = (
            [key for key in keys if not re.search(pattern, key)] for pattern in _NON_INTENSITY_PATTERNS
        )
    keys = next(filter(None, candidates), keys)
    keys = [key for key in keys if len(series[key]) > 1] or keys
    if len(keys) > 1:
        examples = " and ".join(repr(series[key][0].name) for key in keys[:2])
        raise InputError(
            f"there are several series, such as {examples}: name one with a quoted pattern like 'mask*.tif'"
        )
    return series[keys[0]]


def _parse_seconds(stamp: re.Match[str]) -> float:
    if stamp["year"]:
        date = datetime(*(int(field or 0) for field in stamp.groupdict().values()))  # type: ignore[arg-type]
        return (date - datetime(1970, 1, 1)) / timedelta(seconds=1)
    return sum(float(value) * _SECONDS[unit[0]] for value, unit in _DURATION.findall(stamp[0]))


def _find_time_stamps(stems: list[str]) -> tuple[list[float], bool] | None:
    """Return the seconds of the time stamp that varies among `stems`, and whether it is a date."""
    for stamps in zip(*map(_TIME_STAMP.finditer, stems), strict=False):
        try:
            seconds = list(map(_parse_seconds, stamps))
        except ValueError:  # The digits are no date.
            continue
        if len(set(seconds)) == len(stems) > 1:
            return seconds, bool(stamps[0]["year"])
    return None


def _order_frames(files: list[Path]) -> FrameFiles:
    stems = [file.stem.casefold() for file in files]
    fields = list(zip(*(re.finditer(r"\d+", stem) for stem in stems), strict=False))
    varying = [field for field in fields if len({int(match[0]) for match in field}) > 1] or fields[-1:]
    numbers = [int(match[0]) for match in varying[0]] if varying else [0] * len(files)
    is_counter = len(varying) <= 1 and len(set(numbers)) == len(files)
    prefix = stems[0][: varying[0][0].start()] if varying else ""
    if re.fullmatch(r"(mask|man_track|man_seg)\d{3,}", stems[0]):  # the frames of the Cell Tracking Challenge
        prefix = "t"
    if time_stamps := _find_time_stamps(stems):
        seconds, is_dated = time_stamps
        order, steps = np.argsort(seconds).tolist(), np.diff(sorted(numbers))
        # In `20240131_0001`, the digits after the date count frames.
        if not (is_dated and is_counter and (steps == 1).any() and prefix[-1:] in "-_"):
            has_one_field = is_counter and not is_dated and len(_DURATION.findall(stems[0])) == 1
            is_proportional = has_one_field and np.allclose(
                np.divide(seconds, max(seconds)) * max(numbers), numbers
            )
            numbers = sorted(numbers) if is_proportional else list(range(len(files)))
            return FrameFiles([files[index] for index in order], numbers, "t", sorted(seconds), is_dated)
    if not is_counter:
        raise InputError(
            f"no one number in the names {files[0].name} to {files[-1].name} counts the frames: "
            "name one series with a quoted pattern, and keep the slices of a frame in one file"
        )
    return FrameFiles([file for _, file in sorted(zip(numbers, files, strict=True))], sorted(numbers), prefix)


def list_frame_files(path: Path, is_labels: bool) -> dict[str, FrameFiles]:
    """Return the series of labels or of intensity images in a directory or a pattern such as `t*.tif`.

    Files with time stamps are grouped by the well and site in their names; other files form one group.
    """
    groups = defaultdict(list)
    for file in _select_series(path, is_labels):
        well = _WELL_AND_SITE.search(file.stem) if _TIME_STAMP.search(file.stem.casefold()) else None
        groups[well[0] if well else ""].append(file)
    return {name: _order_frames(files) for name, files in groups.items()}
