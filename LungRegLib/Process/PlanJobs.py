"""In the worker: the jobs whose output refers to DICOM images, so that the nodes' own series are read."""

import contextlib
from dataclasses import asdict, replace
from datetime import date
from typing import Any, cast

from lungreg.analysis.checks.verdict import Check
from lungreg.errors import InputError
from lungreg.geometry.scan import Scan
from lungreg.jobs.accumulate import AccumulateJob
from lungreg.jobs.export import ExportJob
from lungreg.jobs.report import ReportJob
from lungreg.progress import ProgressCallback
from lungreg.results.accumulation import LUNGS
from lungreg.results.case import Case, keep_case
from lungreg.results.phases import Phases
from lungreg.results.registration import Registration
from LungRegLib.Process import Answers, Origin
from LungRegLib.Process.Handover import Shown, ShownCycle, ShownResult
from LungRegLib.Process.Measures import centreOf, storedRangeOf


def report(job: ReportJob, shown: dict[str, Any], progress: ProgressCallback) -> Answers.Report:
    ct = _series(shown.get("planning_ct"), "the planning CT") or job.planning_ct
    written = replace(job, result=_referring(job.result, shown["result"]), planning_ct=ct).run(progress)
    checks = [asdict(check) for check in written.checks]
    return Answers.Report(str(written.path), checks, written.passed, written.uids, date.today().isoformat())


def export(job: ExportJob, shown: dict[str, Any], progress: ProgressCallback) -> Answers.Export:
    ct = Origin.planningSeries(shown["planning_ct"]) if shown.get("planning_ct") else None
    result = _referring(job.result, shown["result"])
    if last := shown["result"].report:
        keep_case(
            result, Case(date=last["date"], checks=[Check(**check) for check in last["checks"]], uids=last["uids"])
        )
    written = replace(job, result=result, planning_ct=ct).run(progress)
    return Answers.Export([str(file) for file in written.files], written.notes, written.uids)


def accumulate(job: AccumulateJob, shown: dict[str, Any], progress: ProgressCallback) -> Answers.Accumulation:
    found = replace(job, on=_withImages(cast(Scan, job.on), shown["on"]) if job.output else job.on).run(progress)
    tables = [table for table in (found.dose_figures, found.eqd2_figures) if table]
    rows = [row | {"region": f"{row['region']}: {table.title}"} for table in tables for row in table.rows]
    volumes = {"summedDose": found.dose, "doseUncertainty": found.uncertainty, "eqd2": found.eqd2}
    lungs = found.regions[LUNGS]
    return Answers.Accumulation(
        Answers.Verdict(found.summary, found.checks, [], centreOf(lungs), {"fixed": storedRangeOf(found.ct)}),
        found.dose,
        found.uncertainty,
        found.eqd2,
        {role: float(volume.voxels.max()) for role, volume in volumes.items() if volume},
        lungs,
        replace(found.dose_figures, rows=rows),
    )


def _referring(result: Any, shown: ShownResult | ShownCycle) -> Any:
    if isinstance(result, Phases):
        scans = {n: _withImages(scan, shown.scans[n]) for n, scan in result.cycle.scans.items()}
        return replace(result, cycle=replace(result.cycle, scans=scans))
    assert isinstance(result, Registration)
    fixed, moving = map(_withImages, (result.fixed, result.moving), shown.scans)
    return replace(result, fixed=fixed, moving=moving)


def _series(node: Shown | None, name: str) -> Scan | None:
    with contextlib.suppress(InputError):  # one phase of a 4D series has no series of its own
        return Origin.seriesOf(node, name) if node else None
    return None


def _withImages(scan: Scan, node: Shown) -> Scan:
    if series := _series(node, scan.name):
        isAlong = series.grid.direction[:, 2] @ scan.grid.direction[:, 2] > 0
        return replace(scan, dicom=series.dicom, dicom_slices=series.dicom_slices[:: 1 if isAlong else -1])
    return scan
