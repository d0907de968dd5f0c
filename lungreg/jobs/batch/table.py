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
from lungreg.io.tables import Record, column_key, read_table
from lungreg.io.tables.paths import path_in_table
from lungreg.jobs.batch.columns import (
    FOUR_D,
    LANDMARKS,
    LOBES,
    REGISTRATION,
    STRUCTURES,
    VENTILATION,
    Roles,
    meaning,
    optional_inputs,
)

_NAME = "the table of cases"
_PARTS = {"mask", LOBES, LANDMARKS}
_FILE_NAME = re.compile(r"(?i)\.(nrrd|nhdr|nii|gz|mh[ad]|dcm|h5|tfm|mat|np[yz]|csv|json)\"?$|[a-z]{3}.*[/\\]")
_PLAIN_NAME = re.compile(
    r"(?i)(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$)|"
    r"(results|results_by_region|data_dictionary)\.csv$|review\.html$)\w([\w .+#-]{0,58}\w)?"
)


@dataclass(frozen=True)
class Case:
    id: str
    line: int
    roles: Roles
    """`REGISTRATION` or `VENTILATION`."""
    inputs: dict[str, Path]
    """By column, without the blank ones."""
    frame: str | None
    names: dict[str, list[str]]
    """The structures that the cells name, by option."""
    own: dict[str, str]
    """The user's own cells, by their titles as typed."""

    @property
    def folder_name(self) -> str:
        """The id, if every file system takes it as one plain name."""
        if _PLAIN_NAME.fullmatch(self.id):
            return self.id
        return f"{re.sub(r'[^A-Za-z0-9]+', '_', self.id)[:40]}~{zlib.crc32(self.id.encode()):08x}"

    def pair(self, part: str = "") -> tuple[Path | None, Path | None]:
        """The two scans, or their masks, lobes or landmarks."""
        first, second = (self.inputs.get(f"{role}_{part}" if part else role) for role in self.roles)
        return first, second

    def check(self) -> None:
        """Refuse a row whose cells do not make a case."""
        where = f"line {self.line} of the table"
        for role, path in zip(self.roles, self.pair(), strict=True):
            if path is None and FOUR_D not in self.inputs:
                raise InputError(f"The cell for the {role} scan is empty, in {where}.")
            if path is not None and FOUR_D in self.inputs:
                raise InputError(f"There is both a 4DCT and an {role} scan in {where}. Leave one blank.")
        if self.pair(LANDMARKS).count(None) == 1:
            raise InputError(f"There are landmarks for one scan only in {where}.")


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    """Relative paths start at the table's folder."""
    file = Path(path).expanduser()
    what, home = describe(_NAME, file), file.absolute().parent
    records = read_table(file, _NAME, key=str)
    if not records:
        raise InputError(f"{what} has no row below its header.")
    roles = _roles(list(records[0].cells), what)
    columns = _columns(records, roles, home, what)
    cases = [_case(record, columns, roles, home) for record in records]
    cases = [case for case in cases if case.id or case.inputs]
    _check_ids(cases, what)
    return cases


def _roles(titles: list[str], what: str) -> Roles:
    meanings = {meaning(column_key(title)) for title in titles}
    found = [roles for roles in (REGISTRATION, VENTILATION) if set(roles) <= meanings]
    if not found and FOUR_D in meanings:
        return VENTILATION
    if len(found) != 1:
        raise InputError(
            f"{what} needs either the columns id, fixed, moving, or id, inhale, exhale, or id, {FOUR_D}. "
            f"It has: {', '.join(titles)}."
        )
    return found[0]


def _columns(records: list[Record], roles: Roles, home: Path, what: str) -> dict[str, str]:
    """The input that each title stands for. The titles that are left are the user's own.

    A cohort may well have its own "dose" or "start". Such a word is an input only if its cells look like files.
    """
    optional = optional_inputs(roles)
    needed = ["id", "frame", *roles, *[FOUR_D] * (roles == VENTILATION)]
    files = {meaning(column): column for column in [*needed, *optional] if column in needed or optional[column].is_file}
    keys = {title: column_key(title) for title in records[0].cells}
    present = {files.get(meaning(key)) for key in keys.values()}
    certain = {"id", "frame", *roles, *(column for column in optional if "_" in column)}
    certain |= {"dose", STRUCTURES} if "planning_ct" in present else set()
    certain |= set() if set(roles) <= present else {FOUR_D}
    columns = {}
    for title, key in keys.items():
        has_files = any(_is_file_name(cell, home) for record in records if (cell := record.cells[title]))
        column, words = files.get(meaning(key)), set(meaning(key).split("_"))
        if column and (has_files or column in certain or key in (LOBES, FOUR_D)):
            columns[title] = column
        elif not column and (name := key.replace("tumor", "tumour")) in optional and STRUCTURES in present:
            columns[title] = name
        elif not column and words & _PARTS and (has_files or words <= {*_PARTS, *REGISTRATION, *VENTILATION}):
            raise InputError(f"{what} has the column {title}. The columns are: {', '.join([*needed, *optional])}.")
    if len(set(columns.values())) < len(columns):
        raise InputError(f"{what} has two columns that mean the same, among: {', '.join(columns)}.")
    return columns


def _is_file_name(cell: str, home: Path) -> bool:
    return bool(_FILE_NAME.search(cell)) or os.path.exists(path_in_table(cell, home))  # noqa: PTH110


def _case(record: Record, columns: dict[str, str], roles: Roles, home: Path) -> Case:
    cells = {column: record.cells[title] for title, column in columns.items()}
    name, frame = cells.pop("id"), cells.pop("frame", "").lower()
    listing = {column for column, given in optional_inputs(roles).items() if not given.is_file}
    return Case(
        unicodedata.normalize("NFC", name),
        record.line,
        roles,
        {column: path_in_table(cell, home) for column, cell in cells.items() if cell and column not in listing},
        frame or None,
        {column: re.split(r"\s*;\s*", cell) for column, cell in cells.items() if cell and column in listing},
        {title: cell for title, cell in record.cells.items() if title not in columns},
    )


def _check_ids(cases: list[Case], what: str) -> None:
    lines: dict[str, int] = {}
    for case in cases:
        if not case.id:
            raise InputError(f"{what} has no id in line {case.line}.")
        if (first := lines.setdefault(case.folder_name.casefold(), case.line)) != case.line:
            raise InputError(f"{what} has the id {case.id} in line {first} and again in line {case.line}.")
