"""Where compiled kernels are kept, and how they are stored and loaded.

This uses private parts of numba, so pyproject.toml bounds numba's version. Run the tests before raising the bound.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import re
import secrets
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numba
from numba.core import caching, serialize
from numba.core.base import BaseContext
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from lungreg.version import VERSION

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"(?m)^from lungreg\.([\w.]+) import")
_KERNEL_CODE = re.compile(rb"(?m)^(from lungreg\.kernels\.compiler |from numba|import numba)")


class KernelCache(caching.NullCache):
    """Stands in for numba's cache of one function, which does not serve us for four reasons.

    It misses a change in code that is inlined from another file. Its shared index can give one signature another's
    code when two processes compile at once. It does not read a folder that it cannot write to. And loading imports
    numba's whole library of implementations, which only compiling needs and which takes a third of a second.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._name = function.__name__
        code = function.__code__
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        self._key = function.__qualname__, code.co_code, closure, source_checksum(Path(code.co_filename))

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        rtsys.initialize(context)
        name = self._file_name(signature, context.codegen())
        for folder in _folders():
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                return CompileResult._rebuild(context, *pickle.loads((folder / name).read_bytes()))
        return None

    def save_overload(self, signature: object, compiled: CompileResult) -> None:
        if compiled.library.has_dynamic_globals:  # addresses in this process
            return
        for folder in _folders()[-1:]:
            partial = folder / f"partial-{secrets.token_hex(8)}"
            with suppress(OSError):  # on a full disk the job can still run
                try:
                    partial.write_bytes(serialize.dumps(compiled._reduce()))
                    partial.replace(folder / self._file_name(signature, compiled.codegen))
                finally:
                    partial.unlink(missing_ok=True)

    def _file_name(self, signature: object, processor: Codegen) -> str:
        digest = hashlib.sha256(repr((self._key, signature, processor.magic_tuple())).encode()).hexdigest()
        return f"{self._name}-{digest[:20]}.nbc"


@cache
def source_checksum(file: Path) -> int:
    """Of `file`, and of the files with kernel code that it imports, however indirectly."""
    found, waiting = {file}, [file]
    while waiting:
        imported = set(_source(waiting.pop())[1]) - found
        found |= imported
        waiting += imported
    return zlib.crc32(repr(sorted(filter(None, (_source(path)[0] for path in found)))).encode())


@cache
def _source(file: Path) -> tuple[int, list[Path]]:
    """The checksum of a file if it holds kernel code, else 0, and the files of ours that it imports."""
    text = file.read_bytes() if file.is_file() else b""
    imported: list[Path] = []
    for module in _IMPORT.findall(text):
        path = _PACKAGE.joinpath(*module.decode().split("."))
        imported += path.glob("*.py") if path.is_dir() else [path.with_suffix(".py")]
    return zlib.crc32(text) if _KERNEL_CODE.search(text) else 0, imported


def cache_folder() -> Path:
    """The folder that new kernels are stored in."""
    return _folders()[-1]


def is_first_use() -> bool:
    """Whether no kernel has been compiled for this version yet."""
    return not any(any(folder.glob("*.nbc")) for folder in _folders())


@cache
def _folders() -> list[Path]:
    """The folders that kernels are read from: all up to the first that can be written to."""
    folders = []
    for folder in _places():
        folders.append(folder)
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (trial := folder / f"partial-{secrets.token_hex(8)}").touch()  # on Windows, tempfile would retry a refusal
            trial.unlink()
            break
    return folders


def _places() -> Iterator[Path]:
    checked = "-checked" * bool(numba.config.BOUNDSCHECK)
    name = f"{VERSION}-{sys.implementation.cache_tag}-numba{numba.__version__}{checked}"
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "lungreg", name)
    with suppress(RuntimeError):  # a cluster job may have no home
        usual = {"win32": "AppData/Local", "darwin": "Library/Caches"}.get(sys.platform, ".cache")
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / usual, "lungreg", name)
    if hasattr(os, "getuid"):
        with suppress(OSError):
            own = Path(tempfile.gettempdir(), f"lungreg-kernels-{os.getuid()}")
            own.mkdir(mode=0o700, exist_ok=True)
            if own.lstat().st_uid == os.getuid():  # the cache holds code, so never another user's folder
                yield own / name
