"""The cohort job: a table of cases in, and out a folder for each, tables of figures and a page to review."""

from __future__ import annotations

import json
import shutil
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lungreg.errors import InputError, OutputError
from lungreg.io.output import output_file, remove_abandoned
from lungreg.jobs.batch import BatchJob, passed_to
from lungreg.jobs.batch.case import run_case, untouched
from lungreg.jobs.batch.cluster import Lost, Workers
from lungreg.jobs.batch.cohort import BY_REGION, DICTIONARY, TABLE, Cohort
from lungreg.jobs.batch.columns import VENTILATION
from lungreg.jobs.batch.findings import PASSED, Findings
from lungreg.jobs.batch.recipe import Recipe, Row
from lungreg.jobs.batch.review import REVIEW, write_review
from lungreg.jobs.batch.table import Case, read_cases
from lungreg.jobs.planning import FunctionalLungJob
from lungreg.jobs.register import RegisterJob
from lungreg.progress import Progress

WAITING = "Waiting for a worker"
"""The stage that `progress` gets while the cluster has no worker that is ready."""
_MARK = ".lungreg-batch"
_FORMAT_VERSION = 2
FILES = (TABLE, BY_REGION, DICTIONARY, REVIEW)


@dataclass(frozen=True)
class Batch:
    folder: Path
    rows: list[Row]
    """A row for each case, in the table's order. Its `status` is "ok", "failed checks" or "error"."""
    reused: list[str]
    """The ids of the cases that an earlier run had finished."""
    own_columns: list[str]
    """The titles that name no input, and were copied to the results."""

    @property
    def table(self) -> Path:
        return self.folder / TABLE

    @property
    def review(self) -> Path:
        return self.folder / REVIEW

    @property
    def counts(self) -> Counter[str]:
        """The number of cases of each status."""
        return Counter(row["status"] for row in self.rows)

    @property
    def passed(self) -> bool:
        return self.counts[PASSED] == len(self.rows)


def run(job: BatchJob, progress: Progress) -> Batch:
    cluster = Workers(job.scheduler, job.workers, job.threads, job.memory_gb)
    cases = read_cases(job.table)
    _check_options(job, cases)
    folder, cohort = Path(job.output).expanduser().absolute(), Cohort(cases)
    _claim(folder)
    with output_file(folder / TABLE) as file:
        shared = job.settings, job.seed, job.map, job.map_changes, job.warped, job.copd, job.passed_on
        recipe = Recipe(folder, file.parent / "cases", *shared)
        progress.report(0, "Looking for finished cases")
        for case in cases:
            if findings := untouched(recipe, case):
                cohort.add(case, findings)
        reused = list(cohort.found)

        def report(stage: str = "") -> None:
            progress.report(len(cohort.found) / len(cases), stage or f"{len(cohort.found)} of {len(cases)} cases")

        report()
        missing = [case for case in cases if case.id not in cohort.found]
        with closing(cluster.run(partial(run_case, recipe), missing, partial(report, WAITING))) as answers:
            for case, answer in answers:
                findings, is_reused = (Findings.of_error(answer.cause), False) if isinstance(answer, Lost) else answer
                cohort.add(case, findings)
                if is_reused:
                    reused.append(case.id)
                elif job.on_case:
                    job.on_case(cohort.row(case))
                report()
        cohort.write(file.parent)
        write_review(cohort, file.parent / REVIEW)
        shutil.rmtree(recipe.scratch, ignore_errors=True)
    remove_abandoned(folder)
    return Batch(folder, cohort.rows, reused, list(cases[0].own))


def _check_options(job: BatchJob, cases: list[Case]) -> None:
    """Refuse once what each case would refuse, and what no case would use."""
    is_ventilation = cases[0].roles == VENTILATION
    if (job.map or job.map_changes or job.copd_changes) and not is_ventilation:
        raise InputError("A ventilation map or a PRM needs a table with the columns id, inhale, exhale.")
    if is_ventilation and "field_units" in job.passed_on:
        raise InputError("Fields in voxels need a table with the columns id, fixed, moving.", option="field_units")
    if (planning := passed_to(FunctionalLungJob, job.passed_on)) and not any("planning_ct" in c.inputs for c in cases):
        raise InputError("Functional lung and dose levels need the column planning_ct.", option=min(planning))
    RegisterJob.of("", "", preset=job.settings, **passed_to(RegisterJob, job.passed_on))
    FunctionalLungJob.of("", planning_ct="", **planning)


def _claim(folder: Path) -> None:
    """The mark says which files are ours to replace. In format 1 that was only the table."""
    ours = [] if not (folder / _MARK).exists() else FILES if _format_of(folder / _MARK) > 1 else [TABLE]
    for name in FILES:
        if (folder / name).exists() and name not in ours:
            raise OutputError(f"{folder / name} is in the way, and is not from a batch. Choose another folder.")
    with output_file(folder / _MARK) as file:
        file.write_text(json.dumps({"format_version": _FORMAT_VERSION}), "ascii")


def _format_of(mark: Path) -> int:
    try:
        return int(json.loads(mark.read_text("ascii"))["format_version"])
    except (OSError, ValueError, KeyError, TypeError):
        return 1
