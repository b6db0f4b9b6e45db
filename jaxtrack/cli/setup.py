"""What the command, unlike the library, may set for its whole process."""

import gc
import os
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from jaxtrack.batch.caches import get_cache_directory
from jaxtrack.errors import InputError

Overwrite = Annotated[
    bool,
    typer.Option(
        "--overwrite", help="Also replace files that this command did not write, or that were edited since."
    ),
]
Plugins = Annotated[
    list[str] | None,
    typer.Option(
        "--plugin",
        metavar="MODULE",
        help="A module, .py file or installed plugin that defines energy terms. Repeat for each.",
    ),
]


class Terminated(BaseException):
    """A signal asked the process to end. The only argument is the signal."""


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into `Terminated`, so that temporary files are removed as the stack unwinds."""

    def raise_terminated(number: int, frame: object) -> None:
        raise Terminated(signal.Signals(number))

    signals = [
        each
        for each in signal.Signals
        if each.name in ("SIGTERM", "SIGHUP")
        and signal.getsignal(each) == signal.SIG_DFL  # `nohup` ignores SIGHUP.
        and threading.current_thread() is threading.main_thread()
    ]
    for each in signals:
        signal.signal(each, raise_terminated)
    try:
        yield
    finally:
        for each in signals:
            signal.signal(each, signal.SIG_DFL)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """For imports, which make many objects that last, and no garbage. Later collections skip those objects."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def format_error(error: BaseException) -> str:
    """The message for the user, without an error number, and with the type of an unexpected exception."""
    if isinstance(error, InputError | OSError):
        return re.sub(r"^\[Errno \d+\] ", "", str(error))
    return f"{type(error).__name__}: {error}"


def set_cache_variables() -> None:
    """Keep compiled code between runs. Call it before JAX is imported; the user's own settings win."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(get_cache_directory()))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def join_cluster() -> bool:
    """Join the processes whose leader JAX_COORDINATOR_ADDRESS names, if any. Whether this one writes."""
    if not os.environ.get("JAX_COORDINATOR_ADDRESS"):
        return True
    import jax

    count, rank = (os.environ.get(name) for name in ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID"))
    jax.distributed.initialize(
        num_processes=int(count) if count else None, process_id=int(rank) if rank else None
    )
    return jax.process_index() == 0
