"""The rows of an Excel workbook."""

from __future__ import annotations

import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from lungreg.errors import InputError
from lungreg.io.images.limits import MAX_TEXT_BYTES
from lungreg.io.tables.cells import Row

if TYPE_CHECKING:
    from openpyxl.cell import ReadOnlyCell

_READABLE = (".xlsx", ".xlsm")
WORKBOOK_SUFFIXES = (*_READABLE, ".xls", ".xlsb", ".ods", ".numbers")


def is_workbook(file: Path) -> bool:
    return file.suffix.lower() in WORKBOOK_SUFFIXES


def workbook_rows(file: Path, what: str, is_table_row: Callable[[list[str]], bool]) -> list[Row]:
    """The rows of the one visible sheet that has a row which `is_table_row` accepts; none if no sheet has."""
    if file.suffix.lower() not in _READABLE:
        raise InputError(f"{what} is a kind of workbook that cannot be read. Save it as .xlsx, or the sheet as CSV.")
    try:
        sheets = _sheets(file, what)
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        LookupError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"{what} is damaged, has a password, or is not an Excel workbook.") from error
    sheets = {title: rows for title, rows in sheets.items() if any(is_table_row(row.cells) for row in rows)}
    if len(sheets) > 1:
        raise InputError(f"{what} has a table on each of the sheets {', '.join(sheets)}. Give one a file of its own.")
    return next(iter(sheets.values()), [])


def _sheets(file: Path, what: str) -> dict[str, list[Row]]:
    from openpyxl import load_workbook

    sheets: dict[str, list[Row]] = {}
    with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):  # of styles that it passes over
        if sum(part.file_size for part in zipfile.ZipFile(stream).infolist()) > MAX_TEXT_BYTES:
            raise InputError(f"{what} is too large for a table. The limit is {MAX_TEXT_BYTES >> 20} MB, unpacked.")
        books = (load_workbook(stream, read_only=True, data_only=values).worksheets for values in (True, False))
        for shown, typed in zip(*books, strict=True):
            if shown.sheet_state == "visible":
                for sheet in (shown, typed):
                    sheet.reset_dimensions()  # some programs state a wrong size
                pairs = enumerate(zip(shown.rows, typed.rows, strict=True), 1)
                rows = [Row(line, list(map(_text, *pair))) for line, pair in pairs]
                width = max((len(row.cells) for row in rows), default=0)
                sheets[shown.title] = [
                    Row(line, cells + [""] * (width - len(cells))) for line, cells in rows if any(cells)
                ]
    return sheets


def _text(shown: ReadOnlyCell, typed: ReadOnlyCell) -> str:
    """A cell as a CSV file would hold it, but with all its digits."""
    match shown.value:
        case None:  # a formula that was never calculated must not pass for a blank
            return str(typed.value) if typed.data_type == "f" and shown.data_type == "n" else ""
        case datetime.datetime() as moment:
            return str(moment).removesuffix(" 00:00:00")
        case int() | float() as number if number % 1 == 0 and not isinstance(number, bool):
            return str(int(number)).zfill(len(shown.number_format) * bool(re.fullmatch("0+", shown.number_format)))
        case value:
            return str(value).strip()
