"""The pool of threads, and where compiled kernels are kept."""

import threading
import time
from pathlib import Path

import pytest

from lungreg.errors import InputError, LungRegError
from lungreg.kernels import cache
from lungreg.kernels.compiler import kernel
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


@pytest.mark.parametrize("allowed", [0, 3])
def test_a_thread_that_cannot_start_gives_one_error_and_leaves_none_waiting(monkeypatch, allowed):
    started, start = [], threading.Thread.start

    def limited(thread):
        if len(started) == allowed:
            raise RuntimeError("can't start new thread")
        started.append(thread)
        thread.daemon = True
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", limited)
    with using_threads(61), pytest.raises(LungRegError, match="start 61 threads"):
        parallel_map(abs, range(9))
    for thread in started:
        thread.join(20)
        assert not thread.is_alive()


@pytest.fixture
def cache_in(monkeypatch, tmp_path):
    """Moves the cache to a chosen folder, with the user's usual one behind it."""

    def choose(folder):
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(folder))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "usual"))
        cache._folders.cache_clear()

    yield choose
    cache._folders.cache_clear()


def test_an_unwritable_cache_folder_is_passed_over(tmp_path, cache_in):
    (tmp_path / "file").touch()
    cache_in(tmp_path / "chosen")
    assert cache.cache_folder().is_relative_to(tmp_path / "chosen")
    cache_in(tmp_path / "file" / "below")
    assert cache.cache_folder().is_relative_to(tmp_path / "usual")


def doubled(number):
    return 2 * number


def test_a_filled_cache_that_is_read_only_is_used(tmp_path, cache_in, monkeypatch):
    cache_in(tmp_path / "shared")
    assert cache.is_first_use()
    assert kernel(doubled)(2) == 4
    touch = Path.touch  # permissions would not stop root
    monkeypatch.setattr(Path, "touch", lambda file: touch(file / "below" if "shared" in file.parts else file))
    cache_in(tmp_path / "shared")
    assert not cache.is_first_use()
    again = kernel(doubled)
    assert (again(3), again(0.25)) == (6, 0.5)
    assert (len(again.stats.cache_hits), len(again.stats.cache_misses)) == (1, 1)
    assert len(list((tmp_path / "usual").rglob("*.nbc"))) == 1


def test_a_kernel_is_outdated_by_the_kernel_code_that_it_imports_and_by_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    (tmp_path / "package").mkdir()
    head = "from lungreg.kernels.compiler import inner\n"
    (tmp_path / "outer.py").write_text(head + "from lungreg.package import step\n")
    (tmp_path / "package" / "__init__.py").write_text("from lungreg.inlined import step\n")

    def checksum(inlined, other):
        (tmp_path / "inlined.py").write_text(head + inlined)
        (tmp_path / "other.py").write_text(head + other)
        cache._source.cache_clear()
        return cache.source_checksum.__wrapped__(tmp_path / "outer.py")

    assert checksum("a", "a") == checksum("a", "b") != checksum("b", "b")
