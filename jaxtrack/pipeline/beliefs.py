"""From the solution of a window to the beliefs of the movie, and from those to what the next pass needs."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxtrack.core.arrays import find_segment_maxima, find_smallest, gather_rows, segment_sum, select_rows
from jaxtrack.core.movie import Movie
from jaxtrack.core.problem import Problem
from jaxtrack.energy.barriers import MAX_EXPONENT
from jaxtrack.pipeline.state import (
    RECORDED_EVENT_COUNT,
    RECORDED_LINK_COUNT,
    RIVAL_COUNT,
    Beliefs,
    Competition,
    Departures,
    RecordedEvents,
    get_recorded_kinds,
)
from jaxtrack.solver.annealer import Solution

SURE, CERTAIN = 0.98, 0.995  # The probabilities from which a move blocks rivals, and needs no further pass.
ORPHAN, DOUBTFUL = (
    0.1,
    0.01,
)  # The probabilities of no parent that open a cell to gap links, and to another pass.
NEARBY_SLOT_COUNT = 3  # A doubtful cell unsettles the sources that have it among their first slots.


def summarise_solution(problem: Problem, solution: Solution, cells: Int[Array, " cells"]) -> Beliefs:
    """The beliefs of a problem's sources and cells. `cells` gives the index by which each is referred to."""
    state, source_count = solution.state, problem.source_count
    blocks, target = problem.split_blocks(state.assignments), problem.target.reshape(problem.link_shape)
    outgoing = [
        (kind.link_count, block)
        for kind, block in zip(problem.kinds, blocks, strict=True)
        if kind.side == "outgoing"
    ]

    candidates = jnp.where(target != jnp.arange(source_count), gather_rows(cells, target), -1)
    far_ends = {"outgoing": candidates, "incoming": jnp.broadcast_to(cells[:source_count], target.shape)}

    def record_events(side: str) -> dict[str, RecordedEvents]:
        events = {}
        for kind in get_recorded_kinds(problem.kinds, side):
            block = getattr(blocks, kind.name)
            index = find_smallest(1 / block, RECORDED_EVENT_COUNT)
            linked = jnp.stack(
                [select_rows(each, index) for each in problem.gather_links(kind, far_ends[side])]
            )
            events[kind.name] = RecordedEvents(linked, jnp.where(index >= 0, select_rows(block, index), 0.0))
        return events

    single = problem.sum_by_link(blocks, lambda kind: kind.name not in problem.events)
    multiple = problem.sum_by_link(blocks, lambda kind: kind.name in problem.events)
    index = find_smallest(1 / (single + multiple), RECORDED_LINK_COUNT)
    single, multiple = (jnp.where(index >= 0, select_rows(each, index), 0.0) for each in (single, multiple))
    scale = jnp.exp(jnp.clip(state.entering / state.temperature, -MAX_EXPONENT, MAX_EXPONENT))
    departures = Departures(
        candidates=candidates,
        target=jnp.where(index >= 0, select_rows(candidates, index), -1),
        single=single,
        multiple=multiple,
        claim=(single + multiple) * gather_rows(scale, select_rows(target, index)),
        drift=jnp.stack(
            [select_rows(each.reshape(target.shape), index) for each in problem.links["drift"].T]
        ),
        splits=sum(block.sum(axis=0) for count, block in outgoing if count > 1),  # type: ignore[arg-type]
        ends=sum(block.sum(axis=0) for count, block in outgoing if count == 0),  # type: ignore[arg-type]
        field=(solution.warped - (problem.cells["position"] + problem.cells["lead"])[:source_count]).T,
        events=record_events("outgoing"),
    )
    return Beliefs(departures, record_events("incoming"), state.tracks.T, state.entering)


def store_beliefs(
    beliefs: Beliefs,
    new: Beliefs,
    cells: Int[Array, " cells"],
    is_entered: Bool[Array, " cells"],
    is_owned: Bool[Array, " sources"],
    refit: Bool[Array, ""],
    movie: Movie,
) -> Beliefs:
    """The movie's `beliefs` with those of a window's `cells`. Of its sources, only the owned ones are stored."""

    def update[Tree](old: Tree, values: Tree, mask: Array) -> Tree:
        index = jnp.where(mask & (cells[: len(mask)] >= 0), cells[: len(mask)], len(movie.rows))
        return jax.tree.map(lambda a, b: a.at[..., index].set(b, mode="drop"), old, values)

    departures = Departures._make(
        update(old, values, is_owned & refit if name == "field" else is_owned)
        for name, old, values in zip(Departures._fields, beliefs.departures, new.departures, strict=True)
    )
    is_last = is_entered & (movie.get_frame(cells) == movie.frame_count - 1)
    is_smoothed = refit & (jnp.pad(is_owned, (0, len(cells) - len(is_owned))) | is_last)
    return Beliefs(
        departures,
        {
            name: update(beliefs.arrivals[name], each, each.probability[0] > 0)
            for name, each in new.arrivals.items()
        },
        update(beliefs.tracks, new.tracks, is_smoothed),
        update(beliefs.entering, new.entering, is_entered),
    )


class LinkSummary:
    """The likeliest link into and out of each cell, and sums over its links."""

    def __init__(self, movie: Movie, beliefs: Beliefs) -> None:
        self.movie, self.beliefs, self.links = movie, beliefs, beliefs.departures
        links, count = self.links, len(movie.rows)
        self.target, self.linked = jnp.maximum(links.target, 0), links.single + links.multiple
        self.rival_links = find_segment_maxima(links.claim.ravel(), self.target.ravel(), count, RIVAL_COUNT)
        self.before = jnp.maximum(self.rival_links[0], 0) % count
        self.sure_before = self.gather_links(links.single, self.rival_links[0])
        self.after, self.sure_after = self.target[0], links.single[0]
        self.born, self.continued = (
            segment_sum(each, self.target, count) for each in (links.multiple, links.single)
        )
        has_past = movie.is_real & (movie.get_frame(jnp.arange(count)) > 0)
        self.orphan = jnp.maximum(1 - self.born - self.continued, 0) * has_past

    @staticmethod
    def gather_links(values: Float[Array, "slots cells"], links: Int[Array, "..."]) -> Array:
        return jnp.where(links >= 0, gather_rows(values.ravel(), links), 0.0)

    def get_earlier(self, values: Float[Array, "... cells"]) -> Float[Array, "... cells"]:
        """The values of the same cell a frame earlier, weighted by the probability of that move."""
        return jnp.take(values, self.before, axis=-1, mode="clip") * self.sure_before

    def get_later(self, values: Float[Array, "... cells"]) -> Float[Array, "... cells"]:
        return jnp.take(values, self.after, axis=-1, mode="clip") * self.sure_after

    def get_competition(self) -> Competition:
        movie, links, index = self.movie, self.links, jnp.arange(len(self.before))
        is_adjacent = movie.get_frame(self.after) == movie.get_frame(index) + 1
        successor = jnp.where((self.sure_after > SURE) & is_adjacent, self.after, -1)
        nearby = jnp.concatenate([links.target[:1], links.candidates[:NEARBY_SLOT_COUNT]])
        is_near_orphan = (gather_rows(self.orphan > DOUBTFUL, nearby) & (nearby >= 0)).any(axis=0)
        # A daughter that was missed at birth is an orphan two frames after her mother.
        is_unsettled = (
            (successor < 0)
            | (self.sure_after < CERTAIN)
            | is_near_orphan
            | gather_rows(is_near_orphan, self.after)
        )
        return Competition(
            rivals=jnp.where(self.rival_links >= 0, self.rival_links % len(index), -1),
            claims=self.gather_links(links.claim, self.rival_links),
            entering=self.beliefs.entering,
            parent=jnp.where(self.gather_links(self.linked, self.rival_links[0]) > 0.5, self.before, -1),
            successor=successor,
            is_taken=gather_rows(successor, self.before) == index,
            is_orphan=self.orphan > ORPHAN,
            is_unsettled=is_unsettled & movie.is_source,
        )
