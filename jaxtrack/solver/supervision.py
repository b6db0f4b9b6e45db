"""What an annotated lineage says of a problem's hypotheses, and its likelihood under an energy."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxtrack.core.arrays import gather_rows
from jaxtrack.core.problem import Problem
from jaxtrack.energy.barriers import Scales
from jaxtrack.energy.term import Energy, Term
from jaxtrack.solver.annealer import Annealer
from jaxtrack.solver.annealing import Annealing
from jaxtrack.solver.softassign import softassign

SINGLE_STEP = Annealing(start=1.0, cooling=0, steps=1, sweeps=25, tolerance=0.01, refit=False)
MIN_PROBABILITY = 1e-5


class Labels(NamedTuple):
    """An annotation in terms of one problem. What its candidates cannot express counts as not annotated.

    Attributes:
        consistent: which hypotheses agree with the annotation.
        annotated: which links it names, followed by which cells it gives no parent.
        missing_share: the share of its links that are no candidates.
    """

    consistent: Bool[Array, " hypotheses"]
    annotated: Bool[Array, " links+cells"]
    missing_share: Float[Array, ""]


def match_annotation(problem: Problem, parent: Int[Array, " cells"]) -> Labels:
    """The labels for each cell's annotated `parent`: a row of the table, -1 for none, or FREE."""
    target, source_rows = problem.target.reshape(problem.link_shape), problem.rows[: problem.source_count]
    allowed = problem.split_blocks(problem.allowed)
    is_true = (problem.sum_by_link(jax.tree.map(jnp.float32, allowed)) > 0) & (
        gather_rows(parent, target) == source_rows
    )

    def match_outgoing(is_true: Array, is_possible: Array) -> list[Array]:
        return [
            block
            & (sum(problem.gather_links(kind, is_true * 1)) == is_true.sum(axis=0))
            & (sum(problem.gather_links(kind, ~is_possible * 1)) == 0)
            for kind, block in zip(problem.kinds, allowed, strict=True)
            if kind.side == "outgoing"
        ]

    is_true &= jnp.concatenate(match_outgoing(is_true, jnp.ones_like(is_true))).any(axis=0)
    is_found, is_local = problem.sum_by_target(is_true * 1) > 0, jnp.isin(parent, source_rows, method="sort")
    is_possible = is_true | ~gather_rows(is_found | (parent == -1) | (parent >= 0) & ~is_local, target)
    outgoing = iter(match_outgoing(is_true, is_possible))
    consistent = problem.collect(
        next(outgoing)
        if kind.side == "outgoing"
        else block & ~is_found & ((parent != -1) | (not kind.link_count))
        for kind, block in zip(problem.kinds, allowed, strict=True)
    )
    annotated = jnp.concatenate([is_true.ravel(), (parent == -1) & problem.constrained()[1]])
    return Labels(
        consistent.flat(), annotated, 1 - is_true.sum() / jnp.maximum(jnp.sum((parent >= 0) & is_local), 1)
    )


def compare_with_labels(
    energy: Energy, problem: Problem, labels: Labels
) -> tuple[Array, Float[Array, " links+cells"]]:
    """A surrogate whose gradient is that of the labels' negative log likelihood; and minus the log probability of
    each link, and of each cell's having no parent."""
    annealer = Annealer(energy, problem, SINGLE_STEP)
    problem, initial = annealer.problem, annealer.init()
    if annealer.general or annealer.couplings:
        initial = jax.lax.stop_gradient(annealer.update_assignments(initial))
    costs = annealer.costs(initial)

    def solve_within(allowed: Array) -> Array:
        restricted, blocks = jax.lax.stop_gradient(
            (dataclasses.replace(problem, allowed=allowed), problem.split_blocks(costs))
        )
        scales = Scales(-problem.price, initial.corrections)
        return softassign(
            jax.lax.stop_gradient(energy.barrier), restricted, blocks, jnp.ones(()), scales, SINGLE_STEP
        ).assignments.flat()

    free, clamped = jax.lax.map(solve_within, jnp.stack([problem.allowed, labels.consistent]))
    unlinked = sum(
        block.sum(axis=0)
        for kind, block in zip(problem.kinds, problem.split_blocks(free), strict=True)
        if kind.side == "incoming" and not kind.link_count
    )
    return jnp.sum(costs * (clamped - free)), -jnp.log(
        jnp.append(problem.linked(free), unlinked) + MIN_PROBABILITY
    )


def likelihood_loss(energy: Energy | Term, problem: Problem, labels: Labels) -> Float[Array, ""]:
    """A loss for your own training loop: minus the mean log probability of the annotated parents.

    Its gradient, by the energy's parameters and by the problem's features, is that of the free energy with the
    annotation enforced less the free energy without, so it needs no differentiation through the solver.

    Args:
        energy: what to train.
        problem: one movie, with the maps and context held as they are.
        labels: from `jaxtrack.labels`.
    """
    surrogate, surprise = compare_with_labels(1.0 * energy, problem, labels)
    value = jnp.sum(surprise * labels.annotated) + surrogate - jax.lax.stop_gradient(surrogate)
    return value / jnp.maximum(jnp.sum(labels.annotated), 1)
