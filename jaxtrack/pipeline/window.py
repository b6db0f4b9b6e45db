"""Windows: some sources of a movie with their candidates, as a problem of fixed shape."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxtrack.core.arrays import gather_rows, materialize_array
from jaxtrack.core.kinds import Slots
from jaxtrack.core.movie import Movie
from jaxtrack.pipeline.candidates import find_candidates
from jaxtrack.pipeline.state import Inputs

LINK_FEATURES = {
    "elapsed": "The time since the source.",
    "log_elapsed": "The log of `elapsed`.",
    "missed": "How many frames with cells the link skips.",
    "drift": "How far the flow moved the successor during those frames.",
    "overlap": "The share of its mask that the source's covers; NaN without masks.",
}


class Window(NamedTuple):
    """The sources, then the other cells that their links enter. It does not depend on the energy's terms.

    Attributes:
        cells: each cell's index in the movie, or -1 in the padding.
        overflow: whether links were dropped for lack of room for their targets.
        target: the cell of the window that each link enters; its own source if unused.
        rival_claim: the strongest claim of another source on each link's target.
        is_source: which sources need an outgoing event.
        is_forced, forced_count: which links a pin forces, and how many of each source's.
        The other fields are those of `Inputs`, `Constraints` and `Problem`.
    """

    cells: Int[Array, " cells"]
    overflow: Bool[Array, ""]
    rows: Int[Array, " cells"]
    neighbours: Int[Array, "neighbours sources"]
    derived: Float[Array, "derived cells"]
    context: Float[Array, "context cells"]
    columns: dict[str, Float[Array, "cells ..."]]
    target: Int[Array, "slots sources"]
    elapsed: Float[Array, "slots sources"]
    missed: Float[Array, "slots sources"]
    overlap: Float[Array, "slots sources"]
    drift: Float[Array, "dim slots sources"]
    rival_claim: Float[Array, "slots sources"]
    is_source: Bool[Array, " sources"]
    is_forced: Bool[Array, "slots sources"]
    forced_count: Int[Array, " sources"]
    min_successors: Int[Array, " sources"]
    max_successors: Int[Array, " sources"]
    needs_parent: Bool[Array, " cells"]
    outside: Float[Array, " cells"]
    price: Float[Array, " cells"]


def _number_cells(
    sources: Int[Array, " sources"], target: Int[Array, "slots sources"], movie_size: int, extra_count: int
) -> tuple[Int[Array, " cells"], Int[Array, " movie"], Bool[Array, ""]]:
    """The cells of the window, each movie cell's index among them (negative if absent), and whether any
    did not fit."""
    source_count, target = len(sources), target.ravel()

    def set_indices(index: Array, cells: Array, first: int) -> Array:
        return index.at[jnp.where(cells >= 0, cells, movie_size)].set(
            first + jnp.arange(len(cells)), mode="drop"
        )

    index = set_indices(jnp.full(movie_size, -1 - len(target)), sources, 0)
    if not extra_count:
        return sources, index, jnp.array(False)
    # Each further target is numbered by the first link into it, so nearer candidates come first.
    claim = -1 - jnp.arange(len(target))
    index = index.at[jnp.where(target >= 0, target, movie_size)].max(claim, mode="drop")
    is_first = (target >= 0) & (gather_rows(index, target) == claim)
    rank = jnp.cumsum(is_first) - 1
    extra = jnp.full(extra_count, -1).at[jnp.where(is_first, rank, extra_count)].set(target, mode="drop")
    cells = materialize_array(jnp.concatenate([sources, extra]))
    return cells, set_indices(index, extra, source_count), rank[-1] >= extra_count


def _get_overlap(movie: Movie, sources: Array, target: Array) -> Float[Array, "slots sources"]:
    if movie.overlaps is None:
        return jnp.full(target.shape, jnp.nan, float)
    pairs = zip(movie.overlaps.predecessors, movie.overlaps.shares, strict=True)
    return sum(
        gather_rows(shares, target) * (gather_rows(cells, target) == sources) for cells, shares in pairs
    )  # type: ignore[return-value]


def extract_window(
    inputs: Inputs, sources: Int[Array, " sources"], use_gaps: Bool[Array, ""], slots: Slots, extra_count: int
) -> Window:
    """Find the candidates of `sources` (-1 is padding), with room for `extra_count` targets that are no sources."""
    movie, competition, constraints = inputs.movie, inputs.competition, inputs.movie.constraints
    target, drift = find_candidates(inputs, sources, slots, use_gaps)
    cells, index, overflow = _number_cells(sources, target, len(movie.rows), extra_count)
    local = gather_rows(index, target)
    is_used = (target >= 0) & (local >= 0)

    def gather_cells(matrix: Array, which: Array = cells) -> Array:
        # Indexing would gather whole columns, whose elements lie far apart, and then transpose them.
        index = jnp.broadcast_to(jnp.maximum(which, 0), (*matrix.shape[:-1], len(which)))
        return jnp.take_along_axis(matrix, index, -1, mode="promise_in_bounds")

    frame, target_frame = movie.get_frame(sources), movie.get_frame(target)
    elapsed = gather_rows(movie.time, target_frame) - gather_rows(movie.time, frame)
    missed = jnp.where(is_used, target_frame - frame - 1, 0).astype(float)
    rival_index = gather_rows(index, gather_cells(competition.rivals))
    is_outside = (rival_index < 0) | (rival_index >= len(sources))
    rows = jnp.where(cells >= 0, gather_cells(movie.rows), -1)
    neighbours = gather_cells(movie.neighbours, sources)
    neighbour_index = gather_rows(index, neighbours)
    return Window(
        cells=cells,
        overflow=overflow,
        rows=rows,
        neighbours=jnp.where(
            (neighbours >= 0) & (neighbour_index < len(sources)), neighbour_index.clip(-1), -1
        ),
        derived=gather_cells(inputs.derived),
        context=gather_cells(inputs.context),
        columns={name: gather_rows(values, cells) for name, values in inputs.columns.items()},
        target=jnp.where(is_used, local, jnp.arange(len(sources))),
        elapsed=jnp.where(is_used, elapsed, 1.0),
        missed=missed,
        overlap=jnp.where(is_used & (missed == 0), _get_overlap(movie, sources, target), jnp.nan),
        drift=drift,
        rival_claim=competition.claims[(competition.rivals[0, target] == sources) * 1, target],
        is_source=(rows[: len(sources)] >= 0) & (frame < movie.frame_count - 1),
        is_forced=is_used & (gather_rows(constraints.parent, target) == sources),
        forced_count=(gather_cells(constraints.children, sources) >= 0).sum(axis=0),
        min_successors=gather_cells(constraints.min_successors, sources),
        max_successors=gather_cells(constraints.max_successors, sources),
        needs_parent=gather_cells(constraints.needs_parent),
        outside=jnp.sum(is_outside * gather_cells(competition.claims), axis=0),
        price=gather_cells(competition.entering),
    )
