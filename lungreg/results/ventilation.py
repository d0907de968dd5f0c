"""A ventilation map, with the registration that it comes from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, override

from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.results.format import Summary
from lungreg.results.registration import Registration
from lungreg.settings.maps import MapKind, MapSettings, map_kind

_BEFORE_THEY_EXISTED: Summary = {"even_breathing": False, "all_phases": False}


@dataclass(frozen=True, kw_only=True)
class MapFigures:
    """docs/ventilation.md explains each. A new one needs a default, which stands for it in earlier results."""

    map: str
    quantity: str
    units: str
    exhale_given: int
    mean: float
    exhale_ml: float
    inhale_ml: float
    volume_change_ml: float
    jacobian_sum_ml: float
    map_sum_ml: float
    uncorrected_map_sum_ml: float
    mass_ratio: float
    motion_density_correlation: float
    covered_share: float
    contrast: str | None
    transform: str | None
    unknown_share: float | None = None
    """The share of the exhale lungs whose reliability is 0. None in a result that has no reliability."""
    slice_levels_mm: list[float] = field(default_factory=list)
    """The superior coordinate of each slice of the exhale lungs. Empty if the depths were not estimated."""
    slice_depths: list[float] = field(default_factory=list)
    """The depth of breath in each of those slices, relative to the lungs' mean."""
    shading_hu: float = 0.0
    """The standard deviation of the shading that was taken out of the densities."""
    phases_used: int = 2
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Ventilation(Registration):
    """A registration with exhale fixed and inhale moving, and the map that comes of it."""

    job = "ventilation"
    roles = ("exhale", "inhale")

    ventilation: Volume
    """Float32 on the exhale grid, 0 outside `exhale_lungs`."""
    reliability: Volume | None = None
    """Float32 on the exhale grid, up to 1. Lung at 0 is unknown: the map there is filled from the lung nearby.

    It is 0 outside the lungs. Results that were saved before it existed have none.
    """
    map_settings: MapSettings
    measured: MapFigures
    cycle: Summary | None = None
    """For a 4DCT: its phases, their lung volumes and the two that were chosen."""

    @property
    def exhale(self) -> Scan:
        return self.fixed

    @property
    def inhale(self) -> Scan:
        return self.moving

    @property
    def exhale_lungs(self) -> Volume:
        return self.fixed_lungs

    @property
    def inhale_lungs(self) -> Volume:
        return self.moving_lungs

    @property
    def figures(self) -> Summary:
        """`measured` by name."""
        return asdict(self.measured)

    @property
    def map_name(self) -> str:
        return self.measured.map

    @property
    def kind(self) -> MapKind:
        return map_kind(self.map_name)

    @property
    def exhale_given(self) -> int:
        """Which of the two scans was exhale: 0 or 1. For a 4DCT, 0."""
        return self.measured.exhale_given

    @cached_property
    def summary(self) -> Summary:
        own = {"ventilation": self.figures, "map_settings": asdict(self.map_settings)}
        return super().summary | own | ({"cycle": self.cycle} if self.cycle else {})

    @override
    def volumes(self) -> dict[str, Volume]:
        reliability = {"reliability": self.reliability} if self.reliability else {}
        return super().volumes() | {"ventilation": self.ventilation} | reliability

    @classmethod
    @override
    def restored_fields(cls, summary: Summary, volume: Callable[[str], Volume]) -> dict[str, Any]:
        measured = MapFigures(**summary["ventilation"])
        return super().restored_fields(summary, volume) | {
            "reliability": None if measured.unknown_share is None else volume("reliability"),
            "ventilation": volume("ventilation"),
            "map_settings": MapSettings(**_BEFORE_THEY_EXISTED | summary["map_settings"]),
            "measured": measured,
            "cycle": summary.get("cycle"),
        }
