"""Tables as spreadsheets save them and people type them, and CSV that stays text when a spreadsheet opens it."""

from __future__ import annotations

import csv
import io
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lungreg.errors import InputError
from lungreg.io.files import describe, existing_file
from lungreg.io.images.limits import MAX_TEXT_BYTES
from lungreg.io.output import output_file

SEPARATORS = ("\t", ";", ",", "|")
_ENCODINGS = ["utf-8", "cp1252"]  # without a byte-order mark; the second is Excel's plain "CSV"
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


@dataclass(frozen=True)
class Record:
    """A row of a table. Its cells are keyed by `column_key`, and blank ones are empty strings."""

    line: int
    cells: dict[str, str]


def read_text(path: str | os.PathLike[str], name: str) -> str:
    from bs4 import UnicodeDammit  # commands that only write tables start without it

    file = existing_file(path, name)
    what = describe(name, file)
    if file.suffix.lower() in _WORKBOOKS:
        raise InputError(f"{what} is a workbook. Save the sheet as CSV.")
    if file.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{what} is too large for a table. The limit is {MAX_TEXT_BYTES >> 20} MB.")
    text = UnicodeDammit(file.read_bytes(), user_encodings=_ENCODINGS).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{what} is not text. Save it as CSV in UTF-8.")
    return text.removeprefix("\ufeff")


def column_key(title: str) -> str:
    """The title "Fixed mask " as `fixed_mask`."""
    return re.sub(r"[\W_]+", "_", title.lower()).strip("_")


def split_rows(text: str, separator: str, what: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line it starts on."""
    lines = io.StringIO(text + "\n\0", newline=None)  # a quote left open swallows the end mark
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    with suppress(csv.Error):  # the same, in a long file
        for row in reader:
            if row == ["\0"]:
                return
            cells = [cell.strip() for cell in row]
            if any(cells) and "\0" not in cells[-1]:
                yield line, cells
            elif any(cells):
                break
            line = reader.line_num + 1
    raise InputError(f"{what} has a quotation mark in line {line} that is never closed.")


def read_table(
    path: str | os.PathLike[str], name: str = "the table", required: Sequence[str] = ("id",)
) -> list[Record]:
    """Read the rows below the header, which is the first row to hold the `required` columns.

    The header also tells the separator. Blank rows, comments (`#`) and repeats of the header are passed over.
    """
    text, what = read_text(path, name), describe(name, Path(path))
    headers = []
    for separator in SEPARATORS:
        rows = list(split_rows(text, separator, what))
        for n, (_, cells) in enumerate(rows):
            if set(required) <= set(keys := [column_key(cell) for cell in cells]):
                headers.append((sum(map(bool, keys)), keys, rows[n + 1 :]))
                break
    if not headers:
        raise InputError(f"{what} has no header row with the column{'s' * (len(required) > 1)} {', '.join(required)}.")
    _, keys, rows = max(headers, key=lambda header: header[0])
    if twice := [key for key in keys if key and keys.count(key) > 1]:
        raise InputError(f"{what} has the column {twice[0]} twice.")
    return [
        _record(line, cells, keys, what)
        for line, cells in rows
        if not _is_comment(cells) and [column_key(cell) for cell in cells] != keys
    ]


def _is_comment(cells: list[str]) -> bool:
    """A row such as "#12,a.nrrd,b.nrrd" is a case with the id #12."""
    return cells[0].startswith("# ") or (cells[0].startswith("#") and not any(cells[1:]))


def _record(line: int, cells: list[str], keys: list[str], what: str) -> Record:
    if any(cells[len(keys) :]):
        raise InputError(
            f"{what} has more cells in line {line} than its header has. Put quotes around a cell that holds the "
            "separator."
        )
    cells = cells + [""] * (len(keys) - len(cells))
    return Record(line, {key: cell for key, cell in zip(keys, cells, strict=False) if key})


def table_text(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] | None = None) -> str:
    """CSV with these columns, or with all that occur. None, NaN and missing values are blank."""
    columns = list(dict.fromkeys(key for row in rows for key in row) if columns is None else columns)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def write_table(
    rows: Sequence[Mapping[str, Any]], path: str | os.PathLike[str], columns: Sequence[str] | None = None
) -> None:
    """Write `table_text` in UTF-8. Excel needs a byte-order mark to see that, so text beyond ASCII gets one."""
    text = table_text(rows, columns)
    with output_file(path) as file:
        file.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig", "replace"))


def _cell(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        text = str(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # a formula otherwise
    return "" if value is None or (hasattr(value, "real") and math.isnan(value)) else str(value)
