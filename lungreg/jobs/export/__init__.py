"""`lungreg export`."""

from __future__ import annotations

from dataclasses import MISSING, dataclass
from typing import TYPE_CHECKING

from lungreg.jobs.option import FileName, Takes, option, output_option
from lungreg.jobs.planning import PlanningJob, override_option

if TYPE_CHECKING:
    from lungreg.io.scans import Source
    from lungreg.io.segmentations import SegmentSource
    from lungreg.jobs.export.run import Export  # noqa: F401


@dataclass(frozen=True, eq=False)
class ExportJob(PlanningJob["Export"]):
    """Write a result as DICOM, for the planning system: what its last report showed, unless told otherwise.

    Functional segments become an RTSTRUCT, a map a PET series, and the motion a Deformable Spatial Registration. A
    result of phases gives the ITV and each phase's contours as RTSTRUCT, and the mid-position CT. A result that failed
    a check is refused.
    """

    output: FileName = output_option(
        MISSING, "Folder", "The folder for the DICOM files.", metavar="DICOM_DIR", positional=True
    )
    planning_ct: Source | None = option(
        None,
        "Planning CT",
        "A DICOM series. Everything goes into its study.",
        takes=Takes.SCAN,
        metavar="CT",
        default_text="that of the last report, or a 4DCT's reference phase",
    )
    masks: SegmentSource | None = option(
        None, "Further masks", "A mask or segmentation on the planning CT, to write as RTSTRUCT.", takes=Takes.SEGMENTS
    )
    ignore_checks: bool = override_option("Export although a check failed. Each series is marked.")
    overwrite: bool = option(False, "Overwrite", "Replace an earlier export in that folder.", takes=bool)
