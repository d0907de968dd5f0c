"""One self-contained, printable HTML page on a result. It holds no file path, and no name unless asked to."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from lungreg.analysis.checks.verdict import Check, all_passed
from lungreg.errors import InputError, OutputError
from lungreg.io.output import adding_to_result, output_file
from lungreg.jobs.declaration import Outcome
from lungreg.jobs.planning.run import note_case, recall_for
from lungreg.jobs.report import ReportJob
from lungreg.jobs.report.pair_page import pair_page
from lungreg.progress import Progress
from lungreg.reporting.page import FILE_NAME, Page
from lungreg.results.case import Case, home_of, keep_case
from lungreg.results.loading import load_any
from lungreg.results.phases import Phases
from lungreg.results.planning import PLAN_FILES, FunctionalLung


@dataclass(frozen=True)
class Report:
    """It can stand wherever a path can."""

    path: Path
    checks: list[Check]
    """All on the page: the result's own, the landmarks', and those of the map on the planning CT."""
    uids: dict[str, str]
    """The series UID of each file or folder of the export that the page vouches for."""
    notes: list[str]
    """Sentences for the user."""
    functional: FunctionalLung | None = field(repr=False)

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
    result = load_any(job.result, scans=job.scans)
    recall, functional = recall_for(job, result), None
    if isinstance(result, Phases):
        from lungreg.jobs.report.cycle_page import cycle_page  # loads Matplotlib's figures

        page = cycle_page(job, result, recall)
    else:
        page, functional = pair_page(job, result, recall, progress)
    case = note_case(recall.case, functional) if functional else recall.case
    case.date, case.checks, case.uids = date.today().isoformat(), page.all_checks, dict(page.uids)
    notes, home = list(case.notes), home_of(result)
    if job.output is None:
        assert home is not None and isinstance(job.result, str | os.PathLike)
        notes += _into_folder(home, page, case, functional, job.fresh)
        path = Path(job.result, FILE_NAME)
    else:
        with output_file(path := Path(job.output)) as file:
            file.write_text(page.html, "utf-8")
        notes += _case_alone(home, case) if home else []
    keep_case(result, case)
    return Report(path.expanduser(), case.checks, case.uids, notes, functional)


def outcome(job: ReportJob, report: Report) -> Outcome:
    return Outcome(report.checks, [*report.notes, f"Saved as {report.path}."])


def _into_folder(home: Path, page: Page, case: Case, functional: FunctionalLung | None, fresh: bool) -> list[str]:
    """An earlier plan's files go only for another plan, or when a fresh start is asked for."""
    outdated = PLAN_FILES if fresh or (functional and functional.plan) else ()
    with adding_to_result(home, outdated) as staging:
        page.write(staging)
        case.write(staging)
        if functional:
            functional.write_files(staging)
    kept = [name for name in PLAN_FILES if not outdated and (home / name).exists()]
    return [f"Kept from an earlier plan, which this page does not show: {', '.join(kept)}."] if kept else []


def _case_alone(home: Path, case: Case) -> list[str]:
    """The export follows the last report, wherever its page went."""
    try:
        earlier = Case.read(home)
    except InputError:
        earlier = Case()
    is_same = (earlier.choices, earlier.inputs) == (case.choices, case.inputs)
    try:
        with adding_to_result(home) as staging:
            case.write(staging)
    except OutputError:
        return ["The result's folder cannot be written to, so an export must be given the same choices again."]
    if not is_same and (home / FILE_NAME).exists():
        return [f"An export now follows this page, and no longer the {FILE_NAME} in the result's folder."]
    return []
