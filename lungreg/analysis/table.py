"""A table of figures, from which a CSV file, a part of the report and a table node are all made."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lungreg.geometry.grid import Array


@dataclass(frozen=True)
class Column:
    key: str
    label: str
    unit: str = ""
    decimals: int = 1
    help: str = ""
    """The definition, for a data dictionary."""

    @property
    def heading(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    def text(self, value: str | float) -> str:
        """A cell as people read it."""
        if isinstance(value, str):
            return value
        return f"{value:z.{self.decimals}f}" if np.isfinite(value) else "–"


@dataclass(frozen=True)
class Table:
    """Rows by column key. The first column names the row; NaN is a figure that is not defined."""

    title: str
    columns: tuple[Column, ...]
    rows: list[dict[str, Any]]
    note: str = ""

    @classmethod
    def of(cls, title: str, columns: Mapping[Column, Any], note: str = "") -> Table:
        keys = [column.key for column in columns]
        cells = [values.tolist() if isinstance(values, np.ndarray) else values for values in columns.values()]
        rows = [dict(zip(keys, row, strict=True)) for row in zip(*cells, strict=True)]
        return cls(title, tuple(columns), rows, note)

    def __getitem__(self, name: str) -> dict[str, Any]:
        for row in self.rows:
            if row[self.columns[0].key] == name:
                return row
        raise KeyError(name)

    def column(self, key: str) -> list[Any]:
        return [row[key] for row in self.rows]

    def only(self, title: str, columns: Iterable[Column], note: str = "") -> Table:
        """The first column and some others, perhaps under other headings."""
        return Table.of(title, {column: self.column(column.key) for column in (self.columns[0], *columns)}, note)


def ratio(part: Array, whole: Array | float) -> Array:
    """`part / whole`, and NaN where the whole is nothing."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=np.asarray(whole) != 0)
