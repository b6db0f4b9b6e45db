"""Joining the results of overlapping chunks into one valid lineage."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxtrack.lineage.numbering import number_tracks, parent_rows, roots
from jaxtrack.lineage.status import CELL, has_status
from jaxtrack.lineage.table import RESULTS, numbers, set_aside
from jaxtrack.repair.masks import combine_masks
from jaxtrack.repair.tables import STATUS_COLUMNS, Repair, add_sources
from jaxtrack.repair.writing import attach_repaired
from jaxtrack.tracking.chunks import Chunk, get_row_order

if TYPE_CHECKING:
    from jaxtrack.tracking.result import Result

Mask = Bool[np.ndarray, " rows"]


class Lineages(NamedTuple):
    """The `table` and `repaired` of a `Result`. `repaired` is None if it was not requested."""

    table: pd.DataFrame
    repaired: pd.DataFrame | None = None

    @classmethod
    def from_result(cls, result: "Result", cells: pd.DataFrame, needs_repaired: bool) -> Self:
        """What `join_results` needs of the result of tracking `cells`. It omits the columns that those have."""
        table = result.table
        is_returned = not has_status(table, CELL).all() or (needs_repaired and result.settings["repair"])
        unchanged = [name for name in cells if name != "id" and f"input_{name}" not in table]
        return cls(
            table.drop(columns=[*unchanged, "track", "lineage"]), result.repaired if is_returned else None
        )


def join_parents(tables: list[pd.DataFrame], cores: list[Mask]) -> list[np.ndarray]:
    """The `parent` of the core rows of each of `tables`, in which an id means the same cell throughout.

    A link into an earlier chunk is dropped if that chunk lacks the parent or gave it a child that this chunk did
    not. The two lineages together could otherwise hold a false division.
    """
    parents = []
    earlier = pd.Series([], [], dtype=np.int64)  # By id, the parents that the chunks before selected.
    for table, is_core in zip(tables, cores, strict=True):
        own = pd.Series(table["parent"].to_numpy(), table["id"].to_numpy())
        earlier = earlier[earlier.index.isin(own.index) | earlier.isin(own.index)]
        contested = earlier[earlier != own.reindex(earlier.index, fill_value=-1)]
        own = own[is_core]
        own = own.where((own.isin(own.index) | own.isin(earlier.index)) & ~own.isin(contested), -1)
        parents.append(own.to_numpy())
        earlier = pd.concat([earlier, own])
    return parents


def _select_cores(tables: list[pd.DataFrame], cores: list[Mask]) -> Iterator[pd.DataFrame]:
    """The core rows of `tables` with `join_parents`. A dropped link gets the `probability` 0."""
    for table, is_core, parent in zip(tables, cores, join_parents(tables, cores), strict=True):
        core = table[is_core]
        yield core.assign(parent=parent, probability=core["probability"].where(parent == core["parent"], 0.0))


def _get_times(table: pd.DataFrame) -> np.ndarray:
    return numbers(table, "frame" if "frame" in table else "t")


def _match_cells(cells: pd.DataFrame, others: pd.DataFrame) -> pd.Series:
    """By the ids of `cells`, those of `others` that have the same time and input row and are mutually nearest."""

    def describe_rows(table: pd.DataFrame) -> pd.DataFrame:
        return table[["id", "source_id"]].assign(time=_get_times(table), row=np.arange(len(table)))

    pairs = describe_rows(cells).merge(
        describe_rows(others), on=["time", "source_id"], suffixes=("", "_other")
    )
    axes = [axis for axis in "xyz" if axis in cells]
    offset = cells[axes].to_numpy(float)[pairs["row"]] - others[axes].to_numpy(float)[pairs["row_other"]]
    pairs = pairs.iloc[np.argsort(np.nansum(offset**2, axis=1), kind="stable")]
    return pairs[~pairs["id"].duplicated() & ~pairs["id_other"].duplicated()].set_index("id")["id_other"]


def _add_inputs(inputs: pd.DataFrame, outputs: pd.DataFrame) -> pd.DataFrame:
    """The table of a result, from the same rows of its input and of `Lineages.from_result`; tracks are all 0."""
    outputs = outputs.set_axis(inputs.index)
    columns = {name: outputs[name] for name in outputs if name != "id" and not name.startswith("input_")}
    columns = {"parent": None, "track": 0, "lineage": 0} | columns
    return set_aside(inputs, tuple(columns)).assign(**columns)


def _join_repaired(inputs: pd.DataFrame, chunks: list[Chunk], results: list[Lineages]) -> pd.DataFrame:
    """The real cells of all chunks. Those that are not an input row get new ids."""
    tables: list[pd.DataFrame] = []
    cores: list[Mask] = []
    first_id = inputs["id"].max() + 1
    for chunk, (table, cells) in zip(chunks, results, strict=True):
        table = _add_inputs(inputs.iloc[chunk.rows], table)
        if cells is None:
            cells = add_sources(table.drop(columns=list(STATUS_COLUMNS))).assign(interpolated=False)
        input_time, time = _get_times(table), _get_times(cells)
        core_time = input_time[chunk.is_core]
        is_earlier = time <= input_time[input_time < core_time.min()].max(initial=-np.inf)
        is_core = ~is_earlier & (time <= core_time.max())
        is_input = (cells["id"] == cells["source_id"]).to_numpy() & is_core
        ids = pd.Series(np.where(is_input, cells["id"], first_id + np.cumsum(~is_input) - 1), cells["id"])
        first_id += int((~is_input).sum())
        if is_earlier.any():
            previous = tables[-1][cores[-1]]
            matches = _match_cells(cells[is_earlier], previous[_get_times(previous) >= time.min()])
            ids[matches.index] = matches
        renamed = {
            name: ids.reindex(cells[name], fill_value=-1).to_numpy() for name in ("id", "parent", "runner_up")
        }
        tables.append(cells.assign(**renamed))
        cores.append(is_core)
    repaired = number_tracks(pd.concat(_select_cores(tables, cores), ignore_index=True))
    repaired.attrs = dict(tables[0].attrs)
    if all("masks" in each.attrs for each in tables):
        parts = [
            (each.attrs["masks"], each["frame"][core].unique())
            for each, core in zip(tables, cores, strict=True)
        ]
        repaired.attrs["masks"] = combine_masks(parts)
    return repaired


def drop_interpolated(repaired: pd.DataFrame) -> pd.DataFrame:
    """The cells that were detected, with links across the others."""
    parent, is_measured = parent_rows(repaired), ~repaired["interpolated"].to_numpy(bool)
    measured_row = roots(np.where(is_measured, -1, parent))[parent]
    parent_id = np.where(
        (parent >= 0) & is_measured[measured_row], repaired["id"].to_numpy()[measured_row], -1
    )
    return repaired.assign(parent=parent_id)[is_measured]


def _project_repaired(table: pd.DataFrame, repaired: pd.DataFrame) -> pd.DataFrame:
    """The input rows with the links of their real cells, so that a merge may last longer than the overlap."""
    cells = drop_interpolated(repaired)
    inputs = table.drop(columns=[*RESULTS, *STATUS_COLUMNS])
    no_pins = pd.DataFrame(columns=["id", "parent"])
    repair = Repair(
        inputs, cells, table["part_of"].to_numpy(), table["status_probability"].to_numpy(), no_pins
    )
    return repair.project_lineage(cells)[table.columns]


def join_results(inputs: pd.DataFrame, chunks: list[Chunk], results: list[Lineages]) -> Lineages:
    """One lineage of `inputs` from the `results` of `chunks`, which are in order of movie and time.

    It empties `results`, to free their memory as early as it can.
    """
    has_repaired = any(each.repaired is not None for each in results)
    repaired = _join_repaired(inputs, chunks, results) if has_repaired else None
    parts = list(_select_cores([each.table for each in results], [chunk.is_core for chunk in chunks]))
    results.clear()
    order = get_row_order(chunks)
    names = parts[0].columns.drop("id")
    columns = {name: pd.concat([each.pop(name) for each in parts]).array[order] for name in names}
    del parts, order
    table = _add_inputs(inputs, pd.DataFrame(columns, inputs.index, copy=False))
    del columns
    if repaired is None:
        return Lineages(number_tracks(table))
    table = _project_repaired(table, repaired)
    attach_repaired(table, lambda: repaired)
    return Lineages(table, repaired)
