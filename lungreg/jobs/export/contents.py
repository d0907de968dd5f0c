"""What an export holds, for each kind of result, and how it is written."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lungreg.analysis.checks.verdict import Check, all_passed
from lungreg.errors import InputError
from lungreg.geometry.masks import moved_mask
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import Segment
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.ct_series import write_ct_series
from lungreg.io.dicom.objects import frame_of
from lungreg.io.dicom.pet_series import write_pet_series
from lungreg.io.dicom.rtstruct import write_structures
from lungreg.io.dicom.spatial_registration import write_registration
from lungreg.io.images import read_volume
from lungreg.io.segmentations import open_segments
from lungreg.jobs.export import ExportJob
from lungreg.jobs.given_patient import dicom_scan, identity_of
from lungreg.jobs.given_result import as_ventilation, is_same
from lungreg.jobs.planning import uids
from lungreg.jobs.planning.itv import itv_plan
from lungreg.jobs.planning.planning_ct import read_planning_ct
from lungreg.jobs.planning.recall import Recall
from lungreg.jobs.planning.run import find_functional_lung, note_case
from lungreg.jobs.report.checks import LANDMARKS
from lungreg.progress import Progress
from lungreg.results.case import Case, home_of, masks_checksum, series_uid
from lungreg.results.phases import Phases
from lungreg.results.planning import PLAN_MAP, PLAN_SEGMENTS
from lungreg.results.registration import Registration
from lungreg.results.ventilation import Ventilation

FAILED = "FAILED CHECKS"
_CHOICES = ("segments", "threshold", "structures", "tumour", "lungs", "ventilation", "ventilation_ct", "margin_mm")


@dataclass(frozen=True)
class Contents:
    ct: Scan
    checks: list[Check]
    uids: dict[str, str]
    notes: list[str]
    write: Callable[[Path], None]


def marked(description: str, checks: list[Check], *, is_label: bool = False) -> str:
    """A structure set's label has room for the warning alone."""
    return description if all_passed(checks) else FAILED if is_label else f"{FAILED} {description}"


def motion_contents(job: ExportJob, result: Registration, recall: Recall) -> Contents:
    ct, checks = _planning_ct(job, recall), [*result.checks, *_landmark_checks(recall.earlier)]
    scans = _scans(result, ct)
    if ct.dicom["FrameOfReferenceUID"] not in [scan.dicom.get("FrameOfReferenceUID") for scan in scans]:
        raise InputError("The planning CT shares no frame of reference with the registered scans. Give one of them.")

    def write(folder: Path) -> None:
        description = marked("Moving to fixed", checks)
        write_registration(result.motion.forward, *scans, ct.dicom, folder / uids.MOTION, description)

    return Contents(ct, checks, {}, _scan_notes(scans), write)


def map_contents(job: ExportJob, result: Ventilation, recall: Recall, progress: Progress) -> Contents:
    ct, case = _planning_ct(job, recall), recall.earlier
    is_told = any(getattr(job, name) not in (None, ()) for name in _CHOICES)
    if not is_told and (reported := _as_reported(result, ct, case)):
        (map, segments), checks = reported, case.checks
        recall.case = case
    else:
        functional = find_functional_lung(replace(job, planning_ct=ct), as_ventilation(result), recall, progress)
        assert functional.plan is not None
        map, segments = functional.plan.map, functional.plan.segments
        checks = [*functional.result_checks, *_landmark_checks(case), *functional.added_checks]
        case = note_case(recall.case, functional)
    named = uids.map_uids(ct, map, segments, result.motion.forward, not all_passed(checks))
    scans = _scans(result, ct)

    def write(folder: Path) -> None:
        motion, label = marked("Inhale to exhale", checks), marked("Functional lung", checks, is_label=True)
        forward, is_amount = result.motion.forward, case.map["is_amount"]
        write_registration(forward, *scans, ct.dicom, folder / uids.MOTION, motion, series_uid=named[uids.MOTION])
        write_structures(segments, ct, ct.dicom, folder / uids.SEGMENTS, label, series_uid=named[uids.SEGMENTS])
        explanation = f"{case.map['label']} on the planning CT, not a PET scan: {case.map['quantity']}"
        write_pet_series(
            map,
            ct,
            folder / uids.MAP,
            marked(case.map["label"], checks),
            explanation + " in ml a voxel" * is_amount,
            is_amount=is_amount,
            series_uid=named[uids.MAP],
        )

    return Contents(ct, checks, named, [*case.notes, *_scan_notes(scans)], write)


def itv_contents(job: ExportJob, phases: Phases, recall: Recall) -> Contents:
    plan = itv_plan(job, phases, recall)
    reference, ct, checks = phases.reference_scan, dicom_scan(plan.ct, "planning_ct"), [*phases.checks, *plan.checks]
    named = uids.itv_uids(plan, not all_passed(checks))
    identity = ct.dicom | identity_of(reference)
    scans = phases.cycle.scans
    has_images = all(scan.dicom_slices and scan.dicom.get("SOPClassUID") for scan in scans.values())

    def structures(segments: Mapping[str, Segment], scan: Scan, file: Path, label: str, uid: str) -> None:
        tags = {**identity, **scan.dicom, "FrameOfReferenceUID": frame_of(scan, identity["StudyInstanceUID"])}
        write_structures(segments, scan, tags, file, marked(label, checks, is_label=True), series_uid=uid)

    def write(folder: Path) -> None:
        targets = dict(plan.targets)
        for n, scan in scans.items() if phases.track else ():
            contours = plan.contours(n)
            if has_images:
                uid = series_uid(named[uids.ITV], n, masks_checksum(contours))
                structures(contours, scan, folder / "phases" / f"phase_{n:02}.dcm", f"Phase {n:02}", uid)
            else:
                targets |= {f"{name}_Ph{n:02}": moved_mask(mask, ct.grid) for name, mask in contours.items()}
        if phases.track:
            structures(targets, ct, folder / uids.ITV, "ITV", named[uids.ITV])
        if uids.MID_POSITION in named:
            explanation = f"The mean of {len(scans)} phases, each deformed to the time-averaged position"
            description, uid = marked("Mid-position CT", checks), named[uids.MID_POSITION]
            middle = write_ct_series(
                phases.mid_position, identity, folder / uids.MID_POSITION, description, explanation, uid
            )
            if phases.track:
                file = folder / uids.MID_CONTOURS
                structures(plan.contours(None), middle, file, "Mid-position", named[uids.MID_CONTOURS])

    notes = [f"Structures on {ct.name}: {', '.join(plan.targets)}." if phases.track else "No contour was followed."]
    if phases.track and not has_images:
        notes.append(f"The phases did not come from DICOM, so their contours are in {uids.ITV} too.")
    return Contents(ct, checks, named, notes, write)


def _planning_ct(job: ExportJob, recall: Recall) -> Scan:
    ct = read_planning_ct(job.planning_ct, recall)
    if ct is None:
        raise InputError("An export needs the planning CT, and no report has named one.", option="planning_ct")
    return dicom_scan(ct, "planning_ct")


def _as_reported(result: Ventilation, ct: Scan, case: Case) -> tuple[Volume, dict[str, Segment]] | None:
    """The report's own files, if they still are what it vouched for. Another computer might round otherwise."""
    if case.uids and (home := home_of(result)):
        with suppress(InputError):
            map, stored = read_volume(home / PLAN_MAP, "the map"), open_segments(home / PLAN_SEGMENTS)
            if map.grid.matches(ct.grid):
                segments = {name: replace(stored.mask(name, map.grid), grid=ct.grid) for name in stored.readers}
                if uids.map_uids(ct, map, segments, result.motion.forward, not all_passed(case.checks)) == case.uids:
                    return Volume(map.voxels, ct.grid), segments
    return None


def _landmark_checks(case: Case) -> list[Check]:
    return [check for check in case.checks if check.name == LANDMARKS]


def _scans(result: Registration, ct: Scan) -> tuple[Scan, Scan]:
    fixed, moving = (ct if is_same(scan, ct) else scan for scan in (result.fixed, result.moving))
    return fixed, moving


def _scan_notes(scans: tuple[Scan, Scan]) -> list[str]:
    if all(scan.dicom_slices for scan in scans):
        return []
    return ["A scan did not come from DICOM, so the registration object cannot refer to its images."]
