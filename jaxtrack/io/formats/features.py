"""Column names for formats that allow only plain identifiers, and the record that restores them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.frames import describe_frames, restore_frames
from jaxtrack.io.units import units_of


def identifiers(names: Iterable[object], reserved: Iterable[str] = ()) -> dict[object, str]:
    """A safe identifier for each name. No two differ by letter case alone, as they may become file names."""
    taken = {name.casefold() for name in reserved}
    safe = {}
    for name in names:
        key = re.sub(r"^(?![A-Za-z])", "c_", re.sub(r"[^A-Za-z0-9_]+", "_", str(name))[:100])
        while key.casefold() in taken:
            key += "_"
        taken.add(key.casefold())
        safe[name] = key
    return safe


def describe_table(table: pd.DataFrame, keys: Mapping[object, str]) -> dict[str, Any]:
    """The names, units and frame numbers of a table whose columns are stored under `keys`, as JSON values."""
    return {
        "columns": {keys[name]: str(name) for name in table if name in keys},
        "units": units_of(table),
        "frames": describe_frames(table),
    }


def restore_table(
    stored: pd.DataFrame, description: Mapping[str, Any], padding: Iterable[str]
) -> pd.DataFrame:
    """Undo what `describe_table` describes. Columns that another program added stay.

    Args:
        stored: The columns under their keys.
        description: The value of `describe_table`.
        padding: The keys that were written only because the format requires them.
    """
    try:
        names = description["columns"]
        added = stored.columns.drop([*names, *names.values(), *padding], errors="ignore")
        table = stored[[*(key for key in names if key in stored), *added]].rename(columns=names)
        table.attrs["units"] = {name: units_of(stored).get(name) for name in added} | description["units"]
        return restore_frames(table, description.get("frames", {}))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"the record of the columns that jaxtrack wrote is damaged: {error}") from error
