"""The rows of a CSV file, or of other text with a separator."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path

from lungreg.errors import InputError
from lungreg.io.images.limits import MAX_TEXT_BYTES
from lungreg.io.tables.cells import Row

SEPARATORS = "\t;,|"
_ENCODINGS = ["utf-8", "cp1252"]  # without a byte-order mark; the second is Excel's plain "CSV"
_END = "\0"


def read_text(file: Path, what: str) -> str:
    """The text, with "\\n" at each line's end."""
    from bs4 import UnicodeDammit  # it takes valid UTF-8 as that, where detectors garble short tables

    if file.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{what} is too large for a table. The limit is {MAX_TEXT_BYTES >> 20} MB.")
    text = UnicodeDammit(file.read_bytes(), user_encodings=_ENCODINGS).unicode_markup
    if text is None or _END in text:
        raise InputError(f"{what} is not text. Save it as CSV in UTF-8.")
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def header_separator(text: str, is_header: Callable[[list[str]], bool]) -> str | None:
    """What stands between the titles of the header, which is the first line that `is_header` accepts."""
    for line in text.split("\n"):
        outside_titles = re.sub(r'"[^"]*"|\([^()]*\)|\[[^\[\]]*\]', "", line)
        separator = max(SEPARATORS, key=outside_titles.count)
        if is_header(line.split(separator)):
            return separator
    return None


def text_rows(text: str, separator: str, what: str) -> list[Row]:
    """With a space as the separator, any run of spaces and tabs is one."""
    if separator == " ":
        text = re.sub(r"[^\S\n]", " ", text)
    # A quote that is left open swallows the end mark.
    reader = csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error:  # the same, in a long file
        rows.append(Row(line, []))
    if rows[-1].cells != [_END]:
        raise InputError(f"{what} has a quotation mark in line {rows[-1].line} that is never closed.")
    return [row for row in rows[:-1] if any(row.cells)]
