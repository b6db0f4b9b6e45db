"""Annotated lineages, whole or partial, as examples for training."""

from collections.abc import Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Int

from jaxtrack.core.movie import FREE
from jaxtrack.core.problem import Problem
from jaxtrack.errors import InputError
from jaxtrack.lineage.numbering import child_counts, parent_rows
from jaxtrack.lineage.table import steps
from jaxtrack.solver.supervision import Labels, match_annotation
from jaxtrack.solver.training import Example
from jaxtrack.tracking.driver import Tracker
from jaxtrack.tracking.layout import Cells, Layout
from jaxtrack.tracking.programs import get_problem
from jaxtrack.tracking.windows import select_sources

MAX_ORPHAN_SHARE = 0.15  # With a larger share of parentless rows, "no parent" is read as "not annotated".
_get_problem, _match_annotation = eqx.filter_jit(get_problem), eqx.filter_jit(match_annotation)


def get_annotated_parents(table: pd.DataFrame) -> Cells:
    """For each row of one movie, the row of its parent, -1 for none, or FREE where it is not annotated."""
    parent, (step, _), ids = parent_rows(table), steps(table), table["id"].to_numpy()
    children = child_counts(parent)
    for row in np.flatnonzero(children > 2):
        raise InputError(
            f"cell {ids[row]} has {children[row]} daughters in the annotation; a division has two"
        )
    for row in np.flatnonzero((parent >= 0) & (step[parent] >= step)):
        raise InputError(f"the parent of cell {ids[row]} is not in an earlier frame")
    none = (table["parent"] == -1).to_numpy(dtype=bool, na_value=False) & (step > 0)
    if none.sum() > MAX_ORPHAN_SHARE * (none.sum() + (parent >= 0).sum()):
        none = np.zeros_like(none)
    return np.where(parent >= 0, parent, np.where(none, -1, FREE))


def convert_to_cells(parent: Cells, layout: Layout) -> Cells:
    """Annotated parents by row as annotated parents by cell."""
    return layout.gather_rows(np.where(parent >= 0, layout.cells[np.maximum(parent, 0)], parent), FREE)


def _match_rows(problem: Problem, parent: Int[np.ndarray, " rows"]) -> Labels:
    rows = np.asarray(problem.rows)
    by_cell: Array = jnp.asarray(np.append(parent, FREE)[rows])
    return _match_annotation(problem, by_cell)


def labels(problem: Problem, reference: pd.DataFrame) -> Labels:
    """What a reference lineage says of a problem's hypotheses, for `likelihood_loss`.

    Args:
        problem: one movie.
        reference: the rows that `problem` was made from, in order, with `id` and `parent` as for `fit`.
    """
    if len(reference) != (row_count := int(np.max(problem.rows)) + 1):
        raise InputError(
            f"the reference has {len(reference)} rows, but the problem was made from {row_count}"
        )
    return _match_rows(problem, get_annotated_parents(reference))


def build_examples(tracker: Tracker, training: Cells, held_out: Cells) -> Iterator[Example]:
    """The windows of the tracker's final pass that hold any of two sets of annotated parents, given by row."""
    energy = tracker.energy
    for _, job in tracker.extract_final_jobs(select_sources(tracker.layout.sources, tracker.shape)):
        problem = _get_problem(jax.tree.map(lambda _: None, energy), job, tracker.slots)
        known, checked = (_match_rows(problem, each) for each in (training, held_out))
        if known.annotated.any() or checked.annotated.any():
            yield Example(energy, problem, known, checked)
