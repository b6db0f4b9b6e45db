"""The two rounds of repair over a table's movies: any error in the input, then further cells in the split masks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtrack.core.runs import RunCache
from jaxtrack.lineage.table import positions
from jaxtrack.repair.analysis import Constraints, MovieRepair, repair_movie
from jaxtrack.repair.detections import Indices, Values
from jaxtrack.repair.masks import MaskEdit
from jaxtrack.repair.rows import open_masks
from jaxtrack.repair.tables import COUNT_PINS, Repair, add_sources
from jaxtrack.threads import limit_library_threads

MIN_SPLIT_FRACTION = 0.002
"""A second round is worth its time if splitting masks added this fraction of the cells."""


class PlainTracking(NamedTuple):
    """A tracking that took each row of a table for one cell, and the options that it had."""

    groups: list[
        tuple[Indices, bool]
    ]  # the rows that were tracked together, and whether they are static objects
    parent: Indices  # the row of each row's parent
    max_gap: int
    divisions: bool


def _get_count_limits(table: pd.DataFrame, pins: pd.DataFrame) -> tuple[Indices, Values]:
    """The least and the most cells in each row. A row that a pin links, or makes the start of a track, is a cell."""
    ids, counted = pd.Index(table["id"]), pins[pins["pin"].isin(COUNT_PINS)]
    linked = pins[pins["pin"].isin(["division", "link"])]
    low, high = ids.isin(linked[["id", "parent"]].to_numpy().ravel()).astype(int), np.full(len(ids), np.inf)
    rows = ids.get_indexer(counted["id"])
    low[rows] = high[rows] = counted["count"]
    return low, high


def _move_pinned_ids(cells: pd.DataFrame, pins: pd.DataFrame) -> pd.DataFrame:
    """`cells` with the id of each merged row on its cell that is nearest to the row that a pin links it to."""
    links = pins.loc[(pins["pin"] == "link") & (pins["parent"] >= 0), ["id", "parent"]].to_numpy()
    if not len(links):
        return cells
    ids, points, parts = cells["id"].to_numpy(copy=True), positions(cells), cells.groupby("source_id").indices
    for own, other in dict([*links.tolist(), *links[:, ::-1].tolist()]).items():
        if len(rows := parts.get(own, [])) > 1 and other in parts:
            nearest = rows[
                np.linalg.norm(points[rows, None] - points[parts[other]], axis=2).min(axis=1).argmin()
            ]
            ids[rows[0]], ids[nearest] = ids[nearest], ids[rows[0]]
    return cells.assign(id=ids)


def _repair_movies(
    table: pd.DataFrame,
    tracking: PlainTracking,
    first_id: int,
    get_constraints: Callable[[Indices, Any], Constraints | None],
    run_cache: RunCache | None,
) -> MovieRepair | None:
    """Repair each movie for whose rows and open masks there are constraints. Static objects stay as they are.

    `table` has `source_id`. The result's edits are in the `attrs` of its cells; it is None if nothing changed.
    """
    is_only_movie = sum(not is_static for _, is_static in tracking.groups) == 1
    index, part_of, probability = np.full(len(table) + 1, -1), np.full(len(table), -1), np.ones(len(table))
    parts, has_all_masks, is_changed = [], True, False
    edits: dict[Any, Any] = {}
    for rows, is_static in tracking.groups:
        index[rows], part = np.arange(len(rows)), table if len(tracking.groups) == 1 else table.iloc[rows]
        if is_static:
            parts.append(part)
            continue
        with open_masks(part, is_only_movie, run_cache) as movie, limit_library_threads():
            constraints = get_constraints(rows, movie)
            repair = constraints and repair_movie(
                part, index[tracking.parent[rows]], movie, constraints, first_id
            )
        parts.append(repair.cells if repair else part)
        if repair:
            edits |= {(movie.name, frame): edit for frame, edit in repair.edits.items()}
            # Without the images, the parts of a merged row have no labels by which to write them.
            has_all_masks &= movie is not None or repair.cells["source_id"].is_unique
            part_of[rows], probability[rows], is_changed = repair.part_of, repair.probability.round(5), True
            first_id = max(first_id, np.max(repair.cells["id"].to_numpy(), initial=0) + 1)
    if not is_changed:
        return None
    cells = pd.concat(parts)
    order = np.argsort(pd.Index(table["id"]).get_indexer(cells["source_id"]), kind="stable")
    cells = cells.iloc[order].reset_index(drop=True)
    cells.attrs = {name: value for name, value in table.attrs.items() if name != "masks" or has_all_masks}
    if edits and has_all_masks:
        cells.attrs["masks"] = table.attrs["masks"].with_run_edit(MaskEdit(edits))
    return MovieRepair(cells, part_of, probability, {})


def find_repair(
    table: pd.DataFrame, tracking: PlainTracking, pins: pd.DataFrame, run_cache: RunCache | None = None
) -> Repair | None:
    """Split the merged rows of a table, join its fragments and drop its false detections; None if it has none.

    Args:
        table: The detections, with `id`.
        tracking: Of those detections.
        pins: Resolved pins, with `id`, `parent`, `pin` and `count`.
        run_cache: Keeps the decoded masks, which a round reads three times.
    """
    low, high = _get_count_limits(table, pins)
    repair = _repair_movies(
        add_sources(table),
        tracking,
        table["id"].max() + 1,
        lambda rows, _: Constraints(low[rows], high[rows], tracking.max_gap, tracking.divisions),
        run_cache,
    )
    if repair is None:
        return None
    real_ids = np.append(repair.cells["source_id"], -1)
    pins = pins[~pins["pin"].isin(COUNT_PINS) & pins["id"].isin(real_ids) & pins["parent"].isin(real_ids)]
    return Repair(table, _move_pinned_ids(repair.cells, pins), repair.part_of, repair.probability, pins)


def needs_second_round(repair: Repair) -> bool:
    """Whether enough masks were split. A mask of three cells is often split in two, and a part shows the third."""
    return (
        "masks" in repair.cells.attrs and repair.cells["source_id"].duplicated().mean() >= MIN_SPLIT_FRACTION
    )


def split_again(
    repair: Repair, tracking: PlainTracking, pins: pd.DataFrame, run_cache: RunCache | None = None
) -> Repair:
    """`repair` with further cells found in its masks, and each `division_penalty` judged on the split masks.

    Args:
        repair: From `find_repair`.
        tracking: Of the repair's cells.
        pins, run_cache: As for `find_repair`.
    """
    table, sources = repair.table, repair.cells.set_index("id")["source_id"]
    is_counted = sources.isin(pins["id"][pins["pin"].isin(COUNT_PINS)]).to_numpy()

    def get_constraints(rows: Indices, movie: Any) -> Constraints | None:
        if movie is None or sources.iloc[rows].is_unique:
            return None
        limits = np.ones(len(rows), int), np.where(is_counted[rows], 1, np.inf)
        return Constraints(*limits, tracking.max_gap, tracking.divisions, has_errors=True)

    first_id = max(table["id"].max(), sources.index.max()) + 1
    again = _repair_movies(
        repair.cells.assign(source_id=sources.index), tracking, first_id, get_constraints, run_cache
    )
    if again is None:
        return repair
    cells = again.cells.assign(source_id=sources[again.cells["source_id"]].to_numpy())
    updated = replace(repair, cells=_move_pinned_ids(cells, repair.pins))
    probability = pd.Series(again.probability).groupby(sources.to_numpy()).min().reindex(table["id"])
    return replace(
        updated, probability=np.where(updated.status == repair.status, repair.probability, probability)
    )
