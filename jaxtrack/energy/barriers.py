"""The barriers that keep assignments soft, each with the softassign sweep that minimises under it."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Float

from jaxtrack.core.arrays import gather_rows, materialize_array
from jaxtrack.core.incidence import Hypotheses, Incidence
from jaxtrack.core.problem import State

MIN_COMPLEMENT = 1e-5  # A link counts as this far from certain, which float32 can still tell from 1.
TINY = 1e-30
MAX_EXPONENT = 30.0
ABSENT = -1e30  # The log weight of a hypothesis that does not exist.


class Scales(NamedTuple):
    """The logs of what softassign iterates on.

    Attributes:
        cell: the scale of each cell's incoming constraint.
        link: channel 0 corrects each link as part of an outgoing event. Channel 1, if incoming events have
            links, is each link's weight as part of such an event.
    """

    cell: Float[Array, " cells"]
    link: Float[Array, "channels slots sources"]


class Sweep(NamedTuple):
    """The outcome of normalising once: the assignments before it, as blocks, and the scales after it."""

    assignments: Hypotheses
    log_normaliser: Float[Array, " sources"]
    scales: Scales
    violation: Float[Array, ""]


def init_link_scales(problem: Incidence) -> Float[Array, "channels slots sources"]:
    return jnp.zeros((1 + (problem.incoming is not None), *problem.link_shape))


def _exp_clipped(exponent: Array) -> Array:
    return jnp.exp(jnp.minimum(exponent, MAX_EXPONENT))


class Entropy(eqx.Module):
    """The barrier sum p (log p - 1), with the constraints that every detection is covered once each way.

    `damping` shortens each step of the scales, because an event with several links changes several at once.
    """

    damping: float = 0.8

    @property
    def cavity(self) -> float:
        """The weight of the Bethe correction."""
        return 0.0

    def __call__(self, problem: Incidence, state: State) -> Float[Array, ""]:
        p = jnp.where(problem.allowed, state.assignments, 0.0)
        blocks, bethe = problem.split_blocks(p), 0.0
        for side in ("outgoing", "incoming"):
            linked = problem.sum_by_link(blocks, lambda kind, side=side: kind.side == side)  # type: ignore[misc]
            free, top = jnp.maximum(1 - linked, 0.0) + MIN_COMPLEMENT, 1 + MIN_COMPLEMENT
            bethe += jnp.sum(xlogy(free, free) - free + top - xlogy(top, top))  # type: ignore[assignment]
        return state.temperature * (jnp.sum(p * (jnp.log(p + TINY) - 1)) - self.cavity * bethe)

    def lagrange(self, problem: Incidence, state: State) -> Float[Array, ""]:
        """The multipliers times the constraints' violations."""
        (outgoing, incoming), (leaves, enters) = problem.coverage(state.assignments), problem.constrained()
        return state.leaving @ (outgoing - leaves) + state.entering @ (incoming - enters)

    def sweeper(
        self, problem: Incidence, log_weights: Hypotheses, start: Scales
    ) -> Callable[[Scales], Sweep]:
        """Softassign for the weights exp(-cost / T), given as blocks: a function from scales to better scales.

        A sweep normalises every outgoing constraint, then every incoming one. The scales `start` are absorbed into
        the weights in the log domain, so that sweeps near them can multiply and add without overflow.
        """
        target, enters = problem.target.reshape(problem.link_shape), problem.constrained()[1]
        blocks = dict(zip(problem.kinds, log_weights, strict=True))
        incoming = {kind: block for kind, block in blocks.items() if kind.side == "incoming"}
        absorbed = gather_rows(start.cell, target) + start.link[0]
        shifted = {
            kind: sum(problem.gather_links(kind, absorbed), block)
            for kind, block in blocks.items()
            if kind not in incoming
        }
        is_shared = (
            problem.sum_by_link(problem.split_blocks(problem.allowed * 1.0), incoming.__contains__) > 0
        )
        rows = [*shifted.values(), *jnp.where(is_shared, start.link[1:], ABSENT)]
        peak = jax.lax.stop_gradient(reduce(jnp.maximum, (each.max(axis=0) for each in rows)))
        peak = jnp.where(peak > ABSENT / 1e10, peak, 0.0)
        weights = {kind: jnp.exp(block - peak) for kind, block in shifted.items()}
        unlinked = sum((block.sum(axis=0) for kind, block in weights.items() if not kind.link_count), 0.0)
        link_sums = {
            kind: problem.prepare_link_sums(kind, block) for kind, block in weights.items() if kind.link_count
        }

        def sweep(scales: Scales) -> Sweep:
            exponent = gather_rows(scales.cell, target) + scales.link[0] - absorbed
            message = _exp_clipped(jnp.maximum(exponent, -MAX_EXPONENT))
            masses = {
                kind: message * materialize_array(sum_links(message)) for kind, sum_links in link_sums.items()
            }
            shared = jnp.where(
                is_shared, _exp_clipped(scales.link[1:] - peak), 0.0
            )  # Empty without channel 1.
            per_event = sum((mass / kind.link_count for kind, mass in masses.items()), shared.sum(axis=0))
            normaliser = sum(jnp.unstack(per_event), unlinked)
            normaliser = jnp.where(normaliser > TINY, normaliser, 1.0)
            log_normaliser, share = peak + jnp.log(normaliser), 1 / normaliser
            linked = reduce(jnp.add, masses.values()) * share
            claim = linked * jnp.exp(-self._get_correction(linked) - scales.link[0])
            log_offer = -log_normaliser - self._get_correction(shared * share).sum(axis=0)

            events = {
                kind: _exp_clipped(sum(problem.gather_links(kind, log_offer), block + scales.cell))
                for kind, block in incoming.items()
            }
            covered = sum((block.sum(axis=0) for block in events.values()), problem.sum_by_target(claim))
            covered = jnp.where(enters, covered + problem.outside * _exp_clipped(scales.cell) + 1e-12, 1.0)
            granted = claim / gather_rows(covered, target)
            events = {kind: block / covered for kind, block in events.items()}
            events |= {
                kind: reduce(jnp.multiply, problem.gather_links(kind, message), block) * share
                for kind, block in weights.items()
            }
            assignments = problem.collect(events[kind] for kind in problem.kinds)
            links, violation = [-self._get_correction(granted)], jnp.max(jnp.abs(granted - linked))
            if len(shared):
                granted = problem.sum_by_link(assignments, incoming.__contains__)
                links.append(jnp.log(granted + TINY) - self._get_correction(granted) - log_offer)
                violation = jnp.maximum(violation, jnp.max(jnp.abs(granted - shared[0] * share)))
            updated = Scales(jnp.where(enters, scales.cell - jnp.log(covered), 0.0), jnp.stack(links))
            damped = jax.tree.map(lambda old, new: old + self.damping * (new - old), scales, updated)
            return Sweep(assignments, log_normaliser, damped, violation)

        return sweep

    def _get_correction(self, linked: Float[Array, "..."]) -> Float[Array, "..."]:
        return self.cavity * jnp.log(jnp.maximum(1 - linked, 0.0) + MIN_COMPLEMENT)


class Bethe(Entropy):
    """The Bethe entropy: the plain barrier less `weight` times sum (1 - q) log(1 - q) over the links.

    Softassign under it is belief propagation, in which the message to a link leaves out that link's own message.
    At temperature 1 its assignments are close to the true marginals, which the plain entropy blurs.
    """

    weight: float = 1.0

    @property
    def cavity(self) -> float:
        return self.weight
