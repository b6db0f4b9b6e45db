"""Units as files spell them, and the calibration that a user supplies."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.lineage.table import set_aside

VoxelSize = float | str | Sequence[float] | Mapping[str, float]


class Unit(NamedTuple):
    name: str  # as GEFF and OME-Zarr spell it
    kind: str
    size: float | None  # in metres, seconds or radians; None for a count of pixels or frames
    spellings: str


UNITS = (
    Unit("pixel", "space", None, "px|pix|pixels?|voxels?|slices?"),
    Unit("nanometer", "space", 1e-9, "nm|nanomet(er|re)s?"),
    Unit("micrometer", "space", 1e-6, "[uμ]m|microns?|micromet(er|re)s?"),
    Unit("millimeter", "space", 1e-3, "mm|millimet(er|re)s?"),
    Unit("centimeter", "space", 1e-2, "cm|centimet(er|re)s?"),
    Unit("meter", "space", 1.0, "m|met(er|re)s?"),
    Unit("frame", "time", None, "frames?"),
    Unit("millisecond", "time", 1e-3, "ms|msec|milliseconds?"),
    Unit("second", "time", 1.0, "s|secs?|seconds?"),
    Unit("minute", "time", 60.0, "mins?|minutes?"),
    Unit("hour", "time", 3600.0, "h|hrs?|hours?"),
    Unit("day", "time", 86400.0, "d|days?"),
    Unit("radian", "angle", 1.0, "rad|radians?"),
    Unit("degree", "angle", np.pi / 180, "°|deg|degrees?"),
)
# The columns that are a power of length.
POWERS = {"x": 1, "y": 1, "z": 1, "length": 1, "breadth": 1, "width": 1, "radius": 1, "area": 2, "volume": 3}


def lookup(spelling: str | None) -> Unit | None:
    """The unit behind a spelling such as `um`, `Microns` or `µm²`."""
    plain = re.sub(r"\^?[23]$", "", unicodedata.normalize("NFKC", spelling or "").casefold().strip())
    return next((unit for unit in UNITS if re.fullmatch(unit.spellings, plain)), None)


def is_physical(spelling: str | None) -> bool:
    """Whether this is a known unit other than pixels or frames."""
    unit = lookup(spelling)
    return unit is not None and unit.size is not None


def space_units(unit: str | None, columns: Sequence[str] | pd.Index) -> dict[str, str]:
    """The unit of each of these columns that is a power of length."""
    if not unit:
        return {}
    return {name: unit + ("", "", "²", "³")[power] for name, power in POWERS.items() if name in columns}


def units_of(table: pd.DataFrame) -> dict[str, str]:
    """The known units of the columns that the table has."""
    return {name: unit for name, unit in table.attrs.get("units", {}).items() if unit and name in table}


def quantity(given: float | str | Sequence[float], what: str, kind: str) -> tuple[list[float], str | None]:
    """Positive numbers and their unit, from such as `5`, `"5 min"` or `"0.2,0.2,1.5um"`."""
    text = given if isinstance(given, str) else " ".join(map(str, np.ravel(given)))
    match = re.fullmatch(r"(.*[\d.])\s*([^\d\s.,]*)", text.strip())
    words = re.split(r"\s*[,;x]\s*|\s+", match[1]) if match else ["nan"]
    values = pd.to_numeric(np.array(words, dtype=object), errors="coerce").astype(float)
    if match is None or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"the {what} must be above zero and written with a decimal point, not {given!r}")
    unit = lookup(match[2])
    if match[2] and (unit is None or unit.kind != kind):
        raise InputError(f"the {what} is in {match[2]!r}, which is no unit of {kind}")
    return values.tolist(), match[2] or None


def voxel(given: VoxelSize) -> tuple[dict[str, float], str | None]:
    """The size of a voxel along x, y and z, and its unit."""
    if isinstance(given, Mapping):
        if set(given) - set("xyz"):
            raise InputError(f"the voxel size has the axes x, y and z, not {', '.join(map(str, given))}")
        given = [given.get(axis, 1.0) for axis in "xyz"]
    sizes, unit = quantity(given, "voxel size", "space")
    if len(sizes) not in (1, 3) and not (len(sizes) == 2 and sizes[0] == sizes[1]):
        raise InputError(f"the voxel size is one number, or three in the order x,y,z, not {given!r}")
    return dict(zip("xyz", sizes if len(sizes) == 3 else sizes[:1] * 3, strict=True)), unit


def get_scale_factors(size: dict[str, float]) -> dict[str, float]:
    """The factor from pixels to lengths of each column, for a voxel of this `size` along x, y and z."""
    factors = size | {"area": size["x"] * size["y"], "volume": size["x"] * size["y"] * size["z"]}
    if size["x"] == size["y"]:
        factors |= dict.fromkeys(("length", "breadth", "width", "radius"), size["x"])
    return factors


def scale_space(table: pd.DataFrame, given: VoxelSize) -> pd.DataFrame:
    """Turn the pixels of a table into lengths. Columns that the file gives in a real unit stay."""
    size, unit = voxel(given)
    units = units_of(table)
    size |= {
        axis: 1.0 for axis in "xy" if is_physical(units.get(axis)) and "slice" in units.get("volume", "")
    }
    factors = get_scale_factors(size)
    scaled = [name for name in factors if name in table and not is_physical(units.get(name))]
    if not set(scaled) & set("xyz"):
        raise InputError(f"the positions are in {units['x']} already, so a voxel size does not apply")
    table = table.assign(**{name: table[name] * factors[name] for name in scaled})
    kept = {name: stated for name, stated in units.items() if name not in scaled}
    table.attrs["units"] = kept | space_units(unit or kept.get("x"), scaled)
    return table


def align_axes(table: pd.DataFrame, allow_slices: bool) -> pd.DataFrame:
    """Give y and z the unit of x, where the file has them in other real units.

    With `allow_slices`, z may count slices, as in a table of label images whose z size is unknown.
    """
    units = units_of(table)
    base = lookup(units.get("x"))
    for axis in "yz":
        unit = lookup(units.get(axis))
        if base and unit and base != unit:
            if base.size and unit.size:
                table = table.assign(**{axis: table[axis] * (unit.size / base.size)})
                table.attrs["units"] = units = units | {axis: units["x"]}
            elif table[axis].nunique() > 1 and not (allow_slices and units[axis] == "slice"):
                raise InputError(f"x is in {units['x']} and {axis} in {units[axis]}: give the voxel size")
    return table


def scale_time(table: pd.DataFrame, given: float | str) -> pd.DataFrame:
    """Set `t` to the frame number times the interval."""
    values, unit = quantity(given, "interval", "time")
    if len(values) != 1:
        raise InputError(f"the interval is one number, written with a decimal point, not {given!r}")
    units = units_of(table)
    stated = units.pop("t", None)
    if "frame" not in table:
        if is_physical(stated) or (table["t"] % 1 != 0).any():
            raise InputError("the table gives times and no frame numbers, so an interval does not apply")
        table = table.assign(frame=table["t"].astype(np.int64))
    elif "t" in table and (table["t"] != table["frame"]).any():
        table = set_aside(table, ("t",))
    table = table.assign(t=table["frame"] * values[0])
    table.attrs["units"] = units | ({"t": unit} if unit else {})
    return table
