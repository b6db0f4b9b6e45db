"""From a table under any program's headers to the table of detections."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.frames import NUMBERING_COLUMNS
from jaxtrack.io.safety import note
from jaxtrack.io.tables.clock import parse_seconds, unwrap_midnight
from jaxtrack.io.tables.conventions import apply_conventions
from jaxtrack.io.tables.dialects import UNTRACKED
from jaxtrack.io.tables.headers import MEASURES, dialect_of, find_column, identify, matches, parse
from jaxtrack.io.units import lookup, space_units, units_of
from jaxtrack.lineage.table import STATUSES, movies, numbers, set_aside

LINK_COLUMNS = ("parent", "track", "lineage", "parent_track", "parent_label")
COUNTS = ("frame", "id", "label", "runner_up", "part_of", *LINK_COLUMNS)
# Holds the index in `STATUSES` in formats that have no columns of text.
STATUS_CODE = "jaxtrack_status"


class NoPositions(InputError):
    """The table is not one of detections."""


def whole(column: pd.Series) -> pd.Series:
    """Whole numbers that were saved as 12.0, as integers."""
    if not isinstance(column.dtype, np.dtype) or column.dtype.kind != "f":
        return column
    values = column.to_numpy()
    blank = np.isnan(values)
    if not (blank | ((values == np.round(values)) & (np.abs(values) < 2**63))).all():
        return column
    return column.astype("Int64" if blank.any() else np.int64)


def _replace_untracked(column: pd.Series) -> pd.Series:
    """Replace marks such as `ø` or `None` by -1, and read the rest as numbers if they all are."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    codes, values = pd.factorize(column)
    text = pd.Series(values.astype(object))
    is_untracked = text.map(str).astype(str).str.casefold().isin(UNTRACKED)
    if not is_untracked.any():
        return column
    text = text.mask(is_untracked, -1)
    if text.map(str).str.fullmatch(r"-?\d{1,15}(\.0)?").all():
        return pd.Series(np.append(text.astype(float), np.nan)[codes], column.index)
    return pd.Series(np.append(text, [None])[codes], column.index)


def encode_status(table: pd.DataFrame) -> pd.DataFrame:
    """The table with `status` as its index in `STATUSES`, which `standardise` decodes."""
    if "status" not in table or not table["status"].isin(STATUSES).all():
        return table
    return table.assign(status=pd.Index(STATUSES).get_indexer(table["status"])).rename(
        columns={"status": STATUS_CODE}
    )


def _restore_status(table: pd.DataFrame) -> pd.DataFrame:
    """`status` as text: from its code, or after a spreadsheet turned `false` into a truth value."""
    if STATUS_CODE in table:
        status = table[STATUS_CODE].map(dict(enumerate(STATUSES))).fillna("cell")
        return (
            set_aside(table, ("status",))
            .assign(**{STATUS_CODE: status})
            .rename(columns={STATUS_CODE: "status"})
        )
    if "part_of" in table and (header := find_column(list(table), "status")):
        status = table[header].astype(str).str.casefold().fillna("cell")
        if status.isin(STATUSES).all():
            return table.rename(columns={header: "status"}).assign(status=status)
    return table


def _measure(table: pd.DataFrame, name: str, required: bool) -> pd.Series:
    """A column as numbers. Only one that is not required may have blanks."""
    column = table[name]
    if required or not pd.api.types.is_numeric_dtype(column):
        numbers(table if required else column.astype(object).fillna(0).to_frame(), name)
    return column if pd.api.types.is_numeric_dtype(column) else pd.to_numeric(column)


def _require(named: Mapping[str, str], headers: list[str]) -> None:
    shown = ", ".join(repr(header[:40]) for header in headers[:12]) + (", ..." if len(headers) > 12 else "")
    if "x" not in named or "y" not in named:
        if any("trajectoryx" in parse(header)[0] for header in headers):
            raise NoPositions(
                "the table has no positions: TrajectoryX and TrajectoryY are steps; "
                "export Location_Center_X and Location_Center_Y from CellProfiler too"
            )
        if headers[:2] == ["column 1", "column 2"]:
            raise NoPositions(
                "the table has no header: name its columns by number, such as "
                "--column frame=1 --column x=2 --column y=3"
            )
        axis = "y" if "x" in named else "x"
        raise NoPositions(f"no column of {axis} positions among {shown}: name it with --column {axis}=HEADER")
    if "frame" not in named and "t" not in named:
        raise NoPositions(f"no column 'frame' or 't' among {shown}: name it with --column frame=HEADER")


def _rename(raw: pd.DataFrame, named: Mapping[str, str], absent: list[str]) -> pd.DataFrame:
    """Give the columns their names, set aside those named in `absent`, and move units to `attrs`."""
    names = {header: name for name, header in named.items()}
    units = {names.get(header, header): unit for header, unit in units_of(raw).items()}
    units |= {name: unit for name in MEASURES if name in named and (unit := parse(named[name])[1])}
    displaced = tuple(name for name in (*named, *absent) if name in raw and name not in names)
    table = set_aside(raw, displaced).rename(columns=names)
    for kind in ("space", "time"):
        stated = table[f"{kind}_unit"].dropna().unique().tolist() if f"{kind}_unit" in named else []
        if len({lookup(str(unit)) or unit for unit in stated}) > 1:
            raise InputError(f"the rows are in different units, {stated[0]!r} and {stated[-1]!r}")
        if stated:
            del table[f"{kind}_unit"]
            unit = str(stated[0])
            units = (space_units(unit, table.columns) if kind == "space" else {"t": unit}) | units
    for key, name in NUMBERING_COLUMNS.items():
        if name in table and table[name].dtype.kind == "i" and table[name].nunique() == 1:
            table.attrs[key] = int(table.pop(name).iloc[0])
    table.attrs["units"] = {
        name: unit for name, unit in units.items() if name in table and name not in COUNTS
    }
    return table


def _orient(table: pd.DataFrame, headers: list[str]) -> pd.DataFrame:
    """Make `angle` radians from +x towards +y."""
    convention = dialect_of(headers).angle
    source = convention and next((each for each in table if matches(convention[0], parse(each)[0])), None)
    if convention and source and pd.api.types.is_numeric_dtype(table[source]):
        angle = table[source] * convention[1] + convention[2]
        return set_aside(table, ("angle",)).assign(angle=(angle + np.pi / 2) % np.pi - np.pi / 2)
    if "angle" in table:
        unit = lookup(table.attrs["units"].get("angle"))
        if unit.name == "degree" if unit else (table["angle"].abs() > 2 * np.pi + 1e-3).any():
            note("The angles are in degrees: `angle` now holds radians, and `input_angle` the degrees.")
            table = set_aside(table, ("angle",)).assign(angle=np.radians(table["angle"]))
            table.attrs["units"]["angle"] = "rad"
    return table


def standardise(
    raw: pd.DataFrame, columns: Mapping[str, str], tracks: bool = True, keep_hidden: bool = False
) -> pd.DataFrame:
    """Rename the columns that the library knows and check their values. All others pass untouched."""
    headers = list(raw.columns)
    named = identify(headers, columns)
    _require(named, headers)
    if raw.empty:
        raise InputError("the table has no rows")
    seconds = None
    if "t" in named and not pd.api.types.is_numeric_dtype(raw[named["t"]]):
        seconds = parse_seconds(raw[named["t"]])
    if seconds is not None:
        raw = raw.assign(**{"t [s]": seconds})
        named["t"] = "t [s]"
    for name in MEASURES:
        if name in named and name not in ("frame", "x", "y") and name not in columns:
            column = raw[named[name]]
            if name == "t" and "frame" not in named:
                continue
            # A column of words, such as a time of "early" or "late", only shares the name.
            if (
                not pd.api.types.is_numeric_dtype(column)
                and pd.to_numeric(column, errors="coerce").isna().all()
            ):
                del named[name]
    table = _rename(raw, named, [name for name, header in columns.items() if not header])
    required = {"x", "y", "frame" if "frame" in named else "t"}
    if "z" in named and table["z"].notna().any():
        required.add("z")
    for name in MEASURES:
        if name in named:
            table[name] = _measure(table, name, name in required)
    for name in COUNTS:
        if name in table:
            table[name] = whole(_replace_untracked(table[name]) if name in LINK_COLUMNS else table[name])
    if "frame" in table and table["frame"].dtype.kind == "f":
        row = int((table["frame"] % 1 != 0).argmax())
        raise InputError(
            f"column {named['frame']!r} holds {table['frame'].iloc[row]} in row {row + 1}, which is no "
            f"frame number; if these are times, say --column 't={named['frame']}'"
        )
    table = apply_conventions(_restore_status(table), headers, named, columns, tracks, keep_hidden)
    if seconds is not None:
        table["t"] = unwrap_midnight(table["t"], table.get("frame"), movies(table))
    return _orient(table, headers)
