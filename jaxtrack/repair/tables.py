"""The repair of a table: the real cells to track, and their lineage in terms of the input rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxtrack.lineage.numbering import parent_rows, roots
from jaxtrack.lineage.status import CELL, FALSE, FRAGMENT, MERGED
from jaxtrack.lineage.table import RESULTS, set_aside
from jaxtrack.repair.detections import Indices, Values
from jaxtrack.repair.proposals import get_ranks

COUNT_PINS = ("false", "cells")
STATUS_COLUMNS = ("status", "part_of", "status_probability")
CELL_COLUMNS = ("source_id", "interpolated", "division_penalty")


@dataclass(frozen=True)
class Repair:
    """The repair of `table`. Each row of `cells` is a real cell, with the id of its input row as `source_id`."""

    table: pd.DataFrame
    cells: pd.DataFrame
    part_of: (
        Indices  # for each row of `table` that is a fragment, the id of the row that it joins; otherwise -1
    )
    probability: Values  # of the status of each row of `table`
    pins: pd.DataFrame  # the pins on links and divisions, which name cells that keep their input row's id

    @property
    def status(self) -> np.ndarray:
        """The status of each row of `table`."""
        count = np.bincount(self._get_sources(self.cells), minlength=len(self.table))
        return np.select([self.part_of >= 0, count == 0, count > 1], [FRAGMENT, FALSE, MERGED], CELL)

    def _get_sources(self, cells: pd.DataFrame) -> Indices:
        return pd.Index(self.table["id"]).get_indexer(cells["source_id"])

    def assign_ids(self, tracked: pd.DataFrame) -> pd.DataFrame:
        """The tracked `cells`, with each merged row's id moved to the cell that the row continues.

        That is the cell whose track has the fewest rows of its own, so that short tracks stay visible.
        """
        sources, ids = self._get_sources(tracked), tracked["id"].to_numpy()
        track = pd.factorize(tracked["track"], sort=True)[0]
        own_count = np.bincount(track, np.bincount(sources)[sources] == 1)[track]
        priority = np.where(np.isin(ids, self.pins[["id", "parent"]]), -1, own_count * len(track) + track)
        primary = np.flatnonzero(get_ranks(sources, priority) == 0)
        holder = pd.Index(ids).get_indexer(tracked["source_id"].iloc[primary])
        new_ids = ids.copy()
        new_ids[holder[holder >= 0]] = ids[primary[holder >= 0]]
        new_ids[primary] = tracked["source_id"].iloc[primary]
        lookup, index = np.append(new_ids, -1), pd.Index(ids)
        return tracked.assign(
            **{name: lookup[index.get_indexer(tracked[name])] for name in ("id", "parent", "runner_up")}
        )

    def project_lineage(self, tracked: pd.DataFrame) -> pd.DataFrame:
        """Every input row with its status and its links, from the result of `assign_ids`.

        A cell that a merged row does not continue passes it as a gap. Tracks keep their numbers.
        """
        ancestors = get_input_ancestors(tracked)
        links = tracked[tracked["id"] == tracked["source_id"]]
        rows, links = self._get_sources(links), links.filter(RESULTS)
        for name in {"parent", "runner_up"} & set(links):
            links[name] = ancestors.reindex(links[name], fill_value=-1).to_numpy()
        # A cell that divides twice inside merged masks would leave its last row with three children.
        links["parent"] = links["parent"].where(
            get_ranks(links["parent"].to_numpy(), links["track"].to_numpy()) < 2, -1
        )

        count, columns = len(self.table), {}
        unlinked_number = np.cumsum(~np.isin(np.arange(count), rows))
        defaults = {
            "parent": -1,
            "probability": self.probability,
            "runner_up": -1,
            "runner_up_probability": 0,
        }
        defaults |= {name: tracked[name].max() + unlinked_number for name in ("track", "lineage")}
        for name in links:
            columns[name] = np.full(count, defaults[name], links[name].dtype)
            columns[name][rows] = links[name]
        if "probability" in columns:  # A link is right only if the repairs of its two rows are.
            is_free = ~self.table["id"].isin(self.pins["id"]).to_numpy()[rows]
            parent_status = np.append(self.probability, 1)[
                pd.Index(self.table["id"]).get_indexer(links["parent"])
            ]
            columns["probability"][rows] *= np.where(is_free, self.probability[rows] * parent_status, 1)
            columns["probability"] = columns["probability"].round(5)
        columns |= zip(STATUS_COLUMNS, (self.status, self.part_of, self.probability), strict=True)
        return set_aside(self.table, STATUS_COLUMNS).assign(**columns)


def _follow_to_input(tracked: pd.DataFrame, next_row: Indices) -> pd.Series:
    """By id, the id of the first row along `next_row` that an input row continues, or -1. It may be the row itself."""
    ids, is_input = tracked["id"].to_numpy(), (tracked["id"] == tracked["source_id"]).to_numpy()
    last = roots(np.where(is_input, -1, next_row))
    return pd.Series(np.where(is_input[last], ids[last], -1), ids)


def get_input_ancestors(tracked: pd.DataFrame) -> pd.Series:
    """By the ids of tracked real cells, the latest input row that continues the cell or an ancestor, or -1."""
    return _follow_to_input(tracked, parent_rows(tracked))


def list_hidden_cells(tracked: pd.DataFrame, missed: pd.DataFrame) -> pd.DataFrame:
    """The gaps `missed` among tracked real cells, and the cells that pass a merged row, by the input rows' ids."""
    parent, child = parent_rows(tracked), np.full(len(tracked), -1)
    child[parent[parent >= 0]] = np.flatnonzero(parent >= 0)
    hidden = tracked[tracked["id"] != tracked["source_id"]]
    hidden = hidden.assign(before=hidden["id"], after=hidden["id"], merged_into=hidden["id"])
    found = pd.concat([missed, hidden[missed.columns]], ignore_index=True)
    renamed = {
        "before": get_input_ancestors(tracked),
        "after": _follow_to_input(tracked, child),
        "merged_into": tracked.set_index("id")["source_id"],
    }
    return found.assign(
        **{name: ids.reindex(found[name], fill_value=-1).to_numpy() for name, ids in renamed.items()}
    )


def add_sources(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with each row as its own `source_id`. Columns named like those of repaired cells are set aside."""
    return set_aside(table, CELL_COLUMNS).assign(source_id=table["id"])
