"""Tracking with repair: a first tracking finds the errors, and a second links the real cells."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxtrack.core.runs import RunCache
from jaxtrack.lineage.numbering import parent_rows
from jaxtrack.lineage.status import CELL, FRAGMENT
from jaxtrack.repair.budding import create_bud_pins, find_buds
from jaxtrack.repair.interpolation import interpolate_gaps
from jaxtrack.repair.rounds import PlainTracking, find_repair, needs_second_round, split_again
from jaxtrack.repair.tables import (
    COUNT_PINS,
    Repair,
    add_sources,
    get_input_ancestors,
    list_hidden_cells,
)
from jaxtrack.repair.writing import attach_repaired
from jaxtrack.tracking.inspection import FittedMap
from jaxtrack.tracking.result import Result

Progress = Callable[[float], None]
TrackRows = Callable[[pd.DataFrame, pd.DataFrame, Progress], Result]
"""Tracks a prepared table under resolved pins, with each row as one cell."""

CACHED_RUN_COUNT = 2_000_000
"""The repair keeps this many runs of the masks, 48 MB, and decodes the other frames each time."""
STAGE_BOUNDS = (0.0, 0.45, 0.6, 0.9, 1.0)
"""The progress before each tracking: of the input, after each round of repair, and with the buds."""


@dataclass(frozen=True, repr=False, kw_only=True)
class RepairedResult(Result):
    """The result of `track` with repair. Its `movies` are those of `cell_result`.

    Attributes:
        tracked_cells: the tracking of the real cells.
        repair: what was repaired; None if every row is one cell.
        buds: the result of `find_buds`.
        track_rows: what tracks the movie again, when pins change the repair.
    """

    tracked_cells: Result
    repair: Repair | None
    buds: pd.DataFrame
    track_rows: TrackRows

    def __post_init__(self) -> None:
        attach_repaired(self.table, lambda: self.repaired)

    @classmethod
    def from_cells(
        cls,
        cells: Result,
        repair: Repair | None,
        buds: pd.DataFrame,
        pins: pd.DataFrame,
        track_rows: TrackRows,
    ) -> Self:
        """Describe the input rows by the tracking of the real `cells`."""
        table = cells.table
        if len(buds):
            probability = table["id"].map(buds.set_index("id")["probability"].round(5))
            table = table.assign(probability=probability.fillna(table["probability"]))
        return cls(
            repair.project_lineage(table) if repair else table.assign(status_probability=1.0),
            cells.settings | {"pins": len(pins), "repair": True},
            cells.movies,
            pins,
            repair.table if repair else cells.inputs,
            tracked_cells=replace(cells, table=table),
            repair=repair,
            buds=buds,
            track_rows=track_rows,
        )

    @property
    def cell_result(self) -> Result:
        return self.tracked_cells

    @cached_property
    def repaired(self) -> pd.DataFrame:
        cells = self.tracked_cells.table.drop(columns=["status", "part_of"])
        return interpolate_gaps(cells.drop(columns="division_penalty") if self.repair else add_sources(cells))

    @cached_property
    def maps(self) -> dict[Hashable, FittedMap]:
        return self.tracked_cells.maps

    @cached_property
    def smoothed(self) -> pd.DataFrame:
        smoothed = self.tracked_cells.smoothed.set_index("id").reindex(self.table["id"]).reset_index()
        return smoothed.set_axis(self.table.index).mask(pd.isna, self.table[smoothed.columns].to_numpy())

    @cached_property
    def missed(self) -> pd.DataFrame:
        missed = self.tracked_cells.missed
        return list_hidden_cells(self.tracked_cells.table, missed) if self.repair else missed

    def _rename_parents(self, table: pd.DataFrame, *names: str) -> pd.DataFrame:
        """`table` with the cells in the columns `names` replaced by the input rows that stand for them."""
        if not self.repair:
            return table
        ancestors = get_input_ancestors(self.tracked_cells.table)
        return table.assign(
            **{name: ancestors.reindex(table[name], fill_value=-1).to_numpy() for name in names}
        )

    @cached_property
    def candidates(self) -> pd.DataFrame:
        links = self.tracked_cells.candidates
        if not self.repair:
            return links
        links = self._rename_parents(links[links["id"].isin(self.table["id"])], "parent").query("parent >= 0")
        return links.groupby(["id", "parent"], as_index=False)["probability"].sum()

    def explain_link(self, id: int) -> pd.DataFrame:
        rows = self.table[(self.table["id"] == id) & ~self.table["id"].isin(self.tracked_cells.table["id"])]
        if len(rows):
            columns = {
                "kind": rows["status"].item(),
                "total": 0.0,
                "probability": rows["status_probability"].item(),
            }
            return pd.DataFrame({"parent": [-1], **columns})
        return self._rename_parents(self.tracked_cells.explain_link(id), "parent")

    def sample_lineages(self, count: int, seed: int = 0) -> list[pd.DataFrame]:
        samples = self.tracked_cells.sample_lineages(count, seed)
        return list(map(self.repair.project_lineage, samples)) if self.repair else samples

    def _changes_repair(self, pins: pd.DataFrame) -> bool:
        """Whether a pin contradicts a row's number of cells, or names a row that is not one moving cell."""
        cells, is_count = self.tracked_cells.table, pins["pin"].isin(COUNT_PINS).to_numpy()
        ids, parents, counts = (pins[name].to_numpy() for name in ("id", "parent", "count"))
        rows = self.table[self.table["id"].isin(np.append(ids, parents))]
        repaired_ids = [
            rows["id"][rows["status"] != CELL],
            *(cells["id"].iloc[each.rows] for each in self.movies if each.is_static),
        ]
        if np.isin([ids[~is_count], parents[~is_count]], np.concatenate(repaired_ids)).any():
            return True
        if not is_count.any():
            return False
        present = (
            cells["source_id" if self.repair else "id"].value_counts().reindex(ids[is_count], fill_value=0)
        )
        return bool(
            (present != counts[is_count]).any()
            or np.isin(ids[is_count], rows["id"][rows["status"] == FRAGMENT]).any()
        )

    def _solve_pinned(self, pins: pd.DataFrame) -> Self:
        earlier = set(map(tuple, self.pins[pins.columns].to_numpy()))
        if self._changes_repair(pins[np.array([tuple(row) not in earlier for row in pins.to_numpy()], bool)]):
            return track_with_repair(self.track_rows, self.inputs, pins, lambda share: None)  # type: ignore[return-value]
        real_ids = np.append(self.tracked_cells.table["id"], -1)
        is_real = np.isin([pins["id"], pins["parent"]], real_ids).all(axis=0)
        buds, cell_pins = create_bud_pins(self.buds, pins[is_real & ~pins["pin"].isin(COUNT_PINS)])
        return self.from_cells(
            self.tracked_cells._solve_pinned(cell_pins), self.repair, buds, pins, self.track_rows
        )

    def to_napari(self) -> Any:
        return self.tracked_cells.to_napari()


def _describe_tracking(result: Result) -> PlainTracking:
    groups = [(each.rows, each.is_static) for each in result.movies]
    return PlainTracking(
        groups, parent_rows(result.table), result.settings["max_gap"], result.settings["divisions"]
    )


def track_with_repair(
    track_rows: TrackRows, table: pd.DataFrame, pins: pd.DataFrame, report: Progress
) -> RepairedResult:
    """Track the prepared `table` under the resolved `pins`, again if it needs repair, and again if it has buds."""

    def track_stage(rows: pd.DataFrame, stage_pins: pd.DataFrame, stage: int) -> Result:
        start, end = STAGE_BOUNDS[stage : stage + 2]
        return track_rows(rows, stage_pins, lambda share: report(start + share * (end - start)))

    cell_pins = pins[~pins["pin"].isin(COUNT_PINS)]
    cells = track_stage(table, cell_pins, 0)
    run_cache = RunCache(CACHED_RUN_COUNT)
    if repair := find_repair(table, _describe_tracking(cells), pins, run_cache):
        cell_pins = repair.pins
        if needs_second_round(repair):
            plain = track_stage(repair.cells.drop(columns="division_penalty"), cell_pins, 1)
            repair = split_again(repair, _describe_tracking(plain), pins, run_cache)
        cells = track_stage(repair.cells, cell_pins, 2)
        renamed = repair.assign_ids(cells.table)
        cells = replace(cells, table=renamed, inputs=cells.inputs.assign(id=renamed["id"]))
    buds, cell_pins = create_bud_pins(
        find_buds(cells.table if cells.settings["divisions"] else cells.table[:0]), cell_pins
    )
    if len(buds):
        cells = track_stage(cells.inputs, cell_pins, 3)
    report(1.0)
    return RepairedResult.from_cells(cells, repair, buds, pins, track_rows)
