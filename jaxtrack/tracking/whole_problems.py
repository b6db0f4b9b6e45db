"""The level below `track`: a table as one `Problem`, and a solution as a table."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxtrack.core.arrays import TILE
from jaxtrack.core.kinds import DEFAULT_KINDS, HypothesisKind, Slots
from jaxtrack.core.problem import Problem
from jaxtrack.core.spatial import build_spatial_index
from jaxtrack.energy.term import Energy
from jaxtrack.errors import InputError
from jaxtrack.lineage.table import movies
from jaxtrack.pipeline.beliefs import summarise_solution
from jaxtrack.pipeline.config import PassConfig
from jaxtrack.pipeline.hypotheses import build_problem
from jaxtrack.pipeline.state import Inputs
from jaxtrack.pipeline.window import extract_window
from jaxtrack.solver.annealer import Solution
from jaxtrack.tracking.events import Events, Links
from jaxtrack.tracking.outputs import Lineage, prepare_table, write_lineages
from jaxtrack.tracking.pin_tables import resolve_pins
from jaxtrack.tracking.pins import get_movie_pins
from jaxtrack.tracking.result import Result
from jaxtrack.tracking.rounding import round_assignments
from jaxtrack.tracking.tables import MAX_GAP, check_max_gap, start_tracker
from jaxtrack.tracking.windows import round_up


def _resize_axis(values: Any, size: int, axis: int) -> np.ndarray:
    """Cut or extend the padding of one axis."""
    return np.take(values, np.arange(size), axis, mode="clip")


def _resize_inputs(inputs: Inputs, cell_count: int) -> Inputs:
    """The inputs of a movie with another amount of padding."""
    movie, tile_count = inputs.movie, cell_count // TILE

    def resize_all(tree: Any, size: int, axis: int) -> Any:
        return jax.tree.map(lambda leaf: _resize_axis(leaf, size, axis), tree)

    by_cell = {
        name: getattr(movie, name) for name in ("measurements", "neighbours", "overlaps", "constraints")
    }
    by_tile = {name: getattr(movie, name) for name in ("frame", "patch", "step", "time", "tree")}
    movie = movie._replace(**resize_all(by_cell, cell_count, -1), **resize_all(by_tile, tile_count, 0))
    movie = movie._replace(
        rows=_resize_axis(np.append(movie.rows, np.int32(-1)), cell_count, 0),
        position=_resize_axis(movie.position, cell_count, 0),
        tree=movie.tree._replace(first_tile=_resize_axis(inputs.movie.tree.first_tile, tile_count + 1, 0)),
    )
    derived, context, competition = resize_all(
        (inputs.derived, inputs.context, inputs.competition), cell_count, -1
    )
    return Inputs(
        movie, inputs.spatial_index, derived, context, resize_all(inputs.columns, cell_count, 0), competition
    )


@eqx.filter_jit
def _build_whole_problem(
    inputs: Inputs, kinds: tuple[HypothesisKind, ...], slots: Slots, maps: Any, flags: tuple[Any, ...]
) -> Problem:
    use_gaps, informed, joint = flags
    movie = inputs.movie
    inputs = inputs._replace(spatial_index=build_spatial_index(movie.tree, movie.position, movie.is_real))
    window = extract_window(inputs, jnp.arange(len(movie.rows)), use_gaps, slots, 0)
    return dataclasses.replace(
        build_problem(window, kinds, slots, maps, movie.patch, informed, joint), movie=movie
    )


def problem(
    cells: pd.DataFrame | Result,
    *,
    divisions: bool = True,
    max_gap: int | None = None,
    pins: pd.DataFrame | None = None,
    map: str | np.ndarray = "thin-plate",
    joint: bool = False,
    like: Problem | None = None,
    kinds: Iterable[HypothesisKind] = (),
) -> Problem:
    """The candidates and features of one movie, as a padded pytree for `solve` and `run_passes`.

    Args:
        cells: a table; or the result of `track`, to start from its maps and with its context along tracks.
        divisions: whether cells may divide.
        max_gap: the most consecutive frames that a link may skip. By default `solve` gets no link that skips a frame
            with cells, and `run_passes` has the default of `track`.
        pins: as for `track`.
        map: as for `track`. A result keeps its own maps.
        joint: whether `solve` optimises track coordinates too.
        like: a problem whose padded shape to take, so that both stack for `vmap` and share compiled code.
        kinds: the hypothesis kinds that `solve` needs besides the built-in ones: `energy.kinds`.
    """
    table = cells.cell_result.table if isinstance(cells, Result) else prepare_table(cells)
    if movies(table).any():
        raise InputError("a problem holds one movie; split the table by `movie` and `condition`")
    gap, pins = (
        MAX_GAP if max_gap is None else check_max_gap(max_gap),
        None if pins is None else resolve_pins(pins, table),
    )
    if isinstance(cells, Result):
        if not cells.movies:
            raise InputError(
                "this result was tracked in chunks, and is too large for one problem; track fewer frames"
            )
        if len(cells.movies) > 1:
            raise InputError("this result's static objects were tracked apart; make it with repair=False")
        tracker = cells.movies[0].tracker
        tracker = tracker.with_constraints(
            get_movie_pins(pins, table["id"].to_numpy(), tracker.layout, divisions).to_constraints()
        )
    else:
        tracker = start_tracker(table, Energy([]), PassConfig(), pins, divisions, gap, map)[0]
    if len(tracker.layout.step) < 2:
        raise InputError("a problem needs cells in two frames or more")
    state, needed = tracker.with_columns(table, None).state, int(tracker.layout.starts[-1])
    cell_count, map_count, slots = (
        round_up(max(needed, 4 * TILE), 2),
        round_up(max(len(state.maps.centre), 4), 2),
        tracker.slots,
    )
    if like is not None:
        if needed > like.cell_count or len(state.maps.centre) > len(like.maps.centre):
            raise InputError(
                "this movie does not fit the shape of `like`; make them all with jaxtrack.problems"
            )
        cell_count, map_count, slots = like.cell_count, len(like.maps.centre), like.slots
    inputs = _resize_inputs(jax.device_get(state.inputs), cell_count)
    movie = inputs.movie._replace(max_gap=np.asarray(gap, inputs.movie.rows.dtype))
    inputs = inputs._replace(spatial_index=None, movie=movie)  # type: ignore[arg-type]
    maps = jax.tree.map(lambda leaf: _resize_axis(leaf, map_count, 0), state.maps)
    added = sorted(set(kinds) - set(DEFAULT_KINDS), key=lambda kind: kind.name)
    flags = tuple(np.asarray(each) for each in (max_gap is not None, isinstance(cells, Result), joint))
    return jax.device_get(_build_whole_problem(inputs, (*DEFAULT_KINDS, *added), slots, maps, flags))


def problems(tables: Iterable[pd.DataFrame | Result], **options: Any) -> list[Problem]:
    """A problem for each movie, all of one padded shape, so that they share compiled code and stack for `vmap`.

    Args:
        tables: the movies, each as for `problem`.
        **options: the other arguments of `problem`.
    """
    tables = list(tables)
    separate = [problem(table, **options) for table in tables]
    largest, widest = max(separate, key=lambda each: each.cell_count), max(each.slots for each in separate)
    like = dataclasses.replace(
        largest, slots=widest, maps=max((each.maps for each in separate), key=lambda maps: len(maps.centre))
    )
    return [problem(table, **options, like=like) for table in tables]


_summarise_solution = eqx.filter_jit(summarise_solution)


def to_table(cells: pd.DataFrame | Result, problem: Problem, solution: Solution) -> pd.DataFrame:
    """Round a solution to a valid lineage.

    Args:
        cells: the table or result that `problem` was made from.
        problem: what was solved.
        solution: from `solve` or `run_passes`.
    """
    table = cells.cell_result.table if isinstance(cells, Result) else prepare_table(cells)
    rows = np.asarray(problem.rows)
    if rows.max() >= len(table):
        raise InputError("the problem was made from a longer table than this one")
    beliefs = _summarise_solution(problem, solution, np.arange(len(rows), dtype=rows.dtype))
    constraints = jax.device_get(problem.movie.constraints)  # type: ignore[union-attr]
    may_vanish = (constraints.min_successors == 0) & (constraints.children < 0).all(axis=0)
    selected = round_assignments(
        Events.from_beliefs(beliefs, problem.kinds), may_vanish, ~constraints.needs_parent
    )
    return write_lineages(
        table, [Lineage(rows.astype(np.int64), selected, Links.from_beliefs(beliefs))], problem.kinds
    )
