"""Finding three coordinates in each row of a table, whatever its separator, decimal mark and title rows."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from typing import Any

from lungreg.errors import InputError
from lungreg.io.tables import SEPARATORS, column_key, split_rows

_Row = tuple[int, list[str]]
_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?( ?mm)?")
_AXES = {"lps": "lps", "ras": "ras", "xyz": None, "ijk": "index"}
_AXIS_WORDS = {"left": "l", "posterior": "p", "superior": "s", "right": "r", "anterior": "a"}
_FILLER_WORDS = {"mm", "lps", "ras", "pos", "position", "coord", "coordinate", "index", "voxel"}
_LABELS = ("label", "name", "landmark", "point", "id")
_HEADER_WITHIN_ROWS = 200


@dataclass(frozen=True)
class Found:
    """Points as a file gives them. `frame` is None if it names none, and "index" if it does not say from what."""

    rows: Any
    labels: list[str]
    frame: str | None


def read_point_table(text: str, what: str) -> Found:
    """Read the columns that a header names; without a header, rows of three numbers after an optional label."""
    text = re.sub(r"(?im)^#\s*columns\s*=\s*", "", text)  # a .fcsv file's header
    spaced = [(n, line.split()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
    readings = [*(list(split_rows(text, separator, what)) for separator in SEPARATORS), spaced]
    for rows in readings:
        for n, (_, cells) in enumerate(rows[:_HEADER_WITHIN_ROWS]):
            if header := _header(cells, what):
                return _below_header(rows[:n], cells, rows[n + 1 :], *header, what)
    return _without_header(readings, what)


def _header(cells: list[str], what: str) -> tuple[list[int], str | None] | None:
    """The columns of the coordinates and the frame that they name, if this row is a header."""
    words = [[_AXIS_WORDS.get(word, word) for word in column_key(cell).split("_")] for cell in cells]
    keys = ["_".join(word for word in title if word not in _FILLER_WORDS) for title in words]
    for axes, frame in _AXES.items():
        if set(axes) <= set(keys):
            if any(keys.count(axis) > 1 for axis in axes):
                raise InputError(f"{what} has the columns {', '.join(axes)} twice. Give each list a file of its own.")
            columns = [keys.index(axis) for axis in axes]
            if {"index", "voxel"} & set(words[columns[0]]):
                frame = "index"
            return columns, frame or _frame_named(" ".join(words[columns[0]]))
    return None


def _frame_named(text: str) -> str | None:
    names = set(re.findall(r"\b(lps|ras)\b", text.lower()))
    return names.pop() if len(names) == 1 else None


def _frame_in(titles: list[_Row]) -> str | None:
    """Only a statement such as "CoordinateSystem = RAS" counts: a title may mention a frame for other reasons."""
    text = "\n".join(" ".join(cells) for _, cells in titles)
    stated = re.search(r"(?i)\b(coordinate ?system|coordinates|frame)\s*[=:]?\s*(lps|ras|ijk|[012])\b", text)
    if stated is None or (stated[2].isdigit() and stated[1] != "CoordinateSystem"):
        return None
    return {"0": "ras", "1": "lps", "2": "index", "ijk": "index"}.get(stated[2].lower(), stated[2].lower())


def _below_header(
    titles: list[_Row], header: list[str], rows: list[_Row], columns: list[int], frame: str | None, what: str
) -> Found:
    rows = [(line, cells) for line, cells in rows if cells != header and not _is_remark(cells)]
    keys = [column_key(cell) for cell in header]
    is_fcsv = "ow" in keys  # whose rows have more cells than its header names
    width = max(n for n, key in enumerate(keys) if key) + 1
    for line, cells in rows:
        if not is_fcsv and any(_NUMBER.fullmatch(cell) for cell in cells[len(keys) :]):
            raise InputError(
                f"{what} has {len(cells)} cells in line {line}, and {width} in its header. If a comma is both the "
                "decimal mark and the separator, save it with semicolons."
            )
        if (is_fcsv and _cell(cells, 14) not in ("", "2")) or (
            "defined" in keys and _cell(cells, keys.index("defined")) == "0"
        ):
            raise InputError(f"{what} has a point that was never placed, in line {line}.")
    label = next((keys.index(key) for key in _LABELS if key in keys), None)
    labels = [] if label is None else [_cell(cells, label) for _, cells in rows]
    return Found(_numbers(rows, columns, what), labels, frame or _frame_in(titles))


def _without_header(readings: list[list[_Row]], what: str) -> Found:
    def is_point(row: _Row) -> bool:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in row[1]) >= 3

    # Of equals the first wins. Spaces come before commas, since "1,5 2,5 3,5" is one point.
    rows = max([readings[-1], *readings[:-1]], key=lambda rows: sum(map(is_point, rows)))
    titles = list(itertools.takewhile(lambda row: not is_point(row) and not _is_broken_point(row[1]), rows))
    rows = [row for row in rows[len(titles) :] if not _is_remark(row[1])]
    used = sorted({n for _, cells in rows for n, cell in enumerate(cells) if cell})
    numeric = [n for n in used if any(_NUMBER.fullmatch(_cell(cells, n)) for _, cells in rows)]
    if rows and len(numeric) != 3:
        raise InputError(
            f"{what} has {len(numeric)} columns of numbers, and no header that names three of them l,p,s or r,a,s."
        )
    label = next((n for n in used if n not in numeric), None)
    labels = [] if label is None else [_cell(cells, label) for _, cells in rows]
    return Found(_numbers(rows, numeric, what), labels, _frame_in(titles))


def _is_broken_point(cells: list[str]) -> bool:
    """A first row with a slip in it must be refused, not passed over as a title."""
    return len(cells) <= 4 and sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) == 2 and cells[0][:1] != "#"


def _is_remark(cells: list[str]) -> bool:
    """A comment, or a spreadsheet's row of sums. "#1" before three numbers is a label."""
    if column_key(cells[0]) in ("total", "sum", "mean", "average"):
        return True
    return cells[0].startswith("#") and (not re.fullmatch(r"#\w+", cells[0]) or sum(map(bool, cells)) < 4)


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _numbers(rows: list[_Row], columns: list[int], what: str) -> list[list[float]]:
    marks: dict[str, tuple[int, str]] = {}
    points = []
    for line, cells in rows:
        point = [_cell(cells, column) for column in columns]
        for cell in point:
            if not _NUMBER.fullmatch(cell):
                found = repr(cell[:40]) if cell else "nothing"
                raise InputError(f"{what} has {found} in line {line}, where a coordinate should be.")
            for mark in set(cell) & set(".,"):
                marks.setdefault(mark, (line, cell))
        points.append([float(cell.removesuffix("mm").replace(",", ".").replace("−", "-")) for cell in point])
    if len(marks) > 1:
        examples = " and ".join(f"{cell} in line {line}" for line, cell in marks.values())
        raise InputError(f"{what} has numbers with a point and with a comma: {examples}. Use one decimal mark.")
    return points
