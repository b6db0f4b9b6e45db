"""The voxel size and the time axis that an image file declares."""

import html
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from jaxtrack.io.units import POWERS, is_physical, lookup, space_units


@dataclass(frozen=True)
class Calibration:
    voxel_size: Mapping[str, float] = field(default_factory=dict)  # only the axes whose size is known
    space_unit: str | None = None
    interval: float | None = None
    times: Sequence[float] | None = None  # of each frame; takes precedence over `interval`
    time_unit: str | None = None


def decode_unit(spelling: object) -> str:
    """Resolve the XML and Java escapes in a unit, such as `&#181;m` and `\\u00B5m`."""
    text = html.unescape(html.unescape(str(spelling or "")))
    return re.sub(r"\\+u([0-9A-Fa-f]{4})", lambda code: chr(int(code[1], 16)), text)


def get_unit_factor(source: str | None, target: str | None) -> float | None:
    """Return the factor that converts unit `source` to unit `target`, or None unless both are physical."""
    units = lookup(source), lookup(target)
    if units[0] and units[1] and units[0].size and units[1].size and units[0].kind == units[1].kind:
        return float(f"{units[0].size / units[1].size:.15g}")
    return None


def create_calibration(
    sizes: Mapping[str, tuple[float | None, str | None]],
    interval: float | None = None,
    times: Sequence[float] | np.ndarray | None = None,
    time_unit: str | None = None,
) -> Calibration:
    """Convert `sizes`, a size and a unit for each axis, to the unit of x. Invalid values count as unknown."""
    known = {axis: (abs(size), unit) for axis, (size, unit) in sizes.items() if size and math.isfinite(size)}
    unit = known["x"][1] if "x" in known and is_physical(known["x"][1]) else None
    if unit:
        factors = {axis: get_unit_factor(own_unit, unit) for axis, (_, own_unit) in known.items()}
        voxel_size = {axis: known[axis][0] * factor for axis, factor in factors.items() if factor}
    else:
        # Sizes without a unit still give the anisotropy, unless they are the placeholder 1.
        voxel_size = {axis: size for axis, (size, own_unit) in known.items() if not is_physical(own_unit)}
        voxel_size = {"x": 1.0} | voxel_size if set(voxel_size.values()) - {1} else {}
    calibration = Calibration({"y": voxel_size["x"]} | voxel_size if voxel_size else {}, unit)
    if not is_physical(time_unit):
        return calibration
    is_increasing = times is not None and len(times) > 1 and bool((np.diff(times) > 0).all())
    return replace(
        calibration,
        interval=interval if interval and 0 < interval < math.inf else None,
        times=tuple(map(float, times)) if is_increasing and times is not None else None,
        time_unit=time_unit,
    )


def merge_voxel_sizes(calibrations: Sequence[Calibration]) -> tuple[dict[str, float], str | None]:
    """Return the first physical voxel size of `calibrations`, with a missing z size taken from a later one.

    A segmenter often drops all or part of the calibration that the microscope's images carry.
    """
    base = max(calibrations, key=lambda each: (bool(each.space_unit), bool(each.voxel_size)))
    voxel_size = {"x": 1.0, "y": 1.0, **base.voxel_size}
    for other in calibrations:
        if "z" in other.voxel_size and (factor := get_unit_factor(other.space_unit, base.space_unit)):
            voxel_size.setdefault("z", other.voxel_size["z"] * factor)
    return voxel_size, base.space_unit


def get_column_units(voxel_size: Mapping[str, float], unit: str | None, columns: pd.Index) -> dict[str, str]:
    """Return the units of the geometry columns. Without a z size, z is in slices and 3D lengths have no unit."""
    if "z" not in columns:
        return space_units(unit, columns)
    unit = unit or ("pixel" if voxel_size["x"] == 1 else None)
    if "z" in voxel_size:
        return space_units(unit, [name for name in columns if name in POWERS])
    return space_units(unit, ["x", "y"]) | {"z": "slice"} | ({"volume": f"{unit}²·slice"} if unit else {})
