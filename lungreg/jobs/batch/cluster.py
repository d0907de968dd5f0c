"""Heavy tasks on Dask workers, one task to a worker at a time.

Left to itself Dask would give a worker one task for each of its threads, and multiply its memory by as much. Handing
the tasks out here also tells which one was running when a worker died.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from lungreg.errors import InputError, LungRegError
from lungreg.kernels.threads import available_cores, using_threads

Task = TypeVar("Task")
Answer = TypeVar("Answer")

ATTEMPTS = 3
"""How many workers may die under one task before the task is blamed."""

_USUAL_CASE_GB = 3.0
_CONNECT_S = 10
_POLL_S = 0.5
_LOCAL_PATIENCE_S = 60
_LOOPBACK = "127.0.0.1"
_LEAVE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"  # to the client, which ends its workers
_RELIEFS = ("target", "spill", "pause")
_ONE_TASK = threading.Lock()  # a task of an interrupted run may still be at work in this process


@dataclass(frozen=True)
class Lost:
    """Stands for the answer to a task that no worker could give."""

    cause: str


@dataclass(frozen=True)
class Workers:
    """Where tasks run: on the workers of a `scheduler` (an address or a Dask cluster), or on local processes."""

    scheduler: Any = None
    count: int | None = None
    threads: int | None = None
    memory_gb: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("number of workers", self.count), ("number of threads", self.threads)):
            if value is not None and value < 1:
                raise InputError(f"The {name} must be 1 or more, not {value}.")
        if self.memory_gb is not None and not self.memory_gb >= 0.5:
            raise InputError(f"A worker needs 0.5 GB of memory or more, not {self.memory_gb:g}.")
        if self.scheduler is not None and (self.count or self.memory_gb):
            raise InputError("With a scheduler, the number of workers and their memory are set where they are started.")

    def run(
        self, function: Callable[[Task], Answer], tasks: Sequence[Task], on_wait: Callable[[], None]
    ) -> Generator[tuple[Task, Answer | Lost], None, None]:
        """Yield each task with its answer, as they finish. `on_wait` is called while there is no worker."""
        if not tasks:
            return
        with self._client(len(tasks)) as client:
            try:
                yield from self._hand_out(client, function, tasks, on_wait)
            except OSError as error:
                raise LungRegError(f"The connection to the Dask scheduler was lost: {error}") from error

    @contextmanager
    def _client(self, tasks: int) -> Iterator[Any]:
        try:
            import dask
            from distributed import Client
        except ImportError as error:
            raise LungRegError('A batch needs Dask. Install it with: pip install "dask[distributed]"') from error
        with ExitStack() as stack:
            target = self.scheduler
            if target is None:
                # A worker holds no data that it could spill, so one that paused would never go on.
                stack.enter_context(dask.config.set({f"distributed.worker.memory.{key}": False for key in _RELIEFS}))
                target = stack.enter_context(self._local_cluster(tasks))
            try:
                client = Client(target, timeout=_CONNECT_S, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"No Dask scheduler answers at {target}: {error}") from error
            stack.callback(client.close)
            yield client

    def _local_cluster(self, tasks: int) -> Any:
        from dask.system import CPU_COUNT
        from distributed import LocalCluster
        from distributed.system import MEMORY_LIMIT

        cores = min(available_cores(), CPU_COUNT)  # the second knows a container's quota
        fitting = int(MEMORY_LIMIT / 1e9 // (self.memory_gb or _USUAL_CASE_GB))
        count = min(self.count or max(min(cores // (self.threads or 1), fitting), 1), tasks)
        return LocalCluster(
            n_workers=count,
            threads_per_worker=self.threads or max(cores // count, 1),
            memory_limit=int(self.memory_gb * 1e9) if self.memory_gb else MEMORY_LIMIT // count,
            host=_LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},  # Dask serves HTTP even without a dashboard
            silence_logs=logging.CRITICAL,
            preload=[_LEAVE_CTRL_C],
        )

    def _hand_out(
        self, client: Any, function: Callable[[Task], Answer], tasks: Sequence[Task], on_wait: Callable[[], None]
    ) -> Generator[tuple[Task, Answer | Lost], None, None]:
        from distributed import KilledWorker, wait

        waiting = deque(range(len(tasks)))
        running: dict[str, tuple[int, Any, float]] = {}
        deaths: Counter[int] = Counter()
        last_busy = time.monotonic()
        while waiting or running:
            if client.status != "running":
                raise ConnectionError("it has stopped")
            workers = client.scheduler_info(n_workers=-1)["workers"]
            for address, (n, future, memory_gb) in list(running.items()):
                if not future.done() and address in workers:
                    continue
                del running[address]
                if future.status == "finished":
                    yield tasks[n], future.result()
                    continue
                if future.status == "error" and not isinstance(error := future.exception(), KilledWorker):
                    yield tasks[n], Lost(f"The worker could not run it ({type(error).__name__}: {error}).")
                    continue
                future.cancel()
                deaths[n] += 1
                if deaths[n] < ATTEMPTS:
                    waiting.appendleft(n)
                else:
                    memory = f"more than a worker's {memory_gb:.1f} GB" if memory_gb else "too much"
                    yield tasks[n], Lost(f"{ATTEMPTS} workers died while they ran it. It may need {memory} of memory.")
            for address, worker in workers.items():
                if waiting and address not in running and worker["status"] == "running":
                    n, threads = waiting.popleft(), min(worker["nthreads"], self.threads or worker["nthreads"])
                    future = client.submit(_limited, function, tasks[n], threads, workers=[address], pure=False)
                    running[address] = n, future, (worker["memory_limit"] or 0) / 1e9
            if running:
                with client.as_current(), suppress(TimeoutError, CancelledError):
                    wait([future for _, future, _ in running.values()], _POLL_S, "FIRST_COMPLETED")
                last_busy = time.monotonic()
            elif waiting:
                if self.scheduler is None and time.monotonic() - last_busy > _LOCAL_PATIENCE_S:
                    raise LungRegError("The worker processes do not start. They may have too little memory.")
                on_wait()
                time.sleep(_POLL_S)


def _limited[Task, Answer](function: Callable[[Task], Answer], task: Task, threads: int) -> Answer:
    import SimpleITK as sitk

    with _ONE_TASK, using_threads(threads):
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)
        return function(task)
