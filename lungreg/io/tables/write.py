"""CSV that stays text when a spreadsheet opens it."""

from __future__ import annotations

import csv
import io
import math
import os
import re
from collections.abc import Mapping, Sequence
from numbers import Integral, Real

from lungreg.io.output import output_file

_SIGNED_NUMBER = re.compile(r"[-+][0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")
_DIGITS = 7  # what float32 holds; further ones are the noise of arithmetic, as in 5058.749999999999


def table_text(rows: Sequence[Mapping[str, object]], columns: Sequence[str] | None = None) -> str:
    """CSV with these columns, or with all that occur. None, NaN and missing values are blank."""
    columns = list(dict.fromkeys(key for row in rows for key in row) if columns is None else columns)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def write_table(
    rows: Sequence[Mapping[str, object]], path: str | os.PathLike[str], columns: Sequence[str] | None = None
) -> None:
    """Write `table_text` in UTF-8. Excel needs a byte-order mark to see that, so text beyond ASCII gets one."""
    text = table_text(rows, columns)
    with output_file(path) as file:
        file.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig", "replace"))


def _cell(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        text = str(value)
        is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _SIGNED_NUMBER.fullmatch(text)
        return f"'{text}" if is_formula else text
    if isinstance(value, Real) and not isinstance(value, Integral):
        return "" if math.isnan(value) else str(float(f"{value:z.{_DIGITS}g}"))
    return "" if value is None else str(value)
