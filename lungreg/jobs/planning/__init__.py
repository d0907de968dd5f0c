"""`lungreg.functional_lung`, whose options `report` and `export` share."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lungreg.errors import InputError
from lungreg.jobs.declaration import OnResult
from lungreg.jobs.measuring import Measuring
from lungreg.jobs.option import Takes, option
from lungreg.settings.functional import DEFAULT_THRESHOLDS, LEVELS_GY, SEGMENT_RULES, FunctionalSettings, checked_levels

if TYPE_CHECKING:
    from lungreg.io.scans import Source
    from lungreg.io.segmentations import SegmentSource
    from lungreg.results.planning import FunctionalLung  # noqa: F401

ONLY_PLAN = "Dose"
"""The name of a plan that was given without one."""
OWN_MAP = "own"
WIDEST_MARGIN_MM = 50.0


def patient_option() -> Any:
    return option(False, "Name the patient", "Print the name and ID from DICOM.", takes=bool)


def override_option(help: str) -> Any:
    return option(False, "Override checks", help, takes=bool)


@dataclass(frozen=True, eq=False)
class PlanningJob[Answer](OnResult[Answer]):
    """A job on a result's case. What it is not given is as in the result's last report."""

    segments: str | None = option(
        None,
        "Functional lung",
        "Lung above a percentile, above a share of the map's maximum, or the best of three equal volumes.",
        choices=SEGMENT_RULES,
        default_text="as in the last report, or percentile",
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
    planning_ct: Source | None = option(
        None, "Planning CT", "The scan that the plan was made on.", takes=Takes.SCAN, metavar="CT"
    )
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
    ventilation: Source | None = option(
        None,
        "Other map",
        "A map to use in place of the result's: an image, or SPECT, PET or MR in DICOM. "
        f'"{OWN_MAP}" goes back to the result\'s.',
        takes=Takes.MAP,
        metavar="MAP",
    )
    ventilation_ct: Source | None = option(
        None,
        "Other map's CT",
        "The scan that this map lies on.",
        takes=Takes.SCAN,
        metavar="CT",
        default_text="the exhale scan",
    )
    margin_mm: float | None = option(
        None,
        "ITV margin",
        "For a result of phases: a margin around the ITV, which gives a further structure.",
        takes=float,
        metavar="MM",
        unit="mm",
        flags=("--margin", "--margin-mm"),
    )
    fresh: bool = option(False, "Start afresh", "Take nothing over from the result's last report.", takes=bool)
    ignore_checks: bool = override_option("Go on although the DICOM headers name two patients.")

    def __post_init__(self) -> None:
        super().__post_init__()
        FunctionalSettings(self.segments or SEGMENT_RULES[0], self.threshold)
        if self.margin_mm is not None and not 0 <= self.margin_mm <= WIDEST_MARGIN_MM:
            raise InputError(f"A margin is from 0 to {WIDEST_MARGIN_MM:g} mm, not {self.margin_mm:g}.")


@dataclass(frozen=True, eq=False)
class FiguresJob[Answer](PlanningJob[Answer], Measuring[Answer]):
    """A job that also gives the figures by region, and those of the dose."""

    lobes: SegmentSource | None = option(
        None, "Lobes", "A label map or segmentation of lobes on either scan, or a folder of five.", takes=Takes.SEGMENTS
    )
    dose: Source | Sequence[Source] = option(
        (),
        "Dose",
        "The plan's dose: an image in Gy, or RTDOSE, whose beams are summed.",
        takes=Takes.DOSE,
        count="many",
    )
    plans: Mapping[str, Source | Sequence[Source]] | Sequence[Source] = option(
        (),
        "Plans to compare",
        "A named dose, to set beside the others. Differences are from the first. Beams under one name are summed.",
        takes=Takes.DOSE,
        count="many",
        metavar="NAME=DOSE",
        flags=("--plan",),
    )
    levels: Sequence[float] = option(
        (),
        "Dose levels",
        "A dose for the figures, as 20 is for V20.",
        takes=float,
        count="many",
        metavar="GY",
        unit="Gy",
        flags=("--level",),
        default_text=", ".join(f"{level:g}" for level in LEVELS_GY),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "levels", checked_levels(self.levels))
        _ = self.doses

    @property
    def doses(self) -> dict[str, tuple[Source, ...]]:
        """The sources of each plan's dose, by its name."""
        named: dict[str, tuple[Any, ...]] = {ONLY_PLAN: _several(self.dose)} if self.dose else {}
        for plan in _several(self.plans):
            for name, sources in plan.items() if isinstance(plan, Mapping) else [_named(plan, len(named) + 1)]:
                if not str(name).strip() or not _several(sources):
                    raise InputError("Each plan needs a name and a dose, as in Standard=RD.dcm.", option="plans")
                named[str(name).strip()] = named.get(str(name).strip(), ()) + _several(sources)
        return named


@dataclass(frozen=True, eq=False)
class FunctionalLungJob(FiguresJob["FunctionalLung"]):
    """Find the functional lung of a ventilation result, and with a planning CT and its dose, the dose to it."""

    is_command = False


def _several(sources: object) -> tuple[Any, ...]:
    return (*sources,) if isinstance(sources, list | tuple) else (sources,) if sources else ()


def _named(plan: object, number: int) -> tuple[str, object]:
    """A file's name may be the patient's, so a plan without a name gets a number."""
    if isinstance(plan, str | os.PathLike) and "=" in os.fspath(plan) and not os.path.lexists(plan):
        name, _, path = os.fspath(plan).partition("=")
        return name, path
    return f"Plan {number}", plan
