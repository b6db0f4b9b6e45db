"""Writing the selected events and the links' probabilities into the rows of the user's table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtrack.core.kinds import HypothesisKind
from jaxtrack.errors import InputError
from jaxtrack.lineage.numbering import number_tracks
from jaxtrack.lineage.table import positions, set_aside, steps, with_ids
from jaxtrack.tracking.events import Events, Links
from jaxtrack.tracking.layout import Cells


class Lineage(NamedTuple):
    """One movie's selected events and probable links, between cells that lie at `rows` of the table (-1: none)."""

    rows: Cells
    selected: Events
    links: Links


def prepare_table(cells: pd.DataFrame) -> pd.DataFrame:
    """The table with ids, and with any earlier results set aside. Invalid rows raise here, by their number."""
    if not isinstance(cells, pd.DataFrame):
        raise InputError(f"expected a pandas DataFrame, not {type(cells).__name__}; jaxtrack.read makes one")
    positions(cells)
    steps(cells)
    return with_ids(set_aside(cells))


def _write_kinds(
    table: pd.DataFrame, ids: np.ndarray, lineages: Sequence[Lineage], kinds: tuple[HypothesisKind, ...]
) -> pd.DataFrame:
    for index, kind in enumerate(kinds):
        ends = []
        for rows, selected, _ in lineages if kind.link_count else ():
            events = selected.select(selected.kind == index)
            owners, linked = (events.source, events.target)[:: 1 if kind.side == "outgoing" else -1]
            ends.append((rows[owners[0]], ids[rows[linked[: kind.link_count].T]]))
        if ends:
            columns = kind.write_columns(*map(np.concatenate, zip(*ends, strict=True)), len(table))  # type: ignore[call-arg]
            table = set_aside(table, tuple(columns)).assign(**columns) if columns else table
    return table


def write_lineages(
    table: pd.DataFrame, lineages: Sequence[Lineage], kinds: tuple[HypothesisKind, ...]
) -> pd.DataFrame:
    """The table with the columns of a result."""
    ids, count = np.append(table["id"].to_numpy(dtype=np.int64), -1), len(table)
    parents, seconds, probabilities = np.full(count + 1, -1), np.full(count + 1, -1), np.zeros((2, count + 1))
    for rows, selected, links in lineages:  # The padding writes to the extra element.
        parent = selected.get_parents(len(rows))
        probabilities[0, rows], second, probabilities[1, rows] = links.get_confidence(parent)
        cell_ids = ids[np.append(rows, -1)]
        parents[rows], seconds[rows] = cell_ids[parent], cell_ids[second]
    first, second = probabilities[:, :-1].round(5)
    table = number_tracks(table.assign(parent=parents[:-1]))
    table = table.assign(
        probability=first, runner_up=np.where(second > 0, seconds[:-1], -1), runner_up_probability=second
    )
    return _write_kinds(table, ids, lineages, kinds)
