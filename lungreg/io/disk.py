"""Sharing a disk that may be nearly full among the threads that write a result.

HDF5 does not survive a failed write: it prints its whole stack, and may crash the process. So it writes only after a
trial, which finds a quota too, and while no other thread can take the room that the trial found.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SPARE_BYTES = 1 << 20  # for a file's own header, and the small files that are written meanwhile
_turn = threading.Condition()
_writers: set[int] = set()


@contextmanager
def taking_room() -> Iterator[None]:
    """Around the writing of a large file. Any number of threads may be inside."""
    try:
        with _turn:
            _writers.add(threading.get_ident())
        yield
    finally:
        with _turn:
            _writers.discard(threading.get_ident())
            _turn.notify_all()


@contextmanager
def room_for(file: Path, size_bytes: int) -> Iterator[None]:
    """Raise an `OSError` unless `file` can grow to this size, and keep other large files waiting while it does."""
    with _turn:
        _turn.wait_for(lambda: not _writers)
        file.write_bytes(bytes(size_bytes + _SPARE_BYTES))
        file.unlink()
        yield
