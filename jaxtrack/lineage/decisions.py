"""The review queue: the tracker's decisions, ordered by the expected number of errors that checking them removes."""

import heapq

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Bool, Float, Int

from jaxtrack.errors import InputError
from jaxtrack.lineage import status
from jaxtrack.lineage.families import frame_column, values
from jaxtrack.lineage.numbering import Rows, child_counts, parent_rows, roots
from jaxtrack.lineage.table import MOVIE_KEYS, get_frame_indices, movies, positions

MIN_ERROR_PROBABILITY = 1e-4
"""A link that is less likely than this to be wrong is not queued. Other kinds of decision always are."""
START_ODDS_FACTOR = 2.0
"""Track starts are wrong more often than their probability says: the true parent may not be a candidate."""
END_ERROR_PROBABILITY = 2e-3
"""Of a track end, beyond the part that its candidate successors account for."""
CHANGED_ERROR_PROBABILITY = 0.2
"""Of a link that changed as a side effect of pins: the solver may have moved the error rather than removed it."""
CHILD_ERROR_PROBABILITY, NEIGHBOUR_ERROR_PROBABILITY = 0.06, 0.03
"""Of the links that follow a corrected link, and of those of the nearest cells: errors come in clusters."""
NEIGHBOUR_COUNT = 4
EXPLAINED_FRACTION = 0.5
"""A decision leaves the queue when earlier entries account for this fraction of its error probability."""

Probabilities = Float[np.ndarray, " rows"]


def find_alternatives(table: pd.DataFrame, candidates: pd.DataFrame | None = None) -> pd.DataFrame:
    """The candidate links that were not chosen, as `row`, `parent_row` and `probability`.

    Args:
        table: a lineage. Without `candidates`, its `runner_up` is each cell's only alternative.
        candidates: `id`, `parent` and `probability` of each candidate link.
    """
    if candidates is None:
        candidates = table.reindex(columns=["id", "runner_up", "runner_up_probability"])
        candidates = candidates.set_axis(["id", "parent", "probability"], axis=1).dropna()
    ids = pd.Index(table["id"])
    row, parent_row = ids.get_indexer(candidates["id"]), ids.get_indexer(candidates["parent"])
    probability = candidates["probability"].to_numpy(dtype=float)
    selected = (row >= 0) & (parent_row >= 0) & (parent_row != parent_rows(table)[row]) & (probability > 0)
    return pd.DataFrame({"row": row, "parent_row": parent_row, "probability": probability})[selected]


def find_starts_and_ends(table: pd.DataFrame) -> tuple[Bool[np.ndarray, " rows"], Bool[np.ndarray, " rows"]]:
    """Real cells without a parent after the first frame, and without a successor before the last."""
    parent, is_real = parent_rows(table), status.is_real_cell(table)
    frame = pd.Series(get_frame_indices(table))
    by_movie = frame.groupby(movies(table))
    is_start = is_real & (parent < 0) & (frame > by_movie.transform("min")).to_numpy()
    is_end = is_real & (child_counts(parent) == 0) & (frame < by_movie.transform("max")).to_numpy()
    return is_start, is_end


def _estimate_induced_errors(
    table: pd.DataFrame, is_changed: np.ndarray, is_pinned: np.ndarray
) -> Probabilities:
    """The probability of an error that earlier corrections suggest, independently of the tracker's own."""
    error, corrected = np.zeros(len(table)), np.flatnonzero(is_changed & is_pinned)
    points = positions(table)
    frames = table.groupby([movies(table), get_frame_indices(table)]).ngroup().to_numpy()
    for frame in np.unique(frames[corrected]):
        rows = np.flatnonzero(frames == frame)
        queries = points[corrected[frames[corrected] == frame]]
        nearest = scipy.spatial.KDTree(points[rows]).query(queries, k=min(NEIGHBOUR_COUNT + 1, len(rows)))[1]
        error[rows[nearest]] = NEIGHBOUR_ERROR_PROBABILITY
    error[np.isin(parent_rows(table), corrected)] = CHILD_ERROR_PROBABILITY
    error[is_changed] = CHANGED_ERROR_PROBABILITY
    return error


def _estimate_joint_errors(
    parent: Rows, error: Probabilities, alternatives: pd.DataFrame
) -> "scipy.sparse.csr_array":
    """For each pair of cells, the probability that both parents are wrong for the same reason.

    A cell that takes an alternative parent displaces that parent's children, and two cells that are
    uncertain about one parent compete for it. The minimum of the marginals bounds the joint probability.
    """
    linked = np.flatnonzero((parent >= 0) & (error > 0))
    chosen = pd.DataFrame({"row": linked, "parent_row": parent[linked], "probability": error[linked]})
    claims = pd.concat([alternatives, chosen])
    pairs = claims.merge(claims, on="parent_row").query("row_x != row_y")
    pairs["joint"] = np.minimum(pairs["probability_x"], pairs["probability_y"])
    joint = pairs.groupby(["row_x", "row_y"])["joint"].max()
    first, second = (joint.index.get_level_values(level).to_numpy(dtype=np.int64) for level in (0, 1))
    bounded = np.minimum(joint.to_numpy(), np.minimum(error[first], error[second]))
    return scipy.sparse.csr_array((bounded, (first, second)), shape=(len(parent), len(parent)))


def _select_greedily(rows: Rows, error: Probabilities, joint: "scipy.sparse.csr_array") -> dict[int, float]:
    """One of `rows` for each ambiguity, with the expected number of errors that checking it removes.

    Checking a cell removes its own error and those that occur with it, which later entries cannot claim again.
    So a value never increases, and the heap needs updating only at its top (lazy greedy maximum coverage).
    """
    remaining, selected = error.copy(), {}
    heap = list(zip((-(error + joint.sum(axis=1))[rows]).tolist(), rows.tolist(), strict=True))
    heapq.heapify(heap)
    while heap:
        bound, row = heapq.heappop(heap)
        if remaining[row] < (1 - EXPLAINED_FRACTION) * error[row]:
            continue
        span = slice(joint.indptr[row], joint.indptr[row + 1])
        others = joint.indices[span]
        shared = np.minimum(joint.data[span], np.minimum(remaining[others], remaining[row]))
        value = float(remaining[row] + shared.sum())
        if value < -bound * (1 - 1e-9):
            heapq.heappush(heap, (-value, row))
            continue
        selected[row], remaining[row] = value, 0
        remaining[others] -= shared
    return selected


def _tabulate(rows: Rows, kind: object, probability: object, expected_errors: object) -> pd.DataFrame:
    return pd.DataFrame(
        {"row": rows, "kind": kind, "probability": probability, "expected_errors": expected_errors}
    )


def _rank_links(
    table: pd.DataFrame,
    alternatives: pd.DataFrame,
    is_start: np.ndarray,
    is_pinned: np.ndarray,
    is_changed: np.ndarray,
) -> pd.DataFrame:
    """Links, divisions and track starts: the decisions about a cell's parent."""
    parent, probability = parent_rows(table), np.nan_to_num(values(table, "probability"), nan=1).clip(0, 1)
    if "status_probability" in table:  # The repairs have entries of their own.
        repair = np.append(np.nan_to_num(values(table, "status_probability"), nan=1), 1)
        probability = (probability / np.maximum(repair[:-1] * repair[parent], 1e-6)).clip(0, 1)
    is_daughter = (parent >= 0) & (child_counts(parent)[parent] > 1)
    is_open = ((parent >= 0) | is_start) & ~is_pinned
    error = np.maximum(1 - probability, MIN_ERROR_PROBABILITY * (is_daughter | is_start))
    weighted = error * np.where(is_start, START_ODDS_FACTOR, 1)
    error = weighted / (weighted + 1 - error)
    error = is_open * (1 - (1 - error) * (1 - _estimate_induced_errors(table, is_changed, is_pinned)))
    rows = np.flatnonzero(error >= MIN_ERROR_PROBABILITY * (1 - 1e-6))
    selected = _select_greedily(rows, error, _estimate_joint_errors(parent, error, alternatives))
    rows = np.fromiter(selected, dtype=np.int64)
    kind = np.select([is_start[rows], is_daughter[rows]], ["start", "division"], "link")
    decisions = _tabulate(rows, kind, probability[rows], list(selected.values()))
    return decisions[~pd.Series(parent[rows]).duplicated().to_numpy() | (parent[rows] < 0)]


def _rank_ends(table: pd.DataFrame, alternatives: pd.DataFrame, is_open_end: np.ndarray) -> pd.DataFrame:
    """Track ends, except those for which the entry of a likely successor already stands."""
    continues = np.bincount(alternatives["parent_row"], alternatives["probability"], len(table))
    rows = np.flatnonzero(is_open_end & (continues < END_ERROR_PROBABILITY))
    value = END_ERROR_PROBABILITY * np.where(status.is_at_border(table)[rows], 0.1, 1)
    return _tabulate(rows, "end", 1 - continues[rows], value)


def _number_repair_runs(table: pd.DataFrame) -> Int[np.ndarray, " rows"]:
    """The same number for the rows of one repair that lasts several frames."""
    parent, kind = parent_rows(table), pd.factorize(table["status"])[0]
    whole = pd.Index(table["id"]).get_indexer(table["part_of"]) if "part_of" in table else parent * 0 - 1
    fragments = np.flatnonzero(whole >= 0)
    fragment_of = np.full(len(table) + 1, -1)  # The last entry serves the index -1.
    fragment_of[whole[fragments]] = fragments
    previous = np.where(
        (parent >= 0) & (kind[parent] == kind) & ~status.has_status(table, status.CELL), parent, -1
    )
    previous[fragments] = fragment_of[parent[whole[fragments]]]
    return roots(previous)


def _rank_repairs(table: pd.DataFrame, is_pinned: np.ndarray) -> pd.DataFrame:
    """The least probable row of each repair, and cells that were nearly repaired."""
    probability = np.nan_to_num(values(table, "status_probability"), nan=1).clip(0, 1)
    is_repaired = ~status.has_status(table, status.CELL)
    error = pd.Series(np.maximum(1 - probability, MIN_ERROR_PROBABILITY * is_repaired))
    run = _number_repair_runs(table)
    by_run = error[(error >= MIN_ERROR_PROBABILITY) & ~np.isin(run, run[is_pinned])].groupby(pd.Series(run))
    rows = by_run.idxmax().to_numpy(dtype=np.int64)
    return _tabulate(rows, table["status"].to_numpy()[rows], probability[rows], by_run.sum().to_numpy())


def rank_decisions(
    table: pd.DataFrame,
    candidates: pd.DataFrame | None = None,
    pins: pd.DataFrame | None = None,
    initial_parents: Int[np.ndarray, " rows"] | None = None,
) -> pd.DataFrame:
    """The review queue: a row for each ambiguity, the most valuable first.

    `id` and `parent` are a cell and its present parent. `kind` says what was decided about it: its parent ("link",
    "division", or "start" for none), that it has no successor ("end"), or its status ("false", "fragment", "merged",
    "cell"). `probability` is that of the decision, and `expected_errors` is the number of wrong rows that checking
    it is expected to remove. The movie, frame and position follow.

    Args:
        table: a result's table, with `probability`.
        candidates: `id`, `parent` and `probability` of every candidate link; by default the table's `runner_up`.
        pins: the pins in force, as `id`, `parent` and `pin`. The decisions that they settle are left out.
        initial_parents: the `parent` column before the first `apply_pins`. Links near a correction rank higher.
    """
    if "probability" not in table:
        raise InputError("the table has no column 'probability'; only a result of `track` can be ranked")

    def is_pinned(*kinds: str) -> Bool[np.ndarray, " rows"]:
        return np.isin(table["id"], [] if pins is None else pins["id"][pins["pin"].isin(kinds)])

    alternatives, (is_start, is_end) = find_alternatives(table, candidates), find_starts_and_ends(table)
    is_changed = table["parent"].to_numpy() != np.asarray(
        table["parent"] if initial_parents is None else initial_parents
    )
    parts = [
        _rank_links(table, alternatives, is_start, is_pinned("link"), is_changed),
        _rank_ends(table, alternatives, is_end & ~is_pinned("no division")),
    ]
    if "status_probability" in table:
        parts.append(_rank_repairs(table, is_pinned("false", "cells")))
    decisions = pd.concat(parts).sort_values("expected_errors", ascending=False, kind="stable")
    cells = table.iloc[decisions.pop("row")].reset_index(drop=True)
    location = cells.filter([*MOVIE_KEYS, frame_column(table), "label", "x", "y", "z"])
    return pd.concat([cells[["id", "parent"]], decisions.reset_index(drop=True), location], axis=1)
