"""What `lungreg batch` prints: a line for each case as it ends, and the counts."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from lungreg.cli.console import BAD_INPUT, FAILED_CHECKS, progress_bar
from lungreg.jobs.batch import BatchJob
from lungreg.jobs.batch.findings import ERROR, FAILED, PASSED
from lungreg.jobs.batch.recipe import Row
from lungreg.jobs.batch.run import WAITING


def run_batch(job: BatchJob, quiet: bool) -> None:
    def show(row: Row) -> None:
        if row["status"] != PASSED:
            print(f"{row['id']}: {row['status']}. {row['message']}", file=sys.stderr, flush=True)
        elif not quiet:
            print(f"{row['id']}: {PASSED}, {row['seconds']} s", flush=True)

    stages = [""]

    def log_waiting(_: float, stage: str) -> None:
        if job.scheduler and stage == WAITING != stages[0]:
            print(f"{stage} at {job.scheduler}.", file=sys.stderr, flush=True)
        stages[0] = stage

    with _without_logs(), progress_bar(quiet) as progress:
        result = replace(job, on_case=show).run(progress or log_waiting)
    counts = result.counts
    if result.own_columns and not quiet:
        print(f"Columns that were only copied to the results: {', '.join(result.own_columns)}.")
    if mismatched := [row["id"] for row in result.rows if row.get("kernel_mismatch") == "yes"]:
        print(f"The two scans' reconstruction kernels differ in: {', '.join(mismatched)}.", file=sys.stderr)
    if not quiet:
        print(f"Cases: {counts[PASSED]} ok, {counts[FAILED]} with failed checks, {counts[ERROR]} with errors.", end=" ")
        print(f"Kept from an earlier run: {len(result.reused)}.")
        print(f"The figures are in {result.table}. Look through the cases in {result.review}.")
    if not result.passed:
        sys.exit(BAD_INPUT if counts[ERROR] else FAILED_CHECKS)


@contextmanager
def _without_logs() -> Iterator[None]:
    """Dask logs tracebacks when it is interrupted or loses a peer. The batch says what matters in one line."""
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
