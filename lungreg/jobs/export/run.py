"""A checked result as DICOM, for the planning system."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from lungreg.analysis.checks.verdict import Check
from lungreg.errors import FailedChecksError, InputError, OutputError
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import Segment
from lungreg.io.dicom.rtstruct import write_structures
from lungreg.io.output import check_output_folder, output_folder
from lungreg.io.segmentations import SegmentSource, open_segments
from lungreg.jobs.declaration import Outcome
from lungreg.jobs.export import ExportJob
from lungreg.jobs.export.contents import Contents, itv_contents, map_contents, marked, motion_contents
from lungreg.jobs.planning.recall import Recall
from lungreg.jobs.planning.run import recall_for
from lungreg.progress import Progress
from lungreg.results.case import home_of
from lungreg.results.loading import load_any
from lungreg.results.phases import Phases
from lungreg.results.ventilation import Ventilation


@dataclass(frozen=True)
class Export:
    folder: Path
    files: list[Path]
    notes: list[str]
    """Sentences for the user."""
    failed: list[Check]
    """The checks that were overridden."""
    uids: dict[str, str]
    """The series UID of each file or folder that a report can vouch for."""


def run(job: ExportJob, progress: Progress) -> Export:
    result = load_any(job.result, scans=job.scans)
    if (home := home_of(result)) and home.resolve() == Path(job.output).expanduser().resolve():
        raise OutputError(f"{job.output} holds the result itself. Export into another folder, such as one inside it.")
    check_output_folder(job.output, job.overwrite)
    recall = recall_for(job, result)
    if isinstance(result, Phases):
        contents = itv_contents(job, result, recall)
    elif isinstance(result, Ventilation):
        contents = map_contents(job, result, recall, progress.part(0, 0.8))
    else:
        contents = motion_contents(job, result, recall)
    failed = _failed(contents.checks, job.ignore_checks)
    notes = [*contents.notes, *_against_report(contents, recall)]
    masks = {} if job.masks is None else _masks(job.masks, contents.ct)

    progress.report(0.8, "Writing DICOM")
    with output_folder(job.output, job.overwrite) as staging:
        contents.write(staging)
        if masks:
            label = marked("Masks", contents.checks, is_label=True)
            write_structures(masks, contents.ct, contents.ct.dicom, staging / "masks.dcm", label)
        files = [Path(job.output, file.relative_to(staging)) for file in sorted(staging.rglob("*.dcm"))]
    return Export(Path(job.output), files, notes, failed, contents.uids)


def outcome(job: ExportJob, written: Export) -> Outcome:
    return Outcome(written.failed, [*written.notes, f"Saved {len(written.files)} DICOM files in {job.output}."])


def _failed(checks: list[Check], ignore: bool) -> list[Check]:
    failed = [check for check in checks if check.status == "fail"]
    if failed and not ignore:
        findings = "".join(f"\n  {check.name}: {check.message}" for check in failed)
        raise FailedChecksError(
            f"The result failed its checks, so nothing was exported:{findings}\nThe checks can be overridden.",
            option="ignore_checks",
        )
    return failed


def _against_report(contents: Contents, recall: Recall) -> list[str]:
    report, now = recall.earlier, recall.case
    if not contents.uids:
        return []
    if not report.uids:
        return ["No report vouches for this export: none was written with this DICOM planning CT."]
    if contents.uids == report.uids:
        return [f"This is what the report of {report.date} showed, with the UIDs that it names."]
    same_inputs = all(map(recall.is_as_before, ("planning_ct", "structures", "ventilation", "ventilation_ct")))
    if same_inputs and all(report.choices.get(name) == value for name, value in now.choices.items()):
        raise InputError(
            f"The choices are those of the report of {report.date}, but the export would differ from it: an input or "
            "this program has changed. Write the report again."
        )
    return [f"This differs from the report of {report.date}, and has other UIDs. Write a report on it before you plan."]


def _masks(source: SegmentSource, ct: Scan) -> dict[str, Segment]:
    segmentation = open_segments(source, "the further masks' file")
    masks = {name: segmentation.mask(name, ct) for name in segmentation.drawn}
    if not any(mask.voxels.any() for mask in masks.values()):
        raise InputError(f"{segmentation.what} is empty where the planning CT lies.", option="masks")
    return masks
