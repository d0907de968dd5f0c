"""The report on a whole 4DCT: the tumour's path, the ITV and the mid-position CT."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lungreg.analysis.checks.verdict import all_passed
from lungreg.analysis.table import Column, Table
from lungreg.features.lung_masks import volume_ml
from lungreg.jobs.given_patient import patient_named
from lungreg.jobs.planning.itv import itv_plan
from lungreg.jobs.planning.recall import Recall
from lungreg.jobs.planning.uids import itv_uids
from lungreg.jobs.report import ReportJob
from lungreg.jobs.report.checks import own_checks
from lungreg.reporting import sections
from lungreg.reporting.page import Page, Part, Rows
from lungreg.reporting.pictures import TUMOUR_COLOUR, Line, Views, centre_of, css_colour
from lungreg.reporting.plots import cycle_plot
from lungreg.reporting.provenance import phase_label, scan_line, series_line
from lungreg.results.itv import ItvPlan
from lungreg.results.phases import Phases

_AXES = {"left": "Left-right", "posterior": "Front-back", "superior": "Head-foot"}


def cycle_page(job: ReportJob, result: Phases, recall: Recall) -> Page:
    labels = [phase_label(label, n) for n, label in enumerate(result.labels)]
    phases = replace(result, cycle=replace(result.cycle, labels=labels))
    plan, lungs = itv_plan(job, phases, recall), phases.cycle.lungs[phases.reference]
    checks = own_checks(phases.checks) | {"On the planning CT": plan.checks}
    centre_mm = centre_of(phases.track.contours[phases.reference]) if phases.track else None
    middle = Views(phases.mid_position, lungs, centre_mm)
    on_middle = [Line(name, TUMOUR_COLOUR, mask) for name, mask in plan.contours(None).items()]
    explanation = "The mean of all phases, each deformed to where its tissue is on average."
    mid_position = middle.outlined(middle.scan("Mid-position CT", explanation), on_middle)
    volumes = cycle_plot("Lung volume", "Lung volume (ml)", labels, {"Lungs": phases.volumes_ml})
    key_parts: list[Part] = [mid_position]
    if phases.track:
        key_parts = [_targets(plan, Views(plan.ct, lungs, centre_mm)), _amplitudes(plan)]
    return Page(
        title="4DCT motion report",
        patient=patient_named([phases.reference_scan, plan.ct]) if job.name_patient else "",
        checks=checks,
        used=_used(plan),
        key_parts=key_parts,
        uids=itv_uids(plan, not all_passed(check for group in checks.values() for check in group)),
        sections={
            "Through the cycle": [*_paths(phases), _table(phases), volumes, *_series(phases)],
            "Mid-position": [mid_position],
        },
        settings=sections.settings(next(iter(phases.registrations.values()))),
    )


def _used(plan: ItvPlan) -> Rows:
    phases, labels = plan.phases, plan.phases.labels
    ends = (
        f"{role} is {labels[n]}, {phases.volumes_ml[n]:.0f} ml"
        for role, n in (("exhale", phases.exhale), ("inhale", phases.inhale))
    )
    rows = [("4DCT", f"{len(labels)} phases: {', '.join(labels)}; {'; '.join(ends)}")]
    rows.append(("Reference", scan_line(phases.reference_scan, labels[phases.reference])))
    if plan.ct is not phases.reference_scan:
        rows.append(("Planning CT", scan_line(plan.ct)))
    if phases.track:
        margin = f"Margin: {plan.margin_mm:g} mm in every direction." if plan.margin_mm else "No margin."
        rows.append(("Structures", f"{phases.structure}, as drawn on the reference. {margin}"))
    return rows


def _targets(plan: ItvPlan, views: Views) -> Part:
    phases = plan.phases
    lines = [Line(name, css_colour(mask.colour), mask) for name, mask in plan.targets.items()]
    lines += [Line(f"{name} as drawn", TUMOUR_COLOUR, mask) for name, mask in plan.contours(phases.reference).items()]
    where = "reference phase" if plan.ct is phases.reference_scan else "planning CT"
    return views.outlined(views.scan(f"ITV on the {where}", "Through the tumour."), lines)


def _amplitudes(plan: ItvPlan) -> Table:
    phases = plan.phases
    tracks = list(phases.tracks.values())
    ranges_mm = np.array([np.ptp(track.path_mm, axis=0) for track in tracks])
    farthest_mm = [np.linalg.norm(track.path_mm[:, None] - track.path_mm, axis=-1).max() for track in tracks]
    columns = {
        Column("structure", "Structure"): list(phases.tracks),
        Column("volume_ml", "Drawn", "ml"): [volume_ml(track.contours[phases.reference]) for track in tracks],
        Column("itv_ml", "ITV", "ml"): [volume_ml(track.itv) for track in tracks],
        **{Column(axis, label, "mm"): ranges_mm[:, n] for n, (axis, label) in enumerate(_AXES.items())},
        Column("farthest_mm", "In 3D", "mm"): farthest_mm,
    }
    exported = ", ".join(f"{name} {volume_ml(mask):.1f} ml" for name, mask in plan.targets.items())
    return Table.of("Volumes, and peak-to-peak amplitudes of the centre", columns, f"For export: {exported}.")


def _paths(phases: Phases) -> list[Part]:
    return [
        cycle_plot(
            f"Path of the centre of {name}",
            "From the reference (mm)",
            phases.labels,
            dict(zip(_AXES, (track.path_mm - track.path_mm[phases.reference]).T, strict=True)),
        )
        for name, track in phases.tracks.items()
    ]


def _table(phases: Phases) -> Table:
    rows = phases.table
    columns: dict[Column, object] = {
        Column("phase", "Phase"): [f"{row['phase']} {row['role']}".strip() for row in rows],
        Column("lung_volume_ml", "Lungs", "ml", 0): phases.volumes_ml,
    }
    if phases.track:
        columns[Column("contour_ml", "Contour", "ml")] = [row["contour_ml"] for row in rows]
        shifts_mm = phases.track.path_mm - phases.track.path_mm[phases.reference]
        columns |= {Column(axis, axis.title(), "mm"): shifts_mm[:, n] for n, axis in enumerate(_AXES)}
    columns[Column("checks", "Checks")] = ["pass" if row["passed"] else "FAIL" for row in rows]
    return Table.of("Phases", columns)


def _series(phases: Phases) -> list[Part]:
    lines = [series_line(scan.dicom) for _, scan in sorted(phases.cycle.scans.items())]
    columns = {Column("phase", "Phase"): phases.labels, Column("series", "DICOM"): lines}
    return [Table.of("Series", columns)] if all(lines) else []
