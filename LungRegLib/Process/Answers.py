"""What the worker answers to each job. Both processes import this, so it needs NumPy alone."""

from dataclasses import dataclass

from lungreg.analysis.checks.verdict import Check
from lungreg.analysis.table import Table
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.grid import Array
from lungreg.geometry.segment import Segment
from lungreg.geometry.volume import Volume
from lungreg.results.format import Summary
from LungRegLib.Process.Handover import handed

type Range = tuple[float, float]


@handed
@dataclass(frozen=True)
class Verdict:
    """What a result's node remembers."""

    summary: Summary
    checks: list[Check]
    notes: list[str]
    centre: list[float]
    """Where the views first look."""
    storedRanges: dict[str, Range]
    """By role, a node's values for -1000 and 1000 HU."""


@handed
@dataclass(frozen=True)
class Map:
    volume: Volume
    usual: Range
    """Its values in the lungs, without the extremes, which would flatten the colours."""


@handed
@dataclass(frozen=True)
class Pair:
    verdict: Verdict
    order: list[int]
    """The places of the fixed and the moving scan among those given."""
    motion: Motion
    movingOnFixed: Volume
    fixedLungs: Volume
    movingLungs: Volume
    maps: dict[str, Map]
    ventilation: Map | None = None
    mapName: str = ""
    reliability: Volume | None = None
    lobes: tuple[Volume, Volume] | None = None


@handed
@dataclass(frozen=True)
class Track:
    contours: list[Volume]
    itv: Volume
    path: Array


@handed
@dataclass(frozen=True)
class Cycle:
    verdict: Verdict
    order: list[int]
    """The places of the phases among the scans given."""
    reference: int
    labels: list[str]
    fields: list[Field]
    midPosition: Volume
    curve: Table
    track: Track | None


@handed
@dataclass(frozen=True)
class OnPlanningCT:
    map: Map
    segments: dict[str, Segment]
    checks: list[Check]
    storedRange: Range
    doseFigures: Table | None
    histogram: Table | None


@handed
@dataclass(frozen=True)
class Functional:
    percentiles: Volume
    segments: dict[str, Segment]
    responseSegments: dict[str, Segment]
    rule: str
    regions: Table
    densities: Table
    mechanics: Table
    indices: dict[str, Map]
    """The maps "adi" and "sri"."""
    plan: OnPlanningCT | None


@handed
@dataclass(frozen=True)
class Report:
    path: str
    checks: list[Summary]
    """Each with "name", "status" and "message", as a result's are."""
    passed: bool
    uids: dict[str, str]
    """The series UID of each part of the export that it vouches for."""
    date: str


@handed
@dataclass(frozen=True)
class Export:
    files: list[str]
    notes: list[str]
    uids: dict[str, str]


@handed
@dataclass(frozen=True)
class Comparison:
    change: Map
    second: Volume
    figures: Table
    regions: Table
    doseResponse: Table | None
    checks: list[Check]
    summary: Summary


@handed
@dataclass(frozen=True)
class Accumulation:
    verdict: Verdict
    dose: Volume
    uncertainty: Volume
    eqd2: Volume | None
    highest: dict[str, float]
    """Of each of those, by its role."""
    lungs: Volume
    figures: Table


@handed
@dataclass(frozen=True)
class DemoPhase:
    scan: Volume
    landmarks: Array
