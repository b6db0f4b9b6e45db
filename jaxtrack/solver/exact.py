"""The assignments as an integer program, and its exact solution on the host."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array, csr_array

from jaxtrack.core.problem import Problem
from jaxtrack.energy.parameters import convert_floats
from jaxtrack.energy.term import Energy, Term
from jaxtrack.errors import InputError
from jaxtrack.solver.annealer import Annealer, Solution
from jaxtrack.solver.annealing import Annealing
from jaxtrack.solver.gradients import solve


class IntegerProgram(NamedTuple):
    """Minimise `costs @ x` over binary x with `constraints @ x == 1`.

    Attributes:
        hypotheses: the index in `Solution.assignments` of each variable.
    """

    costs: Float[np.ndarray, " variables"]
    constraints: csr_array
    hypotheses: Int[np.ndarray, " variables"]


@eqx.filter_jit
def _evaluate_costs(
    energy: Energy, problem: Problem, annealing: Annealing, solution: Solution | None
) -> tuple:
    annealer = Annealer(energy, problem, annealing)
    links = [annealer.problem.get_links(kind) if kind.link_count else None for kind in problem.kinds]
    return annealer.costs(annealer.init() if solution is None else solution), links


def export_program(
    energy: Energy | Term,
    problem: Problem,
    solution: Solution | None = None,
    annealing: Annealing | None = None,
) -> IntegerProgram:
    """The costs and constraints of a problem as sparse arrays, for any other solver.

    Args:
        energy: gives the costs. A term that is not linear enters by its gradient at `solution`.
        problem: gives the hypotheses.
        solution: gives the maps and track coordinates; by default those that `problem` starts from.
        annealing: only `leave_one_out` matters.
    """
    arguments = convert_floats((1.0 * energy, problem, annealing or Annealing(), solution))
    costs, links = jax.device_get(_evaluate_costs(*arguments))
    ends = {"outgoing": problem.cell_count + np.asarray(problem.target), "incoming": problem.source}
    rows, columns = [], []
    for kind, block, own in zip(
        problem.kinds, problem.split_blocks(np.arange(len(costs))), links, strict=True
    ):
        owner = np.broadcast_to(
            np.arange(block.shape[1]) + problem.cell_count * (kind.side == "incoming"), block.shape
        )
        for covered in (owner, *(() if own is None else ends[kind.side][own])):
            rows.append(covered.ravel())
            columns.append(block.ravel())
    index = np.concatenate(rows), np.concatenate(columns)
    hypotheses = np.flatnonzero(problem.allowed)
    matrix = (
        coo_array((np.ones(len(index[0])), index), shape=(2 * problem.cell_count, len(costs)))
        .tocsc()[:, hypotheses]
        .tocsr()
    )
    return IntegerProgram(costs[hypotheses].astype(float), matrix[np.diff(matrix.indptr) > 0], hypotheses)


@dataclass(frozen=True)
class ExactSolver:
    """Finds the assignments of lowest cost by `scipy.optimize.milp`, under the maps that softassign fitted.

    Attributes:
        time_limit: the seconds after which it raises rather than return a solution that may not be optimal.
    """

    time_limit: float = 600.0

    def solve_program(
        self, costs: np.ndarray, constraints: csr_array, min_coverage: int = 1
    ) -> Bool[np.ndarray, " variables"]:
        """The binary x of lowest `costs @ x` with `min_coverage <= constraints @ x <= 1`."""
        if not len(costs):
            return np.zeros(0, dtype=bool)
        best = milp(
            costs,
            constraints=LinearConstraint(constraints, min_coverage, 1),
            integrality=1,
            bounds=Bounds(0, 1),
            options={"time_limit": self.time_limit, "mip_rel_gap": 0},
        )
        if not best.success:
            raise InputError(f"the exact solver stopped, with time_limit={self.time_limit}: {best.message}")
        return best.x > 0.5

    def solve(self, energy: Energy | Term, problem: Problem, annealing: Annealing | None = None) -> Solution:
        """Like `jaxtrack.solve`, with assignments of 0 or 1. Neither `jit` nor `grad` applies.

        Args:
            energy: what to minimise.
            problem: one movie.
            annealing: the schedule of the softassign that fits the maps first.
        """
        solution = solve(1.0 * energy, problem, annealing)
        program, assignments = (
            export_program(energy, problem, solution, annealing),
            np.zeros_like(solution.assignments),
        )
        assignments[program.hypotheses] = self.solve_program(program.costs, program.constraints)
        return dataclasses.replace(
            solution, state=dataclasses.replace(solution.state, assignments=assignments)
        )
