"""The table that names a batch's cases."""

from __future__ import annotations

import os
import re
import unicodedata
import zlib
from dataclasses import dataclass
from pathlib import Path

from lungreg.errors import InputError
from lungreg.io.files import describe
from lungreg.io.tables import Record, read_table

REGISTRATION, VENTILATION = ("fixed", "moving"), ("inhale", "exhale")
_NAME = "the table of cases"
_WORDS = {"masks": "mask", "lungs": "mask", "lobe": "lobes", "landmark": "landmarks", "points": "landmarks"}
_FILLERS = {"scan", "ct", "image", "file", "path", "lung"}
_PARTS = ("mask", "lobes", "landmarks")
_PLAIN_NAME = re.compile(r"(?i)(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$)|results\.csv$)\w([\w .+#-]{0,58}\w)?")


@dataclass(frozen=True)
class Case:
    id: str
    line: int
    roles: tuple[str, str]
    """`REGISTRATION` or `VENTILATION`."""
    inputs: dict[str, Path]
    """By column, without the blank ones."""
    frame: str | None

    @property
    def folder_name(self) -> str:
        """The id, if every file system takes it as one plain name."""
        if _PLAIN_NAME.fullmatch(self.id):
            return self.id
        return f"{re.sub(r'[^A-Za-z0-9]+', '_', self.id)[:40]}~{zlib.crc32(self.id.encode()):08x}"

    def pair(self, part: str = "") -> tuple[Path | None, Path | None]:
        """The two scans, or their masks or landmarks."""
        first, second = (self.inputs.get(f"{role}_{part}" if part else role) for role in self.roles)
        return first, second


def read_cases(path: str | os.PathLike[str]) -> tuple[list[Case], list[str]]:
    """The cases, and the columns that were passed over. Relative paths start at the table's folder."""
    file = Path(path).expanduser()
    what = describe(_NAME, file)
    records = read_table(file, _NAME)
    if not records:
        raise InputError(f"{what} has no row below its header.")
    columns = {title: _column(title) for title in records[0].cells}
    roles = _roles(columns, what)
    known = {"id", "frame", "lobes", *roles, *(f"{role}_{part}" for role in roles for part in _PARTS)}
    ignored = [title for title, column in columns.items() if column not in known]
    for title in ignored:
        if re.search(r"mask|lobes$|landmarks$", columns[title]):
            raise InputError(f"{what} has the column {title}. The columns are: {', '.join(sorted(known))}.")
    columns = {title: column for title, column in columns.items() if column in known}
    if len(set(columns.values())) < len(columns):
        raise InputError(f"{what} has two columns that mean the same, among: {', '.join(columns)}.")
    cases = [_case(record, columns, roles, file.absolute().parent) for record in records]
    cases = [case for case in cases if case.id or case.inputs]
    _check_ids(cases, what)
    return cases, ignored


def _column(title: str) -> str:
    """The title "Lung mask (fixed)" as `fixed_mask`."""
    words = [_WORDS.get(word, word) for word in title.split("_") if word not in _FILLERS]
    return "_".join(sorted(words, key=lambda word: word not in REGISTRATION + VENTILATION))


def _roles(columns: dict[str, str], what: str) -> tuple[str, str]:
    found = [roles for roles in (REGISTRATION, VENTILATION) if set(roles) <= set(columns.values())]
    if len(found) != 1:
        raise InputError(
            f"{what} needs either the columns id, fixed, moving or the columns id, inhale, exhale. "
            f"It has: {', '.join(columns)}."
        )
    return found[0]


def _case(record: Record, columns: dict[str, str], roles: tuple[str, str], home: Path) -> Case:
    cells = {column: record.cells[title] for title, column in columns.items()}
    name, frame = cells.pop("id"), cells.pop("frame", "").lower()
    inputs = {column: _path(cell, home) for column, cell in cells.items() if cell}
    return Case(unicodedata.normalize("NFC", name), record.line, roles, inputs, frame or None)


def _path(cell: str, home: Path) -> Path:
    """A table typed on Windows has backslashes, and quotes where a path was copied from the Explorer."""
    text = cell.strip('"').replace("\\", "/")
    return Path.home() / text[2:] if text.startswith("~/") else home / text


def _check_ids(cases: list[Case], what: str) -> None:
    lines: dict[str, int] = {}
    for case in cases:
        if not case.id:
            raise InputError(f"{what} has no id in line {case.line}.")
        if (first := lines.setdefault(case.folder_name.casefold(), case.line)) != case.line:
            raise InputError(f"{what} has the id {case.id} in line {first} and again in line {case.line}.")
