"""The published softassign for divisions: a matrix of moves and two of daughters (Gor et al., Eq. 7 to 9)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Bool, Float

from jaxtrack.core.arrays import (
    gather_rows,
    segment_sum,
)
from jaxtrack.core.incidence import Hypotheses
from jaxtrack.core.kinds import DEFAULT_KINDS
from jaxtrack.core.problem import Problem, State
from jaxtrack.energy.barriers import ABSENT, MIN_COMPLEMENT, TINY, Entropy, Scales, Sweep
from jaxtrack.errors import InputError


class ThreeMatrices(Entropy):
    """The plain entropy of three matrices, each with a slack column, under Eq. 7 and 8.

    The two daughter matrices have the same costs and so stay equal: one is stored. A solution reports each
    link's sum over the three matrices, split into moves and divisions. An entry cannot see both sisters, so
    a term's `divide` reaches a daughter's entry as half its cost with her best sister.
    """

    damping: float = 1.0

    def __call__(self, problem: Problem, state: State) -> Float[Array, ""]:  # type: ignore[override]
        """The entropy of the matrices. A link that costs the same in all three splits as k0 : k1 : k2."""
        linked, sources = problem.linked(state.assignments), problem.sizes[2]
        k = jnp.exp(jnp.clip(-state.leaving / state.temperature / 2, -60, 60))
        divides = _find_mothers(problem)
        daughter = linked * gather_rows(divides / (k + 2), problem.source)
        move = linked - 2 * daughter
        slack = jnp.maximum(
            problem.constrained()[0] - segment_sum(move + daughter, problem.source, sources), 0.0
        )
        lost = slack * divides / (k + 1)
        appear = problem.split(state.assignments).appear
        entries = jnp.concatenate([move, daughter, daughter, slack - lost, lost, lost, appear])
        entropy = jnp.sum(xlogy(entries, entries + TINY) - entries)
        return state.temperature * entropy

    def lagrange(self, problem: Problem, state: State) -> Float[Array, ""]:  # type: ignore[override]
        """The multipliers of Eq. 7 times its violations. The slacks above meet Eq. 8 by construction."""
        return state.entering @ (problem.coverage(state.assignments)[1] - problem.constrained()[1])

    def sweeper(self, problem: Problem, log_weights: Hypotheses, start: Scales) -> Callable[[Scales], Sweep]:  # type: ignore[override]
        if len(problem.kinds) > len(DEFAULT_KINDS):
            raise InputError("the barrier ThreeMatrices has no matrix for further hypothesis kinds")
        source, target, (_, _, sources, cells) = problem.source, problem.target, problem.sizes
        log_weights = jax.tree.map(jnp.ravel, log_weights)
        absorbed, enters = gather_rows(start.cell, target), problem.constrained()[1]
        move, daughter = log_weights.move + absorbed, _get_daughter_weights(problem, log_weights) + absorbed
        # A move takes both of its mother's slots, so her scale counts twice in it and once in a daughter.
        half = log_weights.vanish / 2
        peak = jax.lax.stop_gradient(half.at[source].max(jnp.maximum(move / 2, daughter)))
        peak = jnp.where(peak > -1e20, peak, 0.0)
        move, daughter = (
            jnp.exp(move - 2 * gather_rows(peak, source)),
            jnp.exp(daughter - gather_rows(peak, source)),
        )
        slack, divides = jnp.exp(half - peak), _find_mothers(problem)

        def sweep(scales: Scales) -> Sweep:
            column = jnp.exp(jnp.clip(gather_rows(scales.cell, target) - absorbed, -30, 30))
            s0 = slack**2 + segment_sum(move * column, source, sources)
            s1 = slack * divides + segment_sum(daughter * column, source, sources)
            # Eq. 9, corrected, for s1 = s2: k1 = k2 = k and k0 = k^2, where s0 k^2 + s1 k = 1.
            k = 2 / (s1 + jnp.sqrt(s1**2 + 4 * s0 + TINY))
            row = gather_rows(k, source)
            linked = (move * row + 2 * daughter) * column * row
            appear = jnp.exp(jnp.minimum(log_weights.appear + scales.cell, 30))
            outside = problem.outside * jnp.exp(jnp.minimum(scales.cell, 30))
            covered = jnp.where(
                enters, appear + outside + segment_sum(linked, target, cells) + 1e-12, 1.0
            )  # Eq. 7
            return Sweep(
                _split_links(problem, linked, appear / covered),
                2 * (peak - jnp.log(k)) * (s0 + s1 > 0),
                Scales(jnp.where(enters, scales.cell - self.damping * jnp.log(covered), 0.0), scales.link),
                jnp.max(jnp.abs(covered - 1)),
            )

        return sweep


def _find_mothers(problem: Problem) -> Bool[Array, " sources"]:
    """Which sources have rows in the daughter matrices."""
    return (
        segment_sum(problem.split(problem.allowed).divide.astype(int), problem.mother, problem.sizes[2]) > 0
    )


def _get_daughter_weights(problem: Problem, log_weights: Hypotheses) -> Float[Array, " links"]:
    """Each link's log weight as a daughter: that of its move, and half of what its best division adds."""
    allowed = problem.split(problem.allowed)
    known = gather_rows(allowed.move, problem.sisters)
    own = jnp.where(known, gather_rows(log_weights.move, problem.sisters), 0.0)
    # Where pins forbid one of the two moves, its cost is what the division has beyond the other's.
    part = jnp.where(known[0] == known[1], 0.5, ~known)
    shares = jnp.where(allowed.divide, own + part * (log_weights.divide - own.sum(axis=0)), ABSENT)
    best = jnp.full_like(log_weights.move, ABSENT).at[problem.sisters].max(shares)
    return jnp.where(
        (best < -1e20) & gather_rows(_find_mothers(problem), problem.source), log_weights.move, best
    )


def _split_links(
    problem: Problem, linked: Float[Array, " links"], appear: Float[Array, " cells"]
) -> Hypotheses:
    """Links as hypotheses. What a mother has beyond one successor is divisions, and the rest is moves.

    Her divisions share that excess by the product of their two links' odds, so that a certain link is in all.
    """
    allowed, sources = problem.split(problem.allowed), problem.sizes[2]
    successors = segment_sum(linked, problem.source, sources)
    odds = gather_rows(linked / (jnp.maximum(1 - linked, 0.0) + 100 * MIN_COMPLEMENT), problem.sisters)
    pairs = odds[0] * odds[1] * allowed.divide
    excess = jnp.maximum(successors - 1, 0.0) / (segment_sum(pairs, problem.mother, sources) + 1e-12)
    divide = pairs * gather_rows(excess, problem.mother)
    halves = problem.per_link(jnp.zeros_like(linked), divide)
    divide *= gather_rows(jnp.minimum(linked / (halves + 1e-12), 1.0), problem.sisters).min(axis=0)
    move = jnp.maximum(linked - problem.per_link(jnp.zeros_like(linked), divide), 0.0)
    vanish = jnp.maximum(1 - successors + segment_sum(divide, problem.mother, sources), 0.0)
    return problem.split_blocks(
        jnp.concatenate([move * allowed.move, divide, vanish * allowed.vanish, appear])
    )
