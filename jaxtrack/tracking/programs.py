"""The stages of a pass as compiled programs, and their arguments."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Int

from jaxtrack import devices, traces
from jaxtrack.core.derived import OPTIONAL_FEATURES
from jaxtrack.core.kinds import Slots
from jaxtrack.core.problem import Problem
from jaxtrack.core.spatial import SpatialIndex, TileTree
from jaxtrack.energy import parameters
from jaxtrack.energy.parameters import (
    convert_floats,
    get_priors,
    with_calibration,
)
from jaxtrack.energy.term import Energy
from jaxtrack.pipeline import beliefs, passes, window
from jaxtrack.pipeline.config import PassSettings
from jaxtrack.pipeline.hypotheses import build_problem
from jaxtrack.pipeline.passes import Progress, WindowResult
from jaxtrack.pipeline.state import Beliefs, Competition, Departures, Inputs, RecordedEvents
from jaxtrack.pipeline.window import Window
from jaxtrack.solver.annealing import Annealing
from jaxtrack.stages import Stage
from jaxtrack.tracking import preparation


class Job(NamedTuple):
    """A window with its maps, the map of each tile, and its settings."""

    window: Window
    maps: Any
    tile_map: Int[Array, " tiles"]
    settings: PassSettings


def get_problem(energy: Energy, job: Job, slots: Slots) -> Problem:
    return build_problem(
        job.window, energy.kinds, slots, job.maps, job.tile_map, job.settings.is_final, job.settings.joint
    )


def _solve_job(
    energy: Energy,
    calibration: Array,
    slots: Slots,
    leave_one_out: bool,
    blank_features: tuple[str, ...],
    job: Job,
) -> WindowResult:
    energy, annealing = with_calibration(energy, calibration), Annealing(leave_one_out=leave_one_out)
    problem = dataclasses.replace(get_problem(energy, job, slots), blank_features=blank_features)
    return passes.solve_window(energy, problem, job.window, job.settings, annealing)[0]


def _solve_stacked(shared: tuple[Any, ...], jobs: Job) -> WindowResult:
    result = _solve_job(shared[0].unpack(), *shared[1:], jax.tree.map(lambda leaf: leaf[0], jobs))  # type: ignore[call-arg]
    return jax.tree.map(lambda leaf: leaf[None], result)


def _replace_context(
    previous: tuple[Array, Competition], inputs: Inputs, *arguments: Any
) -> tuple[Array, Competition, Progress]:
    """`passes.update_context`, with the parts of `inputs` that it replaces as one argument, which can be donated."""
    return passes.update_context(inputs._replace(context=previous[0], competition=previous[1]), *arguments)


traces.register_tuples(
    RecordedEvents,
    Beliefs,
    Competition,
    Departures,
    Inputs,
    Progress,
    SpatialIndex,
    TileTree,
    Window,
    WindowResult,
)
solve_job, solve_on_all_devices = Stage(_solve_job), devices.spread(_solve_stacked)
init_inputs, init_beliefs = Stage(preparation.init_inputs), Stage(passes.init_beliefs)
compute_added_features, extract_window = Stage(passes.compute_added_features), Stage(window.extract_window)
store_beliefs = Stage(beliefs.store_beliefs, donate_first=True)
replace_context = Stage(_replace_context, donate_first=True)
update_calibration = Stage(parameters.update_calibration)
copy_arrays = jax.jit(partial(jax.tree.map, jax.numpy.copy))


@dataclass(frozen=True)
class PreparedEnergy:
    """An energy with the forms of it that every pass needs, which take milliseconds to derive."""

    energy: Energy

    @cached_property
    def packed(self) -> devices.Packed:
        return devices.Packed.pack(convert_floats(self.energy))

    @cached_property
    def priors(self) -> tuple[Array, tuple[int, ...]]:
        return get_priors(self.energy)

    @cached_property
    def is_pairwise(self) -> bool:
        return self.energy.is_pairwise

    @cached_property
    def unused_features(self) -> set[str]:
        """The optional features that only terms of weight 0 need."""
        needed = {term.needs for _, weight, term in self.energy.items() if weight != 0}
        return set(OPTIONAL_FEATURES) - needed

    def __getstate__(self) -> dict[str, Energy]:
        return {"energy": self.energy}
