"""The cohort job: a table of cases in, a folder for each and one table of figures out."""

from __future__ import annotations

import json
import os
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

from lungreg.errors import InputError, OutputError
from lungreg.io.output import output_file, remove_abandoned
from lungreg.io.tables import write_table
from lungreg.jobs.batch.case import ERROR, PASSED, Plan, Row, error_row, run_case, untouched_row
from lungreg.jobs.batch.cluster import Lost, Workers
from lungreg.jobs.batch.table import VENTILATION, Case, read_cases
from lungreg.progress import Progress, ProgressCallback
from lungreg.settings import check_seed, load_settings
from lungreg.settings.maps import DEFAULT_MAP, MapSettings, map_kind
from lungreg.settings.registration import RegistrationSettings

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


def batch(
    table: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    scheduler: Any = None,
    workers: int | None = None,
    threads: int | None = None,
    memory_gb: float | None = None,
    method: str | None = None,
    preset: str | os.PathLike[str] | RegistrationSettings = "default",
    map: str | None = None,
    warped: bool = False,
    seed: int = 0,
    progress: ProgressCallback | None = None,
    on_case: Callable[[Row], None] | None = None,
    **overrides: Any,
) -> Batch:
    """Run every case of a table that is not finished yet. A bad case gets a row with its cause, and the rest go on.

    Local workers are new Python processes, so a script calls this under `if __name__ == "__main__":`.

    Parameters
    ----------
    table
        A CSV file with the columns `id,fixed,moving`, or `id,inhale,exhale` for ventilation too.
    output
        Gets a folder for each case, and `results.csv`.
    scheduler
        The address of a Dask scheduler, or a Dask cluster. By default, local processes on loopback.
    workers, threads, memory_gb
        The number of local processes, and the threads and the memory of each. By default they share the machine.
        A worker runs one case at a time. With a scheduler, only `threads` applies, as an upper limit.
    method, preset, map, seed, progress, **overrides
        As for `register` and `ventilation`.
    warped
        Whether to save each case's warped scan.
    on_case
        Called with the row of each case that this run finishes.
    """
    map_options = {key.name: overrides.pop(key.name) for key in fields(MapSettings) if key.name in overrides}
    settings = load_settings(method, preset, **overrides)
    MapSettings(**map_options)
    map_kind(map or DEFAULT_MAP)
    check_seed(seed)
    cluster = Workers(scheduler, workers, threads, memory_gb)
    cases, ignored = read_cases(table)
    if (map or map_options) and cases[0].roles != VENTILATION:
        raise InputError("A ventilation map needs a table with the columns id, inhale, exhale.")
    folder = Path(output).expanduser().absolute()
    _claim(folder)
    bar = Progress(progress)
    with output_file(folder / TABLE) as file:
        plan = Plan(folder, file.parent / "cases", settings, seed, map, map_options, warped)
        bar.report(0, "Looking for finished cases")
        rows = {case.id: _named(case, row) for case in cases if (row := untouched_row(plan, case))}
        reused = list(rows)

        def report(stage: str = "") -> None:
            bar.report(len(rows) / len(cases), stage or f"{len(rows)} of {len(cases)} cases")

        report()
        missing = [case for case in cases if case.id not in rows]
        with closing(cluster.run(partial(run_case, plan), missing, partial(report, WAITING))) as answers:
            for case, answer in answers:
                row, is_reused = (error_row(answer.cause), False) if isinstance(answer, Lost) else answer
                rows[case.id] = _named(case, row)
                if is_reused:
                    reused.append(case.id)
                elif on_case:
                    on_case(rows[case.id])
                report()
        ordered = [rows[case.id] for case in cases]
        write_table(ordered, file, _columns(ordered))
        shutil.rmtree(plan.scratch, ignore_errors=True)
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
