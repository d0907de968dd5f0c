"""`lungreg compare`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lungreg.errors import InputError
from lungreg.jobs.declaration import OnResult, Saving
from lungreg.jobs.option import Takes, argument, option
from lungreg.jobs.planning import override_option, patient_option

if TYPE_CHECKING:
    from lungreg.io.scans import Source
    from lungreg.io.segmentations import SegmentSource
    from lungreg.jobs.option import FileName
    from lungreg.results.comparison import Comparison  # noqa: F401
    from lungreg.results.registration import Registration

_WIDEST_MM = 50.0


@dataclass(frozen=True, eq=False)
class CompareJob(Saving["Comparison"], OnResult["Comparison"]):
    """Compare a ventilation result with a later one, or with SPECT, PET or MRI ventilation.

    The scans are registered, and the maps brought to one resolution and one depth of breath. The folder gets
    report.html, change.nrrd, regions.csv and summary.json; with a dose also dose_response.csv.
    """

    result: Registration | FileName = argument("Result", "A ventilation result.", Takes.RESULT, metavar="FIRST")
    second: Registration | Source = argument(
        "Second map", "Another result, or a map: an image, or SPECT, PET or MR in DICOM.", Takes.MAP, metavar="SECOND"
    )
    second_ct: Source | None = option(
        None,
        "Its CT",
        "The scan that the second map lies on.",
        takes=Takes.SCAN,
        metavar="CT",
        default_text="the CT in its DICOM folder, or else the first result's exhale scan",
    )
    dose: Source | Sequence[Source] = option(
        (), "Dose", "The dose that was given between the two, for the change by dose.", takes=Takes.DOSE, count="many"
    )
    planning_ct: Source | None = option(
        None,
        "Planning CT",
        "The scan that the dose was calculated on.",
        takes=Takes.SCAN,
        metavar="CT",
        default_text="that of the first result's last report, or else its exhale scan",
    )
    lobes: SegmentSource | None = option(None, "Lobes", "Lobes on a scan of the first result.", takes=Takes.SEGMENTS)
    resolution_mm: float | None = option(
        None,
        "Its resolution",
        "The second map's resolution, as a full width at half maximum.",
        takes=float,
        metavar="MM",
        unit="mm",
        default_text="15 for SPECT, 7 for PET, or else one voxel",
    )
    smoothing_mm: float | None = option(
        None,
        "Smoothing",
        "The resolution to compare at, as a Gaussian's standard deviation.",
        takes=float,
        metavar="MM",
        unit="mm",
        default_text="that of the smoother map",
    )
    name_patient: bool = patient_option()
    ignore_checks: bool = override_option("Go on although the scans seem to be of two patients.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("resolution_mm", "smoothing_mm"):
            if (width_mm := getattr(self, name)) is not None and not 0 <= width_mm <= _WIDEST_MM:
                raise InputError(f"The {name[:-3]} is from 0 to {_WIDEST_MM:g} mm, not {width_mm:g}.", option=name)
        if self.planning_ct is not None and not self.dose:
            raise InputError("A planning CT serves only to place a dose, and none was given.", option="dose")
