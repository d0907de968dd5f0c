"""The report on a sum of doses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lungreg.analysis.checks.verdict import all_passed
from lungreg.analysis.table import Column, Table
from lungreg.geometry.volume import Volume
from lungreg.reporting import sections
from lungreg.reporting.page import Page, Part, Rows
from lungreg.reporting.pictures import Picture, Scale, Views, centre_of, isodose_lines, round_up
from lungreg.reporting.plots import band_plot
from lungreg.reporting.provenance import scan_line
from lungreg.results.accumulation import LUNGS, Accumulation, AddedDose
from lungreg.version import VERSION

_LISTED_DOSES = 4  # on the first page
_ISODOSES_GY = (5, 20, 40, 60)
_FAINT = 0.1  # of the colour scale
_SPREAD = (
    "± is how far a figure moves if every point is off by the registration's uncertainty, all up or all down the "
    "dose's slope. It is an estimate, and no bound."
)


def accumulation_page(result: Accumulation, uids: Mapping[str, str], patient: str = "") -> Page:
    some_gy = result.dose.cropped(np.s_[:, ::2, ::2])
    highest_gy = float(some_gy.voxels.max())
    centre_mm = centre_of(Volume(some_gy.voxels >= 0.9 * highest_gy, some_gy.grid))
    views = Views(result.ct, result.regions[LUNGS], centre_mm)
    tables = [table for table in (result.dose_figures, result.eqd2_figures) if table]
    lungs = [table[LUNGS] | {"region": table.title} for table in tables]
    key_figures = Table(
        "Both lungs, as found on the CT", (Column("region", ""), *tables[0].columns[1:]), lungs, _SPREAD
    )
    steep = "Large where the registration is unsure and the dose is steep. An estimate, and no bound."
    spread = _dose(views, "How far the sum could be off", steep, result.uncertainty)
    details: list[Part] = []
    if result.eqd2:
        details.append(_dose(views, tables[-1].title, "Each course is converted before the sum.", result.eqd2))
    details += [band_plot(result.histogram), *(replace(table, note=_SPREAD) for table in tables if len(table.rows) > 1)]
    registrations: list[Part] = [_doses(result.rows), *(f"{label}: {line}" for label, line in _dose_rows(result.rows))]
    if result.worst_match:
        number, scan, forward = result.worst_match
        caption = f"The CT of the sum in magenta, and that of dose {number}, registered to it, in green."
        registrations.append(views.overlay("The registration that matches least", caption, scan, forward))
    summed = _dose(views, "Summed dose", "Through its highest part.", result.dose)
    listed = _dose_rows(result.rows) if len(result.rows) <= _LISTED_DOSES else [("Doses", _count(result.rows))]
    return Page(
        title="Dose accumulation report",
        patient=patient,
        checks={"Worst registration": result.checks},
        used=[("CT of the sum", scan_line(result.ct)), *listed],
        key_parts=[views.outlined(summed, isodose_lines(result.dose, _ISODOSES_GY)), spread, key_figures],
        uids=uids,
        sections={"The sum": details, "The doses": registrations},
        settings=[*sections.method(result.settings), *sections.versions({"lungreg": VERSION})],
    )


def _dose(views: Views, title: str, caption: str, dose: Volume) -> Picture:
    top = round_up(float(dose.voxels.max()))
    return views.map(title, caption, dose, Scale("inferno", 0, top, "Gy"), above=_FAINT * top)


def _count(rows: list[AddedDose]) -> str:
    courses = len({row.course for row in rows})
    weights = f"whose weights add up to {sum(row.weight for row in rows):.4g}"
    return f"{len(rows)} in {courses} course{'s' * (courses > 1)}, {weights}. They are listed under The doses."


def _dose_rows(rows: list[AddedDose]) -> Rows:
    lines = []
    for number, row in enumerate(rows, 1):
        fractions = f" of {row.fractions:g} fractions" if row.fractions else ""
        lines.append((f"Dose {number}", f"Weight {row.weight:.4g}, in course {row.course}{fractions}. {row.dose_line}"))
        lines.append(("Its CT", row.ct_line))
    return lines


def _doses(rows: list[AddedDose]) -> Table:
    failures = [", ".join(check.name for check in row.checks if check.status == "fail") for row in rows]
    columns = {
        Column("dose", "Dose"): [f"Dose {number}" for number in range(1, len(rows) + 1)],
        Column("course", "Course", decimals=0): [row.course for row in rows],
        Column("fractions", "Fractions", decimals=0): [row.fractions or np.nan for row in rows],
        Column("weight", "Weight", decimals=3): [row.weight for row in rows],
        Column("mean_gy", "Adds to the MLD", "Gy", 2): [row.mean_lung_dose_gy for row in rows],
        Column("checks", "Registration"): [
            "not needed" if not row.checks else "pass" if all_passed(row.checks) else f"FAIL: {failed}"
            for row, failed in zip(rows, failures, strict=True)
        ],
    }
    return Table.of("What each dose adds", columns)
