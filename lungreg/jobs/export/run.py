"""A checked result as DICOM, for the planning system."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lungreg.analysis.checks.verdict import Check
from lungreg.errors import FailedChecksError, InputError, OutputError
from lungreg.geometry.scan import Scan
from lungreg.io.dicom.pet_series import write_pet_series
from lungreg.io.dicom.rtstruct import write_structures
from lungreg.io.dicom.spatial_registration import write_registration
from lungreg.io.files import describe
from lungreg.io.output import check_output_folder, output_folder
from lungreg.io.scans import Source, load_scan
from lungreg.jobs.declaration import Outcome
from lungreg.jobs.export import ExportJob
from lungreg.jobs.given_result import is_same
from lungreg.jobs.planning.run import run as find_functional_lung
from lungreg.progress import Progress
from lungreg.results.ventilation import Ventilation

_FAILED = "FAILED CHECKS"
_NEEDED = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPClassUID")


@dataclass(frozen=True)
class Export:
    folder: Path
    files: list[Path]
    notes: list[str]
    """Sentences for the user."""
    failed: list[Check]
    """The checks that were overridden."""


def run(job: ExportJob, progress: Progress) -> Export:
    """A registration without a map gives the motion alone."""
    output, overwrite, ignore_checks = job.output, job.overwrite, job.ignore_checks
    home = Path(job.result).expanduser().resolve() if isinstance(job.result, str | os.PathLike) else None
    if home == Path(output).expanduser().resolve():
        raise OutputError(f"{output} holds the result itself. Export into another folder, such as one inside it.")
    check_output_folder(output, overwrite)
    result = job.loaded
    failed = _failed(result.checks, "The result", ignore_checks)
    ct = _dicom_ct(job.planning_ct)
    plan, notes = None, []
    if isinstance(result, Ventilation):
        functional = find_functional_lung(replace(job, result=result, planning_ct=ct), progress.part(0, 0.8))
        plan = functional.plan
        assert plan is not None
        failed += _failed(plan.checks, "The map on the planning CT", ignore_checks)
        notes += [plan.description, functional.settings.description]
    fixed, moving = (ct if is_same(scan, ct) else scan for scan in (result.fixed, result.moving))
    frames = [scan.dicom.get("FrameOfReferenceUID") for scan in (fixed, moving)]
    if plan is None and ct.dicom["FrameOfReferenceUID"] not in frames:
        raise InputError("The planning CT shares no frame of reference with the registered scans. Give one of them.")
    if not (fixed.dicom_slices and moving.dicom_slices):
        notes.append("A scan did not come from DICOM, so the registration object cannot refer to its images.")

    def marked(description: str) -> str:
        return f"{_FAILED} {description}" if failed else description

    progress.report(0.8, "Writing DICOM")
    with output_folder(output, overwrite) as staging:
        motion = "Inhale to exhale" if plan else "Moving to fixed"
        write_registration(result.motion.forward, fixed, moving, ct.dicom, staging / "registration.dcm", marked(motion))
        if plan and isinstance(result, Ventilation):
            kind, label = result.kind, _FAILED if failed else "Functional lung"
            write_structures(plan.segments, ct, ct.dicom, staging / "functional_lung.dcm", label)
            explanation = f"CT ventilation, not PET: {kind.quantity}" + (" in ml a voxel" if kind.is_amount else "")
            write_pet_series(
                plan.map, ct, staging / "ventilation", marked(f"CT ventilation ({kind.label})"), explanation
            )
        files = [Path(output, file.relative_to(staging)) for file in sorted(staging.rglob("*.dcm"))]
    return Export(Path(output), files, notes, failed)


def outcome(job: ExportJob, written: Export) -> Outcome:
    return Outcome(written.failed, [*written.notes, f"Saved {len(written.files)} DICOM files in {job.output}."])


def _failed(checks: Sequence[Check], what: str, ignore: bool) -> list[Check]:
    failed = [check for check in checks if check.status == "fail"]
    if failed and not ignore:
        findings = "".join(f"\n  {check.name}: {check.message}" for check in failed)
        raise FailedChecksError(
            f"{what} failed its checks, so nothing was exported:{findings}\nThe checks can be overridden.",
            option="ignore_checks",
        )
    return failed


def _dicom_ct(source: Source) -> Scan:
    ct = load_scan(source, "the planning CT")
    what = describe(ct.name, ct.path)
    if not ct.dicom_slices:
        raise InputError(f"{what} must be a DICOM series, since what is exported refers to its images.")
    if missing := [keyword for keyword in _NEEDED if not ct.dicom.get(keyword)]:
        raise InputError(f"{what} has no {' and no '.join(missing)}, which what is exported must refer to.")
    return ct
