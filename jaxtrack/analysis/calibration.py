"""Bring the tables of several inputs to the same axes and units."""

import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.units import POWERS, lookup, space_units, units_of
from jaxtrack.lineage.table import coordinates


def _normalize_axes(table: pd.DataFrame) -> pd.DataFrame:
    """The table with `t` as numbers or absent, `z` only in 3D, and a unit for every length that implies one."""
    units = space_units(units_of(table).get("x"), table.columns) | units_of(table)
    if "t" in table and table["t"].dtype.kind in "mM":
        table, units["t"] = table.assign(t=(table["t"] - table["t"].min()).dt.total_seconds()), "s"
    if "t" in table and "frame" in table and table["t"].isna().all():
        table = table.drop(columns="t")
    table = table.drop(columns=["z"] if len(coordinates(table)) == 2 else [], errors="ignore")
    table.attrs = {"units": units}
    return table


def _get_unit_size(unit: str | None) -> float | None:
    """In metres or seconds; None for pixels, frames and unknown units."""
    known = lookup(unit)
    return known.size if known else None


def concatenate_calibrated(tables: list[pd.DataFrame], names: list[str]) -> pd.DataFrame:
    """The rows of all `tables`, in the units of the first that has each column.

    Inputs that cannot be compared are refused by their `names`: 2D with 3D, or calibrated with uncalibrated.
    """
    tables = [_normalize_axes(table) for table in tables]
    for column, remedy in (("z", "analyze 2D and 3D movies apart"), ("t", "give every movie its interval")):
        has_column = [column in table for table in tables]
        if len(set(has_column)) > 1:
            present, absent = (names[has_column.index(value)] for value in (True, False))
            raise InputError(f"{present} has the axis {column} and {absent} does not; {remedy}")
    first_use: dict[str, tuple[str, str | None]] = {}
    all_units: dict[str, str] = {}
    for name, table in zip(names, tables, strict=True):
        units = table.attrs.pop("units")
        for column in table.columns.intersection(["t", *POWERS]):
            first_name, first_unit = first_use.setdefault(column, (name, units.get(column)))
            size, first_size = _get_unit_size(units.get(column)), _get_unit_size(first_unit)
            if size and first_size and size != first_size:
                table[column] = table[column] * (size / first_size) ** POWERS.get(column, 1)
            elif size != first_size:
                raise InputError(
                    f"{column} is in {units.get(column, 'no unit')} in {name} but in {first_unit or 'no unit'} in "
                    f"{first_name}; calibrate each with `jaxtrack convert --voxel-size` or `--interval`"
                )
        all_units = units | all_units
    combined = pd.concat(tables, ignore_index=True)
    if not all("frame" in table for table in tables):
        combined = combined.drop(columns="frame", errors="ignore")
    combined.attrs["units"] = all_units
    return combined
