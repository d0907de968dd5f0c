"""Whether an input has changed since it was last used."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from lungreg.io.images import is_image_file

_DETACHED = re.compile(rb"^(?:ElementDataFile\s*=|data ?file:)\s*(.+?)\s*$", re.MULTILINE)


def files_of(path: Path) -> list[Path]:
    """The files that reading `path` may touch: a folder's, a detached header's data, or a DICOM slice's neighbours."""
    if path.is_dir():
        return sorted(file for file in path.rglob("*") if file.is_file() and not file.name.startswith("."))
    if path.suffix.lower() in (".mhd", ".nhdr") and (named := _DETACHED.search(path.read_bytes())):
        data = path.parent / named[1].decode(errors="surrogateescape")
        return [path, data] if data.is_file() else _beside(path)
    if not is_image_file(path):
        from lungreg.io.dicom.files import is_dicom

        if is_dicom(path):
            return [path, *filter(is_dicom, _beside(path))]
    return [path]


def stamp(files: list[Path]) -> str:
    """Changes whenever a file is written, replaced or merely touched. It reads none of them."""
    states = [(str(file), (state := file.stat()).st_size, state.st_mtime_ns, state.st_ctime_ns) for file in files]
    return hashlib.sha256(repr(states).encode()).hexdigest()


def digest(files: list[Path]) -> str:
    """Changes only when a file's content does."""
    whole = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            whole.update(hashlib.file_digest(stream, "sha256").digest())
    return whole.hexdigest()


def _beside(path: Path) -> list[Path]:
    return sorted(file for file in path.parent.iterdir() if file.is_file())
