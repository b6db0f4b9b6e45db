"""Overlap NumPy's work on successive items, such as frames, in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

MAX_THREAD_COUNT = 4  # More would wait for the interpreter's lock.
MAX_PENDING_SIZE = 1 << 25  # The array elements, such as pixels, of the items in progress.
_get_thread_pools = cache(ThreadpoolController)


def count_cores() -> int:
    """The cores that this process may run on."""
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1  # Python 3.12 lacks the former.


def limit_library_threads() -> AbstractContextManager[Any]:
    """Keep BLAS and OpenMP to one thread. On the host's small matrices more only spin, and stall on a busy machine."""
    return _get_thread_pools().limit(limits=1)


def map_in_pool[Output](
    pool: ThreadPoolExecutor,
    function: Callable[..., Output],
    arguments: Iterable[tuple[Any, ...]],
    max_pending: int,
) -> Iterator[Output]:
    """`function(*each)` for each of `arguments`, in order, with at most `max_pending` more submitted to `pool`."""
    pending: deque[Future[Output]] = deque()
    for each in arguments:
        pending.append(pool.submit(function, *each))
        while len(pending) > max_pending or (pending and pending[0].done()):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def map_in_threads[Output](
    function: Callable[..., Output], arguments: Iterable[tuple[Any, ...]], item_size: int = 1
) -> Iterator[Output]:
    """`function(*each)` for each of `arguments`, in order.

    `arguments` is iterated in the calling thread, so it may read a file. Items of a large `item_size` are processed
    one at a time.
    """
    thread_count = min(count_cores(), MAX_THREAD_COUNT, MAX_PENDING_SIZE // item_size)
    if thread_count < 2:
        yield from (function(*each) for each in arguments)
        return
    with ThreadPoolExecutor(thread_count, "jaxtrack") as pool:
        yield from map_in_pool(pool, function, arguments, thread_count)
