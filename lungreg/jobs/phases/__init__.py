"""`lungreg phases`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lungreg.errors import InputError
from lungreg.jobs.declaration import Registering, Saving
from lungreg.jobs.option import Takes, argument, option

if TYPE_CHECKING:
    from lungreg.io.segmentations import SegmentSource
    from lungreg.jobs.phases.cycle import PhaseSources
    from lungreg.results.phases import Phases  # noqa: F401


@dataclass(frozen=True, eq=False)
class PhasesJob(Saving["Phases"], Registering["Phases"]):
    """Register every phase of a 4DCT to one of them, and follow a contour through the cycle.

    The folder gets a transform sequence for Slicer, a folder for each phase, the lung volumes (phases.csv, cycle.png)
    and the mid-position CT. With a contour it also gets that in each phase, its union (itv.nrrd) and its centre's path.
    """

    scans: PhaseSources = argument(
        "4DCT", "A DICOM folder, a 4D file, or a scan for each phase.", Takes.PHASES, count="many"
    )
    reference: str | int | None = option(
        None,
        "Reference",
        "exhale, inhale, or a label such as 50%. In Python also a number from 0.",
        metavar="PHASE",
        default_text="the phase of an RTSTRUCT, or else exhale",
    )
    contour: SegmentSource | None = option(
        None,
        "Contour",
        "A mask, label map, .seg.nrrd, RTSTRUCT or DICOM SEG, drawn on the reference.",
        takes=Takes.MASK,
    )
    structure: str | Sequence[str] = option(
        (), "Structure", "A structure to follow, by name or label value; once for each.", count="many", metavar="NAME"
    )
    warped: bool = option(False, "Warped phases", "Also save each phase warped to the reference.", takes=bool)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.contour is None and self.structure:
            raise InputError(f"The structure {self.structure[0]} was named, but no contour file was given.")
