"""A report as one self-contained HTML file, whose first page can be signed alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from lungreg.analysis.checks.verdict import Check
from lungreg.analysis.table import Table
from lungreg.reporting.pictures import Picture
from lungreg.version import VERSION

FILE_NAME = "report.html"


@dataclass(frozen=True)
class Plot:
    title: str
    source: str
    """A data URI."""
    caption: str = ""


type Part = str | Picture | Table | Plot
type Rows = list[tuple[str, str]]
"""Labels and values."""


@dataclass(frozen=True, kw_only=True)
class Page:
    title: str
    checks: Mapping[str, Sequence[Check]]
    """By heading."""
    used: Rows
    key_parts: Sequence[Part]
    sections: Mapping[str, Sequence[Part]]
    settings: Rows = field(default_factory=list)
    uids: Mapping[str, str] = field(default_factory=dict)
    """The series UID of each DICOM output that the page vouches for."""
    notes: Sequence[str] = ()
    """What the one who signs must know, besides the checks' own notes."""
    patient: str = ""
    warning: str = "Do not plan on this result."

    @property
    def all_checks(self) -> list[Check]:
        return [check for group in self.checks.values() for check in group]

    def write(self, folder: Path) -> None:
        (folder / FILE_NAME).write_text(self.html, "utf-8")

    @property
    def html(self) -> str:
        templates = Environment(
            loader=FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        every = self.all_checks
        return templates.get_template(FILE_NAME).render(
            page=self,
            version=VERSION,
            date=date.today().isoformat(),
            failed=[check for check in every if check.status == "fail"],
            failed_names=_once(check.name for check in every if check.status == "fail"),
            unassessed=_once(check.name for check in every if check.status == "not assessed"),
            notes=_once([*(check.note for check in every if check.note and check.status != "fail"), *self.notes]),
            value_and_limit=value_and_limit,
        )


def value_and_limit(check: Check) -> tuple[str, str]:
    """With enough digits to tell them apart. The limit's side follows from the verdict."""
    if check.value is None or check.limit is None:
        return "", ""
    factor, unit = (100, "%") if check.unit == "%" else (1, f" {check.unit}".rstrip())
    value, limit = check.value * factor, check.limit * factor
    usual = 0 if check.unit == "ml" else 1 if check.unit == "%" else 2
    decimals = next((n for n in range(usual, 6) if round(value, n) != round(limit, n)), usual)
    side = "" if value == limit else "≥ " if (value > limit) == (check.status == "pass") else "≤ "
    return f"{value:z.{decimals}f}{unit}", f"{side}{round(limit, decimals):g}{unit}"


def _once(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
