"""The report on two maps of the same lungs."""

from __future__ import annotations

import numpy as np

from lungreg.analysis.table import Column, Table
from lungreg.analysis.ventilation.agreement import ZONE_PERCENT
from lungreg.geometry.resample import resample
from lungreg.reporting import sections
from lungreg.reporting.page import Page, Part, Rows
from lungreg.reporting.pictures import Scale, Views, isodose_lines, round_up
from lungreg.reporting.plots import joint_plot, response_plot
from lungreg.reporting.provenance import dose_line, map_line, scan_line, scan_rows
from lungreg.results.comparison import Comparison

_ISODOSES_GY = (5, 20, 40)
_PLOTTED_VOXELS = 100_000


def comparison_page(comparison: Comparison, patient: str = "") -> Page:
    result, dose, second = comparison.result, comparison.dose, comparison.second_map
    views = Views(result.exhale, comparison.lungs)
    every = len(comparison.values[0]) // _PLOTTED_VOXELS + 1
    top = round_up(np.percentile(comparison.values[0][::every], 99))
    scale = Scale("turbo", 0, top, "ml" * result.kind.is_amount)
    diverging = Scale("RdBu", -top / 2, top / 2, scale.unit)
    change = views.map(
        "Change", "The second map minus the first. Red is a loss.", comparison.change, diverging, masked=True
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
        key_parts=[change, _figures(comparison)],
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


def _figures(comparison: Comparison) -> Table:
    figures = comparison.measured
    columns = {
        Column("region", "Region"): ["Lung known in both"],
        Column("volume_ml", "Volume", "ml", 0): [figures.compared_ml],
        Column("spearman", "Spearman", decimals=3): [figures.spearman],
        Column("dice_high", "Dice, high zones", decimals=3): [figures.dice_high],
        Column("dice_low", "Dice, low zones", decimals=3): [figures.dice_low],
    }
    if figures.change_above_20_gy_percent is not None:
        columns[Column("change", "Change at 20 Gy or more", "%")] = [figures.change_above_20_gy_percent]
    note = (
        f"The zones are each map's top and bottom {ZONE_PERCENT:g}%. The first map was smoothed by a Gaussian of "
        f"σ = {figures.first_smoothing_mm:g} mm and the second by σ = {figures.second_smoothing_mm:g} mm, inside "
        f"the lungs (normalised convolution), which brings both to σ = {figures.smoothing_mm:.3g} mm. Depth of breath: "
        f"the second map was divided by {figures.breath_scale:.3g}, {comparison.scaling[1]}."
    )
    return Table.of("Agreement", columns, note)
