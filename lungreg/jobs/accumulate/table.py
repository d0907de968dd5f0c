"""The table of doses to add."""

from __future__ import annotations

import difflib
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lungreg.errors import InputError
from lungreg.io.files import describe
from lungreg.io.scans import Source
from lungreg.io.tables import read_table
from lungreg.io.tables.paths import path_in_table
from lungreg.jobs.option import FileName

_NAME = "the table of doses"
_COLUMNS = ("ct", "dose", "weight", "fractions", "course")
_OTHER_NAMES = {"fx": "fractions", "n": "fractions", "w": "weight", "factor": "weight"}


@dataclass(frozen=True, eq=False)
class DoseRow:
    place: str
    """What messages call it: "line 3"."""
    ct: Source
    dose: Source
    weight: float
    fractions: float | None
    """Of its whole course."""
    course: str
    """Empty for a row that is a course of its own."""


def read_rows(table: FileName | Sequence[Mapping[str, Any]]) -> list[DoseRow]:
    if isinstance(table, str | os.PathLike):
        file = Path(table).expanduser().absolute()
        what = describe(_NAME, Path(table))
        given = {
            f"line {record.line}": dict[str, Any](record.cells) for record in read_table(file, _NAME, _COLUMNS[:2])
        }
        for cells in given.values():
            cells |= {key: path_in_table(cells[key], file.parent) for key in _COLUMNS[:2] if cells[key]}
    else:
        what, given = describe(_NAME), {f"row {n}": dict(cells) for n, cells in enumerate(table, 1)}
    if not given:
        raise InputError(f"{what} has no dose in it.")
    for key in {key for cells in given.values() for key in cells} - {*_COLUMNS}:
        alike = [name for name in _COLUMNS[2:] if name.rstrip("s") in key] or difflib.get_close_matches(
            key, _COLUMNS[2:], 1, 0.75
        )
        if meant := _OTHER_NAMES.get(key) or next(iter(alike), None):  # passing it over would change the sum
            raise InputError(f"{what} has the column {key}. Call it {meant}, or else give it a name unlike that.")
    return _with_fractions([_row(place, cells, what) for place, cells in given.items()], what)


def courses_of(rows: Sequence[DoseRow]) -> list[list[DoseRow]]:
    courses: dict[object, list[DoseRow]] = {}
    for row in rows:
        courses.setdefault(row.course.casefold() or row, []).append(row)
    return list(courses.values())


def _row(place: str, cells: Mapping[str, Any], what: str) -> DoseRow:
    given = {key: cell for key, cell in cells.items() if cell is not None and not (isinstance(cell, str) and not cell)}
    if missing := [key for key in _COLUMNS[:2] if key not in given]:
        raise InputError(f"{what} has no {missing[0]} in {place}.")
    weight, fractions = (_number(given[key]) if key in given else None for key in ("weight", "fractions"))
    if weight is not None and not 0 <= weight < math.inf:
        raise InputError(
            f"{what} has the weight {given['weight']} in {place}. A number from 0 up is needed, such as 0.1."
        )
    if fractions is not None and not (1 <= fractions < math.inf and fractions.is_integer()):
        raise InputError(f"{what} has {given['fractions']} fractions in {place}. A whole number from 1 up is needed.")
    return DoseRow(
        place, given["ct"], given["dose"], 1 if weight is None else weight, fractions, str(given.get("course", ""))
    )


def _number(cell: object) -> float:
    """Half of Europe writes a decimal comma, and a spreadsheet may show a share in percent."""
    text = str(cell).replace(",", ".")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return math.nan


def _with_fractions(rows: list[DoseRow], what: str) -> list[DoseRow]:
    """One row's fractions stand for its whole course."""
    filled: dict[DoseRow, DoseRow] = {}
    for course in courses_of(rows):
        counts = {row.fractions for row in course} - {None}
        if len(counts) > 1:
            raise InputError(
                f"{what} gives the course {course[0].course!r} different numbers of fractions. Give each of its rows "
                "the number of the whole course."
            )
        if not counts and any(row.fractions for row in rows):
            raise InputError(f"{what} has no fractions in {course[0].place}. EQD2 needs those of every course.")
        filled |= {row: replace(row, fractions=next(iter(counts), None)) for row in course}
    return [filled[row] for row in rows]
