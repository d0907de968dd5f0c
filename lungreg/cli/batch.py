"""`lungreg batch`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from lungreg.cli import BAD_INPUT, FAILED_CHECKS, options
from lungreg.cli.console import progress_bar
from lungreg.settings.maps import DEFAULT_MAP, MAPS


def batch(
    table: Annotated[Path, typer.Argument(help="A CSV file with the columns id,fixed,moving or id,inhale,exhale.")],
    output: options.Output,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler.  [default: local processes]")
    ] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Local processes.  [default: one a core]")] = None,
    threads: Annotated[int | None, typer.Option(metavar="N", help="The most threads for each worker.")] = None,
    memory_gb: Annotated[float | None, typer.Option(metavar="GB", help="The most memory for each local one.")] = None,
    method: options.Method = None,
    preset: options.Preset = "default",
    map: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"One of: {', '.join(MAPS)}.  [default: {DEFAULT_MAP}]")
    ] = None,
    warped: Annotated[bool, typer.Option("--warped", help="Also save each case's warped scan.")] = False,
    changes: options.Changes = None,
    seed: options.Seed = 0,
    quiet: options.Quiet = False,
) -> None:
    """Register a cohort, or map its ventilation.

    DIR gets a folder for each case, and results.csv with a row for each. Run again, it does only what is missing or
    changed. Optional columns: fixed_mask, moving_mask, fixed_landmarks, moving_landmarks (or with inhale and exhale),
    frame and lobes. Paths start at the table's folder.
    """
    settings = options.chosen_settings(method, preset, changes)
    from lungreg.jobs.batch import run as job
    from lungreg.jobs.batch.case import ERROR, FAILED, PASSED

    def show(row: dict[str, Any]) -> None:
        if row["status"] != PASSED:
            print(f"{row['id']}: {row['status']}. {row['message']}", file=sys.stderr, flush=True)
        elif not quiet:
            print(f"{row['id']}: {PASSED}, {row['seconds']} s", flush=True)

    stages = [""]

    def log_waiting(_: float, stage: str) -> None:
        if scheduler and stage == job.WAITING != stages[0]:
            print(f"{stage} at {scheduler}.", file=sys.stderr, flush=True)
        stages[0] = stage

    with _without_logs(), progress_bar(quiet) as progress:
        result = job.batch(
            table,
            output,
            scheduler=scheduler,
            workers=workers,
            threads=threads,
            memory_gb=memory_gb,
            preset=settings,
            map=map,
            warped=warped,
            seed=seed,
            progress=progress or log_waiting,
            on_case=show,
        )
    counts = result.counts
    if result.ignored_columns and not quiet:
        print(f"Columns that were not used: {', '.join(result.ignored_columns)}.")
    if mismatched := [row["id"] for row in result.rows if row.get("kernel_mismatch") == "yes"]:
        print(f"The two scans' reconstruction kernels differ in: {', '.join(mismatched)}.", file=sys.stderr)
    if not quiet:
        print(f"Cases: {counts[PASSED]} ok, {counts[FAILED]} with failed checks, {counts[ERROR]} with errors.", end=" ")
        print(f"Kept from an earlier run: {len(result.reused)}. The figures are in {output / job.TABLE}.")
    if not result.passed:
        raise typer.Exit(BAD_INPUT if counts[ERROR] else FAILED_CHECKS)


@contextmanager
def _without_logs() -> Iterator[None]:
    """Dask logs tracebacks when it is interrupted or loses a peer. The batch says what matters in one line."""
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
