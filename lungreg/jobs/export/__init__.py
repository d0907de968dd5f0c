"""`lungreg export`."""

from __future__ import annotations

from dataclasses import MISSING, dataclass, field
from typing import TYPE_CHECKING

from lungreg.errors import InputError
from lungreg.jobs.option import FileName, Takes, option
from lungreg.jobs.planning import PlanningJob

if TYPE_CHECKING:
    from lungreg.io.scans import Source
    from lungreg.jobs.export.run import Export  # noqa: F401


@dataclass(frozen=True, eq=False)
class ExportJob(PlanningJob["Export"]):
    """Write a result as DICOM, for the planning system.

    The functional segments become an RTSTRUCT and the map a PET series, both on the planning CT, and the motion a
    Deformable Spatial Registration. A result that failed a check is refused.
    """

    output: FileName = option(
        MISSING,
        "Folder",
        "The folder for the DICOM files.",
        takes=Takes.PATH,
        metavar="DICOM_DIR",
        flags=("--output", "-o"),
        positional=True,
    )
    planning_ct: Source = option(
        MISSING, "Planning CT", "A DICOM series. Everything goes into its study.", takes=Takes.SCAN, metavar="CT"
    )
    ignore_checks: bool = option(
        False, "Export despite failed checks", "Export although a check failed. Each series is marked.", takes=bool
    )
    overwrite: bool = option(False, "Overwrite", "Replace an earlier export in that folder.", takes=bool)
    lobes: None = field(default=None, init=False)
    dose: None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.planning_ct is None:
            raise InputError("An export needs the planning CT.", option="planning_ct")
        super().__post_init__()
