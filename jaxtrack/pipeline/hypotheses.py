"""The hypotheses over a window's links, as the problem that the solver is given."""

import math
from collections.abc import Mapping
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxtrack.core.arrays import (
    fill_missing,
    find_segment_maxima,
    find_smallest,
    gather_rows,
    materialize_array,
    select_rows,
)
from jaxtrack.core.derived import get_derived_layout
from jaxtrack.core.incidence import Incidence, get_patterns
from jaxtrack.core.kinds import INCOMING_SLOT_COUNT, HypothesisKind, Slots
from jaxtrack.core.problem import MapStack, Problem
from jaxtrack.pipeline.context import get_context_layout
from jaxtrack.pipeline.state import get_recorded_kinds
from jaxtrack.pipeline.window import Window

# The misfit that ranks a cell's events with several links. It only decides which are kept.
MIN_SCALE, SIZE_VARIANCE = 0.05, 0.06  # In spacings; of the log of the successors' summed size.
SHARE_VARIANCE = 0.15  # Of the log of each successor's share of that size.
DISTANCE_WEIGHT = 5.0  # On each successor's squared distance from the cell, in spacings.
GAP_PENALTY, UNFORCED_PENALTY = 3.0, 1e4
RIVAL_WEIGHT, MIN_CLAIM = 0.5, 1e-3  # On the log of the other sources' claims on a successor.


def _get_offsets(window: Window, cells: Mapping[str, Array]) -> list[Float[Array, "slots sources"]]:
    """The components of each link's target less its source's expected position."""
    count = len(window.is_source)
    axes = zip(cells["position"].T, cells["shift"].T, window.drift, strict=True)
    return [
        gather_rows(position, window.target) - drift - (position + shift)[:count]
        for position, shift, drift in axes
    ]


def _compare_sizes(ratio: Array) -> Array:
    """About log(`ratio`)^2, without the logarithm; 0 if a size is unknown."""
    return fill_missing((ratio - 1) ** 2 / ratio)


def _select_events(
    window: Window, cells: Mapping[str, Array], kind: HypothesisKind, slots: Slots
) -> Int[Array, "events cells"]:
    """The rows of `get_patterns` that each cell keeps, and -1 where it has too few."""
    patterns, count, source_count = (
        get_patterns(kind, slots),
        kind.get_event_count(slots),
        len(window.is_source),
    )
    if count is None or count >= len(patterns) or kind.side == "incoming":
        owner_count = source_count if kind.side == "outgoing" else len(window.cells)
        return jnp.broadcast_to(jnp.arange(len(patterns))[:, None], (len(patterns), owner_count))
    used_count, own = patterns.max() + 1, {name: values[:source_count] for name, values in cells.items()}

    def sum_combinations(values: Array) -> Array:
        """The sums over all tuples of slots, by broadcasting, which vectorises where gathering the events' does not."""
        return reduce(lambda total, each: total[..., None, :] + each, [values[:used_count]] * kind.link_count)

    scale = (
        jnp.exp(own["log_motility"] + 0.3 * jnp.maximum(own["restless_before"], 0))
        + MIN_SCALE * own["spacing"]
    )
    offsets = _get_offsets(window, cells)
    misfit = sum(sum_combinations(each / (scale * kind.link_count)) ** 2 for each in offsets)
    share = jnp.exp(gather_rows(cells["log_size"], window.target) - own["log_size"] - own["growth"])
    penalty = _compare_sizes(share * kind.link_count) / SHARE_VARIANCE + GAP_PENALTY * window.missed
    penalty += DISTANCE_WEIGHT * sum(each * each for each in offsets) / (own["spacing"] ** 2 + scale**2)
    penalty += RIVAL_WEIGHT * jnp.log(window.rival_claim + MIN_CLAIM) - RIVAL_WEIGHT * math.log(MIN_CLAIM)
    penalty += UNFORCED_PENALTY * (~window.is_forced & (window.forced_count > 0))
    misfit += _compare_sizes(sum_combinations(share)) / SIZE_VARIANCE
    misfit += sum_combinations(
        materialize_array(jnp.where(window.target != jnp.arange(source_count), penalty, jnp.inf))
    )
    rows = np.ravel_multi_index(tuple(patterns.T), (used_count,) * kind.link_count)
    return find_smallest(gather_rows(misfit.reshape(-1, source_count), rows), count)


def _get_allowed(window: Window, incidence: Incidence, kind: HypothesisKind) -> Bool[Array, "events cells"]:
    """The events of `kind` whose links all exist and that satisfy the constraints of every cell that they cover."""
    is_used = window.target != jnp.arange(incidence.source_count)

    def is_satisfied(link_count: int, forced_count: Array | int) -> Array:
        is_within = (window.min_successors <= link_count) & (link_count <= window.max_successors)
        return window.is_source & is_within & (forced_count == window.forced_count)

    if kind.side == "outgoing":
        allowed = is_satisfied(kind.link_count, sum(incidence.gather_links(kind, window.is_forced * 1)))
    elif kind.link_count:
        is_used &= is_satisfied(1, window.is_forced * 1)
        exists = incidence.incoming >= 0  # type: ignore[operator]
        allowed = jnp.stack(
            [select_rows(jnp.asarray(exists), each) for each in incidence.get_slots(kind)]
        ).all(axis=0)
    else:
        allowed = (incidence.sum_by_target(is_used * 1) > 0) & ~window.needs_parent
    allowed &= incidence.events.get(kind.name, 0) >= 0
    for each in incidence.gather_links(kind, is_used):
        allowed &= each
    return jnp.broadcast_to(allowed, incidence.get_block_shape(kind))


def build_problem(
    window: Window,
    kinds: tuple[HypothesisKind, ...],
    slots: Slots,
    maps: MapStack,
    patch: Int[Array, " tiles"],
    informed: Bool[Array, ""],
    joint: Bool[Array, ""],
) -> Problem:
    """The hypotheses of `kinds` over a window's links. The other arguments are the fields of `Problem`."""
    dim, target, incoming = len(window.drift), window.target.ravel(), None
    cells = get_derived_layout(dim).unpack(window.derived) | get_context_layout(dim).unpack(window.context)
    if get_recorded_kinds(kinds, "incoming"):
        distance = sum(each * each for each in _get_offsets(window, cells))
        is_direct = (window.target != jnp.arange(len(window.is_source))) & (window.missed == 0)
        incoming = find_segment_maxima(
            (is_direct / (1 + distance)).ravel(), target, len(window.cells), INCOMING_SLOT_COUNT
        )
    recorded = [*get_recorded_kinds(kinds, "outgoing"), *get_recorded_kinds(kinds, "incoming")]
    events = {
        kind.name: _select_events(window, jax.lax.stop_gradient(cells), kind, slots) for kind in recorded
    }
    incidence = Incidence(kinds, slots, target, incoming, events, jnp.zeros(0, bool), window.outside)
    allowed = incidence.collect(_get_allowed(window, incidence, kind) for kind in kinds).flat()
    links = {name: getattr(window, name).ravel() for name in ("elapsed", "missed", "overlap")}
    links |= {"log_elapsed": jnp.log(links["elapsed"]), "drift": window.drift.reshape(dim, -1).T}
    return Problem(
        kinds,
        slots,
        target,
        incoming,
        events,
        allowed,
        window.outside,
        window.columns | cells,
        links,
        window.rows,
        window.neighbours,
        maps,
        patch,
        window.price,
        jnp.asarray(informed),
        jnp.asarray(joint),
        None,
    )
