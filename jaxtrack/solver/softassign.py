"""The update of the assignments: sweeps until every detection is covered once."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtrack.core.incidence import Hypotheses, Incidence
from jaxtrack.energy.barriers import ABSENT, Entropy, Scales, Sweep
from jaxtrack.solver.annealing import Annealing


def softassign(
    barrier: Entropy,
    problem: Incidence,
    costs: Hypotheses,
    temperature: Float[Array, ""],
    scales: Scales,
    annealing: Annealing,
) -> Sweep:
    """Minimise `costs` (as blocks) times assignments plus the barrier, under the constraints, from `scales`."""
    log_weights = jax.tree.map(
        lambda allowed, cost: jnp.where(allowed, -cost / temperature, ABSENT),
        problem.split_blocks(problem.allowed),
        costs,
    )
    sweep = barrier.sweeper(problem, log_weights, scales)

    def loop_body(carry: tuple[Scales, Array]) -> tuple[Scales, Array]:
        swept = sweep(carry[0])
        return swept.scales, swept.violation

    start = (scales, jnp.full((), jnp.inf, costs[0].dtype))
    scales, _ = annealing.repeat(
        loop_body, start, annealing.sweeps, lambda carry: carry[1] < annealing.tolerance
    )
    return sweep(scales)
