"""Heavy tasks on Dask workers, one task to a worker at a time.

Dask gets all tasks at once, so that it balances them and an adaptive cluster sees the demand. It gives a worker a task
for each of its threads, which would multiply the memory, so a task that finds its worker busy goes back to Dask.
"""

from __future__ import annotations

import logging
import secrets
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lungreg.errors import InputError, LungRegError
from lungreg.kernels.threads import available_cores, using_threads

if TYPE_CHECKING:
    from distributed import Client, Future, LocalCluster

ATTEMPTS = 3
"""How many workers may die under one task before the task is blamed."""

_USUAL_CASE_GB = 3.0
_CONNECT_S = 10
_POLL_S = 0.5
_LOCAL_PATIENCE_S = 60
_LOOPBACK = "127.0.0.1"
_LEAVE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"  # to the client, which ends its workers
_LOCAL_CONFIG = {
    # A worker holds no data that it could spill, so one that paused would never go on.
    **{f"distributed.worker.memory.{relief}": False for relief in ("target", "spill", "pause")},
    # Dask would give up for good on a worker that is restarting again 15 s after it died.
    "distributed.deploy.lost-worker-timeout": "365d",
    "distributed.worker.profile.enabled": False,  # it keeps an hour of stack samples, for a dashboard that is off
}
_ONE_TASK = threading.Lock()


@dataclass(frozen=True)
class Lost:
    """Stands for the answer to a task that no worker could give."""

    cause: str


@dataclass(frozen=True)
class Workers:
    """Where tasks run: on the workers of a `scheduler` (an address or a Dask cluster), or on local processes."""

    scheduler: object = None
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

    def run[Task, Answer](
        self, function: Callable[[Task], Answer], tasks: Sequence[Task], on_wait: Callable[[], None]
    ) -> Generator[tuple[Task, Answer | Lost]]:
        """Yield each task with its answer, as they finish. `on_wait` is called while there is no worker."""
        if not tasks:
            return
        with self._client(len(tasks)) as client:
            try:
                yield from self._answers(client, function, tasks, on_wait)
            except OSError as error:
                raise LungRegError(f"The connection to the Dask scheduler was lost: {error}") from error

    @contextmanager
    def _client(self, tasks: int) -> Iterator[Client]:
        try:
            import dask
            from distributed import Client
        except ImportError as error:
            raise LungRegError('A batch needs Dask. Install it with: pip install "dask[distributed]"') from error
        with ExitStack() as stack:
            target = self.scheduler
            if target is None:
                stack.enter_context(dask.config.set(_LOCAL_CONFIG))
                target = stack.enter_context(self._local_cluster(tasks))
            try:
                client = Client(target, timeout=_CONNECT_S, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"No Dask scheduler answers at {target}: {error}") from error
            stack.callback(client.close)
            yield client

    def _local_cluster(self, tasks: int) -> LocalCluster:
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

    def _answers[Task, Answer](
        self, client: Client, function: Callable[[Task], Answer], tasks: Sequence[Task], on_wait: Callable[[], None]
    ) -> Iterator[tuple[Task, Answer | Lost]]:
        from distributed import KilledWorker

        # Each call of Dask's `wait` that times out leaves a waiter on every future, and those add up by the hour.
        run, one_ended = secrets.token_hex(8), threading.Event()

        def submit(n: int) -> Future:
            future = client.submit(_case, function, tasks[n], self.threads, f"{run}-{n}", priority=-n, pure=False)
            future.add_done_callback(lambda _: one_ended.set())
            return future

        pending = {submit(n): n for n in range(len(tasks))}
        submissions_left, last_seen = [len(tasks)] * len(tasks), time.monotonic()
        while pending:
            one_ended.wait(_POLL_S)
            one_ended.clear()
            if client.status != "running":
                raise ConnectionError("it has stopped")
            for future in [future for future in pending if future.done()]:
                n = pending.pop(future)
                try:
                    answer = future.result()
                except KilledWorker:  # Dask also blames the tasks that only waited on the worker
                    if submissions_left[n]:
                        submissions_left[n] -= 1
                        pending[submit(n)] = n
                        continue
                    answer = Lost("Each worker that it was sent to died.")
                except Exception as error:
                    answer = Lost(f"The worker could not run it ({type(error).__name__}: {error}).")
                yield tasks[n], answer
            if not pending or client.nthreads():
                last_seen = time.monotonic()
            elif self.scheduler is None and time.monotonic() - last_seen > _LOCAL_PATIENCE_S:
                raise LungRegError("The worker processes do not start. They may have too little memory.")
            else:
                on_wait()


def _case[Task, Answer](
    function: Callable[[Task], Answer], task: Task, threads: int | None, name: str
) -> Answer | Lost:
    """Runs on a worker. Its starts are counted on the scheduler, which outlives a worker that the task kills."""
    import SimpleITK as sitk
    from distributed import Reschedule, get_worker
    from distributed.utils import sync

    if not _ONE_TASK.acquire(timeout=_POLL_S):
        raise Reschedule
    try:
        worker, keys = get_worker(), ["lungreg-starts", name]
        if (starts := sync(worker.loop, worker.scheduler.get_metadata, keys=keys, default=0)) >= ATTEMPTS:
            limit = worker.memory_manager.memory_limit
            memory = f"more than a worker's {limit / 1e9:.1f} GB" if limit else "too much"
            return Lost(f"{ATTEMPTS} workers died while they ran it. It may need {memory} of memory.")
        sync(worker.loop, worker.scheduler.set_metadata, keys=keys, value=starts + 1)
        threads = min(threads or worker.state.nthreads, worker.state.nthreads)
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)
        with using_threads(threads):
            answer = function(task)
        sync(worker.loop, worker.scheduler.set_metadata, keys=keys, value=0)  # an answer can be lost with its worker
        return answer
    finally:
        _ONE_TASK.release()
