"""A pass and its stages. `run_passes` applies them to a whole movie, and `track` to one window at a time."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxtrack.core.arrays import fill_missing
from jaxtrack.core.derived import get_derived_layout
from jaxtrack.core.features import Features, FeatureSpec
from jaxtrack.core.kinds import HypothesisKind, Slots
from jaxtrack.core.movie import Movie
from jaxtrack.core.problem import Problem
from jaxtrack.core.spatial import build_spatial_index
from jaxtrack.energy.parameters import (
    convert_floats,
    get_calibration,
    get_evidence_size,
    get_priors,
    update_calibration,
    with_calibration,
)
from jaxtrack.energy.term import Energy, Term
from jaxtrack.errors import InputError
from jaxtrack.pipeline.beliefs import LinkSummary, store_beliefs, summarise_solution
from jaxtrack.pipeline.config import ContextParameters, PassConfig, PassSettings
from jaxtrack.pipeline.context import compute_context, get_context_layout
from jaxtrack.pipeline.hypotheses import build_problem
from jaxtrack.pipeline.state import (
    RECORDED_EVENT_COUNT,
    RECORDED_LINK_COUNT,
    Beliefs,
    Competition,
    Departures,
    Inputs,
    PassState,
    RecordedEvents,
    get_recorded_kinds,
    init_competition,
)
from jaxtrack.pipeline.window import Window, extract_window
from jaxtrack.solver.annealer import Annealer, Solution
from jaxtrack.solver.annealing import Annealing


class WindowResult(NamedTuple):
    """What the movie's state takes from a solved window."""

    beliefs: Beliefs
    is_entered: Bool[Array, " cells"]
    coefficients: Float[Array, "maps basis dim"]
    evidence: Float[Array, " evidence"]


class Progress(NamedTuple):
    """How many parents a pass changed, and the summed variance of the links' probabilities."""

    changed_count: Int[Array, ""]
    uncertainty: Float[Array, ""]


def unpack_features(inputs: Inputs) -> dict[str, Array]:
    """The columns, derived features and context of all cells, by name."""
    dim = inputs.movie.position.shape[1]
    return (
        inputs.columns
        | get_derived_layout(dim).unpack(inputs.derived)
        | get_context_layout(dim).unpack(inputs.context)
    )


def pack_features(movie: Movie, cells: Mapping[str, Array]) -> Inputs:
    """The inputs of a first pass, from the columns, derived features and context by name."""
    derived, context = (get(movie.position.shape[1]) for get in (get_derived_layout, get_context_layout))
    columns = {name: values for name, values in cells.items() if name not in derived.names + context.names}
    index = build_spatial_index(movie.tree, cells["position"], movie.is_real)
    return Inputs(movie, index, derived.pack(cells), context.pack(cells), columns, init_competition(movie))


def init_beliefs(inputs: Inputs, kinds: tuple[HypothesisKind, ...], slots: Slots) -> Beliefs:
    """No links yet, the displacement by the initial maps, and tracks on the detections."""
    position = get_derived_layout(inputs.movie.position.shape[1]).unpack(inputs.derived)["position"]
    context = get_context_layout(position.shape[1]).unpack(inputs.context)
    field = context["shift"] - context["lead"]
    count, dim = position.shape

    def fill(value: float, *leading: int) -> Array:
        return jnp.full((*leading, count), value, type(value))

    def init_events(side: str) -> dict[str, RecordedEvents]:
        return {
            kind.name: RecordedEvents(
                fill(-1, kind.link_count, RECORDED_EVENT_COUNT), fill(0.0, RECORDED_EVENT_COUNT)
            )
            for kind in get_recorded_kinds(kinds, side)
        }

    links, drift = fill(0.0, RECORDED_LINK_COUNT), fill(0.0, dim, RECORDED_LINK_COUNT)
    targets = fill(-1, slots.total), fill(-1, RECORDED_LINK_COUNT)
    departures = Departures(
        *targets, links, links, links, drift, fill(0.0), fill(0.0), field.T, init_events("outgoing")
    )
    return Beliefs(departures, init_events("incoming"), position.T, fill(0.0))


def get_log_motility(inputs: Inputs) -> Float[Array, ""]:
    """The mean log of the cells' unexplained steps, in spacings."""
    cells = unpack_features(inputs)
    return jnp.mean(cells["log_motility"] - cells["log_spacing"], where=inputs.movie.is_real)


def compute_added_features(inputs: Inputs, specs: tuple[FeatureSpec, ...]) -> dict[str, Array]:
    """The features that terms declare, under the present context."""
    return Features(inputs.movie, specs, unpack_features(inputs)).evaluate_all()


def solve_window(
    energy: Energy, problem: Problem, window: Window, settings: PassSettings, annealing: Annealing
) -> tuple[WindowResult, Solution]:
    """Anneal the `problem` of a window. `annealing` gives the static options, and its bounds if it is unrolled."""
    schedule = dataclasses.replace(
        annealing,
        start=settings.start_temperature,
        end=settings.end_temperature,
        cooling=settings.cooling,
        tolerance=settings.tolerance,
        refit=settings.refit,
    )
    if annealing.gradient == "unrolled":
        annealer = Annealer(energy, problem, schedule)

        def step_if_scheduled(solution: Solution, index: Array) -> tuple[Solution, None]:
            return jax.lax.cond(index < settings.steps, annealer.step, lambda same: same, solution), None

        solution = jax.lax.scan(step_if_scheduled, annealer.init(), jnp.arange(annealing.steps))[0]
    else:
        annealer = Annealer(
            energy, problem, dataclasses.replace(schedule, steps=settings.steps, sweeps=settings.sweeps)
        )
        solution = annealer.run()

    def gather_evidence() -> Array:
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, jax.tree.leaves(annealer.evidence(solution)))])

    evidence = jax.lax.cond(settings.calibrate, gather_evidence, lambda: jnp.zeros(get_evidence_size(energy)))
    beliefs = summarise_solution(annealer.problem, solution, window.cells)
    return WindowResult(
        beliefs, problem.constrained()[1], solution.state.maps.coefficients, evidence
    ), solution


def update_context(
    inputs: Inputs,
    beliefs: Beliefs,
    parameters: ContextParameters,
    damping: Float[Array, ""],
    has_images: bool = True,
) -> tuple[Float[Array, "context cells"], Competition, Progress]:
    """Recompute the context from `beliefs`. `damping` in [0, 1) is the weight of the previous values.

    Without `has_images`, the features that derive from intensities are left NaN at no cost.
    """
    links = LinkSummary(inputs.movie, beliefs)
    context = compute_context(links, unpack_features(inputs), parameters, has_images)
    matrix = get_context_layout(inputs.movie.position.shape[1]).pack(context)
    competition = links.get_competition()
    progress = Progress(
        jnp.sum(competition.parent != inputs.competition.parent), jnp.sum(links.linked * (1 - links.linked))
    )
    return matrix + damping * fill_missing(inputs.context - matrix), competition, progress


def init_state(energy: Energy, problem: Problem) -> PassState:
    """The state before the first pass over the movie of `problem`, with its features, context and maps."""
    if problem.movie is None:
        raise InputError("passes need the problem of a whole movie, as jaxtrack.problem makes it")
    problem = jax.tree.map(
        lambda leaf: jnp.asarray(leaf, float if eqx.is_inexact_array(leaf) else None), problem
    )
    movie = jax.tree.map(lambda leaf: leaf.astype(int) if leaf.dtype.kind == "i" else leaf, problem.movie)
    inputs = pack_features(movie, problem.cells)
    beliefs = init_beliefs(inputs, energy.kinds, problem.slots)
    return PassState(inputs, beliefs, problem.maps, jnp.asarray(get_calibration(energy), float), jnp.array(0))


def _run_pass(config: PassConfig, energy: Energy, state: PassState) -> tuple[PassState, Problem, Solution]:
    inputs, movie, slots = state.inputs, state.inputs.movie, state.beliefs.departures.slots
    is_final = state.pass_count >= config.passes
    settings = config.get_settings(state.pass_count, is_final, get_log_motility(inputs), energy.is_pairwise)
    inputs = inputs._replace(columns=inputs.columns | compute_added_features(inputs, energy.features))
    window = extract_window(inputs, jnp.arange(len(movie.rows)), settings.use_gaps, slots, 0)
    problem = build_problem(window, energy.kinds, slots, state.maps, movie.patch, is_final, settings.joint)
    annealing = config.get_unrolled_schedule(energy.is_pairwise)
    result, solution = solve_window(
        with_calibration(energy, state.calibration), problem, window, settings, annealing
    )
    beliefs = store_beliefs(
        state.beliefs,
        result.beliefs,
        window.cells,
        result.is_entered,
        window.is_source,
        settings.refit,
        movie,
    )
    context, competition, progress = update_context(inputs, beliefs, config.context, settings.damping)
    calibration = update_calibration(*get_priors(energy), state.calibration, result.evidence)
    state = PassState(
        state.inputs._replace(context=context, competition=competition),
        beliefs,
        solution.state.maps,
        jnp.where(settings.calibrate, calibration, state.calibration),
        state.pass_count + 1,
    )
    return (
        state,
        problem,
        dataclasses.replace(solution, converged=progress.changed_count <= 1 + progress.uncertainty),
    )


def run_pass(config: PassConfig, energy: Energy, state: PassState) -> PassState:
    """One pass: find candidates, solve, calibrate, and recompute the context. Pure JAX.

    Args:
        config: the schedule. The passes after `config.passes` others are final ones.
        energy: what to minimise; `state.calibration` replaces its calibrated values.
        state: from `init_state` or from the pass before.
    """
    return _run_pass(config, energy, state)[0]


def run_passes(
    energy: Energy | Term, problem: Problem, config: PassConfig | None = None
) -> tuple[Problem, Solution]:
    """All of `track` in pure JAX: `jit`, `vmap` and `grad` apply to every argument.

    It runs every pass and sweep of the schedule, so that the result is a piecewise smooth function of its arguments;
    gradients are unrolled, with the candidates as constants.

    Args:
        energy: what to minimise.
        problem: a whole movie, from `jaxtrack.problem`.
        config: the schedule and the context's parameters; fewer `passes` make training cheaper.

    Returns:
        The last pass's problem, with its candidates and context, and its solution; `to_table` takes both.
    """
    return _run_passes(
        *convert_floats(((1.0 * energy).drop_idle_couplings(), problem, config or PassConfig()))
    )


@eqx.filter_jit
def _run_passes(energy: Energy, problem: Problem, config: PassConfig) -> tuple[Problem, Solution]:
    advance = jax.jit(jax.checkpoint(lambda state: _run_pass(config, energy, state)))
    state = init_state(energy, problem)
    _, *placeholders = jax.tree.map(jnp.zeros_like, jax.eval_shape(advance, state))
    carry: Any = (state, *placeholders)
    state, last, solution = jax.lax.scan(
        lambda carry, _: (advance(carry[0]), None), carry, length=config.passes + 2
    )[0]
    return dataclasses.replace(last, movie=problem.movie), solution
