"""Handing tasks to real Dask workers on loopback."""

import asyncio
import os
import socket
import threading
import time

import psutil
import pytest
from distributed import LocalCluster, get_worker

from lungreg.errors import InputError
from lungreg.jobs.batch.cluster import ATTEMPTS, Lost, Workers


def no_wait():
    pass


def test_local_workers_keep_their_limits_listen_on_loopback_and_outlive_a_deadly_task(tmp_path):
    def work(task):
        from lungreg.kernels.threads import thread_count

        if task == "deadly":
            with (tmp_path / "attempts").open("a") as attempts:
                attempts.write("x")
            os._exit(1)
        if task == "faulty":
            raise ZeroDivisionError("by design")
        if task == "listeners":
            family = [psutil.Process(client), *psutil.Process(client).children(recursive=True)]
            return {c.laddr.ip for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN}
        began = time.time()
        time.sleep(0.1)
        return thread_count(), get_worker().memory_manager.memory_limit, began, time.time()

    client, tasks = os.getpid(), ["a", "b", "listeners", "deadly", "faulty"]
    answers = dict(Workers(count=1, threads=3, memory_gb=1.5).run(work, tasks, no_wait))
    assert answers["listeners"] == {"127.0.0.1"}
    assert answers["a"][:2] == answers["b"][:2] == (3, 1_500_000_000)
    first, second = sorted(answers[task][2:] for task in "ab")
    assert first[1] <= second[0], "one task at a time, although the worker has three threads"
    assert isinstance(answers["deadly"], Lost)
    assert "1.5 GB" in answers["deadly"].cause
    assert (tmp_path / "attempts").read_text() == "x" * ATTEMPTS
    assert "ZeroDivisionError: by design" in answers["faulty"].cause


def loopback_cluster(**options):
    web = {"dashboard_address": "127.0.0.1:0"}
    return LocalCluster(host="127.0.0.1", protocol="tcp", dashboard_address=None, scheduler_kwargs=web, **options)


def test_an_adaptive_cluster_scales_up_from_nothing():
    def work(_):
        time.sleep(0.05)
        return get_worker().address

    waits = []

    def count_waits():
        waits.append(1)
        assert len(waits) < 100, "no worker was asked for"

    with loopback_cluster(n_workers=0, threads_per_worker=1, processes=False) as cluster:
        cluster.adapt(minimum=0, maximum=2, interval="50ms", target_duration="50ms")
        answers = dict(Workers(cluster).run(work, range(16), count_waits))
    assert sorted(answers) == list(range(16))
    assert len(set(answers.values())) >= 2


def test_a_worker_that_arrives_late_takes_a_task_that_waits_on_a_busy_one(tmp_path):
    def work(task):
        (tmp_path / task).touch()
        for _ in range(1200):
            if len(list(tmp_path.iterdir())) == 2:
                return get_worker().address
            time.sleep(0.05)
        return None

    with loopback_cluster(n_workers=1, threads_per_worker=4) as cluster:
        threading.Timer(0.5, cluster.scale, [2]).start()
        answers = dict(Workers(cluster).run(work, "ab", no_wait))
    assert len(set(answers.values()) - {None}) == 2


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr("lungreg.jobs.batch.cluster._CONNECT_S", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match=f"No Dask scheduler answers at {address}"):
            list(Workers(address).run(abs, [1], no_wait))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"count": 0}, "number of workers"),
        ({"threads": -1}, "number of threads"),
        ({"memory_gb": 0.1}, "0.5 GB"),
        ({"scheduler": "anywhere", "count": 2}, "where they are started"),
    ],
)
def test_impossible_limits_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        Workers(**options)


def test_waiting_leaves_nothing_behind_for_each_task():
    coroutines = []

    def count():
        coroutines.append(len(asyncio.all_tasks(cluster.loop.asyncio_loop)))
        if len(coroutines) == 4:
            raise KeyboardInterrupt

    web = {"dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "scheduler_kwargs": web}
    with LocalCluster(n_workers=0, processes=False, **options) as cluster, pytest.raises(KeyboardInterrupt):
        list(Workers(cluster).run(abs, range(100), count))
    assert coroutines[-1] < coroutines[1] + 50
