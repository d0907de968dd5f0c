"""The engine's one kind of parallelism: kernels that release the GIL, run on one pool of threads.

Work is cut so that no two pieces write the same memory, which makes a result independent of the thread count.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

from lungreg.errors import InputError

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_PIECES_PER_THREAD = 4  # evens out slices that hold different amounts of lung
_threads: ContextVar[int | None] = ContextVar("threads", default=None)


def available_cores() -> int:
    """The cores that this process may use, which on a cluster is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    return _threads.get() or available_cores()


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Limit the kernels called inside to `count` threads. None keeps the limit that is in force."""
    if count is not None and count < 1:
        raise InputError(f"The number of threads must be 1 or more, not {count}.")
    token = _threads.set(count or _threads.get())
    try:
        yield
    finally:
        _threads.reset(token)


@cache
def _pool(process: int, helpers: int) -> ThreadPoolExecutor:
    """One pool per process, since threads do not survive a fork."""
    return ThreadPoolExecutor(helpers, "lungreg")


def parallel_map(function: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """`[function(item) for item in items]` on the pool. The caller works too, so calls may nest."""
    work = list(items)
    threads = thread_count()
    if threads == 1 or len(work) < 2:
        return [function(item) for item in work]
    answers: list[Any] = [None] * len(work)
    errors: dict[int, BaseException] = {}
    tickets = itertools.count()

    def take_turns() -> None:
        while not errors and (n := next(tickets)) < len(work):
            try:
                answers[n] = function(work[n])
            except BaseException as error:
                errors[n] = error

    pool = _pool(os.getpid(), threads - 1)
    helpers = [pool.submit(copy_context().run, take_turns) for _ in range(min(threads, len(work)) - 1)]
    take_turns()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if errors:
        raise errors[min(errors)]
    return answers


def parallel_range(kernel: Callable[..., None], count: int, *arguments: Any) -> None:
    """Call `kernel(start, stop, *arguments)` on pieces that together cover `range(count)`."""
    threads = thread_count()
    pieces = min(count, 1 if threads == 1 else threads * _PIECES_PER_THREAD)
    parallel_map(lambda n: kernel(count * n // pieces, count * (n + 1) // pieces, *arguments), range(pieces))
