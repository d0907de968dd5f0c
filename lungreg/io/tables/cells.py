"""What the cells of any table mean, whether it came as text or as a workbook."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple


class Row(NamedTuple):
    """A row that is not blank, with the line or the row of a sheet that it starts on."""

    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def column_key(title: str) -> str:
    """The title "Fixed mask " as `fixed_mask`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", title).lower()).strip("_")


def is_error(cell: str) -> bool:
    """Whether a spreadsheet wrote this for a formula that failed: #N/A, #REF!, #NAME?, or the like in its language."""
    return cell.isupper() and bool(re.fullmatch(r"#(NV|\w/\w|[¡¿]?[\w/]+ ?[!?])", cell))
