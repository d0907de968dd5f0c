"""What a batch keeps of a case: its figures, and what each of them means."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Self

from lungreg.jobs.batch.recipe import Row

PASSED, FAILED, ERROR = "ok", "failed checks", "error"
PICTURE = "review.jpg"

type Meanings = dict[str, list[str]]
"""The unit and the definition of each column."""


@dataclass
class Findings:
    """It holds only what JSON does, so that those read back from a record equal fresh ones."""

    row: Row
    meanings: Meanings = field(default_factory=dict)
    regions: list[Row] = field(default_factory=list)
    """A row for both lungs, each lung and each lobe."""
    region_meanings: Meanings = field(default_factory=dict)
    margins: dict[str, float] = field(default_factory=dict)
    """How far each check's value lies from its limit. It is negative if the check failed."""

    @classmethod
    def of_error(cls, cause: str) -> Self:
        return cls({"status": ERROR, "message": cause})

    @classmethod
    def restored(cls, record: dict[str, Any]) -> Self:
        return cls(**{part.name: record[part.name] for part in fields(cls)})

    def add(self, key: str, value: object, unit: str, meaning: str) -> None:
        self.row[key], self.meanings[key] = plain(value), [unit, meaning]


def plain(value: object) -> object:
    if isinstance(value, Real) and not isinstance(value, Integral):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value
