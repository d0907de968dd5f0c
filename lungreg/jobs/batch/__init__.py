"""`lungreg batch`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, dataclass
from typing import TYPE_CHECKING

from lungreg.jobs.option import FileName, Takes, argument, option
from lungreg.jobs.ventilation import MapJob

if TYPE_CHECKING:
    from lungreg.jobs.batch.recipe import Row
    from lungreg.jobs.batch.run import Batch  # noqa: F401


@dataclass(frozen=True, eq=False)
class BatchJob(MapJob["Batch"]):
    """Register a cohort, or map its ventilation. A bad case gets a row with its cause, and the rest go on.

    The folder gets one for each case, and results.csv with a row for each. Run again, it does only what is missing or
    changed. Optional columns: fixed_mask, moving_mask, fixed_landmarks, moving_landmarks (or with inhale and exhale),
    frame and lobes. Paths start at the table's folder.

    Local workers are new processes, so a Python script calls this under `if __name__ == "__main__":`.
    """

    table: FileName = argument("Table", "A table with the columns id,fixed,moving or id,inhale,exhale.", Takes.PATH)
    output: FileName = option(
        MISSING,
        "Folder",
        "The folder for the results.",
        takes=Takes.PATH,
        metavar="DIR",
        flags=("--output", "-o"),
        positional=True,
    )
    scheduler: object = option(
        None,
        "Scheduler",
        "A Dask scheduler's address. In Python also a Dask cluster.",
        metavar="ADDRESS",
        default_text="local processes",
    )
    workers: int | None = option(None, "Workers", "Local processes.", takes=int, metavar="N", default_text="one a core")
    threads: int | None = option(None, "Threads", "The most threads for each worker.", takes=int, metavar="N")
    memory_gb: float | None = option(
        None, "Memory", "The most memory for each local worker.", takes=float, metavar="GB"
    )
    warped: bool = option(False, "Warped scans", "Also save each case's warped scan.", takes=bool)
    on_case: Callable[[Row], None] | None = option(
        None, "", "Called with the row of each case that this run finishes.", takes=Takes.OBJECT, on_command="absent"
    )
