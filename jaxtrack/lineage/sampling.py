"""Lineages drawn from the link probabilities that a result table stores."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from jaxtrack.lineage.families import time_column
from jaxtrack.lineage.numbering import Rows, child_counts, find_rows, parent_rows
from jaxtrack.lineage.status import is_real_cell
from jaxtrack.lineage.table import movies, numbers

PROBABILITY_COLUMNS = ("probability", "runner_up", "runner_up_probability")
MIN_COUPLING_RATIO = 0.5
"""A row is coupled to the child that it would displace if that is at least this fraction as likely to switch."""


def sample_parent_rows(table: pd.DataFrame, count: int, rng: np.random.Generator) -> Iterator[Rows]:
    """`count` valid lineages, each as `parent_rows`, in which a row has its parent or its `runner_up`.

    A row switches with the runner-up's share of the two probabilities. Rows that compete for a parent switch
    on the same random number, so two swapped cells swap back together, and do not turn into a division and a
    loss. A switch that would give a parent too many children is undone: more than two, or more than one in a
    movie without divisions.
    """
    parent, runner_up = parent_rows(table), find_rows(table, table["runner_up"])
    switch_probability = _get_switch_probabilities(table, runner_up)
    rows = np.flatnonzero(switch_probability > 0)
    switch_probability = switch_probability[rows]
    component = _couple_rows(parent[rows], runner_up[rows], switch_probability)
    children, movie = child_counts(parent), movies(table)
    capacity = np.maximum(children, np.where(np.bincount(movie, children > 1) > 0, 2, 1)[movie])
    for _ in range(count):
        switched = rows[rng.random(len(rows))[component] < switch_probability]
        while True:
            sample = parent.copy()
            sample[switched] = runner_up[switched]
            is_valid = np.append(child_counts(sample) <= capacity, True)[sample[switched]]
            if is_valid.all():
                break
            switched = switched[is_valid]
        yield sample


def _get_switch_probabilities(table: pd.DataFrame, runner_up: Rows) -> Float[np.ndarray, " rows"]:
    """Zero where the runner-up is no longer a possible parent, as after rows were edited or removed."""
    chosen, alternative, runner_up_id = (
        pd.to_numeric(table[name], errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        for name in ("probability", "runner_up_probability", "runner_up")
    )
    time, is_real = numbers(table, time_column(table)), is_real_cell(table)
    is_possible = np.where(runner_up >= 0, (time[runner_up] < time) & is_real[runner_up], runner_up_id == -1)
    is_possible &= is_real & (alternative > 0) & (chosen >= 0)
    return np.divide(alternative, chosen + alternative, out=np.zeros(len(table)), where=is_possible)


def _couple_rows(parent: Rows, runner_up: Rows, switch_probability: Float[np.ndarray, " rows"]) -> Rows:
    """The connected components of the relation "would take the parent of"."""
    rows = pd.DataFrame({"row": np.arange(len(parent)), "probability": switch_probability})
    incumbents = rows.assign(parent=parent)[parent >= 0].sort_values("probability")
    edges = rows.assign(parent=runner_up).merge(
        incumbents.drop_duplicates("parent", keep="last"), on="parent", suffixes=("", "_displaced")
    )
    edges = edges[edges["probability_displaced"] >= MIN_COUPLING_RATIO * edges["probability"]]
    graph = sparse.coo_array((np.ones(len(edges)), (edges["row"], edges["row_displaced"])), (len(rows),) * 2)
    return connected_components(graph, directed=False)[1]
