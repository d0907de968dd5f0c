"""A table with named columns, such as a batch's, as records."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lungreg.errors import InputError
from lungreg.io.files import describe, existing_file
from lungreg.io.tables.cells import Row, column_key, is_error
from lungreg.io.tables.text import header_separator, read_text, text_rows
from lungreg.io.tables.workbook import is_workbook, workbook_rows


@dataclass(frozen=True)
class Record:
    """A row of a table. Its cells are keyed by their columns, and blank ones are empty strings."""

    line: int
    cells: dict[str, str]


def read_table(
    path: str | os.PathLike[str],
    name: str = "the table",
    required: Sequence[str] = ("id",),
    *,
    key: Callable[[str], str] = column_key,
) -> list[Record]:
    """Read the rows of a text file or workbook below its header, the first row to hold the `required` columns.

    Blank rows, comments (`#`) and repeats of the header are passed over. `key` makes a cell's key of its column's
    title; `str` keeps the titles as they were typed.
    """

    def is_header(cells: list[str]) -> bool:
        return set(required) <= set(map(column_key, cells))

    file = existing_file(path, name)
    what = describe(name, file)
    if is_workbook(file):
        rows = workbook_rows(file, what, is_header)
    else:
        text = read_text(file, what)
        rows = text_rows(text, header_separator(text, is_header) or ",", what)
    start = next((n for n, row in enumerate(rows) if is_header(row.cells)), None)
    if start is None:
        raise InputError(f"{what} has no header row with the column{'s' * (len(required) > 1)} {', '.join(required)}.")
    keys = list(map(key, rows[start].cells))
    if twice := [title for title in keys if title and keys.count(title) > 1]:
        raise InputError(f"{what} has the column {twice[0]} twice.")
    below = [row for row in rows[start:] if not _is_comment(row.cells) and list(map(key, row.cells)) != keys]
    return [_record(row, keys, required, what) for row in below]


def _is_comment(cells: list[str]) -> bool:
    """Also a line of dashes or other marks. A row such as "#12,a.nrrd,b.nrrd" is a case with the id #12."""
    if not re.search(r"\w", "".join(cells)):
        return True
    return cells[0].startswith("# ") or (cells[0].startswith("#") and not any(cells[1:]) and not is_error(cells[0]))


def _record(row: Row, keys: list[str], required: Sequence[str], what: str) -> Record:
    if any(row.cells[len(keys) :]):
        raise InputError(
            f"{what} has more cells in line {row.line} than its header has. Put quotes around a cell that holds the "
            "separator."
        )
    cells = {key: row.cell(column) for column, key in enumerate(keys) if key}
    for key, cell in cells.items():
        if is_error(cell) and column_key(key) in required:
            raise InputError(f"{what} has the spreadsheet error {cell} in line {row.line}, column {key}.")
    return Record(row.line, cells)
