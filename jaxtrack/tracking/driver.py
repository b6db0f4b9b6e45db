"""The passes of `jaxtrack.pipeline`, run from the host one window at a time."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from jaxtrack import devices, maps
from jaxtrack.core.arrays import TILE
from jaxtrack.core.derived import find_blank_features
from jaxtrack.core.kinds import Slots
from jaxtrack.core.movie import Constraints, Movie
from jaxtrack.energy.parameters import (
    get_calibration,
    with_calibration,
)
from jaxtrack.energy.term import Energy
from jaxtrack.pipeline.config import PassConfig, PassSettings
from jaxtrack.pipeline.passes import Progress
from jaxtrack.pipeline.state import Inputs, PassState
from jaxtrack.pipeline.window import Window
from jaxtrack.stages import Stage
from jaxtrack.tracking import programs
from jaxtrack.tracking.columns import read_columns
from jaxtrack.tracking.dispatch import JobPlan, solve_plans
from jaxtrack.tracking.layout import Layout
from jaxtrack.tracking.preparation import choose_slots, convert_dtypes, prepare_movie
from jaxtrack.tracking.programs import Job, PreparedEnergy
from jaxtrack.tracking.windows import (
    Selection,
    WindowShape,
    get_window_shape,
    select_sources,
    split_selection,
)

CALIBRATION_SAMPLE_SIZE = 5000  # The evidence of this many sources is enough for a step of calibration.


_precompiled: set[tuple[Any, ...]] = set()


def _get_declared_columns(energy: Energy) -> set[str] | None:
    declared = [term.columns for term in energy.terms]
    return None if None in declared else {name for columns in declared for name in columns or ()}


@dataclass(frozen=True)
class Tracker:
    """One movie between passes. A pass returns a new tracker, and reuses the memory of this one's beliefs.

    Attributes:
        layout, state: the movie on the host, and the state of the passes.
        prepared: the energy before calibration.
        log_motility: the mean log of the cells' steps in spacings, as estimated before the first pass.
        divisions: whether any cell may divide.
        blank_features: the derived features that no cell has a value of.
    """

    layout: Layout
    state: PassState
    prepared: PreparedEnergy
    config: PassConfig
    log_motility: float
    divisions: bool
    blank_features: tuple[str, ...]

    @classmethod
    def from_table(
        cls,
        table: pd.DataFrame,
        layout: Layout,
        energy: Energy,
        config: PassConfig,
        constraints: Constraints,
        max_gap: int,
        map: str | np.ndarray,
        divisions: bool,
    ) -> Self:
        movie, start = prepare_movie(table, layout, constraints, max_gap, map)
        log_motility = float(
            np.average(
                np.log(start.motility[: len(layout.counts)]), weights=np.append(layout.counts[:-1], [1e-9])
            )
        )
        columns = jax.device_put(convert_dtypes(read_columns(table, layout, _get_declared_columns(energy))))
        bare, slots = _strip_movie(movie), choose_slots(movie, log_motility)
        batch_size = math.gcd(len(layout), get_window_shape(len(layout)).sources)
        blank_features = find_blank_features(movie)
        prepared, calibration = PreparedEnergy(energy), convert_dtypes(get_calibration(energy))

        def build_tracker(run: Callable[..., Any]) -> Any:
            inputs, neighbours = run(
                programs.init_inputs,
                bare,
                start.field,
                start.motility,
                convert_dtypes(config.context),
                batch_size,
            )
            inputs = inputs._replace(movie=movie._replace(neighbours=neighbours), columns=columns)
            beliefs = run(programs.init_beliefs, _strip_inputs(inputs), energy.kinds, slots)
            return cls(
                layout,
                PassState(inputs, beliefs, start.maps, calibration, np.int32(0)),
                prepared,
                config,
                log_motility,
                divisions,
                blank_features,
            )

        signature = (len(layout), layout.dim, prepared.packed.layout, slots, divisions, blank_features)
        if energy.terms and devices.count() == 1 and signature not in _precompiled:
            _precompiled.add(signature)
            build_tracker(Stage.precompile)._precompile_pass()
        return build_tracker(Stage.__call__)

    def _precompile_pass(self) -> None:
        """Start compiling the stages of a pass. The tracker's arrays may be mere shapes."""
        state, inputs, specs = self.state, self.state.inputs, self.base_energy.features
        if specs:
            inputs = inputs._replace(
                columns=inputs.columns | programs.compute_added_features.precompile(inputs, specs)
            )
        selection = next(select_sources(np.zeros(1, int), self.shape))
        job = self._build_job(programs.extract_window.precompile, inputs, selection, self.final_settings)
        result = programs.solve_job.precompile(*self._get_solver_arguments(), job)
        programs.store_beliefs.precompile(
            state.beliefs,
            result.beliefs,
            job.window.cells,
            result.is_entered,
            selection.is_owned,
            job.settings.refit,
            _strip_movie(state.inputs.movie),
        )
        programs.update_calibration.precompile(*self.prepared.priors, state.calibration, result.evidence)
        programs.replace_context.precompile(*self._get_context_arguments(0.0))

    def _get_solver_arguments(self) -> tuple[Any, ...]:
        skipped = tuple(sorted({*self.blank_features, *self.prepared.unused_features}))
        slots = self.slots._replace(divisions=self.divisions)
        return self.prepared.packed, self.state.calibration, slots, self.config.leave_one_out, skipped

    def _build_job(
        self, extract: Callable[..., Window], inputs: Inputs, selection: Selection, settings: PassSettings
    ) -> Job:
        shape, map_count = self.shape, len(selection.patches)
        sources, tile_map, settings = convert_dtypes((selection.sources, selection.tile_map, settings))
        stack: Any = maps.select(self.state.maps, np.pad(selection.patches, (0, shape.maps - map_count)))
        stack.coefficients[map_count:] = stack.rest[map_count:]
        return Job(
            extract(inputs, sources, settings.use_gaps, self.slots, shape.targets), stack, tile_map, settings
        )

    @property
    def base_energy(self) -> Energy:
        return self.prepared.energy

    @property
    def energy(self) -> Energy:
        """The calibrated energy."""
        return with_calibration(self.base_energy, np.asarray(self.state.calibration))

    @property
    def slots(self) -> Slots:
        return self.state.beliefs.departures.slots

    @property
    def shape(self) -> WindowShape:
        return get_window_shape(len(self.layout))

    @property
    def is_local(self) -> bool:
        """Whether some sources can be solved again without the others."""
        return self.prepared.is_pairwise and self.config.leave_one_out and not self.state.beliefs.arrivals

    def copy_state(self) -> Self:
        """A tracker whose passes leave this one valid."""
        inputs = self.state.inputs
        beliefs, context, competition = programs.copy_arrays(
            (self.state.beliefs, inputs.context, inputs.competition)
        )
        tracker = dataclasses.replace(self, state=self.state._replace(beliefs=beliefs))
        return tracker.with_inputs(context=context, competition=competition)

    def with_inputs(self, **fields: Any) -> Self:
        return dataclasses.replace(
            self, state=self.state._replace(inputs=self.state.inputs._replace(**fields))
        )

    def with_columns(self, table: pd.DataFrame, names: set[str] | None) -> Self:
        return self.with_inputs(
            columns=jax.device_put(convert_dtypes(read_columns(table, self.layout, names)))
        )

    def with_energy(self, energy: Energy, table: pd.DataFrame) -> Self:
        """The same movie, context and candidates under another energy, with its calibrated values as they are."""
        state = self.state._replace(calibration=convert_dtypes(get_calibration(energy)))
        return dataclasses.replace(self, state=state, prepared=PreparedEnergy(energy)).with_columns(
            table, _get_declared_columns(energy)
        )

    def with_constraints(self, constraints: Constraints) -> Self:
        return self.with_inputs(
            movie=self.state.inputs.movie._replace(constraints=jax.device_put(convert_dtypes(constraints)))
        )

    def get_settings(self, is_final: bool) -> PassSettings:
        index, is_pairwise = np.asarray(self.state.pass_count), self.prepared.is_pairwise
        return self.config.get_settings(index, np.asarray(is_final), self.log_motility, is_pairwise)

    @property
    def final_settings(self) -> PassSettings:
        return self.get_settings(is_final=True)._replace(use_gaps=True)

    def _extract_fitting(
        self, inputs: Inputs, selection: Selection, settings: PassSettings
    ) -> list[tuple[Selection, Job]]:
        """The window of `selection`, split until its targets fit."""
        job = self._build_job(programs.extract_window, inputs, selection, settings)
        if job.window.overflow and len(halves := split_selection(selection)) > 1:
            return [pair for half in halves for pair in self._extract_fitting(inputs, half, settings)]
        return [(selection, job)]

    def _plan_jobs(self, selections: Iterable[Selection], settings: PassSettings) -> list[JobPlan]:
        """For each of `selections`, a function that extracts its windows."""
        inputs, specs = jax.device_put(self.state.inputs), self.base_energy.features
        if specs:
            inputs = inputs._replace(columns=inputs.columns | programs.compute_added_features(inputs, specs))

        selections = list(selections)
        plans: list[JobPlan] = []
        refitted_count = sum(each.is_owned.sum() for each in selections if len(each.patches))
        stride = max(refitted_count // CALIBRATION_SAMPLE_SIZE, 1)
        for index, selection in enumerate(selections):
            refit = settings.refit and len(selection.patches) > 0
            own = settings._replace(
                refit=refit, calibrate=settings.calibrate and refit and index % stride == 0
            )
            plans.append(partial(self._extract_fitting, inputs, selection, own))
        return plans

    def extract_jobs(
        self, selections: Iterable[Selection], settings: PassSettings
    ) -> Iterator[tuple[Selection, Job]]:
        """The windows of `selections`, each split until its targets fit."""
        return (pair for plan in self._plan_jobs(selections, settings) for pair in plan())

    def extract_final_jobs(self, selections: Iterable[Selection]) -> Iterator[tuple[Selection, Job]]:
        """The windows as the final pass saw them."""
        return self.extract_jobs(selections, self.final_settings)

    def solve(self, selections: Iterable[Selection], settings: PassSettings) -> Self:
        """Solve the sources of `selections` again and recalibrate. The other sources' beliefs stay."""
        state = self.state
        beliefs, coefficients, evidence = state.beliefs, np.array(state.maps.coefficients), []
        movie = _strip_inputs(state.inputs).movie
        for selection, job, result in solve_plans(
            self._plan_jobs(selections, settings), self._get_solver_arguments()
        ):
            refit = job.settings.refit
            beliefs = programs.store_beliefs(
                beliefs, result.beliefs, job.window.cells, result.is_entered, selection.is_owned, refit, movie
            )
            if refit:
                owned = np.unique(selection.tile_map[selection.is_owned[::TILE]])
                coefficients[selection.patches[owned]] = np.asarray(result.coefficients)[owned]
                evidence.append(np.asarray(result.evidence))
        calibration: Float[Array, " values"] = state.calibration
        if settings.calibrate and evidence:
            calibration = np.asarray(
                programs.update_calibration(*self.prepared.priors, calibration, np.sum(evidence, axis=0))
            )
        new_maps = dataclasses.replace(state.maps, coefficients=coefficients)
        return dataclasses.replace(
            self, state=PassState(state.inputs, beliefs, new_maps, calibration, state.pass_count + 1)
        )

    def _get_context_arguments(self, damping: float) -> tuple[Any, ...]:
        inputs = _strip_inputs(self.state.inputs)
        return (
            (inputs.context, inputs.competition),
            inputs._replace(context=None, competition=None),  # type: ignore[arg-type]
            self.state.beliefs,
            *convert_dtypes((self.config.context, damping)),
            "brightness" not in self.blank_features,
        )

    def update_context(self, damping: float) -> tuple[Self, Progress]:
        """Recompute the context and the competition from the beliefs, in the memory of the previous ones."""
        context, competition, progress = programs.replace_context(*self._get_context_arguments(damping))
        return self.with_inputs(context=context, competition=competition), jax.device_get(progress)


def _strip_movie(movie: Movie) -> Movie:
    """Without the parts whose structure varies between movies, so that the stages that ignore them compile once."""
    return movie._replace(overlaps=None, constraints=None)  # type: ignore[arg-type]


def _strip_inputs(inputs: Inputs) -> Inputs:
    return inputs._replace(columns={}, movie=_strip_movie(inputs.movie))
