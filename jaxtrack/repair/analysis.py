"""One movie's repair: from its rows and a first tracking to the rows of its real cells."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from jaxtrack.errors import InputError
from jaxtrack.lineage.table import steps
from jaxtrack.repair.calibration import (
    CONCLUSIVE_ERROR_RATE,
    has_broken_tracks,
    has_errors,
    protect_cells,
    select_samples,
)
from jaxtrack.repair.detections import Detections, Indices, Values, create_detections
from jaxtrack.repair.features import Graph, create_graph
from jaxtrack.repair.masks import FrameEdit, Split
from jaxtrack.repair.mitosis import get_mitosis_log_ratios
from jaxtrack.repair.mixtures import Mixture, concatenate_mixtures
from jaxtrack.repair.network import LogOdds, predict_log_odds
from jaxtrack.repair.pixels import PixelSource, measure_pixels
from jaxtrack.repair.rows import add_labels, estimate_rows, get_pixel_size, measure_rows, replace_values
from jaxtrack.repair.selection import Selection, select_repairs
from jaxtrack.repair.splitting import get_cell_moments, split_masks

MIN_FRAME_COUNT = 3
"""In fewer frames, an error cannot be told from a division or a death."""
MAX_UNSAMPLED_ROWS, MAX_UNSAMPLED_MASKS = 2000, 100_000
"""A larger movie, without masks or with them, is examined in full only if a sample of it has errors."""
MAX_ROWS = 5_000_000
DIVISION_WEIGHT, DIVISION_PENALTY_RANGE = 1.5, (-2.0, 10.0)
"""The log odds against a division, clipped and weighted, add to its cost in the second tracking."""
CERTAIN = 50.0
"""The log odds of what a pin or an option decides."""


class Constraints(NamedTuple):
    """What the caller's pins and options allow."""

    min_cell_count: Indices  # for each row
    max_cell_count: Values  # for each row; infinite if unconstrained
    max_gap: int
    divisions: bool
    has_errors: bool = False  # whether that is known already


class MovieRepair(NamedTuple):
    cells: (
        pd.DataFrame
    )  # a row for each real cell, with its mask's id as `source_id`, and its `division_penalty`
    part_of: Indices  # for each input row that is a fragment, the id of the row that it joins; otherwise -1
    probability: Values  # of each input row's status
    edits: dict[int, FrameEdit]  # by frame number


def _apply_constraints(
    log_odds: LogOdds, detections: Detections, graph: Graph, constraints: Constraints
) -> LogOdds:
    low, high = (each[detections.rows, None] for each in constraints[:2])
    cells = np.pad(
        log_odds.cells, ((0, 0), (0, max(low.max() - log_odds.cells.shape[1], 0))), constant_values=-CERTAIN
    )
    units = np.arange(cells.shape[1])
    source, target = graph.links
    is_forbidden = units[: log_odds.links.shape[1]] >= np.minimum(high[source], high[target])
    is_forbidden |= (detections.frame[target] - detections.frame[source] > constraints.max_gap + 1)[:, None]
    return log_odds._replace(
        cells=np.select([units < low, units >= high], [CERTAIN, -CERTAIN], cells),
        links=np.where(is_forbidden, -CERTAIN, log_odds.links),
        divisions=log_odds.divisions if constraints.divisions else np.full_like(log_odds.divisions, -np.inf),
    )


def _get_status_probability(log_odds: LogOdds, cell_count: Indices) -> Values:
    """The probability of each mask's class: no cell, one, or several."""
    any_cell, several = scipy.special.expit(np.minimum.accumulate(log_odds.cells[:, :2], axis=1)).T
    return np.choose(cell_count.clip(max=2), [1 - any_cell, any_cell - several, several])


def _create_edits(
    table: pd.DataFrame, part_of: Indices, cells: pd.DataFrame, splits: dict[int, Mixture]
) -> dict[int, FrameEdit]:
    """The edits that turn the masks of `table` into those of `cells`. `splits` is in pixels, by id."""
    replacements: dict[int, dict[int, int]] = defaultdict(dict)
    frame_splits = defaultdict(list)
    is_removed = ~table["id"].isin(cells["source_id"]).to_numpy()
    targets = table.set_index("id")["label"].reindex(part_of[is_removed], fill_value=0)
    for frame, label, target in zip(
        table["frame"][is_removed], table["label"][is_removed], targets, strict=True
    ):
        replacements[frame][label] = target
    parts, frames, labels = (
        cells.groupby("source_id").indices,
        cells["frame"].to_numpy(),
        cells["label"].to_numpy(),
    )
    for source_id, mixture in splits.items():
        frame_splits[frames[parts[source_id][0]]].append(Split(labels[parts[source_id]].tolist(), mixture))
    return {
        frame: FrameEdit(replacements[frame], frame_splits[frame]) for frame in {*replacements, *frame_splits}
    }


def _apply_selection(
    table: pd.DataFrame,
    detections: Detections,
    selection: Selection,
    source: PixelSource | None,
    first_id: int,
) -> tuple[pd.DataFrame, Indices, dict[int, FrameEdit]]:
    """The `cells`, `part_of` and `edits` of a `MovieRepair`. Further parts of a mask get ids from `first_id`."""
    ids, order = table["id"].to_numpy(), np.argsort(detections.rows)
    part_of = np.append(ids[detections.rows], -1)[selection.part_of][order]
    splits = split_masks(detections, selection, source)
    sources = np.repeat(order, selection.cell_count[order])
    is_added = np.append(False, np.diff(sources) == 0)[: len(sources)]
    is_changed = (selection.cell_count[sources] > 1) | np.isin(sources, selection.part_of)
    cells = table.iloc[detections.rows[sources]].reset_index(drop=True)
    cells = replace_values(cells, is_added, {"id": first_id + np.arange(is_added.sum())})
    if source is None:
        moments = get_cell_moments(detections, selection.part_of)
        changed = dict.fromkeys(sources[is_changed].tolist())
        parts = [splits.get(each) or moments.select([each]) for each in changed]
        moments = concatenate_mixtures([moments.select(slice(0)), *parts])
        return (
            estimate_rows(cells, np.flatnonzero(is_changed), detections, sources[is_changed], moments),
            part_of,
            {},
        )
    scale = detections.unit / get_pixel_size(source.movie)
    in_pixels = {
        ids[detections.rows[mask]]: Mixture(
            size, (mean + detections.origin / detections.unit) * scale, covariance * np.outer(scale, scale)
        )
        for mask, (size, mean, covariance) in splits.items()
    }
    cells = add_labels(cells, is_added, table)
    edits = _create_edits(table, part_of, cells, in_pixels)
    cells, has_pixels = measure_rows(cells, is_changed, source.movie, edits, with_overlaps=True)
    return cells[has_pixels], part_of, edits


def _evaluate_proposals(
    table: pd.DataFrame, parent: Indices, movie: Any
) -> tuple[Detections, PixelSource | None, Graph, LogOdds]:
    """The detections of one movie's rows, their pixels if `movie` is not None, the proposals and their log odds."""
    detections, source = create_detections(table, parent, movie is not None), None
    if movie is not None:
        source = PixelSource(
            movie, detections, *table[["frame", "label"]].to_numpy(np.int64)[detections.rows].T
        )
    graph = create_graph(detections, measure_pixels(source) if source else None)
    return detections, source, graph, protect_cells(predict_log_odds(graph), detections, graph, bool(source))


def _may_have_errors(table: pd.DataFrame, parent: Indices, movie: Any) -> bool:
    """False for a movie that is too short to tell, a table with whole tracks, or a large movie with a clean sample."""
    step = steps(table)[0]
    if len(pd.unique(step)) < MIN_FRAME_COUNT or (
        movie is None and not has_broken_tracks(table, parent, step)
    ):
        return False
    if len(table) <= (MAX_UNSAMPLED_ROWS if movie is None else MAX_UNSAMPLED_MASKS):
        return True
    for rows in select_samples(table, step):
        detections, _, _, log_odds = _evaluate_proposals(
            table.iloc[rows], pd.Index(rows).get_indexer(parent[rows]), movie
        )
        if not has_errors(detections, log_odds):
            return False
        if has_errors(detections, log_odds, CONCLUSIVE_ERROR_RATE):
            break
    return True


def repair_movie(
    table: pd.DataFrame, parent: Indices, movie: Any, constraints: Constraints, first_id: int
) -> MovieRepair | None:
    """Repair the rows of one movie, which have `source_id`. `parent` is their first tracking.

    `movie` is their open masks, or None. Returns None if every row is one cell.
    """
    low, high = constraints[:2]
    is_forced = ((low > 1) | (high < 1)).any()
    if not (is_forced or constraints.has_errors or _may_have_errors(table, parent, movie)):
        return None
    if len(table) > MAX_ROWS:
        raise InputError(
            f"the movie has segmentation errors, and its {len(table):,} rows are over the limit of {MAX_ROWS:,} "
            "for repairing them: track it in parts, or with repair=False (--no-repair)"
        )
    detections, source, graph, log_odds = _evaluate_proposals(table, parent, movie)
    order, is_faulty = np.argsort(detections.rows), constraints.has_errors or has_errors(detections, log_odds)
    if not is_faulty:
        if not is_forced:
            return None
        low, high = np.where(np.isinf(high), 1, low), np.where(np.isinf(high), 1, high)
    constraints = constraints._replace(min_cell_count=low, max_cell_count=high)
    mitosis = get_mitosis_log_ratios(table, detections, log_odds.divisions[:, 0])
    log_odds = log_odds._replace(divisions=log_odds.divisions + mitosis[:, None])
    log_odds = _apply_constraints(log_odds, detections, graph, constraints)
    selection = select_repairs(graph, log_odds)
    # The flow lets sure links overfill a mask, but a pin outranks them.
    selection.cell_count[:] = np.minimum(selection.cell_count, high[detections.rows])
    selection.part_of[high[detections.rows] == 0] = -1
    cells, part_of, edits = _apply_selection(table, detections, selection, source, first_id)
    penalty = is_faulty * DIVISION_WEIGHT * np.clip(-log_odds.divisions[order, 0], *DIVISION_PENALTY_RANGE)
    cells = cells.assign(division_penalty=penalty[pd.Index(table["id"]).get_indexer(cells["source_id"])])
    return MovieRepair(cells, part_of, _get_status_probability(log_odds, selection.cell_count)[order], edits)
