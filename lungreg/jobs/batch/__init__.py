"""`lungreg batch`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, dataclass
from typing import TYPE_CHECKING, Any, override

from lungreg.jobs.declaration import Job
from lungreg.jobs.measuring import Measuring
from lungreg.jobs.option import FileName, Option, Takes, argument, option, output_option
from lungreg.jobs.planning import FunctionalLungJob
from lungreg.jobs.register import RegisterJob
from lungreg.jobs.ventilation import MapJob

if TYPE_CHECKING:
    from lungreg.jobs.batch.recipe import Row
    from lungreg.jobs.batch.run import Batch  # noqa: F401

PASSED_ON: dict[type[Job[Any]], tuple[str, ...]] = {
    RegisterJob: ("maps", "field_units"),
    FunctionalLungJob: ("segments", "threshold", "levels"),
}
"""The other jobs' options that a batch takes once for all its cases."""


@dataclass(frozen=True, eq=False)
class BatchJob(MapJob["Batch"], Measuring["Batch"]):
    """Register a cohort, or map its ventilation. A bad case gets a row with its cause, and the rest go on.

    The folder gets one for each case, results.csv, results_by_region.csv, data_dictionary.csv, and review.html with
    each case's picture and verdict. Run again, it does only what is missing or changed.

    Optional columns are named as the other commands' inputs: fixed_mask, moving_lobes, inhale_landmarks, lobes,
    transform, planning_ct, dose, structures and so on. Paths start at the table's folder. Your own columns are kept.

    Local workers are new processes, so a Python script calls this under `if __name__ == "__main__":`.
    """

    table: FileName = argument(
        "Table", "A table with the columns id,fixed,moving or id,inhale,exhale or id,4dct.", Takes.PATH
    )
    output: FileName = output_option(MISSING, "Folder", "The folder for the results.", metavar="DIR", positional=True)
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

    @classmethod
    @override
    def options(cls) -> list[Option]:
        others = (part for kind, names in PASSED_ON.items() for part in kind.options() if part.name in names)
        return [*super().options(), *others]

    @property
    def passed_on(self) -> dict[str, Any]:
        """Those of `PASSED_ON` that were changed."""
        usual = {part.name: part.default for part in self.options()}
        given = {name: self.changes[name] for names in PASSED_ON.values() for name in names if name in self.changes}
        return {name: value for name, value in given.items() if value != usual[name]}


def passed_to(kind: type[Job[Any]], options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in PASSED_ON[kind]}
