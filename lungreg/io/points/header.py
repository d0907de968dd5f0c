"""What the header and the title rows of a table of points say: the columns of the coordinates, and their frame."""

from __future__ import annotations

import re
from dataclasses import dataclass

from lungreg.errors import InputError
from lungreg.io.tables.cells import Row, column_key

_AXES = {"lps": "lps", "ras": "ras", "xyz": None, "ijk": "index"}
_AXIS_WORDS = {"left": "l", "posterior": "p", "superior": "s", "right": "r", "anterior": "a"}
_AXIS_WORDS |= {"column": "i", "col": "i", "row": "j", "slice": "k"}
_INDEX_WORDS = {"index", "voxel", "voxels", "px", "pixel", "pixels"}
_OTHER_UNITS = {"cm", "m", "um", "μm"}
_FILLER_WORDS = {"mm", "lps", "ras", "pos", "position", "coord", "coordinate", *_INDEX_WORDS, *_OTHER_UNITS}
_LABELS = ("label", "name", "landmark", "point", "id")


@dataclass(frozen=True)
class Header:
    keys: list[str]
    columns: list[int]
    """Of the three coordinates."""
    frame: str | None

    @property
    def label(self) -> int | None:
        return next((self.keys.index(key) for key in _LABELS if key in self.keys), None)


def header_of(cells: list[str], what: str) -> Header | None:
    """None if this row names no three coordinates."""
    keys = [column_key(cell) for cell in cells]
    words = [[_AXIS_WORDS.get(word, word) for word in key.split("_")] for key in keys]
    bare = ["_".join(word for word in title if word not in _FILLER_WORDS) for title in words]
    for axes, frame in _AXES.items():
        if set(axes) <= set(bare):
            columns = [bare.index(axis) for axis in axes]
            remarks = {word for column in columns for word in words[column]}
            if any(bare.count(axis) > 1 for axis in axes):
                raise InputError(f"{what} has the columns {', '.join(axes)} twice. Give each list a file of its own.")
            if units := remarks & _OTHER_UNITS:
                raise InputError(f"{what} is in {min(units)}; millimetres are needed.")
            named = remarks & {"lps", "ras"}
            return Header(
                keys, columns, "index" if remarks & _INDEX_WORDS else frame or (min(named) if len(named) == 1 else None)
            )
    return None


def frame_in(titles: list[Row]) -> str | None:
    """Only a statement such as "CoordinateSystem = RAS" counts: a title may mention a frame for other reasons."""
    text = "\n".join(" ".join(row.cells) for row in titles)
    stated = re.search(r"(?i)\b(coordinate ?system|coordinates|frame)\s*[=:]?\s*(lps|ras|ijk|[012])\b", text)
    if stated is None or (stated[2].isdigit() and stated[1] != "CoordinateSystem"):
        return None
    return {"0": "ras", "1": "lps", "2": "index", "ijk": "index"}.get(stated[2].lower(), stated[2].lower())
