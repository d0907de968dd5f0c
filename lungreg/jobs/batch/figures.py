"""A batch case's figures as columns, each with its unit and definition."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np

from lungreg.analysis.checks.verdict import Check
from lungreg.analysis.regions.lobes import GIVEN_AS, lobe_sources
from lungreg.analysis.regions.response_map import SHARES
from lungreg.analysis.regions.sums import REGION, WHOLE, Regions
from lungreg.analysis.table import Column, Table
from lungreg.geometry.segment import Segment, unused_name
from lungreg.io.tables import column_key
from lungreg.jobs.batch.findings import FAILED, PASSED, Findings, plain
from lungreg.jobs.given_landmarks import LandmarkError
from lungreg.results.copd import FORMER_KEYS, CopdFigures
from lungreg.results.registration import Registration

_MAP_FIGURES = {
    "map": ("", "The kind of ventilation map."),
    "volume_change_ml": ("ml", "The breath by the lung masks, over the lung that both scans cover."),
    "jacobian_sum_ml": ("ml", "The breath by the summed Jacobian."),
    "map_sum_ml": ("ml", "The breath by the summed ventilation map."),
    "mass_ratio": ("1", "The lungs' mass at inhale over that at exhale."),
    "covered_share": ("1", "The share of the exhale lungs that the inhale scan covers."),
    "unknown_share": ("1", "The share of the exhale lungs whose ventilation is unknown, and filled from nearby."),
}
_QUALITY = {
    "least_jacobian": ("1", "The smallest Jacobian anywhere in the fixed or exhale scan."),
    "mean_lung_jacobian": ("1", "The mean Jacobian in the fixed or exhale lungs."),
    "lung_jacobian_deviation": ("1", "The SD of the Jacobian in the fixed or exhale lungs."),
    "mean_lung_displacement_mm": ("mm", "The mean displacement in the fixed or exhale lungs."),
    "mean_lung_round_trip_mm": ("mm", "The mean inverse-consistency error in the fixed or exhale lungs."),
}
_DICE = Column("dice", "Dice", help="The Dice of the lobe in both scans, after registration.")
_BY_LABEL = {"fixed_ml", "moving_ml", "exhale_ml", "inhale_ml", "mean_ventilation", *FORMER_KEYS}
_BY_LABEL |= {column.key for column in SHARES.values()}
"""The first release had these under a lobe's label or segment name, and they stay there too."""


def add_ventilation(findings: Findings, copd: CopdFigures) -> None:
    result = copd.result
    swapped = not result.cycle and result.exhale_given == 0
    findings.add("scans_swapped", swapped, "", "Whether the scan in the inhale column had the smaller lungs.")
    for role in result.roles if result.cycle else ():
        findings.add(f"{role}_phase", result.cycle and result.cycle[role], "", f"The 4DCT's phase used as {role}.")
    inhale, exhale = (scan.dicom.get("ConvolutionKernel", "") for scan in (result.inhale, result.exhale))
    mismatch = ("no" if inhale.casefold() == exhale.casefold() else "yes") if inhale and exhale else "unknown"
    sharper = "A sharper kernel raises the share below a threshold as much as disease does."
    findings.add("kernel_mismatch", mismatch, "", f"Whether the reconstruction kernels differ. {sharper}")
    for role, kernel in (("inhale", inhale), ("exhale", exhale)):
        findings.add(f"{role}_kernel", kernel, "", f"The {role} scan's reconstruction kernel, if it is DICOM.")
    for key, (unit, meaning) in _MAP_FIGURES.items():
        findings.add(key, getattr(result.measured, key), unit, meaning)
    _add_notes(findings, result, copd.lobes, result.measured.notes)

    prm, defect = copd.settings.prm_description, f"That share is {copd.settings.defect_threshold:g}%."
    added = {column.key: prm for column in SHARES.values()} | {"defect_percent": defect}
    mean = Column(
        "mean_ventilation", "", result.kind.units, help=f"The ventilation map's mean: {result.kind.quantity}."
    )
    columns = {column: copd.densities.column(column.key) for column in copd.densities.columns}
    columns[mean] = copd.regions.means(copd.regions.values(result.ventilation)).tolist()
    columns |= {column: copd.mechanics.column(column.key) for column in copd.mechanics.columns}
    _add_regions(findings, columns, copd.lobes, result.lobe_dice, added)


def add_volumes(findings: Findings, result: Registration, lobes: dict[str, Segment]) -> None:
    _add_notes(findings, result, lobes, [])
    sides = Regions(result.fixed_lungs, lobes), Regions(result.moving_lungs, result.lobes_on_moving(lobes))
    columns = {REGION: sides[0].names}
    for role, regions in zip(result.roles, sides, strict=True):
        columns[Column(f"{role}_ml", "", "ml", help=f"Lung volume, in the {role} scan.")] = regions.volumes_ml.tolist()
    _add_regions(findings, columns, lobes, result.lobe_dice, {})


def add_dose(findings: Findings, table: Table) -> None:
    form, *columns = table.columns
    for row in table.rows:
        for column in columns:
            meaning = f"{column.label}, on the planning CT. Form: {row[form.key]}."
            findings.add(f"{column_key(row[form.key])}_{column.key}", row[column.key], column.unit, meaning)


def add_landmarks(findings: Findings, error: LandmarkError, opposite: LandmarkError) -> None:
    tre = f"target registration error (TRE), mapping points from {error.direction}."
    findings.add("landmarks", len(error.after_mm), "1", "The number of landmark pairs.")
    findings.add("landmark_direction", error.direction, "", "The way in which points were mapped for the TRE.")
    for key, value, meaning in (
        ("before", error.before_mm.mean(), "The mean distance between the landmarks before registration."),
        ("mean", error.after_mm.mean(), f"The mean {tre}"),
        ("sd", error.after_mm.std(), f"The SD of the {tre}"),
        ("p95", np.percentile(error.after_mm, 95), f"The 95th percentile of the {tre}"),
        ("opposite_mean", opposite.after_mm.mean(), f"The mean TRE, mapping points from {opposite.direction}."),
    ):
        findings.add(f"landmark_{key}_mm", value, "mm", meaning)


def add_verdicts(
    findings: Findings, result: Registration, planning: Sequence[Check], reported: Sequence[Check]
) -> None:
    """`reported` has all checks of the case's own report, with which its status must agree."""
    for key, value in asdict(result.quality).items() if result.quality else ():
        findings.add(key, value, *_QUALITY[key])
    checks = {check.name: check for check in result.checks} | {f"Planning CT: {one.name}": one for one in planning}
    known = {check.name for check in checks.values()}
    checks |= {check.name: check for check in reported if check.name not in known and check.status != "not assessed"}
    for name, check in checks.items():
        key, unit = column_key(name), check.unit.strip("%") or "1"
        findings.add(
            f"check_{key}", check.status, "", f'The verdict of the check "{name}": pass, fail or not assessed.'
        )
        findings.add(key, check.value, unit, f'The value that the check "{name}" compares with its limit.')
        if check.value is not None and check.limit is not None and np.isfinite(check.value):
            findings.margins[name] = abs(check.value - check.limit) * (-1 if check.status == "fail" else 1)
    failed = [f"{name}: {check.message}" for name, check in checks.items() if check.status == "fail"]
    findings.row = {"status": FAILED if failed else PASSED, "message": " ".join(failed)} | findings.row


def _add_notes(findings: Findings, result: Registration, lobes: dict[str, Segment], notes: list[str]) -> None:
    said = [*notes, *(check.note for check in result.checks if check.status != "fail")]
    findings.add("notes", " ".join(dict.fromkeys(filter(None, said))), "", "What the result leaves out or assumes.")
    if lobes:
        findings.add("lobe_naming", lobe_sources(lobes), "", "The lobes that were named by their position.")


def _add_regions(
    findings: Findings,
    columns: Mapping[Column, Sequence[object]],
    lobes: dict[str, Segment],
    dice: dict[str, float],
    added: dict[str, str],
) -> None:
    """Each region's row of the long table, and its columns of the wide one. `added` goes after some definitions."""
    measures = [column for column in columns if column != REGION]
    meanings = {c.key: [c.unit or "1", f"{c.help} {added.get(c.key, '')}".strip()] for c in (*measures, _DICE)}
    taken: set[str] = set()

    def prefix(name: str) -> str:
        """A segment called "right lung" must not take the columns of the right lung, nor one lobe another's."""
        taken.add(key := unused_name(column_key(name), taken))
        return "" if name == WHOLE and len(taken) == 1 else f"{column_key(key).replace('label_', 'lobe_')}_"

    rows = {}
    for n, region in enumerate(map(str, columns[REGION])):
        row = {column.key: plain(columns[column][n]) for column in measures}
        row |= {_DICE.key: dice[region]} if region in dice else {}
        rows[region], start = row, prefix(region)
        for key, value in row.items():
            findings.add(start + key, value, meanings[key][0], f"{region}. {meanings[key][1]}")
        findings.regions.append({REGION.key: region} | {key: row[key] for key in row if key not in FORMER_KEYS})
    findings.region_meanings = meanings
    for region, lobe in lobes.items():
        if column_key(given := lobe.tags.get(GIVEN_AS, region)) not in taken:
            start = prefix(given)
            for key in filter(_BY_LABEL.__contains__, rows[region]):
                meaning = f"{key} under the lobe's name in its file, {given}. It may be another lobe in each case."
                findings.add(start + key, rows[region][key], meanings[key][0], meaning)
