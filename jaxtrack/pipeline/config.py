"""The parameters of the passes, and the settings that they give each pass."""

import math
from typing import Any, NamedTuple

import equinox as eqx
from jaxtyping import ArrayLike, Float

from jaxtrack.solver.annealing import Annealing

Scalar = Float[ArrayLike, ""]


class ContextParameters(eqx.Module):
    """How one pass's links become the next pass's context. `run_passes` is differentiable by every field.

    Attributes:
        min_motility: the floor of a cell's unexplained step, in spacings.
        log_motility_offset: added to the mean log step, which underestimates the scale.
        motility_prior_count, growth_prior_count: how many observations the movie's mean counts for in a patch's.
        motion_decay, growth_decay: the weight of a cell's step, or growth, per frame of distance in time.
        daughter_weight: the weight of a link to a daughter as an observation of motion; a move's is 1.
        outlier_scale: the squared step, in motilities, that halves an observation's weight.
        ridge: the penalty on the slopes of the motion regression.
        neighbour_prior_count: the weight of 0 in a mean over neighbours.
        cycle_fraction: the cell cycle as a share of the observed time per division.
        phase_duration: how long `youth` and `soon` last, in cell cycles.
        track_memory: the frames over which an unexplained start or end is forgotten.
        max_sterile_growth, min_sterile_entries, refractory_deviations: the thresholds of `sterile`: on the share of new
            cells that add to the population, on the tracks that start inside the field per division, and on the
            standard deviations by which newborn cells divide less.
        damping: the weight of the previous context from pass `PassConfig.damping_start` on. All frames are
            updated at once, so without it two neighbours can exchange answers for ever.
    """

    min_motility: Scalar = 0.012
    log_motility_offset: Scalar = 0.1
    motility_prior_count: Scalar = 8.0
    growth_prior_count: Scalar = 30.0
    motion_decay: Scalar = 0.7
    growth_decay: Scalar = 0.5
    daughter_weight: Scalar = 0.25
    outlier_scale: Scalar = 8.0
    ridge: Scalar = 5.0
    neighbour_prior_count: Scalar = 0.5
    cycle_fraction: Scalar = 0.7
    phase_duration: Scalar = 0.4
    track_memory: Scalar = 3.0
    max_sterile_growth: Scalar = 0.3
    min_sterile_entries: Scalar = 0.2
    refractory_deviations: Scalar = 2.0
    damping: Scalar = 0.4


class PassSettings(NamedTuple):
    """What varies between passes. All are traced, so that every pass runs the same compiled code."""

    start_temperature: Any
    end_temperature: Any
    cooling: Any
    steps: Any
    sweeps: Any
    tolerance: Any
    refit: Any
    calibrate: Any
    use_gaps: Any
    is_final: Any
    joint: Any
    damping: Any


class PassConfig(eqx.Module):
    """The schedule of the passes.

    Attributes:
        context: the parameters of the context.
        annealing: if given, the temperatures, steps, sweeps and tolerance of every pass.
        passes: the most passes before the two final ones, in which the learned term is switched on. It stays off until
            then because it reads the calibration and the context, which would amplify its own output.
        sweeps, tolerance: the most softassign sweeps in a step, and the violation at which `track` stops them.
        start_temperature, cooling: the first pass anneals from this temperature to 1 in this many steps...
        calm_motility: ...unless cells typically move fewer spacings than this.
        coupled_steps: the steps in each pass if a term couples hypotheses, so that its costs depend on them.
        damping_start: the index of the first pass whose context is damped.
        calibrate: whether the energy's `Calibrated` parameters are estimated.
        leave_one_out: as in `Annealing`.
        joint: whether links across gaps and track coordinates are optimised too.
    """

    context: ContextParameters = ContextParameters()
    annealing: Annealing | None = None
    passes: int = eqx.field(static=True, default=12)
    sweeps: int = eqx.field(static=True, default=14)
    tolerance: float = eqx.field(static=True, default=0.01)
    start_temperature: float = eqx.field(static=True, default=2.0)
    cooling: int = eqx.field(static=True, default=1)
    calm_motility: float = eqx.field(static=True, default=0.15)
    coupled_steps: int = eqx.field(static=True, default=6)
    damping_start: int = eqx.field(static=True, default=3)
    calibrate: bool = eqx.field(static=True, default=True)
    leave_one_out: bool = eqx.field(static=True, default=True)
    joint: bool = eqx.field(static=True, default=True)

    def get_unrolled_schedule(self, is_pairwise: bool) -> Annealing:
        """The static bounds on the steps and sweeps of any pass."""
        steps = self.cooling + 1 if is_pairwise else self.coupled_steps
        bounds = self.annealing or Annealing(steps=steps, sweeps=self.sweeps)
        return Annealing(
            steps=bounds.steps, sweeps=bounds.sweeps, leave_one_out=self.leave_one_out, gradient="unrolled"
        )

    def get_settings(self, index: Any, is_final: Any, log_motility: Any, is_pairwise: bool) -> PassSettings:
        """The settings of pass `index`, given the mean `log_motility` in spacings. Takes NumPy or JAX scalars."""
        anneals = (index == 0) & (log_motility > math.log(self.calm_motility))
        settings = PassSettings(
            start_temperature=1.0 + anneals * (self.start_temperature - 1),
            end_temperature=1.0,
            cooling=anneals * self.cooling,
            steps=1 + anneals * self.cooling if is_pairwise else self.coupled_steps,
            sweeps=self.sweeps,
            tolerance=self.tolerance,
            refit=True,
            calibrate=self.calibrate & ~is_final,
            use_gaps=self.joint & (index > 0),
            is_final=is_final,
            joint=self.joint,
            damping=(index >= self.damping_start) * self.context.damping,
        )
        if (given := self.annealing) is None:
            return settings
        limits = {name: getattr(given, name) for name in ("cooling", "steps", "sweeps", "tolerance", "refit")}
        return settings._replace(start_temperature=given.start, end_temperature=given.end, **limits)
