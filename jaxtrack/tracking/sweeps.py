"""One movie solved under many settings at once."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from jaxtrack.core.incidence import Hypotheses
from jaxtrack.core.problem import Problem
from jaxtrack.energy.defaults import default_energy
from jaxtrack.energy.parameters import convert_floats
from jaxtrack.energy.term import Energy, Term
from jaxtrack.energy.view import View
from jaxtrack.errors import InputError
from jaxtrack.solver.annealer import Solution
from jaxtrack.solver.annealing import Annealing
from jaxtrack.solver.gradients import solve
from jaxtrack.tracking import whole_problems
from jaxtrack.tracking.result import Result

MAX_HYPOTHESIS_COUNT = 50_000_000  # Over all runs, which are in memory together.


class CostNoise(Term):
    """A normal number of deviation `scale`, added to the cost of every hypothesis."""

    seed: Int[Array, ""]
    scale: Float[Array, ""]
    columns: ClassVar[tuple[str, ...] | None] = ()

    def costs(self, view: View) -> Hypotheses:
        normal = jax.random.normal(jax.random.key(self.seed), view.problem.allowed.shape)
        return view.problem.split(self.scale * normal)


@dataclass(frozen=True, repr=False)
class Runs:
    """What `sweep` returns.

    Attributes:
        settings: a row for each run: what was varied, then its `energy` (noise left out) and `converged`.
        solutions: the runs' solutions, stacked along a first axis.
    """

    settings: pd.DataFrame
    solutions: Solution
    cells: pd.DataFrame | Result
    problem: Problem

    @cached_property
    def tables(self) -> list[pd.DataFrame]:
        """Each run's lineage."""
        stacked = jax.device_get(self.solutions)
        solutions = (jax.tree.map(lambda leaf, n=n: leaf[n], stacked) for n in range(len(self.settings)))
        return [whole_problems.to_table(self.cells, self.problem, each) for each in solutions]

    def __repr__(self) -> str:
        return repr(self.settings)


@eqx.filter_jit
def _solve_all(
    energy: Energy, problem: Problem, annealing: Annealing, noise: Array, grid: dict[str, Array]
) -> tuple[Solution, Float[Array, " runs"]]:
    def run(setting: dict[str, Array]) -> tuple[Solution, Array]:
        weighted = energy.weighted(**{name: setting[name] for name in energy.names if name in setting})  # type: ignore[arg-type]
        end = setting.get("temperature", annealing.end)
        schedule = dataclasses.replace(annealing, start=jnp.maximum(annealing.start, end), end=end)  # type: ignore[arg-type]
        noisy = weighted
        if "seed" in setting:
            noisy += CostNoise(setting["seed"], noise)
        solution = solve(noisy, problem, schedule)
        return solution, weighted(problem, solution.state)

    return jax.vmap(run)(grid)


def sweep(
    cells: pd.DataFrame | Result,
    energy: Energy | Term | None = None,
    *,
    weights: Mapping[str, Sequence[float]] | None = None,
    temperatures: Sequence[float] | None = None,
    seeds: Sequence[int] | None = None,
    noise: float = 1.0,
    annealing: Annealing | None = None,
    problem: Problem | None = None,
) -> Runs:
    """Solve one movie under every combination of the settings, in one vmapped call of `solve`.

    Args:
        cells: a table; or the result of `track`, to start from its maps, context and calibrated energy.
        weights: for terms by name, the weights to try.
        temperatures: the last temperatures to try.
        seeds: each adds its own normal noise, of deviation `noise`, to the cost of every hypothesis.
        problem: one made from `cells` with other options than those of `jaxtrack.problem(cells)`.
        annealing: the temperatures, limits and tolerance.
    """
    if energy is None:
        energy = cells.energy if isinstance(cells, Result) else default_energy()
    energy = energy if isinstance(energy, Energy) else Energy([energy])
    energy.weighted(**dict.fromkeys(weights or {}, 1.0))  # Refuses a misspelt name before any work.
    given = {**(weights or {}), "temperature": temperatures, "seed": seeds}
    axes = {name: _check_values(name, values) for name, values in given.items() if values is not None}
    if not axes:
        raise InputError("there is nothing to sweep: give weights, temperatures or seeds")
    problem = whole_problems.problem(cells, kinds=energy.kinds) if problem is None else problem
    runs = np.prod([len(values) for values in axes.values()], dtype=float)
    if runs * problem.allowed.size > MAX_HYPOTHESIS_COUNT:
        raise InputError(
            f"{runs:,.0f} runs are too many to hold at once; this movie has room for "
            f"{MAX_HYPOTHESIS_COUNT // problem.allowed.size:,}"
        )
    settings = pd.DataFrame(itertools.product(*axes.values()), columns=list(axes))
    grid = {str(name): column.to_numpy() for name, column in settings.items()}
    annealing = Annealing() if annealing is None else annealing
    solutions, energies = _solve_all(*convert_floats((energy, problem, annealing, float(noise), grid)))
    settings = settings.assign(energy=np.asarray(energies), converged=np.asarray(solutions.converged))
    return Runs(settings, solutions, cells, problem)


def _check_values(name: str, given: Sequence[float]) -> np.ndarray:
    values = np.atleast_1d(np.asarray(given))
    kinds, what = ("iu", "whole numbers") if name == "seed" else ("iuf", "finite numbers")
    if values.ndim != 1 or not values.size or values.dtype.kind not in kinds or not np.isfinite(values).all():
        raise InputError(f"the values of {name} to sweep must be a list of {what}, not {given!r}")
    if name == "temperature" and (values <= 0).any():
        raise InputError("temperatures must be above 0")
    return values if name == "seed" else values.astype(float)
