"""The candidate links of some sources: their nearest plausible successors, in the next frame and across gaps."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxtrack.core.arrays import find_smallest, gather_rows, select_rows
from jaxtrack.core.derived import get_derived_layout
from jaxtrack.core.kinds import Slots
from jaxtrack.core.movie import FREE, Movie
from jaxtrack.core.spatial import Neighbourhood, find_neighbourhood
from jaxtrack.pipeline.context import get_context_layout
from jaxtrack.pipeline.state import Inputs

GATE = 7.0  # A link across a gap ends within this many motilities of where its cell is expected...
GATE_SPACINGS = (0.3, 3.0)  # ...plus this many spacings; the latter if it may lead to a missed daughter.
TAKEN_PENALTY = 3.0  # The factor on the squared distance to a cell that is surely another's successor.
CLAIMED_PENALTY = (
    1.0  # In squared spacings: across a gap, a cell that has another parent ranks so much lower.
)
MAX_DIRECT_SPACINGS = 2.0  # As GATE_SPACINGS, for the next frame: a track ends rather than jump farther.
DIFFERENTIABLE_GAP = 3  # The drift over the first frames of a gap has gradients.
Cells = Int[Array, " sources"]


def _is_permitted(movie: Movie, sources: Cells, targets: Int[Array, "n sources"]) -> Bool[Array, "n sources"]:
    """Which links exist and are not excluded by a pin."""
    parent = gather_rows(movie.constraints.parent, targets)
    is_banned = (jnp.take(movie.constraints.banned, targets, axis=1, mode="clip") == sources).any(axis=0)
    return (targets >= 0) & (sources >= 0) & ((parent == FREE) & ~is_banned | (parent == sources))


def _is_within_gap(movie: Movie, frame: Cells, ahead: Int[Array, ""] | int) -> Bool[Array, " sources"]:
    skipped = gather_rows(movie.step, frame + ahead) - gather_rows(movie.step, frame) - 1
    return (frame + ahead < movie.frame_count) & (skipped <= movie.max_gap)


def _find_direct_links(
    inputs: Inputs, sources: Cells, pool: Neighbourhood, count: int
) -> Int[Array, "count sources"]:
    """The successors that pins force, that masks overlap or that were sure before; then the nearest others."""
    movie, competition = inputs.movie, inputs.competition
    preferred = [*jnp.take(movie.constraints.children, sources, axis=1, mode="clip")]
    is_reachable = _is_within_gap(movie, movie.get_frame(sources), 1)
    suggested = [gather_rows(competition.successor, sources)]
    if movie.overlaps is not None:
        suggested += [*jnp.take(movie.overlaps.successors, sources, axis=1, mode="clip")]
    preferred += [jnp.where(is_reachable, each, -1) for each in suggested]

    is_excluded = ~is_reachable[:, None] | (pool.gather(movie.constraints.parent) != FREE)
    motility, spacing = _get_scales(inputs, sources)
    is_excluded |= pool.squared_distance > ((GATE * motility + MAX_DIRECT_SPACINGS * spacing) ** 2)[:, None]
    scores = []
    for rank, each in enumerate(preferred):
        is_excluded |= pool.cells == each[:, None]
        is_repeated = sum((each == other for other in preferred[:rank]), jnp.array(False))
        scores.append(jnp.where((each < 0) | is_repeated, jnp.inf, 0.0))
    penalty = jnp.where(pool.gather(competition.is_taken), TAKEN_PENALTY, 1.0)
    nearest, distances = pool.select(jnp.where(is_excluded, jnp.inf, pool.squared_distance * penalty), count)
    index = find_smallest(jnp.concatenate([jnp.stack(scores), distances]), count)
    return jnp.where(index >= 0, select_rows(jnp.concatenate([jnp.stack(preferred), nearest]), index), -1)


def _get_scales(inputs: Inputs, sources: Cells) -> tuple[Float[Array, " sources"], Float[Array, " sources"]]:
    """How far each source typically strays from its expected position, and its spacing."""
    dim = inputs.movie.position.shape[1]
    motility, restless = (
        get_context_layout(dim).gather(inputs.context, name, sources)
        for name in ("log_motility", "restless_before")
    )
    spacing = get_derived_layout(dim).gather(inputs.derived, "spacing", sources)
    return jnp.exp(motility + 0.3 * jnp.maximum(restless, 0)), spacing


def _find_gap_links(
    inputs: Inputs,
    sources: Cells,
    expected: Float[Array, "dim sources"],
    pool: Neighbourhood,
    count: int,
    use_gaps: Array,
) -> tuple[Int[Array, "count sources"], Float[Array, "dim count sources"], Int[Array, "frames sources"]]:
    """Links over one frame or more to cells without a sure parent; the flow's displacement on the way; and the cells
    whose flow that sums, in the first frames."""
    movie, competition, dim = inputs.movie, inputs.competition, len(expected)
    context, frame = get_context_layout(dim), movie.get_frame(sources)
    motility, spacing = _get_scales(inputs, sources)
    is_unmatched = gather_rows(competition.successor, sources) < 0

    def search_next_frame(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        ahead, nearest, drift, best_scores, best_targets, best_drifts, path = carry
        path = path.at[ahead - 2].set(nearest, mode="drop")
        drift += context.gather(inputs.context, "local_flow", nearest)
        pool = find_neighbourhood(
            inputs.spatial_index,
            expected + drift,
            jnp.minimum(frame + ahead, movie.frame_count - 1),
            is_coarse=True,
        )
        is_free = pool.gather(competition.is_orphan) | (pool.gather(competition.parent) == sources[:, None])
        is_daughter = (ahead == 2) & is_free
        reach = (
            GATE * motility[:, None]
            + jnp.where(is_daughter, GATE_SPACINGS[1], GATE_SPACINGS[0]) * spacing[:, None]
        )
        is_open = is_daughter | is_unmatched[:, None] & ~pool.gather(competition.is_taken)
        is_open &= (pool.squared_distance < reach**2 * ahead) & _is_within_gap(movie, frame, ahead)[:, None]
        penalty = jnp.where(is_free, 0.0, CLAIMED_PENALTY * spacing[:, None] ** 2)
        targets, distances = pool.select(jnp.where(is_open, pool.squared_distance + penalty, jnp.inf), count)
        # The prior of a longer gap is lower, which the factor and the offset stand for.
        scores = jnp.concatenate([best_scores, (distances + motility**2) * ahead])
        targets = jnp.concatenate([best_targets, targets])
        index = find_smallest(scores, count)
        drifts = jnp.where(
            index < count,
            jnp.stack([select_rows(each, jnp.minimum(index, count - 1)) for each in best_drifts]),
            drift[:, None],
        )
        scores = jnp.where(index >= 0, select_rows(scores, index), jnp.inf)
        return (
            ahead + 1,
            pool.select(pool.squared_distance, 1)[0][0],
            drift,
            scores,
            select_rows(targets, index),
            drifts,
            path,
        )

    def has_next_frame(carry: tuple[Array, ...]) -> Array:
        return use_gaps & jnp.any(_is_within_gap(movie, frame, carry[0]))

    shape = (count, len(sources))
    nearest = pool.select(pool.squared_distance, 1)[0][0]
    start: tuple[Array, ...] = (
        jnp.array(2),
        nearest,
        jnp.zeros_like(expected),
        jnp.full(shape, jnp.inf),
        jnp.full(shape, -1),
        jnp.zeros((dim, *shape)),
        jnp.full((DIFFERENTIABLE_GAP, len(sources)), -1, nearest.dtype),
    )
    *_, scores, targets, drifts, path = jax.lax.while_loop(has_next_frame, search_next_frame, start)
    return jnp.where(jnp.isfinite(scores), targets, -1), drifts, path


def find_candidates(
    inputs: Inputs, sources: Cells, slots: Slots, use_gaps: Bool[Array, ""]
) -> tuple[Int[Array, "slots sources"], Float[Array, "dim slots sources"]]:
    """The target of each link of `sources` (-1 if unused), and its drift. They depend on no term of the energy."""
    matrix, inputs = inputs.context, jax.lax.stop_gradient(inputs)
    movie, dim = inputs.movie, inputs.movie.position.shape[1]
    context, frame = get_context_layout(dim), movie.get_frame(sources)
    expected = get_derived_layout(dim).gather(inputs.derived, "position", sources)
    expected += context.gather(inputs.context, "shift", sources)
    pool = find_neighbourhood(inputs.spatial_index, expected, jnp.minimum(frame + 1, movie.frame_count - 1))
    direct = _find_direct_links(inputs, sources, pool, slots.direct)
    skipped = movie.get_frame(direct) - frame - 1  # Only a pinned link skips frames here.
    drift = context.gather(matrix, "local_flow", sources)[:, None] * skipped
    gap, gap_drift, path = _find_gap_links(inputs, sources, expected, pool, slots.gap, use_gaps)
    for index, cells in enumerate(
        path
    ):  # This adds 0, with the derivative that the search's loop cannot carry.
        flow = context.gather(matrix, "local_flow", cells)[:, None]
        gap_drift += (flow - jax.lax.stop_gradient(flow)) * (movie.get_frame(gap) - frame - 1 > index)
    gap = jnp.where(gather_rows(movie.constraints.parent, gap) == FREE, gap, -1)
    target = jnp.concatenate([direct, gap])
    is_used = _is_permitted(movie, sources, target)
    return jnp.where(is_used, target, -1), jnp.where(
        is_used, jnp.concatenate([drift, gap_drift], axis=1), 0.0
    )
