"""Running tasks in this process or on a Dask cluster, and several JAX processes that run in step."""

import logging
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxtrack.batch.caches import rebuild_damaged_cache_entries
from jaxtrack.errors import InputError
from jaxtrack.io.safety import optional

if TYPE_CHECKING:
    from distributed import Client

LOCALHOST = "127.0.0.1"
_DASK_CONFIGURATION = {
    # A chunk's rows travel in its task, because scattered data would be lost with the worker that holds it.
    "distributed.admin.large-graph-warning-threshold": "1TB",
    # Dask would have glibc return freed memory at once, which slows NumPy down.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


class TaskResult(NamedTuple):
    """A task's `value` or else its `error`, and the `notes` that it logged."""

    value: Any
    error: Exception | None
    notes: list[str]


@contextmanager
def open_client(worker_count: int, scheduler: str | None) -> "Iterator[Client | None]":
    """Connect to `scheduler`, or start `worker_count` processes on localhost. None for one process."""
    if worker_count == 1 and scheduler is None:
        yield None
        return
    distributed = optional("distributed", "dask")
    import dask

    with dask.config.set(_DASK_CONFIGURATION), ExitStack() as resources:
        cluster = scheduler or resources.enter_context(
            distributed.LocalCluster(
                n_workers=worker_count,
                threads_per_worker=1,
                host=LOCALHOST,
                dashboard_address=f"{LOCALHOST}:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,  # Dask would kill a worker whose movie needs more than an equal share.
                silence_logs=logging.CRITICAL,
                env={
                    "XLA_PYTHON_CLIENT_PREALLOCATE": os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
                },
            )
        )
        yield resources.enter_context(distributed.Client(cluster, set_as_default=False))


def _run_task(function: Callable[..., Any], arguments: tuple) -> TaskResult:
    notes, thread, logger = [], threading.get_ident(), logging.getLogger("jaxtrack")

    def collect_note(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            notes.append(record.getMessage())
        return record.thread != thread

    logger.addFilter(collect_note)
    try:
        with rebuild_damaged_cache_entries():
            return TaskResult(function(*arguments), None, notes)
    except Exception as error:
        return TaskResult(None, error, notes)
    finally:
        logger.removeFilter(collect_note)


def run_tasks(
    client: "Client | None", function: Callable[..., Any], tasks: Sequence[tuple]
) -> Iterator[tuple[int, TaskResult]]:
    """Call `function(*task)` for each task, and yield its index and result as it completes.

    A task that fails does not stop the others. Dask repeats the task of a worker that dies.
    """
    if client is None:
        yield from ((index, _run_task(function, task)) for index, task in enumerate(tasks))
        return
    from distributed import KilledWorker, as_completed

    # Dask must not search the arguments for keys and subtasks, so a partial hides them.
    indices = {
        client.submit(
            partial(_run_task, function, task), key=f"{function.__name__}-{uuid.uuid4().hex}"
        ): index
        for index, task in enumerate(tasks)
    }
    for future in as_completed(list(indices), loop=client.loop):
        try:
            result = future.result()
        except KilledWorker:
            result = TaskResult(
                None, InputError("every worker that tried it died; it may need more memory"), []
            )
        yield indices.pop(future), result


def broadcast_decisions(decide: Callable[[], list[bool]], count: int) -> list[bool]:
    """Call `decide` in JAX's process 0, and return its `count` results in every process.

    The processes must run the same jobs, although they may not see the same outputs.
    """
    import jax
    from jax.experimental.multihost_utils import broadcast_one_to_all

    if jax.process_count() == 1:
        return decide()
    message = np.zeros(count + 1, dtype=np.int32)
    try:
        if jax.process_index() == 0:
            message[:] = [True, *decide()]
    finally:  # The other processes wait for the message even if `decide` raises.
        has_decided, *decisions = map(bool, np.asarray(broadcast_one_to_all(message)))
    if not has_decided:
        raise InputError("process 0 refused the outputs; see its message")
    return decisions
