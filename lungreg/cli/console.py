"""What the commands print: progress on standard error, the outcome on standard output."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lungreg.jobs.declaration import Outcome
from lungreg.progress import ProgressCallback

BAD_INPUT, FAILED_CHECKS, INTERRUPTED = 2, 3, 130


@contextmanager
def progress_bar(quiet: bool = False) -> Iterator[ProgressCallback | None]:
    """A callback for a job's `progress`, which draws a bar if standard error is a terminal."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    from lungreg.kernels.cache import is_first_use

    if is_first_use():
        print("First use: compiling for this computer, which takes about half a minute.", file=sys.stderr)

    stage = progress.TextColumn("{task.description}", markup=False, table_column=Column(min_width=24))
    columns = stage, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda share, name: bar.update(task, completed=share, description=name)


def conclude(outcome: Outcome, quiet: bool = False) -> None:
    """Print the outcome, what the result leaves out, and each failed check. One of those ends it with status 3."""
    failed = [check for check in outcome.checks if check.status == "fail"]
    if not quiet:
        notes = [check.note for check in outcome.checks if check.status != "fail"]
        print(*outcome.lines, *filter(None, notes), *([] if failed else ["No check failed."]), sep="\n", flush=True)
    for check in failed:
        print(f"FAILED: {check.name}. {check.message}", file=sys.stderr)
    if failed:
        sys.exit(FAILED_CHECKS)
