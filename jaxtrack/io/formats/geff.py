"""GEFF, the Graph Exchange File Format, through the geff package."""

from pathlib import Path
from typing import Any, Final

import numpy as np
import pandas as pd

from jaxtrack.errors import InputError
from jaxtrack.io.formats.features import describe_table, identifiers, restore_table
from jaxtrack.io.frames import get_image_indices
from jaxtrack.io.safety import check_size, note, optional
from jaxtrack.io.tables.headers import meaning, parse
from jaxtrack.io.tables.links import flag_blank_parents, graph_of, integer_names
from jaxtrack.io.units import get_scale_factors, is_physical, lookup, space_units, units_of
from jaxtrack.lineage.table import positions

ZARR_FORMAT: Final = 2  # Every reader of GEFF opens this one.


def _find(folder: Path) -> Path:
    """The graph in a folder: the folder itself, or the one group of a Zarr store that is a graph."""
    groups = [folder, *(sorted(folder.iterdir()) if folder.suffix.lower() == ".zarr" else ())]
    graphs = [group for group in groups if (group / "nodes" / "ids").is_dir()]
    if len(graphs) > 1:
        raise InputError(f"the store holds several graphs; name one, such as {graphs[0]}")
    return graphs[0] if graphs else folder


def _column(prop: dict[str, Any]) -> pd.Series:
    values, missing = prop["values"], prop["missing"]
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    column = pd.Series(
        list(values) if values.ndim > 1 else values.tolist() if values.dtype.kind in "UT" else values
    )
    if missing is None or not missing.any():
        return column
    return (column.convert_dtypes() if values.ndim == 1 and values.dtype.kind in "iub" else column).mask(
        missing
    )


def _add_edge_properties(table: pd.DataFrame, edges: np.ndarray, graph: dict[str, Any]) -> pd.DataFrame:
    """Add each property of the edges as a column `edge_<name>` of their later nodes that have one edge back."""
    time = next((axis.name for axis in graph["metadata"].axes or () if axis.type == "time"), None)
    if not graph["edge_props"] or time not in table or not table["id"].is_unique:
        return table
    rows = pd.Index(table["id"]).get_indexer(edges.ravel()).reshape(-1, 2)
    later = pd.Index(np.where(np.diff(table[time].to_numpy()[rows])[:, 0] >= 0, rows[:, 1], rows[:, 0]))
    is_single = ~later.duplicated(keep=False)
    columns = {
        f"edge_{name}": _column(prop).set_axis(later)[is_single] for name, prop in graph["edge_props"].items()
    }
    return table.assign(**{name: column for name, column in columns.items() if name not in table})


def _name_space_axes(table: pd.DataFrame, metadata: Any) -> dict[str, str]:
    """The property of x, y and z: by the display hints, or by name, or else in the order z, y, x."""
    space = [axis.name for axis in metadata.axes or () if axis.type == "space" and axis.name in table]
    if hints := metadata.display_hints:
        planar = [hints.display_horizontal, hints.display_vertical]
        depth = (
            [hints.display_depth] if hints.display_depth else [name for name in space if name not in planar]
        )
        return dict(zip("xyz", planar + depth, strict=False))
    named = {meaning(name) or "": name for name in space}
    return named if {"x", "y"} <= set(named) <= set("xyz") else dict(zip("xyz", space[::-1], strict=False))


def _scale_axis(table: pd.DataFrame, axis: Any, name: str) -> None:
    """Set column `name` to the values of `axis` after its scale and offset."""
    unit, table[name] = axis.unit, table[axis.name]
    if axis.scale is not None or axis.offset:
        table[name] = table[name] * (axis.scale or 1) + (axis.offset or 0)
        unit = axis.scaled_unit or (unit if axis.scale in (None, 1) else None)
    table.attrs["units"][name] = unit


def _scale_space(table: pd.DataFrame, metadata: Any, named: dict[str, str]) -> None:
    """Scale the positions in place, and the sizes that are not declared in a physical unit."""
    axes = {key: axis for axis in metadata.axes or () for key in "xyz" if named.get(key) == axis.name}
    for axis in axes.values():
        _scale_axis(table, axis, axis.name)
    if "x" not in axes or all(axis.scale in (None, 1) for axis in axes.values()):
        return
    units = table.attrs["units"]
    factors = get_scale_factors(
        dict.fromkeys("xyz", 1.0) | {key: axis.scale or 1 for key, axis in axes.items()}
    )
    for name in table.select_dtypes("number"):
        size = "radius" if name == metadata.sphere else meaning(name) or name
        if size in factors and size not in "xyz" and not is_physical(parse(name)[1] or units.get(name)):
            table[name] = table[name] * factors[size]
            units[name] = space_units(units[axes["x"].name], [size]).get(size)


def _scale_time(table: pd.DataFrame, metadata: Any) -> dict[str, str]:
    """Scale the time axes in place, and return the property of `frame` and of `t`."""
    axes = [axis for axis in metadata.axes or () if axis.type == "time" and axis.name in table]
    displayed = metadata.display_hints and metadata.display_hints.display_time
    named: dict[str, str] = {}
    for axis in sorted(axes, key=lambda axis: axis.name != displayed):
        has_frames = "frame" in named or "frame" in map(meaning, table)
        counts_frames = not has_frames and not is_physical(axis.unit) and (table[axis.name] % 1 == 0).all()
        if meaning(axis.name) == "frame":
            named.setdefault("frame", axis.name)
            if axis.scale and "t" not in map(meaning, table):
                _scale_axis(table, axis, "t")
        elif counts_frames and not axis.scale and not axis.offset and table[axis.name].dtype.kind in "iu":
            named["frame"] = axis.name
        else:
            if counts_frames and axis.scale:
                table["frame"] = table[axis.name]
            _scale_axis(table, axis, axis.name)
            named.setdefault("t", axis.name)
    return named


def _read_own(table: pd.DataFrame, metadata: Any) -> pd.DataFrame:
    """A graph that jaxtrack wrote, with the properties and scales that another program added."""
    groups = (metadata.track_node_props or {}).items()
    table = restore_table(
        table, metadata.extra["jaxtrack"], [key for kind, key in groups if key.rstrip("_") == kind]
    )
    if any(axis.scale or axis.offset for axis in metadata.axes or ()):
        _scale_space(table, metadata, {axis: axis for axis in "xyz" if axis in table})
        _scale_time(table, metadata)
    return table


def read(path: Path) -> tuple[pd.DataFrame, np.ndarray, dict[str, str]]:
    """The nodes with their properties, the edges, and which property is which axis."""
    geff = optional("geff", "geff")
    try:
        reader = geff.GeffReader(_find(path))
        declared = reader.metadata.node_props_metadata
        reader.read_node_props([name for name, prop in declared.items() if not prop.varlength])
        declared_on_edges = reader.metadata.edge_props_metadata
        reader.read_edge_props([name for name, prop in declared_on_edges.items() if not prop.varlength])
        props = (*reader.node_props.values(), *reader.edge_props.values())
        arrays = [reader.nodes, reader.edges, *(prop["values"] for prop in props)]
        check_size(sum(array.size for array in arrays) * 8, "the graph")
        graph = reader.build()
    except InputError:
        raise
    except (ValueError, KeyError, RuntimeError, OSError) as error:
        raise InputError(f"this is no valid GEFF: {' '.join(str(error).split())[:300]}") from error
    if ragged := [name for name, prop in (declared | declared_on_edges).items() if prop.varlength]:
        note(f"Left out the properties of varying length: {', '.join(ragged)}.")
    metadata, edges = graph["metadata"], graph["edge_ids"].astype(np.int64)
    columns = {name: _column(graph["node_props"][name]) for name in declared if name in graph["node_props"]}
    if "id" in columns:
        columns["input_id"] = columns.pop("id")
    table = pd.DataFrame({"id": graph["node_ids"].astype(np.int64), **columns})
    table = _add_edge_properties(table, edges, graph)
    table.attrs["units"] = {name: prop.unit for name, prop in declared.items()}
    if metadata.extra.get("jaxtrack"):
        return _read_own(table, metadata), edges, {}
    table.attrs["first_frame"] = 0
    named = _name_space_axes(table, metadata)
    _scale_space(table, metadata, named)
    named |= _scale_time(table, metadata)
    if metadata.sphere in table:
        named["radius"] = metadata.sphere
    for kind, name in (metadata.track_node_props or {}).items():
        if name in table and name not in named.values():
            named["track" if kind == "tracklet" else kind] = name
    return table, edges, named


def _property(column: pd.Series) -> dict[str, Any]:
    missing = column.isna().to_numpy()
    if column.dtype.kind == "f":
        values = column.to_numpy(dtype=np.float32 if column.dtype == np.float32 else float, na_value=np.nan)
    elif column.dtype.kind in "iub":
        values = column.to_numpy(dtype=getattr(column.dtype, "numpy_dtype", column.dtype), na_value=0)
    elif len(
        {np.shape(cell) if isinstance(cell, np.ndarray | list) else () for cell in column} | {()}
    ) == 2 and all(isinstance(cell, np.ndarray | list) for cell in column):
        values = np.stack(column.tolist())
    else:
        values = column.astype(object).mask(missing, "").map(str).to_numpy(dtype=str)
    return {"values": values, "missing": missing if missing.any() else None}


def write(table: pd.DataFrame, path: Path) -> None:
    """Write every row, link and column. A tracklet keeps its id across a gap, as `track` does."""
    geff = optional("geff", "geff")
    from geff.core_io import write_arrays
    from geff_spec import Axis, PropMetadata

    table, parent = graph_of(table)
    table = flag_blank_parents(table)
    units, ids = units_of(table), table["id"].to_numpy(dtype=np.uint64)
    time = "frame" if "frame" in table else "t"
    kinds = {time: "time"} | dict.fromkeys(["z", "y", "x"][-positions(table).shape[1] :], "space")
    names = [name for name in table if name not in ("id", "parent")]
    keys = identifiers(sorted(names, key=lambda name: name not in (*kinds, "track", "lineage")), ["id"])
    props: dict[str, Any] = {keys[name]: _property(table[name]) for name in names}
    if "frame" in table:
        props["frame"] = {"values": get_image_indices(table), "missing": None}
    groups = {}
    for kind, name in (("tracklet", "track"), ("lineage", "lineage")) if "parent" in table else ():
        integers = integer_names(table, name, 0, 2**63 - 1)
        groups[kind] = keys[name]
        if (table[name] != integers).any():
            groups[kind] = identifiers([kind], props)[kind]
        props[groups[kind]] = {"values": integers, "missing": None}

    def spelt(name: str) -> str | None:
        unit = lookup(units.get(name, "frame" if name == "frame" else None))
        return unit.name if unit and unit.kind == kinds.get(name, "time" if name == "t" else "") else None

    metadata = geff.GeffMetadata(
        directed=True,
        axes=[Axis(name=name, type=kind, unit=spelt(name)) for name, kind in kinds.items()],
        node_props_metadata={
            keys[name]: PropMetadata(identifier=keys[name], dtype="float64", unit=spelt(name) or unit)
            for name, unit in units.items()
            if name in keys
        },
        edge_props_metadata={},
        track_node_props=groups or None,
        extra={"jaxtrack": describe_table(table, keys | {"id": "id"})},
    )
    edges = np.stack([ids[parent], ids], axis=1)[parent >= 0]
    write_arrays(path, ids, props, edges, {}, metadata, zarr_format=ZARR_FORMAT)
