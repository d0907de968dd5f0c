"""Finding three coordinates in each row of a table, whatever its decimal mark and title rows."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

import numpy as np

from lungreg.errors import InputError
from lungreg.io.points.found import Found
from lungreg.io.points.header import Header, frame_in, header_of
from lungreg.io.tables.cells import Row, column_key, is_error
from lungreg.io.tables.text import header_separator, text_rows
from lungreg.io.tables.workbook import workbook_rows

_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?(\s?mm)?")
_MISSING = ("nan", "na", "n/a", "null", "none")
_FCSV_STATUS = 14  # the cell, beyond those that the header names, that is 2 for a point that was placed


def read_point_text(text: str, what: str) -> Found:
    # The headers that Slicer's .fcsv and numpy.savetxt write as comments.
    text = re.sub(r"(?im)^#\s*(columns\s*=\s*|(?=([a-z][ \t]+){2}[a-z]\s*$))", "", text)
    separator = header_separator(text, lambda cells: bool(header_of(cells, what))) or _number_separator(text)
    if separator == "\t" and re.search(r"(?im)^ *([a-z] +){2}[a-z] *$", text):  # a header typed above pasted columns
        separator = " "
    return _points(text_rows(text, separator, what), what)


def read_point_workbook(file: Path, what: str) -> Found:
    rows = workbook_rows(file, what, lambda cells: bool(header_of(cells, what)))
    return _points(rows or workbook_rows(file, what, lambda cells: _count_numbers(cells) >= 3), what)


def _number_separator(text: str) -> str:
    """What stands between the first three numbers in a row. The comma comes last, since "1,5 2,5 3,5" is one point."""
    for line in text.split("\n"):
        for separator in () if line.startswith("# ") else "\t;| ,":
            if _count_numbers([cell.strip().strip('"') for cell in line.split(separator) if cell[-1:] != ","]) >= 3:
                return separator
    return ","


def _points(rows: list[Row], what: str) -> Found:
    """Read the columns that a header names; without a header, rows of three numbers after an optional label."""
    for n, row in enumerate(rows):
        if header := header_of(row.cells, what):
            return _below_header(rows[:n], header, rows[n + 1 :], what)
    return _without_header(rows, what)


def _below_header(titles: list[Row], header: Header, rows: list[Row], what: str) -> Found:
    keys = header.keys
    if rows and {column_key(rows[0].cell(column)) for column in header.columns} == {"mm"}:
        rows = rows[1:]
    rows = [row for row in rows if list(map(column_key, row.cells)) != keys and not _is_comment(row, header.columns)]
    is_fcsv = "ow" in keys
    width = max(n for n, key in enumerate(keys) if key) + 1
    for row in rows:
        if not is_fcsv and _count_numbers(row.cells[len(keys) :]):
            raise InputError(
                f"{what} has {len(row.cells)} cells in line {row.line}, and {width} in its header. If a comma is both "
                "the decimal mark and the separator, save it with semicolons."
            )
        if (is_fcsv and row.cell(_FCSV_STATUS) not in ("", "2")) or (
            "defined" in keys and row.cell(keys.index("defined")) == "0"
        ):
            raise InputError(f"{what} has a point that was never placed, in line {row.line}.")
    return _found(rows, header.columns, header.label, header.frame or frame_in(titles), what)


def _without_header(rows: list[Row], what: str) -> Found:
    titles = list(itertools.takewhile(_is_title, rows))
    rows = rows[len(titles) :]
    starts_with_label = any(_count_numbers(row.cells[1:]) >= 3 and not _is_comment(row, []) for row in rows)
    rows = [row for row in rows if not _is_comment(row, [1, 2, 3] if starts_with_label else [0, 1, 2])]
    used = sorted({n for row in rows for n, cell in enumerate(row.cells) if cell})
    numeric = [n for n in used if _count_numbers([row.cell(n) for row in rows])]
    if len(rows) > 1 and _may_number_the_columns(rows, numeric[-3:]):
        raise InputError(
            f"{what} has {', '.join(filter(None, rows[0].cells))} in line {rows[0].line}, which may be a point or the "
            "numbers of the columns. Give it the header l,p,s or r,a,s or x,y,z: above that line, or in its place."
        )
    if rows and len(numeric) != 3:
        raise InputError(
            f"{what} has {len(numeric)} columns of numbers, and no header that names three of them l,p,s or r,a,s."
        )
    return _found(rows, numeric, next((n for n in used if n not in numeric), None), frame_in(titles), what)


def _is_title(row: Row) -> bool:
    """A first point with a slip or a gap in it must be refused, not passed over as a title."""
    cells = [cell for cell in row.cells if cell]
    numbers, gaps = _count_numbers(cells), sum(is_error(cell) or cell.lower() in _MISSING for cell in cells)
    if cells[0].startswith("#") and not is_error(cells[0]):
        return numbers < 3 or _is_comment(row, [])
    return numbers + gaps < 3 and not (len(cells) <= 4 and numbers + gaps == 2) and not any(map(is_error, cells))


def _may_number_the_columns(rows: list[Row], columns: list[int]) -> bool:
    """pandas heads a bare array with 0,1,2, and others with 1,2,3. As a point, that would stand apart from the rest."""
    first, *rest = ([row.cell(column) for column in columns] for row in rows)
    is_alike = all(re.fullmatch(r"\d", cell) for cells in rest for cell in cells)
    return first in (["0", "1", "2"], ["1", "2", "3"]) and not is_alike


def _is_comment(row: Row, columns: list[int]) -> bool:
    """Before coordinates "#1" is a label, and "#N/A" is a point that is missing. "#1.5,2,3" was commented out."""
    first = row.cells[0]
    if not first.startswith("#") or is_error(first):
        return False
    is_struck_out = 0 in columns and _count_numbers([first[1:]]) and _count_numbers(row.cells[1:]) < 3
    return first == "#" or first.startswith("# ") or bool(is_struck_out) or _count_numbers(row.cells[1:]) < 2


def _found(rows: list[Row], columns: list[int], label: int | None, frame: str | None, what: str) -> Found:
    if len(rows) > 1 and _is_sum(rows[-1], rows[:-1], columns, what):
        rows = rows[:-1]
    labels = [] if label is None else [row.cell(label) for row in rows]
    return Found(_numbers(rows, columns, what), labels, frame)


def _is_sum(last: Row, above: list[Row], columns: list[int], what: str) -> bool:
    """A row that is only named Total or Mean is a landmark. Its values must bear the name out."""
    name = column_key(next(filter(None, last.cells)))
    if name not in ("total", "sum", "mean", "average"):
        return False
    filled = [column for column in columns if _count_numbers([last.cell(column)])]
    stated, points = np.array(_numbers([last], filled, what)[0]), np.array(_numbers(above, filled, what))
    decimals = np.array([len(re.sub(r"^[^.,]*[.,]?|\D.*", "", last.cell(column))) for column in filled])
    rounding = 0.5 * 10.0**-decimals + 1e-6
    if name in ("total", "sum"):
        return bool(np.all(np.abs(stated - points.sum(axis=0)) <= rounding * len(points)))
    if len(points) > 2 and np.all(np.abs(stated - points.mean(axis=0)) <= 2 * rounding):
        raise InputError(
            f"{what} has the mean of its other points in line {last.line}. Delete that row or, if it is meant as a "
            "landmark, give it another label."
        )
    return False


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _numbers(rows: list[Row], columns: list[int], what: str) -> list[list[float]]:
    marks: dict[str, tuple[int, str]] = {}
    points = []
    for row in rows:
        point = [row.cell(column) for column in columns]
        for cell in point:
            if not _NUMBER.fullmatch(cell):
                found = repr(cell[:40]) if cell else "nothing"
                raise InputError(f"{what} has {found} in line {row.line}, where a coordinate should be.")
            for mark in set(cell) & set(".,"):
                marks.setdefault(mark, (row.line, cell))
        points.append([float(cell.removesuffix("mm").replace(",", ".").replace("−", "-")) for cell in point])
    if len(marks) > 1:
        examples = " and ".join(f"{cell} in line {line}" for line, cell in marks.values())
        raise InputError(f"{what} has numbers with a point and with a comma: {examples}. Use one decimal mark.")
    return points
