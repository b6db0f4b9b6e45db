"""The columns of a table as arrays over a movie's cells."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxtrack.core.derived import DERIVED_FEATURES
from jaxtrack.core.movie import MEASUREMENTS, Overlaps
from jaxtrack.errors import InputError, unknown
from jaxtrack.lineage.appearance import read_relative_intensity
from jaxtrack.lineage.table import MOVIE_KEYS, RESULTS, read_column
from jaxtrack.pipeline.context import CONTEXT_FEATURES
from jaxtrack.pipeline.window import LINK_FEATURES
from jaxtrack.tracking.layout import Layout, rank_in_runs

MIN_OVERLAP = (
    0.2  # A mask that covers this share of a later one is a candidate for its parent, wherever it lies.
)
# Detections are markers if under this share differ from the median size, and most of those by less than a division
# or a merge would make them.
MIN_MARKER_COUNT, MAX_VARIED_SHARE, EVENT_SIZE_CHANGE = 100, 0.2, 0.3
FEATURE_NAMES = {
    *(spec.name for spec in (*DERIVED_FEATURES, *CONTEXT_FEATURES)),
    *LINK_FEATURES,
    "warped",
    "smoothed",
}


def _read_optional(table: pd.DataFrame, layout: Layout, name: str) -> Float[np.ndarray, " cells"]:
    """A column by cell, NaN where it is absent or blank."""
    return layout.gather_rows(read_column(table, name, np.float32), np.nan)


def _read_shape(table: pd.DataFrame, layout: Layout, name: str) -> Float[np.ndarray, " cells"]:
    """A column that describes the cells' shapes; blank if they are markers of a fixed size.

    A likelihood calibrated on those would be so sharp that a marker which its neighbour clips could not be linked.
    """
    values = _read_optional(table, layout, name)
    known = values[~np.isnan(values)]
    if len(known) < MIN_MARKER_COUNT:
        return values
    deviation = np.abs(known - (median := np.median(known)))
    varied_count = np.count_nonzero(deviation)
    are_markers = varied_count < MAX_VARIED_SHARE * len(known) and (
        2 * np.sum(deviation > EVENT_SIZE_CHANGE * abs(median)) <= varied_count
    )
    return np.full_like(values, np.nan) if are_markers else values


def read_measurements(table: pd.DataFrame, layout: Layout) -> Float[np.ndarray, "measurements cells"]:
    return np.stack(
        [
            layout.gather_rows(read_relative_intensity(table, name), np.nan)
            if name.endswith("_intensity")
            else (_read_optional if name == "division_penalty" else _read_shape)(table, layout, name)
            for name in MEASUREMENTS
        ]
    )


def read_columns(table: pd.DataFrame, layout: Layout, names: set[str] | None) -> dict[str, np.ndarray]:
    """The table's own columns in its own units: those in `names`, or else all that hold numbers or vectors."""
    for name in sorted((names or set()) - set(table.columns)):
        raise unknown("column", name, table.columns)
    columns = {}
    for name, column in table.items():
        is_label = str(name).removeprefix("input_") in (*RESULTS, *MOVIE_KEYS, "id")
        if not isinstance(name, str) or (is_label if names is None else name not in names):
            continue
        if pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(dtype=np.float32, na_value=np.nan)
        elif isinstance(column.iloc[0], np.ndarray | list | tuple):
            shapes = set(column.map(np.shape))
            if len(shapes) > 1:
                raise InputError(f"column {name!r} holds vectors of different shapes: {sorted(shapes)}")
            values = np.stack(column.to_numpy())
        else:
            continue
        if values.dtype.kind in "biuf":  # The padding repeats a real row, which any term can evaluate.
            columns[f"input_{name}" if name in FEATURE_NAMES else name] = values.astype(np.float32)[
                layout.rows
            ]
    return columns


def read_overlaps(table: pd.DataFrame, layout: Layout) -> Overlaps | None:
    """The overlaps that reading label images recorded, if any."""
    slots = [slot for slot in "123" if {f"overlap_id_{slot}", f"overlap_{slot}"} <= set(table.columns)]
    if not slots or not (ids := pd.Index(table["input_id" if "input_id" in table else "id"])).is_unique:
        return None
    predecessors, shares = np.full((3, len(layout)), -1), np.zeros((3, len(layout)), np.float32)
    for index, slot in enumerate(slots):
        cells = np.append(layout.cells, -1)[
            layout.gather_rows(ids.get_indexer(table[f"overlap_id_{slot}"]), -1)
        ]
        predecessors[index] = np.where(layout.frame[cells] == layout.frame - 1, cells, -1)
        shares[index] = np.nan_to_num(_read_optional(table, layout, f"overlap_{slot}"))
    if (predecessors < 0).all():
        return None
    index, target = np.nonzero((predecessors >= 0) & (shares > MIN_OVERLAP))
    order = np.lexsort((-shares[index, target], predecessors[index, target]))
    source, target = predecessors[index, target][order], target[order]
    successors, rank = np.full((2, len(layout)), -1), rank_in_runs(source)
    successors[rank[rank < 2], source[rank < 2]] = target[rank < 2]
    return Overlaps(predecessors, shares, successors)
