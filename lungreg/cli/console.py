"""What the commands print: progress on standard error, the outcome on standard output."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from lungreg.cli import FAILED_CHECKS
from lungreg.progress import ProgressCallback

if TYPE_CHECKING:
    from lungreg.analysis.checks.verdict import Check


@contextmanager
def progress_bar(quiet: bool = False) -> Iterator[ProgressCallback | None]:
    """A callback for a job's `progress`, which draws a bar if standard error is a terminal."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    from lungreg.kernels.cache import cache_folder

    if not any(cache_folder().iterdir()):
        print("First use: compiling for this computer, which takes about half a minute.", file=sys.stderr)

    stage = progress.TextColumn("{task.description}", markup=False, table_column=Column(min_width=24))
    columns = stage, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda share, name: bar.update(task, completed=share, description=name)


def conclude(checks: Iterable[Check], lines: Iterable[str] = (), quiet: bool = False) -> None:
    """Print the outcome and each failed check. If there is one, end the command with status 3."""
    failed = [check for check in checks if check.status == "fail"]
    if not quiet:
        print(*lines, *([] if failed else ["No check failed."]), sep="\n", flush=True)
    for check in failed:
        print(f"FAILED: {check.name}. {check.message}", file=sys.stderr)
    if failed:
        raise typer.Exit(FAILED_CHECKS)
