"""The report on two maps of the same lungs."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.geometry.resample import resample
from lungreg.geometry.segment import scattered
from lungreg.geometry.volume import Volume
from lungreg.reporting import sections
from lungreg.reporting.page import Page, Part, Rows
from lungreg.reporting.pictures import Scale, Views, centre_of, isodose_lines, round_up
from lungreg.reporting.plots import joint_plot, response_plot
from lungreg.reporting.provenance import dose_line, map_line, scan_line, scan_rows
from lungreg.results.comparison import Comparison

_ISODOSES_GY = (5, 20, 40)
_PLOTTED_VOXELS = 100_000


def comparison_page(comparison: Comparison, patient: str = "") -> Page:
    result, dose, second = comparison.result, comparison.dose, comparison.second_map
    views = Views(result.exhale, comparison.lungs, _most_dosed_mm(comparison))
    every = len(comparison.values[0]) // _PLOTTED_VOXELS + 1
    top = round_up(np.percentile(comparison.values[0][::every], 99))
    scale = Scale("turbo", 0, top, "ml" * result.kind.is_amount)
    diverging = Scale("RdYlBu", -top / 2, top / 2, scale.unit)
    change = views.map(
        "Change",
        "The second map minus the first. Red is a loss, and yellow no change.",
        comparison.change,
        diverging,
        masked=True,
    )
    if dose:
        coarse = result.exhale.grid.respaced(np.maximum(result.exhale.grid.spacing_mm, 3))
        change = views.outlined(
            change, isodose_lines(resample(dose.dose, coarse, dose.motion.forward, outside=0), _ISODOSES_GY)
        )
    aligned = f"The exhale scan in magenta, and {second.scan.name}, registered to it, in green."
    maps: list[Part] = [
        views.map("First map", "As it was compared.", comparison.first, scale, masked=True),
        views.map(
            "Second map", "As it was compared: registered, smoothed and scaled.", comparison.second, scale, masked=True
        ),
        views.overlay("The registration that warped the second map", aligned, second.scan, comparison.motion.forward),
        joint_plot(*(ranks[::every] for ranks in comparison.ranks)),
        comparison.regions,
    ]
    by_dose: list[Part] = []
    if table := comparison.dose_response:
        by_dose = [response_plot(table), table.only(table.title, table.columns[3:])]
    return Page(
        title="Comparison of ventilation maps",
        patient=patient,
        warning="Do not rely on these figures.",
        checks=comparison.check_groups,
        used=_used(comparison),
        key_parts=[change, comparison.agreement],
        sections={"The maps": maps, "Dose response": by_dose},
        settings=sections.settings(result),
    )


def _used(comparison: Comparison) -> Rows:
    result, second, dose = comparison.result, comparison.second_map, comparison.dose
    rows = [
        ("First map", f"CT ventilation ({result.kind.label})"),
        *scan_rows(result, "its "),
        ("Second map", map_line(second)),
    ]
    if comparison.second_result:
        rows += scan_rows(comparison.second_result, "its ")
    else:
        rows.append(
            ("Its CT", "The first map's exhale scan" if second.scan is result.exhale else scan_line(second.scan))
        )
    if dose:
        rows.append(("Dose", dose_line(dose.dose)))
        rows.append(("Its CT", "The first map's exhale scan" if dose.ct is result.exhale else scan_line(dose.ct)))
    return rows


def _most_dosed_mm(comparison: Comparison) -> Array | None:
    if not comparison.dose:
        return None
    dose_gy, lungs = comparison.dose.values_gy, comparison.lungs
    highest = scattered(dose_gy >= 0.8 * dose_gy.max(), np.flatnonzero(lungs.voxels), lungs.grid)
    return centre_of(Volume(highest, lungs.grid))
