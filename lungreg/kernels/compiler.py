"""The two decorators through which all numba code is compiled, and where the machine code is kept."""

from __future__ import annotations

import atexit
import os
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

from lungreg.version import VERSION

# No "nnan" and no "ninf": min-sum pads its tables with infinity.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder())
    try:
        return numba.njit(nogil=True, cache=True, **_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = theirs


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call, into their code."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


@cache
def cache_folder() -> Path:
    """The first place for compiled kernels that can be written to.

    numba recompiles a kernel when its own file changes, but not when code that it inlines does, nor when bounds
    checking is switched. The folder's name covers both.
    """
    vectors = zlib.crc32(Path(__file__).with_name("simd.py").read_bytes())
    name = f"{VERSION}-{vectors:08x}-numba{numba.__version__}{'-checked' if numba.config.BOUNDSCHECK else ''}"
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
