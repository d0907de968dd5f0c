"""Where compiled kernels are kept, and how they are stored and loaded."""

from __future__ import annotations

import atexit
import hashlib
import os
import pickle
import secrets
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys

from lungreg.version import VERSION


class KernelCache(caching.FunctionCache):
    """numba's cache with two changes.

    Each signature has a file of its own: numba's shared index can give one signature another's code when two
    processes compile at once. And loading skips the import of numba's whole library of implementations, which only
    compiling needs and which takes a third of a second.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder())
        try:
            super().__init__(function)
        finally:
            numba.config.CACHE_DIR = theirs
        self._cache_file = _Files(cache_folder(), f"{function.__module__}.{function.__qualname__}")

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)


class _Files:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name

    def _path(self, key: Any) -> Path:
        """The key holds the signature, the processor and the function's byte code."""
        digest = hashlib.sha256(repr((self._name, key)).encode()).hexdigest()
        return self._folder / f"{self._name.rpartition('.')[2]}-{digest[:20]}.nbc"

    def load(self, key: Any) -> Any:
        try:
            return pickle.loads(self._path(key).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None

    def save(self, key: Any, code: Any) -> None:
        partial = self._folder / f"partial-{secrets.token_hex(8)}"
        with suppress(OSError):  # on a full disk the job can still run
            try:
                partial.write_bytes(serialize.dumps(code))
                partial.replace(self._path(key))
            finally:
                partial.unlink(missing_ok=True)


@cache
def cache_folder() -> Path:
    """The first place for compiled kernels that can be written to.

    Its name changes with any file that holds kernel code, since kernels inline code from other files.
    """
    checksum = 0
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        if b"lungreg.kernels.compiler import" in (source := path.read_bytes()) or path.parent.name == "kernels":
            checksum = zlib.crc32(source, checksum)
    checked = "-checked" * bool(numba.config.BOUNDSCHECK)
    name = f"{VERSION}-{checksum:08x}-{sys.implementation.cache_tag}-numba{numba.__version__}{checked}"
    for home in _cache_homes():
        with suppress(OSError):
            (home / name).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=home / name).close()
            return home / name
    folder = tempfile.mkdtemp(prefix="lungreg-kernels-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _cache_homes() -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "lungreg")
    with suppress(RuntimeError):  # a cluster job may have no home
        usual = {"win32": "AppData/Local", "darwin": "Library/Caches"}.get(sys.platform, ".cache")
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / usual, "lungreg")
    if hasattr(os, "getuid"):
        own = Path(tempfile.gettempdir(), f"lungreg-kernels-{os.getuid()}")
        with suppress(OSError):
            own.mkdir(mode=0o700, exist_ok=True)
            if own.lstat().st_uid == os.getuid():  # the cache holds code, so never another user's folder
                yield own
