"""The pool of threads, and where compiled kernels are kept."""

import threading
import time

import pytest

from lungreg.errors import InputError
from lungreg.kernels.cache import cache_folder
from lungreg.kernels.threads import parallel_map, using_threads


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_nested_maps_keep_their_order_and_their_limit(threads):
    seen = set()

    def square(n):
        seen.add(threading.get_ident())
        time.sleep(0.001)
        return n * n

    with using_threads(threads):
        found = parallel_map(lambda count: parallel_map(square, range(count)), range(9))
    assert found == [[n * n for n in range(count)] for count in range(9)]
    assert len(seen) <= threads


def test_an_idle_thread_joins_the_other_ones_work():
    meeting = threading.Barrier(2, timeout=20)
    with using_threads(2):
        found = parallel_map(lambda count: sorted(parallel_map(lambda _: meeting.wait(), range(count))), (0, 2))
    assert found == [[], [0, 1]]


@pytest.mark.parametrize("kind", [InputError, KeyboardInterrupt])
def test_an_error_ends_the_map_and_leaves_nothing_running(kind):
    running, done = [], []

    def step(n):
        if n == 3:
            raise kind("third")
        running.append(n)
        time.sleep(0.005)
        done.append(n)

    with using_threads(3), pytest.raises(kind, match="third"):
        parallel_map(step, range(200))
    assert len(running) == len(done) < 100


def test_an_unwritable_cache_folder_is_passed_over(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "chosen"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "usual"))
    assert cache_folder.__wrapped__().is_relative_to(tmp_path / "chosen")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file" / "below"))
    assert cache_folder.__wrapped__().is_relative_to(tmp_path / "usual")
