"""Where this computer last saw a result's inputs.

A path may name the patient, so no result holds one. It holds each input's checksum, and the user's own state folder
holds the paths for that checksum. Whatever is found there is verified before it is used.
"""

from __future__ import annotations

import json
import os
import sys
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from lungreg.errors import OutputError
from lungreg.geometry.grid import Array
from lungreg.io.output import output_file

_MOST_PATHS = 8


def checksum(voxels: Array) -> str:
    return f"{voxels.size:x}-{zlib.crc32(np.ascontiguousarray(voxels).data):08x}"


def remember_input(key: str, path: Path) -> None:
    """Without a folder that can be written to, nothing is remembered, and the user is asked for the input."""
    paths = [path.absolute(), *(other for other in places_of(key) if other != path.absolute())]
    with suppress(OSError, OutputError, RuntimeError):
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with output_file(_folder() / f"{key}.json") as file:
            file.write_text(json.dumps([str(path) for path in paths[:_MOST_PATHS]]), "ascii")


def places_of(key: str) -> list[Path]:
    """The remembered paths that still exist, latest first."""
    try:
        paths = json.loads((_folder() / f"{Path(key).name}.json").read_text("ascii"))
        return [path for path in map(Path, paths) if path.exists()]
    except (OSError, ValueError, RuntimeError):
        return []


def _folder() -> Path:
    usual = {"win32": "AppData/Local", "darwin": "Library/Application Support"}.get(sys.platform, ".local/state")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / usual, "lungreg", "inputs")
