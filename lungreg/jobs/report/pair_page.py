"""The report on a registration or a ventilation result."""

from __future__ import annotations

import numpy as np

from lungreg.analysis.checks.verdict import all_passed
from lungreg.analysis.table import Table
from lungreg.geometry.field_algebra import move_points
from lungreg.jobs.given_landmarks import LandmarkError, landmark_errors
from lungreg.jobs.given_patient import patient_named
from lungreg.jobs.given_result import as_ventilation, is_same
from lungreg.jobs.planning.recall import Recall
from lungreg.jobs.planning.run import find_functional_lung
from lungreg.jobs.planning.uids import map_uids
from lungreg.jobs.report import ReportJob
from lungreg.jobs.report.checks import landmark_check, own_checks
from lungreg.kernels.threads import side_by_side
from lungreg.progress import Progress
from lungreg.reporting import sections
from lungreg.reporting.copd import density_parts, mechanics_parts
from lungreg.reporting.page import Page, Part, Rows
from lungreg.reporting.pictures import Views
from lungreg.reporting.plan import PlanParts
from lungreg.reporting.provenance import map_line, scan_line, scan_rows
from lungreg.results.planning import FunctionalLung
from lungreg.results.registration import Registration
from lungreg.results.ventilation import Ventilation

_NEED_A_MAP = ("lobes", "planning_ct", "threshold", "dose", "plans", "structures", "ventilation", "margin_mm")


def pair_page(
    job: ReportJob, result: Registration, recall: Recall, progress: Progress
) -> tuple[Page, FunctionalLung | None]:
    result.require_scans()
    errors, limit_mm = _landmark_errors(job, result, recall), sections.largest_voxel_mm(result)
    functional = None
    if isinstance(result, Ventilation) or any(getattr(job, name) for name in _NEED_A_MAP):
        functional = find_functional_lung(job, as_ventilation(result), recall, progress.part(0.1, 0.6))

    progress.report(0.6, "Drawing the report")
    plan = functional and functional.plan
    on_plan = PlanParts(plan) if plan else None
    centre_mm = None
    if plan and on_plan and on_plan.centre_mm is not None and is_same(plan.source.scan, result.fixed):
        centre_mm = move_points(plan.motion.forward, on_plan.centre_mm[None])[0]
    views = Views(result.fixed, result.fixed_lungs, centre_mm)
    motion, alignment, ventilation, copd, planned, landmarks = side_by_side(
        lambda: sections.motion(result, views),
        lambda: sections.alignment(result, views),
        lambda: sections.ventilation(functional, views) if functional else [],
        lambda: (
            [*density_parts(functional.copd, views), *mechanics_parts(functional.copd, views)] if functional else []
        ),
        lambda: on_plan.details if on_plan else [],
        lambda: sections.landmarks(errors, limit_mm) if errors else [],
    )
    checks = own_checks(
        functional.result_checks if functional else result.checks,
        landmark_check(errors[0], limit_mm) if errors else None,
    )
    checks["The other map"] = functional.function.checks if functional else []
    checks["On the planning CT"] = plan.checks if plan else []
    failed = not all_passed(check for group in checks.values() for check in group)
    page = Page(
        title="Lung ventilation report" if functional else "Lung registration report",
        patient=patient_named([result.fixed, result.moving, *([plan.ct] if plan else [])]) if job.name_patient else "",
        checks=checks,
        notes=functional.result.measured.notes if functional and functional.function.is_ours else [],
        used=[*scan_rows(result), *_map_rows(functional), *(on_plan.used if on_plan else [])],
        key_parts=on_plan.key_parts if on_plan else _key_parts(functional, views) or [alignment[-1], *landmarks[1:]],
        uids=map_uids(plan.ct, plan.map, plan.segments, result.motion.forward, failed) if plan else {},
        sections={
            "On the planning CT": planned,
            "Alignment": alignment,
            "Motion": motion,
            "Ventilation": ventilation,
            "Density and mechanics": copd,
            "Landmarks": landmarks,
        },
        settings=sections.settings(result),
    )
    return page, functional


def _landmark_errors(job: ReportJob, result: Registration, recall: Recall) -> list[LandmarkError]:
    """The distances are remembered, so the lists are not needed again."""
    if job.points is None:
        stored = recall.earlier.landmarks
    else:
        stored = [
            {"direction": one.direction, "before_mm": one.before_mm.tolist(), "after_mm": one.after_mm.tolist()}
            for one in landmark_errors(result, job.points, job.frame)
        ]
    recall.case.landmarks = stored
    return [LandmarkError(one["direction"], np.array(one["before_mm"]), np.array(one["after_mm"])) for one in stored]


def _map_rows(functional: FunctionalLung | None) -> Rows:
    if functional is None:
        return []
    source = functional.source
    own_ct = [] if source.scan is functional.result.exhale else [("The map's CT", scan_line(source.scan))]
    return [("Map", f"{map_line(source)}. {functional.settings.description}"), *own_ct]


def _key_parts(functional: FunctionalLung | None, views: Views) -> list[Part]:
    if functional is None:
        return []
    regions, function = functional.regions, functional.function
    picture = sections.function_picture(views, function.label, "On the exhale scan.", function)
    return [picture, Table("Ventilation by lung", regions.columns, regions.rows[:3])]
