"""Deterministic annealing with clocked updates: assignments, then maps, then track coordinates."""

import dataclasses
from functools import reduce
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxtrack.core.arrays import find_smallest, gather_rows
from jaxtrack.core.incidence import Hypotheses
from jaxtrack.core.kinds import DEFAULT_KINDS
from jaxtrack.core.problem import Problem, State
from jaxtrack.energy.barriers import Scales, init_link_scales
from jaxtrack.energy.coupling import Coupling
from jaxtrack.energy.parameters import Evidence, list_calibrated
from jaxtrack.energy.term import Energy
from jaxtrack.energy.view import FORBIDDEN, View
from jaxtrack.errors import InputError
from jaxtrack.maps import Affine
from jaxtrack.solver.annealing import Annealing
from jaxtrack.solver.descent import descend
from jaxtrack.solver.least_squares import fit_maps, fit_tracks
from jaxtrack.solver.softassign import softassign

# Likelihoods are calibrated on this many of each cell's most probable events of a kind.
EVIDENCE_EVENT_COUNT = 2


class Geometry(NamedTuple):
    """The maps and track coordinates, where each source is expected under them, and the maps' variances."""

    maps: Affine
    tracks: Float[Array, "cells dim"]
    warped: Float[Array, "sources dim"]
    variance: Float[Array, "maps basis"]


class Solution(eqx.Module):
    """Where the annealing stands.

    Attributes:
        state: the assignments, maps, track coordinates, multipliers and temperature.
        warped: where the next update of the assignments expects each source.
        variance: of the maps' coefficients.
        corrections: the barrier's correction to each link.
        steps: how many were taken.
        error: the largest violation of a constraint, or change of an assignment, in the last step.
        converged: whether the last temperature was reached, with `error` within the tolerance.
    """

    state: State
    warped: Float[Array, "sources dim"]
    variance: Float[Array, "maps basis"]
    corrections: Float[Array, "channels slots sources"]
    steps: Int[Array, ""]
    error: Float[Array, ""]
    converged: Bool[Array, ""]

    @property
    def assignments(self) -> Float[Array, " hypotheses"]:
        return self.state.assignments


class Annealer:
    """The annealing of one problem, to run whole or step by hand: `init`, then `step` repeatedly.

    It sorts the terms by what they need. Costs that read no moving feature are evaluated once; geometric
    terms and quadratic penalties have closed forms; whatever else may depend on the geometry gets Optax steps.

    Args:
        energy: What to minimise.
    """

    def __init__(self, energy: Energy, problem: Problem, annealing: Annealing | None = None) -> None:
        self.energy, self.annealing = energy, Annealing() if annealing is None else annealing
        for kind in sorted(set(energy.kinds) - set(problem.kinds), key=repr):
            raise InputError(
                f"the problem has no hypotheses of {kind}; make it with problem(cells, kinds=energy.kinds)"
            )
        problem = jax.tree.map(  # In float64, if the caller has switched that on.
            lambda leaf: jnp.asarray(leaf, float if eqx.is_inexact_array(leaf) else None), problem
        )
        self.problem = problem = energy.add_features(problem)
        self.position, self.basis = problem.cells["position"], problem.basis()
        self.sources = sources = problem.source_count
        maps = problem.maps
        shift = (
            problem.cells["shift"][:sources] if self.annealing.leave_one_out else problem.displacement(maps)
        )
        self.start = Geometry(
            maps, self.position, self.position[:sources] + shift, jnp.zeros(maps.rest.shape[:2])
        )
        self.view = View(problem).with_geometry(self.start.warped, self.position)

        self.unpriced_costs = self._forbid_unpriced_kinds()
        self.linear = energy.evaluate_linear_terms(self.view)
        self.moving: list[tuple[float, Any]] = [
            each[:2] for each in self.linear.values() if each.is_geometric
        ]
        self.constant = reduce(
            lambda total, each: total.plus(each.weight, each.costs),
            (each for each in self.linear.values() if not each.is_geometric),
            self.unpriced_costs,
        )
        self.precision, self.anchor = jnp.zeros(maps.rest.shape[1]), jnp.zeros(len(self.position))
        self.general: list[tuple[float, Any]] = []
        term: Any
        for _, weight, term in energy.items():
            if term.closed_form == "maps":
                self.precision += weight * term.precision(*maps.rest.shape[1:])
            elif term.closed_form == "tracks":
                self.anchor += weight * term.precision(problem)
            elif not term.linear:
                self.general.append((weight, term))
        self.couplings = [
            Coupling(term, weight, problem) for _, weight, term in energy.items() if term.is_coupling
        ]
        self.closed_form = not self.general and all(term.closed_form for _, term in self.moving)
        self.smoothing = problem.joint & jnp.all(self.anchor > 0)

    def _forbid_unpriced_kinds(self) -> Hypotheses:
        """Costs that switch off each added kind that only terms of weight 0 declare."""
        costs = []
        for kind in self.problem.kinds:
            weight = sum(jnp.abs(weight) for _, weight, term in self.energy.items() if kind in term.kinds)
            cost = 0.0 if kind in DEFAULT_KINDS else FORBIDDEN * (weight == 0)
            costs.append(jnp.full(self.problem.get_block_shape(kind), cost, float))
        return self.problem.collect(costs)

    def init(self) -> Solution:
        """No assignments yet, the problem's own maps, and tracks on the detections."""
        problem, zeros = self.problem, jnp.zeros
        state = State(
            zeros(problem.allowed.shape),
            problem.maps,
            self.position,
            zeros(self.sources),
            problem.price,
            self.annealing.temperature(0),
        )
        return Solution(
            state,
            *self.start[2:],
            init_link_scales(problem),
            jnp.array(0),
            zeros(()) + jnp.inf,
            jnp.array(False),
        )

    def step(self, solution: Solution) -> Solution:
        """Cool, then update each block once."""
        return self.update_geometry(self.update_assignments(solution))

    def run(self) -> Solution:
        """Step from the start until converged."""
        return self.annealing.repeat(
            self.step, self.init(), self.annealing.steps, lambda each: each.converged
        )

    def _get_view(self, solution: Solution) -> View:
        # Track coordinates depend on each cell's present links, so leaving those out means the detections.
        return self.view.with_geometry(
            solution.warped, self.position if self.annealing.leave_one_out else solution.state.tracks
        )

    def _evaluate_general(self, state: State) -> Float[Array, ""]:
        return sum((weight * term(self.problem, state) for weight, term in self.general), jnp.zeros(()))

    def _get_cost_blocks(self, solution: Solution) -> Hypotheses:
        view, state = self._get_view(solution), solution.state
        costs = reduce(
            lambda total, each: total.plus(each[0], each[1].costs(view)), self.moving, self.constant
        )
        for coupling in self.couplings:
            costs = costs.plus(1.0, coupling.compute_costs(state.assignments))
        if self.general:
            gradient = jax.grad(lambda p: self._evaluate_general(dataclasses.replace(state, assignments=p)))
            costs = costs.plus(1.0, self.problem.split(gradient(state.assignments)))
        return costs

    def costs(self, solution: Solution) -> Float[Array, " hypotheses"]:
        """The gradient of the terms by the assignments."""
        return self._get_cost_blocks(solution).flat()

    def update_assignments(self, solution: Solution) -> Solution:
        """Softassign at the next temperature."""
        annealing, state = self.annealing, solution.state
        temperature = annealing.temperature(solution.steps)
        scales = Scales(-state.entering / temperature, solution.corrections)
        swept = softassign(
            self.energy.barrier, self.problem, self._get_cost_blocks(solution), temperature, scales, annealing
        )
        p = swept.assignments.flat()
        error = jnp.maximum(swept.violation, jnp.max(jnp.abs(p - state.assignments)))
        if self.general or self.couplings:
            # Costs that depend on the assignments can make full steps swing between two answers.
            p = jnp.where(solution.steps > 0, (p + state.assignments) / 2, p)
        leaving, entering = temperature * swept.log_normaliser, -temperature * swept.scales.cell
        converged = (error < annealing.tolerance) & (solution.steps >= annealing.cooling)
        state = State(p, state.maps, state.tracks, leaving, entering, temperature)
        return Solution(
            state, solution.warped, solution.variance, swept.scales.link, solution.steps + 1, error, converged
        )

    def update_geometry(self, solution: Solution) -> Solution:
        """Refit the maps, then the track coordinates, to the assignments."""
        new = jax.lax.cond(self.annealing.refit, self._refit_geometry, lambda _: self.start, solution)
        state = dataclasses.replace(solution.state, maps=new.maps, tracks=new.tracks)
        return dataclasses.replace(solution, state=state, warped=new.warped, variance=new.variance)

    def _refit_geometry(self, solution: Solution) -> Geometry:
        problem, sources, state = self.problem, self.sources, solution.state
        held_out = self.annealing.leave_one_out
        view, p = self._get_view(solution), problem.split_blocks(state.assignments)
        springs = [jnp.zeros(problem.link_shape)] * (self.position.shape[1] + 1)
        for weight, term in self.moving:
            if term.closed_form == "springs":
                springs = [
                    total + weight * each
                    for total, each in zip(springs, term.springs(view, p, held_out), strict=True)
                ]
        *force, stiffness = springs

        tracks = self.position if held_out else state.tracks
        shift, weights = solution.warped - tracks[:sources], stiffness.sum(axis=0)
        moment = weights[:, None] * shift + jnp.stack([each.sum(axis=0) for each in force], axis=1)
        fit = fit_maps(problem, self.basis, weights, moment, self.precision)

        def smooth_tracks() -> Array:
            offset, target = tracks - self.position, problem.target.reshape(problem.link_shape)
            slack = [
                near - gather_rows(far, target)
                for near, far in zip((shift - fit.displacement + offset[:sources]).T, offset.T, strict=True)
            ]
            anchor = jnp.where(self.smoothing, self.anchor, 1.0)
            return fit_tracks(
                problem, anchor, stiffness, jnp.stack(force) + stiffness * jnp.stack(slack), state.tracks
            )

        if self.annealing.gradient == "unrolled":  # Under vmap, a cond in a tangent map cannot be transposed.
            maps, tracks = fit.maps, jnp.where(self.smoothing, smooth_tracks(), self.position)
        else:
            maps, tracks = fit.maps, jax.lax.cond(self.smoothing, smooth_tracks, lambda: self.position)
        if not self.closed_form:
            maps, tracks = self._descend_geometry(state, maps, tracks, fit.variance)
        shift = fit.displacement if self.closed_form else problem.displacement(maps, self.basis)
        if held_out:
            shift += fit.held_out - fit.displacement + problem.cells["lead"][:sources]
        return Geometry(maps, tracks, (self.position if held_out else tracks)[:sources] + shift, fit.variance)

    def _descend_geometry(
        self, state: State, maps: Affine, tracks: Array, variance: Array
    ) -> tuple[Affine, Array]:
        def with_unknowns(unknowns: tuple[Array, Array]) -> State:
            return eqx.tree_at(lambda state: (state.maps.coefficients, state.tracks), state, unknowns)

        def objective(unknowns: tuple[Array, Array]) -> Array:
            trial = with_unknowns(unknowns)
            warped = trial.tracks[: self.sources] + self.problem.displacement(trial.maps, self.basis)
            view = self.view.with_geometry(warped, trial.tracks)
            moving = sum(weight * term.costs(view).flat() @ state.assignments for weight, term in self.moving)
            penalties = jnp.sum(self.precision[:, None] * (unknowns[0] - maps.rest) ** 2)
            anchors = jnp.sum(self.anchor[:, None] * (trial.tracks - self.position) ** 2)
            return moving + (penalties + anchors) / 2 + self._evaluate_general(trial)

        deviation = jnp.where(self.smoothing, jnp.maximum(self.anchor, 1e-9) ** -0.5, 0.0)
        reach = (0.3 * jnp.minimum(variance + 1e-30, 1.0)[..., None] ** 0.5, 0.3 * deviation[:, None])
        best = with_unknowns(
            descend(objective, (state.maps.coefficients, state.tracks), (maps.coefficients, tracks), reach)
        )
        return best.maps, best.tracks

    def evidence(self, solution: Solution) -> list[Evidence]:
        """The gradient and curvature of the energy by each calibrated parameter, in order."""
        view, blocks = self._get_view(solution), self.problem.split_blocks(solution.assignments)
        blocks = blocks._replace(move=self.problem.sum_by_link(blocks))
        view.likely_events = {
            kind.name: find_smallest(1 / block, min(EVIDENCE_EVENT_COUNT, len(block)))
            for kind, block in zip(self.problem.kinds, blocks, strict=True)
        }
        evidence: list[Evidence] = []
        for term in self.energy.terms:
            if term.needs in self.problem.blank_features:
                sizes = [each.value.size for each in list_calibrated(term)]
                evidence += [Evidence(jnp.zeros(size), jnp.zeros((size, size))) for size in sizes]
            else:
                evidence += term.evidence(view, solution.state, solution.variance)
        return evidence
