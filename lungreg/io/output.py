"""Outputs that appear whole or not at all, and never take the place of a file that is not ours.

Files are written in a hidden folder on the destination's disk and then renamed. A result folder lists what was
written into it in a hidden file, so that a later run can replace exactly that. Needs the standard library only.
"""

from __future__ import annotations

import json
import os
import platform
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from lungreg.errors import OutputError

_LIST = ".lungreg-files"
_LIST_VERSION = 1
_SWAP = ".lungreg-swap"  # holds the earlier files while the new ones move in; whoever made it has the folder
_STAGING = f".lungreg-partial-{zlib.crc32(platform.node().encode()):08x}-"
_LEFT_BY_DESKTOPS = {".DS_Store", "Thumbs.db", "desktop.ini"}
_PATIENCE_S = 10.0
_HELD_OPEN = (5, 32, 33)  # Windows: access denied, sharing violation, lock violation


def check_output_folder(path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Raise now the `OutputError` that `output_folder` would raise after the work."""
    folder = Path(path).expanduser()
    with _reported(folder):
        nearest = next(parent for parent in (folder.absolute(), *folder.absolute().parents) if parent.exists())
        remove_abandoned(nearest)
        _check_content(folder, overwrite)
        with _staging(nearest, folder):
            pass


def check_output_file(path: str | os.PathLike[str] | None, overwrite: bool) -> None:
    """Refuse, before the work, to replace a file unasked."""
    if path is not None and os.path.lexists(Path(path).expanduser()) and not overwrite:
        raise OutputError(f"{path} exists. Choose another name, or have it replaced.", option="overwrite")


@contextmanager
def output_folder(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder whose content becomes the result at `path` if the block succeeds.

    `path` must be new or empty. With `overwrite` it may hold anything: an earlier result is replaced whole, and
    other files stay.
    """
    folder = Path(path).expanduser()
    with _reported(folder):
        _check_content(folder, overwrite)
        is_new = not folder.exists()
        home = folder.resolve().parent if is_new else folder
        home.mkdir(parents=True, exist_ok=True)
        with _staging(home, folder) as staging:
            yield staging
            names = _files_under(staging)
            _write_list(staging, names)
            if is_new and not folder.exists():
                with suppress(OSError):  # another run got there first
                    rename(staging, folder.resolve())
                    return
            with _claimed(folder) as swap:
                _check_content(folder, overwrite)
                _exchange(folder, staging, swap, leaving=_listed(folder), coming=names)


@contextmanager
def adding_to_result(
    path: str | os.PathLike[str], replacing: Collection[str] = (), *, is_result: bool = True
) -> Iterator[Path]:
    """Yield an empty folder whose files, such as a report, join the result at `path` and are replaced with it.

    Earlier files that are named in `replacing` go, whether or not they are written again. Without `is_result` the
    folder may be new, or the user's own.
    """
    folder = Path(path).expanduser()
    with _reported(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with _staging(folder, folder) as staging:
            yield staging
            names = _files_under(staging)
            outdated = names.union(replacing)
            with _claimed(folder) as swap:
                listed = _listed(folder)
                if is_result and not listed:  # copied without its hidden files: what bears our names is still ours
                    listed = {name for name in outdated if (folder / name).is_file()}
                _write_list(staging, listed - outdated | names)
                _exchange(folder, staging, swap, leaving=listed & outdated, coming=names)


@contextmanager
def output_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path with the same file name, which replaces `path` if the block succeeds."""
    file = Path(path).expanduser()
    with _reported(file):
        if file.is_dir():
            raise OutputError(f"{file} is a folder; give a file name.")
        file.parent.mkdir(parents=True, exist_ok=True)
        with _staging(file.parent, file.parent) as staging:
            yield staging / file.name
            for written in sorted(staging.iterdir(), key=lambda part: part.name == file.name):  # data before header
                rename(written, file.parent / written.name, replacing=True)


def remove_abandoned(folder: Path) -> None:
    """Delete what killed runs on this machine had half written in `folder`."""
    for staging in folder.glob(f"{_STAGING}*"):
        if not _is_running(int(staging.name.split("-")[-2])):
            shutil.rmtree(staging, ignore_errors=True)


def rename(source: Path, target: Path, *, replacing: bool = False) -> None:
    """Rename, and wait if another program holds a file open."""
    _patiently(partial(source.replace if replacing else source.rename, target))


def _patiently(step: Callable[[], object]) -> None:
    """Windows refuses to move a file, or any folder above it, while a virus scanner or an indexer reads it."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            step()
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _HELD_OPEN or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


def _is_running(process: int) -> bool:
    if os.name == "nt":  # there, signal 0 is Ctrl-C
        import ctypes

        system = ctypes.windll.kernel32  # type: ignore[attr-defined]
        handle = system.OpenProcess(0x1000, False, process)  # PROCESS_QUERY_LIMITED_INFORMATION
        if handle:
            system.CloseHandle(handle)
        return bool(handle) or system.GetLastError() == 5  # access denied: it is another user's
    try:
        os.kill(process, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def _staging(home: Path, shown_as: Path) -> Iterator[Path]:
    remove_abandoned(home)
    staging = home / f"{_STAGING}{os.getpid()}-{secrets.token_hex(3)}"
    try:
        staging.mkdir()  # not mkdtemp, whose folders the user's group could not read
        yield staging
    except OutputError as error:
        raise OutputError(str(error).replace(str(staging), str(shown_as)), option=error.option) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _check_content(folder: Path, overwrite: bool) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise OutputError(f"{folder} is a file; the output must be a folder.")
    names = sorted(
        entry.name
        for entry in folder.iterdir()
        if not entry.name.startswith(".lungreg-") and entry.name not in _LEFT_BY_DESKTOPS
    )
    if overwrite or not names:
        return
    if _listed(folder):
        raise OutputError(
            f"{folder} holds an earlier result. Choose another folder, or overwrite it.", option="overwrite"
        )
    raise OutputError(
        f"{folder} holds other files, such as {names[0]}. Choose another folder, or allow overwriting, which writes "
        "beside them.",
        option="overwrite",
    )


def _files_under(folder: Path) -> set[str]:
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


def _write_list(folder: Path, names: set[str]) -> None:
    (folder / _LIST).write_text(json.dumps({"format_version": _LIST_VERSION, "files": sorted(names)}), "utf-8")


def _listed(folder: Path) -> set[str]:
    """The files that we wrote in `folder` and that are still there, with what was later added to a result inside it."""
    try:
        names = [Path(name) for name in json.loads((folder / _LIST).read_text("utf-8"))["files"]]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return set()
    inside = folder.resolve()
    names = [name for name in names if (inside / name).is_file() and inside in (inside / name).resolve().parents]
    inner = [name.parent for name in names if name.name == _LIST and (inside / name.parent).resolve() != inside]
    names += [part / name for part in inner for name in _listed(folder / part)]
    return {name.as_posix() for name in names}


@contextmanager
def _claimed(folder: Path) -> Iterator[Path]:
    swap = folder / _SWAP
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            swap.mkdir()
            break
        except FileExistsError:
            if time.monotonic() > deadline:
                raise OutputError(
                    f"A run was killed while it replaced the result in {folder}. The earlier files are in {swap}; "
                    "move or delete that folder."
                ) from None
            time.sleep(0.05)
    try:
        yield swap
    finally:
        if not _files_under(swap):  # otherwise a way back failed, and these are the only copies
            shutil.rmtree(swap, ignore_errors=True)


def _exchange(folder: Path, staging: Path, swap: Path, *, leaving: set[str], coming: set[str]) -> None:
    """Move the `leaving` files out of `folder` and the `coming` ones in, or leave everything as it was."""
    if (folder / _LIST).exists():
        leaving = leaving | {_LIST}
    for name in sorted(coming - leaving):
        if os.path.lexists(folder / name):
            raise OutputError(f"{folder / name} is in the way, and is not from an earlier run. Choose another folder.")
    moves = [(folder / name, swap / name) for name in sorted(leaving, reverse=True)]
    moves += [(staging / name, folder / name) for name in sorted(coming | {_LIST})]
    begun = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, target))
            rename(source, target)
    except BaseException:
        for source, target in reversed(begun):
            if not source.exists():
                rename(target, source)
        raise
    for name in leaving:
        _patiently((swap / name).unlink)
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):  # not empty
                (folder / parent).rmdir()
