"""Several lineages of the same cells: where they differ, and their consensus (Gor et al. 2005, section 6)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from jaxtrack.errors import InputError
from jaxtrack.lineage.families import frame_column
from jaxtrack.lineage.numbering import Rows, child_counts, find_rows, number_tracks, parent_rows
from jaxtrack.lineage.table import MOVIE_KEYS, RESULTS, numbers

Lineages = Mapping[str, Any] | Sequence[Any]


def parents_in(table: pd.DataFrame, lineage: pd.DataFrame, name: str) -> Rows:
    """The links of a `lineage` of the same cells, as the position in `table` of each row's parent."""
    parent, clock = parent_rows(lineage), frame_column(table)
    rows = find_rows(lineage, table["id"], table)
    if len(lineage) != len(table) or (rows < 0).any():
        raise InputError(f"{name} does not hold the same ids as the other table")
    if clock in lineage and not np.allclose(numbers(lineage, clock)[rows], numbers(table, clock), rtol=1e-9):
        raise InputError(f"{name} has the same ids as the other table at another {clock!r}")
    return np.append(np.argsort(rows), -1)[parent[rows]]


def _aligned(results: Lineages) -> tuple[list[str], pd.DataFrame, Int[np.ndarray, "results rows"]]:
    """The results' names, the first one's table, and every result's parents as positions in that table."""
    if not isinstance(results, Mapping | Sequence) or len(results) < 2:
        raise InputError("combining takes a list or a dict of two or more results or tables")
    named = results if isinstance(results, Mapping) else dict(enumerate(results))
    tables = [each if isinstance(each, pd.DataFrame) else each.table for each in named.values()]
    parents = [
        parents_in(tables[0], each, f"result {name!r}") for name, each in zip(named, tables, strict=True)
    ]
    return [str(name) for name in named], tables[0], np.stack(parents)


def disagreements(results: Lineages) -> pd.DataFrame:
    """The detections whose parent is not the same in all results, with a column `parent_<name>` for each.

    Args:
        results: what `track` returns, or tables with the same ids; in a dict, or else named by their place.
    """
    names, table, parents = _aligned(results)
    ids = np.append(table["id"].to_numpy(), [-1])
    where = [name for name in (*MOVIE_KEYS, "id", "frame", "t", "x", "y", "z") if name in table]
    said = {f"parent_{name}": ids[parent] for name, parent in zip(names, parents, strict=True)}
    return table[where].assign(**said)[(parents != parents[0]).any(axis=0)]


def consensus(results: Lineages, weights: Sequence[float] | None = None) -> pd.DataFrame:
    """The valid lineage with the most votes, as the first result's table with new links.

    Each result votes for each detection's parent, "none" included, and ties go to the earlier result. What
    all agree on stays, and no cell gets more successors than some result gave it. The column `support` is
    the share of the votes for each row's parent; it takes the place of the probabilities.

    Args:
        results: as for `disagreements`.
        weights: each result's number of votes, by default 1.
    """
    names, table, parents = _aligned(results)
    votes = np.ones(len(names)) if weights is None else np.asarray(weights, dtype=float)
    if votes.shape != (len(names),) or not (np.isfinite(votes) & (votes > 0)).all():
        raise InputError(f"weights must be {len(names)} numbers above 0, one for each result")
    votes = votes / votes.sum()
    disputed = (parents != parents[0]).any(axis=0)
    parent = np.where(disputed, -1, parents[0])
    if disputed.any():
        room = np.max([child_counts(each) for each in parents], axis=0) - child_counts(parent)
        seniority = 1e-6 * votes.min() * 0.5 ** np.arange(len(votes))
        parent[disputed] = _elected(parents[:, disputed], votes + seniority, room)
    table = table.drop(columns=[name for name in RESULTS if name in table])
    table = number_tracks(table.assign(parent=np.append(table["id"].to_numpy(), [-1])[parent]))
    return table.assign(support=(votes @ (parents == parent)).round(5))


def _elected(
    said: Int[np.ndarray, "results disputed"], votes: np.ndarray, room: Int[np.ndarray, " rows"]
) -> Int[np.ndarray, " disputed"]:
    """An exact assignment of detections to seats: `room` of them at each parent, and their own for "none"."""
    count, wanted = said.shape[1], np.unique(said[said >= 0])
    seats = np.repeat(wanted, room[wanted])
    voter, cell = np.nonzero(said >= 0)
    tally = csr_array((votes[voter], (cell, said[voter, cell])), shape=(count, len(room)))[:, seats].tocoo()
    own = np.arange(count)
    # Every detection takes one seat, so adding 1 changes no choice; it keeps a seat without votes an edge.
    gains = 1 + np.append(tally.data, votes @ (said < 0))
    ends = np.append(tally.row, own).astype(np.int32), np.append(tally.col, len(seats) + own).astype(np.int32)
    _, taken = min_weight_full_bipartite_matching(csr_array((gains, ends)), maximize=True)
    return np.append(seats, np.full(count, -1))[taken]
