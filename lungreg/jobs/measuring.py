"""The options of the COPD figures, which the report and the batch share."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

from lungreg.jobs.declaration import Job
from lungreg.jobs.option import option
from lungreg.settings.copd import CopdSettings


def _setting(name: str, label: str, help: str, unit: str, metavar: str) -> Any:
    usual = getattr(CopdSettings, name)
    return option(None, label, help, takes=type(usual), unit=unit, metavar=metavar, default_text=f"{usual:g}")


@dataclass(frozen=True, eq=False)
class Measuring[Answer](Job[Answer]):
    """A job that makes the parametric response map (PRM) and measures ventilation defects."""

    prm_inhale_hu: float | None = _setting(
        "prm_inhale_hu", "PRM at inhale", "The PRM's threshold for emphysema, at inhale.", "HU", "HU"
    )
    prm_exhale_hu: float | None = _setting(
        "prm_exhale_hu", "PRM at exhale", "The PRM's threshold for air trapping, at exhale.", "HU", "HU"
    )
    prm_filter_voxels: int | None = _setting(
        "prm_filter_voxels",
        "PRM noise filter",
        "The width of a median filter on both scans before the PRM: 1 (none), 3, 5 or 7.",
        "voxels",
        "N",
    )
    defect_threshold: float | None = _setting(
        "defect_threshold", "Defect threshold", "A defect is lung below this share of the map's mean.", "%", "PERCENT"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.copd

    @property
    def copd_changes(self) -> dict[str, Any]:
        """The options that were given."""
        return {part.name: value for part in fields(CopdSettings) if (value := getattr(self, part.name)) is not None}

    @property
    def copd(self) -> CopdSettings:
        return CopdSettings(**self.copd_changes)
