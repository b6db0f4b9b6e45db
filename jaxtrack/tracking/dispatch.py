"""Streaming the windows of a pass through the devices."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import batched
from typing import Any

import jax
import numpy as np

from jaxtrack import devices
from jaxtrack.pipeline.passes import WindowResult
from jaxtrack.threads import map_in_pool
from jaxtrack.tracking import programs
from jaxtrack.tracking.programs import Job
from jaxtrack.tracking.windows import Selection

MAX_PENDING_TASKS = 16

JobPlan = Callable[[], list[tuple[Selection, Job]]]
"""Extracts the jobs of one selection."""
Solved = tuple[Selection, Job, WindowResult]


def _solve_on_one_device(shared: tuple[Any, ...], plan: JobPlan) -> list[Solved]:
    return [
        (selection, job, jax.block_until_ready(programs.solve_job(*shared, job))) for selection, job in plan()
    ]


def _solve_on_all_devices(shared: tuple[Any, ...], batch: tuple[tuple[Selection, Job], ...]) -> list[Solved]:
    filled = [job for _, job in (batch * devices.count())[: devices.count()]]
    results = programs.solve_on_all_devices(shared, jax.tree.map(lambda *each: np.stack(each), *filled))
    return [(*each, jax.tree.map(lambda leaf, n=n: leaf[n], results)) for n, each in enumerate(batch)]


def solve_plans(plans: Iterable[JobPlan], shared: tuple[Any, ...]) -> Iterator[Solved]:
    """Extract and solve the jobs of `plans`, several at a time, and yield them in order.

    `shared` are the arguments of `programs.solve_job` before the job.
    """
    if devices.count() == 1:
        tasks = (partial(_solve_on_one_device, shared, plan) for plan in plans)
    else:
        batches = batched((pair for plan in plans for pair in plan()), devices.count())
        tasks = (partial(_solve_on_all_devices, shared, batch) for batch in batches)
    is_x64, device = jax.config.jax_enable_x64, jax.config.jax_default_device

    def run_task(task: Callable[[], list[Solved]]) -> list[Solved]:
        with jax.enable_x64(is_x64), jax.default_device(device):  # JAX keeps these for each thread.
            return task()

    with devices.callers() as pool:
        for solved in map_in_pool(pool, run_task, ((task,) for task in tasks), MAX_PENDING_TASKS):
            yield from solved
