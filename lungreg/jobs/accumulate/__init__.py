"""`lungreg accumulate`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass
from typing import TYPE_CHECKING

from lungreg.errors import InputError
from lungreg.jobs.declaration import Registering, Saving
from lungreg.jobs.option import FileName, Takes, argument, option
from lungreg.jobs.planning import override_option, patient_option

if TYPE_CHECKING:
    from lungreg.io.scans import Source
    from lungreg.io.segmentations import SegmentSource
    from lungreg.results.accumulation import Accumulation  # noqa: F401

ALPHA_BETA_GY = 3.0


@dataclass(frozen=True, eq=False)
class AccumulateJob(Saving["Accumulation"], Registering["Accumulation"]):
    """Add up doses from several phases, fractions and courses on one CT.

    Each dose's CT is registered to that one. The folder gets dose.nrrd, dose_uncertainty.nrrd, report.html and
    summary.json; with fractions also eqd2.nrrd, and on a DICOM CT dose.dcm.
    """

    table: FileName | Sequence[Mapping[str, object]] = argument(
        "Table",
        "A table with the columns ct and dose, and optionally weight, fractions and course. In Python also its rows.",
        Takes.PATH,
        metavar="TABLE.csv",
    )
    on: Source = option(MISSING, "Sum on", "The CT to add the doses on.", takes=Takes.SCAN, metavar="CT")
    alpha_beta: float | None = option(
        None,
        "α/β",
        "The tissue's ratio for EQD2, which needs the fractions.",
        takes=float,
        metavar="GY",
        unit="Gy",
        default_text=f"{ALPHA_BETA_GY:g}",
    )
    structures: SegmentSource | None = option(
        None, "Structures", "Contours on that CT, to give the figures of each.", takes=Takes.STRUCTURES
    )
    name_patient: bool = patient_option()
    ignore_checks: bool = override_option("Go on although the scans seem to be of two patients.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha_beta is not None and not 0 < self.alpha_beta <= 100:
            raise InputError(f"α/β is above 0 and up to 100 Gy, not {self.alpha_beta:g}.", option="alpha_beta")
