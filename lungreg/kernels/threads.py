"""The engine's one kind of parallelism: kernels that release the GIL, run on one pool of threads.

Work is cut so that no two pieces write the same memory, which makes a result independent of the thread count.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

from lungreg.errors import InputError, LungRegError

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
    """One pool per process, since threads do not survive a fork. All start now, before any work is handed out."""
    pool, all_started = ThreadPoolExecutor(helpers, "lungreg"), threading.Event()
    try:
        for _ in range(helpers):
            pool.submit(all_started.wait)
    except (RuntimeError, MemoryError) as error:
        pool.shutdown(wait=False, cancel_futures=True)
        raise LungRegError(
            f"The system does not let this job start {helpers + 1} threads. Use fewer threads, or raise its limits on "
            "memory and processes."
        ) from error
    finally:
        all_started.set()
    return pool


class _Batch:
    """The calls of one `parallel_map`."""

    def __init__(self, function: Callable[[Any], Any], items: list[Any]) -> None:
        self.function, self.items = function, items
        self.answers: list[Any] = [None] * len(items)
        self.errors: dict[int, BaseException] = {}
        self.taken = self.running = 0

    @property
    def has_work(self) -> bool:
        return self.taken < len(self.items) and not self.errors


class _Team:
    """The threads of an outermost `parallel_map`. Whoever would wait joins in the batches that the others open."""

    def __init__(self) -> None:
        self.batches: list[_Batch] = []
        self.changed = threading.Condition()
        self.interrupt: BaseException | None = None

    def open(self, batch: _Batch) -> tuple[_Batch, int] | None:
        """Returns the batch's first turn, which stays with the caller."""
        with self.changed:
            self.batches.append(batch)
            self.changed.notify_all()
            return self._next_turn(batch)

    def work_until_done(self, own: _Batch, turn: tuple[_Batch, int] | None = None) -> None:
        while turn := turn or self._next_turn(own):
            (batch, n), turn = turn, None
            try:
                if self.interrupt:
                    raise self.interrupt
                batch.answers[n] = batch.function(batch.items[n])
            except BaseException as error:
                batch.errors[n] = error
                if not isinstance(error, Exception):  # Ctrl-C ends every batch
                    self.interrupt = error
            with self.changed:
                batch.running -= 1
                if not batch.running and not batch.has_work:
                    self.batches.remove(batch)
                    self.changed.notify_all()

    def _next_turn(self, own: _Batch) -> tuple[_Batch, int] | None:
        with self.changed:
            while own in self.batches:
                for batch in self.batches[self.batches.index(own) :]:
                    if batch.has_work:
                        batch.taken, batch.running = batch.taken + 1, batch.running + 1
                        return batch, batch.taken - 1
                try:
                    self.changed.wait()
                except KeyboardInterrupt as error:  # the others stop at their next call; none is left running
                    self.interrupt = error
        return None


_team: ContextVar[_Team | None] = ContextVar("team", default=None)


def parallel_map[Item, Answer](function: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """`[function(item) for item in items]` on the pool. The caller does the first, and calls may nest."""
    work = list(items)
    threads = thread_count()
    if threads == 1 or len(work) < 2:
        return [function(item) for item in work]
    batch, outer = _Batch(function, work), _team.get()
    team, pool = outer or _Team(), None if outer else _pool(os.getpid(), threads - 1)
    first = team.open(batch)
    token = _team.set(team)
    try:
        try:
            if pool:
                for _ in range(threads - 1):
                    pool.submit(copy_context().run, team.work_until_done, batch)
        except BaseException as error:  # the helpers that have begun wait for the first turn
            team.interrupt = error
        team.work_until_done(batch, first)
    finally:
        _team.reset(token)
        answers, batch.answers, batch.items = batch.answers, [], []  # a helper that is still queued holds the batch
    if team.interrupt or batch.errors:
        raise team.interrupt or batch.errors[min(batch.errors)]
    return answers


def side_by_side(*steps: Callable[[], Any]) -> list[Any]:
    """What each step returns."""
    return parallel_map(lambda step: step(), steps)


def parallel_range(kernel: Callable[..., None], count: int, *arguments: Any, least: int = 1) -> None:
    """Call `kernel(start, stop, *arguments)` on pieces of `least` or more that together cover `range(count)`."""
    threads = thread_count()
    pieces = min(count, max(count // least, 1), 1 if threads == 1 else threads * _PIECES_PER_THREAD)
    parallel_map(lambda n: kernel(count * n // pieces, count * (n + 1) // pieces, *arguments), range(pieces))
