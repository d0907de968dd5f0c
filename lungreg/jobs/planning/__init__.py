"""`lungreg.functional_lung`, whose options `report` and `export` share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lungreg.errors import InputError
from lungreg.jobs.declaration import OnResult
from lungreg.jobs.option import Takes, option
from lungreg.settings.functional import DEFAULT_THRESHOLDS, SEGMENT_RULES, FunctionalSettings

if TYPE_CHECKING:
    from lungreg.io.scans import Source
    from lungreg.io.segmentations import SegmentSource
    from lungreg.results.planning import FunctionalLung  # noqa: F401


@dataclass(frozen=True, eq=False)
class PlanningJob[Answer](OnResult[Answer]):
    """A job that finds the functional lung, and perhaps the dose to it."""

    segments: str = option(
        "percentile",
        "Functional lung",
        "Lung above a percentile, above a share of the map's maximum, or the best of three equal volumes.",
        choices=SEGMENT_RULES,
    )
    threshold: float | None = option(
        None,
        "Threshold",
        "The percentile, or the share of the maximum.",
        takes=float,
        metavar="PERCENT",
        unit="%",
        default_text=", ".join(f"{percent:g} for {rule}" for rule, percent in DEFAULT_THRESHOLDS.items()),
    )
    lobes: SegmentSource | None = option(
        None, "Lobes", "A label map or segmentation of lobes, on either scan.", takes=Takes.SEGMENTS
    )
    planning_ct: Source | None = option(
        None, "Planning CT", "The scan to warp the map onto, by registration.", takes=Takes.SCAN, metavar="CT"
    )
    dose: Source | None = option(None, "Dose", "The plan's dose: RTDOSE, or an image in Gy.", takes=Takes.DOSE)
    structures: SegmentSource | None = option(
        None, "Structures", "The plan's contours: RTSTRUCT or a segmentation.", takes=Takes.STRUCTURES
    )
    tumour: Sequence[str] = option(
        (),
        "Tumour",
        'A structure to subtract from the lungs, or "none".',
        count="many",
        metavar="NAME",
        flags=("--tumour", "--tumor"),
        default_text="the GTV, if there is only one",
    )
    lungs: Sequence[str] = option(
        (),
        "Lungs",
        "A structure that is lung.",
        count="many",
        metavar="NAME",
        default_text="by name, or found on the CT",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.rule
        if self.planning_ct is None and any((self.dose, self.structures, self.tumour, self.lungs)):
            raise InputError("A dose and its structures need the CT that they were made on.", option="planning_ct")

    @property
    def rule(self) -> FunctionalSettings:
        return FunctionalSettings(self.segments, self.threshold)


@dataclass(frozen=True, eq=False)
class FunctionalLungJob(PlanningJob["FunctionalLung"]):
    """Find the functional lung of a ventilation result, and with a planning CT and its dose, the dose to it."""

    is_command = False
