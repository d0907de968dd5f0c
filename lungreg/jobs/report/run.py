"""One self-contained, printable HTML page on a result. It holds no file path, and no name unless asked to."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from lungreg.analysis.checks.registration import TG132
from lungreg.analysis.checks.verdict import Check, all_passed
from lungreg.errors import InputError
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Array
from lungreg.geometry.scan import Scan
from lungreg.io.dicom.series import find_series
from lungreg.io.output import adding_to_result, output_file
from lungreg.io.points import PointSource, load_point_pairs
from lungreg.io.scans import is_dicom_source
from lungreg.jobs.declaration import Outcome
from lungreg.jobs.planning.run import run as find_functional_lung
from lungreg.jobs.report import ReportJob
from lungreg.kernels.threads import side_by_side
from lungreg.progress import Progress
from lungreg.reporting import sections
from lungreg.reporting.pictures import Views
from lungreg.results.planning import PLAN_FILES, FunctionalLung
from lungreg.results.registration import Registration
from lungreg.results.ventilation import Ventilation
from lungreg.version import VERSION

FILE_NAME = "report.html"
LANDMARKS = "Landmark error"


@dataclass(frozen=True)
class Report:
    """It can stand wherever a path can."""

    path: Path
    checks: list[Check]
    """All on the page: the result's own, the landmarks', and those of the map on the planning CT."""

    @property
    def passed(self) -> bool:
        return all_passed(self.checks)

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__


def run(job: ReportJob, progress: Progress) -> Report:
    if job.output is None and not isinstance(job.result, str | os.PathLike):
        raise InputError("A result in memory has no folder for its report. Give the page's file name.")
    progress.report(0, "Reading the result")
    result = job.loaded
    result.require_scans()
    distances_mm = None if job.points is None else _landmark_distances(result, job.points, job.frame)
    views = Views(result.fixed, result.fixed_lungs)
    wants_map = isinstance(result, Ventilation) or any((job.lobes, job.planning_ct, job.threshold))
    functional, motion, landmarks, alignment = side_by_side(
        lambda: find_functional_lung(job, progress.part(0.1, 0.7)) if wants_map else None,
        lambda: sections.motion(result, views),
        lambda: [] if distances_mm is None else sections.landmarks(result, distances_mm),
        lambda: sections.alignment(result, views),
    )
    progress.report(0.7, "Drawing the report")
    ventilation, plan = side_by_side(
        lambda: sections.ventilation(functional, views) if functional else [],
        lambda: sections.plan(functional) if functional and functional.plan else [],
    )
    parts = {
        "Alignment": alignment,
        "Motion": motion,
        "Ventilation": ventilation,
        "On the planning CT": plan,
        "Landmarks": landmarks,
    }
    checks = _checks(result, distances_mm, functional)
    page = _page(result, functional, checks, parts, _patient(result, functional) if job.name_patient else "")
    return Report(_written(job, page, functional).expanduser(), [check for group in checks.values() for check in group])


def outcome(job: ReportJob, report: Report) -> Outcome:
    return Outcome(report.checks, [f"Saved as {report.path}."])


def _written(job: ReportJob, page: str, functional: FunctionalLung | None) -> Path:
    if job.output is not None:
        with output_file(job.output) as file:
            file.write_text(page, "utf-8")
        return Path(job.output)
    assert isinstance(job.result, str | os.PathLike)
    with adding_to_result(job.result, PLAN_FILES if functional else ()) as staging:
        (staging / FILE_NAME).write_text(page, "utf-8")
        if functional:
            functional.write_files(staging)
    return Path(job.result, FILE_NAME)


def _landmark_distances(result: Registration, points: tuple[PointSource, PointSource], frame: str | None) -> Array:
    """Before and after registration, `[2, landmark]`.

    A ventilation result took its scans in either order, and so takes the lists: the wrong one doubles the distance.
    """
    grids, names = (result.fixed.grid, result.moving.grid), tuple(f"the {role} point list" for role in result.roles)
    found, errors = [], []
    for lists in (points, points[::-1]) if isinstance(result, Ventilation) else (points,):
        try:
            fixed_mm, moving_mm = load_point_pairs(*lists, frame=frame, grids=grids, names=names)  # type: ignore[arg-type]
        except InputError as error:
            errors.append(error)
        else:
            found.append(np.linalg.norm([fixed_mm, move_points(result.motion.forward, fixed_mm)] - moving_mm, axis=-1))
    if not found:
        raise errors[0]
    return min(found, key=lambda distances_mm: distances_mm[1].mean())


def _checks(
    result: Registration, distances_mm: Array | None, functional: FunctionalLung | None
) -> dict[str, list[Check]]:
    landmarks = Check(LANDMARKS, "not assessed", "No landmarks were given.")
    if distances_mm is not None:
        (before_mm, mean_mm), limit_mm = distances_mm.mean(axis=1).tolist(), sections.largest_voxel_mm(result)
        finding = (
            f"{distances_mm.shape[1]} landmarks lie {mean_mm:.2f} mm apart on average ({before_mm:.2f} mm before), and "
            f"{distances_mm[1].max():.1f} mm at most. The mean may be one voxel, {limit_mm:.3g} mm."
        )
        if mean_mm > max(1.5 * before_mm, limit_mm):
            finding += " Were the two lists given in the order of the scans?"
        landmarks = Check(LANDMARKS, "pass" if mean_mm <= limit_mm else "fail", finding, mean_mm, limit_mm)
    known = {check.name: check for check in result.checks}
    plan = functional and functional.plan
    return {
        "AAPM TG-132": [landmarks, *(known.get(name) or Check(name, "not assessed", "") for name in TG132)],
        "Further checks, without landmarks": [check for check in result.checks if check.name not in TG132],
        "The map on the planning CT": plan.checks if plan else [],
    }


def _patient(result: Registration, functional: FunctionalLung | None) -> str:
    """A saved result holds no name, so that is read from where the scans came from."""
    scans = [result.fixed, result.moving, *([functional.plan.ct] if functional and functional.plan else [])]
    for scan in sorted(scans, key=lambda scan: "PatientName" not in scan.dicom):
        identity = scan.dicom if "PatientName" in scan.dicom else _identity_at_source(scan)
        name = ", ".join(filter(None, identity.get("PatientName", "").split("=")[0].split("^")))
        if words := [word for word in (name, identity.get("PatientID") and f"ID {identity['PatientID']}") if word]:
            return " · ".join(words)
    return "not named in any DICOM header that could be read"


def _identity_at_source(scan: Scan) -> dict[str, str]:
    if scan.path and scan.dicom and is_dicom_source(scan.path):
        with suppress(InputError):
            for series in find_series(scan.path):
                if series.uid == scan.dicom.get("SeriesInstanceUID"):
                    return series.identity
    return {}


def _page(
    result: Registration,
    functional: FunctionalLung | None,
    checks: dict[str, list[Check]],
    parts: dict[str, list[Any]],
    patient: str,
) -> str:
    every = [check for group in checks.values() for check in group]
    templates = Environment(
        loader=FileSystemLoader(Path(sections.__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html").render(
        title="Lung ventilation report" if functional else "Lung registration report",
        patient=patient,
        version=VERSION,
        date=date.today().isoformat(),
        failed=list(dict.fromkeys(check.name for check in every if check.status == "fail")),
        unassessed=list(dict.fromkeys(check.name for check in every if check.status == "not assessed")),
        checks=checks,
        sections=parts,
        settings=sections.settings(result, functional),
    )
