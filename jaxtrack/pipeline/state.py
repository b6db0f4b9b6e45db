"""The immutable state between passes."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxtrack.core.kinds import HypothesisKind, Slots
from jaxtrack.core.movie import Movie
from jaxtrack.core.problem import MapStack
from jaxtrack.core.spatial import SpatialIndex

RECORDED_LINK_COUNT = 4  # The most probable links of a source are recorded.
RECORDED_EVENT_COUNT = 3  # Of each kind with several links, a cell's most probable events are recorded.
RIVAL_COUNT = 3  # A window is told of this many of the strongest links into a cell.


class RecordedEvents(NamedTuple):
    """Each cell's most probable events of one kind: the cell at the far end of each link, and the probability."""

    linked: Int[Array, "links events cells"]
    probability: Float[Array, "events cells"]


class Departures(NamedTuple):
    """How each source ends, according to the latest pass that solved it. Sources are on the last axis.

    Attributes:
        candidates: the cell that the link in each slot enters, or -1.
        target: the cell that each of the most probable links enters, the likeliest first; then -1.
        single, multiple: each such link's probability as an event of its own, and as part of a larger event.
        claim: its weight in the incoming constraint of its target.
        drift: how far the flow moved the target during the frames that it skips.
        splits, ends: the probability of several successors, and of none.
        field: the displacement by the map, fitted without the source itself.
        events: by kind, the outgoing events with several links.
    """

    candidates: Int[Array, "slots cells"]
    target: Int[Array, "links cells"]
    single: Float[Array, "links cells"]
    multiple: Float[Array, "links cells"]
    claim: Float[Array, "links cells"]
    drift: Float[Array, "dim links cells"]
    splits: Float[Array, " cells"]
    ends: Float[Array, " cells"]
    field: Float[Array, "dim cells"]
    events: dict[str, RecordedEvents]

    @property
    def slots(self) -> Slots:
        return Slots.from_total(self.candidates.shape[0])


class Beliefs(NamedTuple):
    """The solutions so far. `arrivals` are the incoming events that have links, and `entering` the multipliers."""

    departures: Departures
    arrivals: dict[str, RecordedEvents]
    tracks: Float[Array, "dim cells"]
    entering: Float[Array, " cells"]


class Competition(NamedTuple):
    """What the next pass needs to know of the links that it does not solve itself.

    Attributes:
        rivals, claims: the sources of the strongest links into each cell (-1 for none), and their weights.
        entering: the multiplier of each cell's incoming constraint.
        parent: each cell's parent if that has a probability above 1/2, else -1.
        successor: each source's successor if it surely moves to the next frame, else -1.
        is_taken, is_orphan: whether a cell is such a successor; whether it may well have no parent.
        is_unsettled: whether another pass may still change a source's links.
    """

    rivals: Int[Array, "rivals cells"]
    claims: Float[Array, "rivals cells"]
    entering: Float[Array, " cells"]
    parent: Int[Array, " cells"]
    successor: Int[Array, " cells"]
    is_taken: Bool[Array, " cells"]
    is_orphan: Bool[Array, " cells"]
    is_unsettled: Bool[Array, " cells"]


class Inputs(NamedTuple):
    """What a pass reads of a movie: the derived and context features as matrices, and the rest by name."""

    movie: Movie
    spatial_index: SpatialIndex
    derived: Float[Array, "derived cells"]
    context: Float[Array, "context cells"]
    columns: dict[str, Float[Array, "cells ..."]]
    competition: Competition


class PassState(NamedTuple):
    """One movie between passes.

    Attributes:
        inputs, beliefs: what the next pass reads, and what the last one found.
        maps: one for each patch.
        calibration: the values of the energy's calibrated parameters, in order.
        pass_count: how many passes have run.
    """

    inputs: Inputs
    beliefs: Beliefs
    maps: MapStack
    calibration: Float[Array, " values"]
    pass_count: Int[Array, ""]


def get_recorded_kinds(kinds: tuple[HypothesisKind, ...], side: str) -> list[HypothesisKind]:
    """The kinds of one `side` whose events cannot be told from `Departures.single`."""
    return [kind for kind in kinds if kind.side == side and kind.link_count > (side == "outgoing")]


def init_competition(movie: Movie) -> Competition:
    none, false = jnp.full(movie.rows.shape, -1, int), jnp.zeros(movie.rows.shape, bool)
    claims = jnp.zeros((RIVAL_COUNT, len(none)))
    return Competition(
        jnp.stack([none] * RIVAL_COUNT), claims, claims[0], none, none, false, false, movie.is_source
    )
