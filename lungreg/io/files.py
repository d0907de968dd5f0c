"""How messages name an input file, and what every reader checks first."""

from __future__ import annotations

import locale
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lungreg.errors import InputError

_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # how Python holds such bytes


def describe(name: str, path: Path | None = None) -> str:
    """The subject of a message: "The fixed scan (a.nrrd)"."""
    subject = name[:1].upper() + name[1:]
    return f"{subject} ({path})" if path else subject


def existing_file(path: str | os.PathLike[str], name: str) -> Path:
    """`path`, or the `InputError` that says why it cannot be read."""
    file = Path(path).expanduser()
    try:
        with file.open("rb") as stream:
            if stream.read(1):
                return file
        cause = "is empty"
    except FileNotFoundError:
        cause = "does not exist"
    except OSError as error:
        cause = "is a folder, not a file" if file.is_dir() else f"cannot be read: {error.strerror}"
    raise InputError(f"{describe(name, file)} {cause}.")


@contextmanager
def itk_name(file: Path) -> Iterator[str]:
    """A name for `file` that SimpleITK takes. One that is not UTF-8, as on old shares, would abort the process."""
    if sys.platform == "win32" and not str(file).isascii():
        _open_files_by_utf8_names(file)
    if not _NOT_UTF8.search(str(file)):
        yield str(file)
        return
    with tempfile.TemporaryDirectory() as folder:
        if _NOT_UTF8.search(file.name):
            (link := Path(folder, _NOT_UTF8.sub("_", file.name))).symlink_to(file.absolute())
            yield str(link)
        else:  # a header's voxels lie beside it
            Path(folder, "folder").symlink_to(file.parent.absolute())
            yield str(Path(folder, "folder", file.name))


def _open_files_by_utf8_names(file: Path) -> None:
    """SimpleITK hands names to the C runtime in UTF-8, which Windows reads in the locale's code page.

    SimpleITK's FAQ gives a UTF-8 locale as the remedy. It is set once and left, since other threads may be reading.
    """
    if locale.setlocale(locale.LC_CTYPE).lower().replace("-", "").endswith(".utf8"):
        return
    try:
        locale.setlocale(locale.LC_CTYPE, ".UTF-8")
    except locale.Error as error:  # before Windows 10, version 1803
        raise InputError(f"On this version of Windows, ITK cannot open {file}. Use a path in ASCII letters.") from error


def natural_key(name: object) -> list[str | int]:
    """Sorts "T2" before "T10"."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]{1,18})", str(name).lower()))]
