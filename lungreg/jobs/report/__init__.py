"""`lungreg report`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lungreg.errors import OutputError
from lungreg.jobs.declaration import frame_option
from lungreg.jobs.option import FileName, Takes, option, output_option
from lungreg.jobs.planning import FiguresJob, patient_option

if TYPE_CHECKING:
    from lungreg.io.points import PointSource
    from lungreg.jobs.report.run import Report  # noqa: F401


@dataclass(frozen=True, eq=False)
class ReportJob(FiguresJob["Report"]):
    """Write report.html into a result's folder: a page to sign, and then the pictures and figures in full.

    For a ventilation map, the folder also gets the segments and the tables as files. The result remembers what a
    report used: the next report and the export take over whatever they are not given.
    """

    output: FileName | None = output_option(
        None, "File", "Write the page to this file, without the maps and tables.", positional=True
    )
    points: tuple[PointSource, PointSource] | None = option(
        None, "Landmarks", "The same landmarks in the fixed and the moving scan.", takes=Takes.POINTS, count="two"
    )
    frame: str | None = frame_option()
    name_patient: bool = patient_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output is not None and Path(self.output).suffix.lower() not in (".html", ".htm"):
            raise OutputError(f"Cannot write {self.output}: the report's name must end in .html.")
