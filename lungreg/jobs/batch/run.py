"""The cohort job: a table of cases in, a folder for each and one table of figures out."""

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
from lungreg.io.tables import write_table
from lungreg.jobs.batch import BatchJob
from lungreg.jobs.batch.case import ERROR, PASSED, error_row, run_case, untouched_row
from lungreg.jobs.batch.cluster import Lost, Workers
from lungreg.jobs.batch.recipe import Recipe, Row
from lungreg.jobs.batch.table import VENTILATION, Case, read_cases
from lungreg.progress import Progress

TABLE = "results.csv"
WAITING = "Waiting for a worker"
"""The stage that `progress` gets while the cluster has no worker that is ready."""
_MARK = ".lungreg-batch"  # says that the folder's table is ours to replace
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Batch:
    folder: Path
    rows: list[Row]
    """A row for each case, in the table's order. Its `status` is "ok", "failed checks" or "error"."""
    reused: list[str]
    """The ids of the cases that an earlier run had finished."""
    ignored_columns: list[str]

    @property
    def table(self) -> Path:
        return self.folder / TABLE

    @property
    def counts(self) -> Counter[str]:
        """The number of cases of each status."""
        return Counter(row["status"] for row in self.rows)

    @property
    def passed(self) -> bool:
        return self.counts[PASSED] == len(self.rows)


def run(job: BatchJob, progress: Progress) -> Batch:
    cluster = Workers(job.scheduler, job.workers, job.threads, job.memory_gb)
    cases, ignored = read_cases(job.table)
    if (job.map or job.map_changes) and cases[0].roles != VENTILATION:
        raise InputError("A ventilation map needs a table with the columns id, inhale, exhale.")
    folder = Path(job.output).expanduser().absolute()
    _claim(folder)
    with output_file(folder / TABLE) as file:
        recipe = Recipe(folder, file.parent / "cases", job.settings, job.seed, job.map, job.map_changes, job.warped)
        progress.report(0, "Looking for finished cases")
        rows = {case.id: _named(case, row) for case in cases if (row := untouched_row(recipe, case))}
        reused = list(rows)

        def report(stage: str = "") -> None:
            progress.report(len(rows) / len(cases), stage or f"{len(rows)} of {len(cases)} cases")

        report()
        missing = [case for case in cases if case.id not in rows]
        with closing(cluster.run(partial(run_case, recipe), missing, partial(report, WAITING))) as answers:
            for case, answer in answers:
                row, is_reused = (error_row(answer.cause), False) if isinstance(answer, Lost) else answer
                rows[case.id] = _named(case, row)
                if is_reused:
                    reused.append(case.id)
                elif job.on_case:
                    job.on_case(rows[case.id])
                report()
        ordered = [rows[case.id] for case in cases]
        write_table(ordered, file, _columns(ordered))
        shutil.rmtree(recipe.scratch, ignore_errors=True)
    remove_abandoned(folder)
    return Batch(folder, ordered, reused, ignored)


def _claim(folder: Path) -> None:
    if (folder / TABLE).exists() and not (folder / _MARK).exists():
        raise OutputError(f"{folder / TABLE} is in the way, and is not from a batch. Choose another folder.")
    with output_file(folder / _MARK) as file:
        file.write_text(json.dumps({"format_version": _FORMAT_VERSION}), "ascii")


def _named(case: Case, row: Row) -> Row:
    head = {"id": case.id, "status": row["status"], "message": row["message"]}
    return head | {"folder": "" if row["status"] == ERROR else case.folder_name} | row


def _columns(rows: list[Row]) -> list[str]:
    """In the order of the fullest row, so that lobes and landmarks stand in place although the first case has none."""
    return list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
