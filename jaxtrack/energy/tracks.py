"""Terms on whole tracks: each ties a cell's way in to its way out."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtrack.core.arrays import (
    TILE,
    gather_rows,
    segment_sum,
)
from jaxtrack.core.problem import Problem, State
from jaxtrack.energy.term import Term
from jaxtrack.energy.view import Cell


def along_tracks(
    problem: Problem, state: State, before: Float[Array, "links k"], after: Float[Array, "links k"]
) -> Float[Array, ""]:
    """The expected sum of |after[b] - before[a]|^2 over every link a into a cell and link b out of it.

    Each link of a division counts as half a move. The sum comes from each cell's moments,
    so the cost is that of the links and not of their pairs.
    """
    blocks, cells = problem.split(state.assignments), problem.cell_count
    p = problem.per_link(blocks.move, blocks.divide / 2)[:, None]

    def moments(values: Array, end: Array) -> list[Array]:
        powers = (p, p * values, p * jnp.sum(values**2, axis=1, keepdims=True))
        return [segment_sum(each, end, cells) for each in powers]

    into, out = moments(before, problem.target), moments(after, problem.source)
    return jnp.sum(into[0] * out[2] + into[2] * out[0]) - 2 * jnp.sum(into[1] * out[1])


def _get_arrivals(problem: Problem, state: State) -> Float[Array, "links dim"]:
    """Where each link ends, carried back across any gap to the frame after its source."""
    return gather_rows(state.tracks, problem.target) - problem.links["drift"]


class SmoothVelocity(Term):
    """A cell keeps its velocity relative to the map, give or take `scale` cell spacings a frame."""

    scale: float | Float[Array, ""] = 0.3
    columns: ClassVar[tuple[str, ...] | None] = ()

    def triple(self, before: Cell, cell: Cell, after: Cell) -> Float[Array, ""]:
        def get_velocity(source: Cell, successor: Cell) -> Array:
            step = (
                successor["position"]
                - successor["drift"]
                - source["position"]
                - source["shift"]
                + source["lead"]
            )
            return step / successor["elapsed"]

        return jnp.sum((get_velocity(cell, after) - get_velocity(before, cell)) ** 2) / (2 * self.scale**2)


class OutwardFlow(Term):
    """The flow of a meristem (Gor et al., section 6): single steps look random, but tracks lead outwards.

    A cell's distance from the centre of the tissue grows by the share `rate` a frame. Its mean speed outwards
    over two moves in a row keeps to that within `scale` cell spacings a frame. The centre moves with the map,
    so frames need not be registered.
    """

    rate: float | Float[Array, ""] = 0.05
    scale: float | Float[Array, ""] = 0.15

    def __call__(self, problem: Problem, state: State) -> Float[Array, ""]:
        sources, patch = problem.source_count, jnp.repeat(problem.patch, TILE)
        real, maps = (problem.rows[:sources] >= 0)[:, None].astype(float), len(state.maps.centre)

        def from_centre(points: Array, frame: Array) -> Array:
            centre = segment_sum(real * frame, patch, maps) / jnp.maximum(segment_sum(real, patch, maps), 1)
            return jnp.sqrt(
                jnp.sum((points - gather_rows(centre, gather_rows(patch, problem.source))) ** 2, axis=1)
                + 1e-6
            )

        here = problem.cells["position"][:sources]
        radius = from_centre(gather_rows(state.tracks, problem.source), here)
        reached = from_centre(_get_arrivals(problem, state), here + problem.displacement(state.maps))
        # The flow across a gap is in the link's drift, which leaves the growth of one frame.
        frames = 1 + problem.links["missed"]
        excess = ((reached - radius * (1 + self.rate * problem.links["elapsed"] / frames)) / frames)[:, None]
        return along_tracks(problem, state, -excess / 2, excess / 2) / (2 * self.scale**2)
