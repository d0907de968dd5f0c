"""The thresholds of the parametric response map (PRM) and of ventilation defects. Needs the standard library only."""

from __future__ import annotations

from dataclasses import dataclass

from lungreg.errors import InputError

FILTER_WIDTHS = (1, 3, 5, 7)


@dataclass(frozen=True)
class CopdSettings:
    prm_inhale_hu: float = -950.0
    prm_exhale_hu: float = -856.0
    prm_filter_voxels: int = 1
    defect_threshold: float = 60.0

    def __post_init__(self) -> None:
        for option, what, least, most, unit in (
            ("prm_inhale_hu", "PRM threshold at inhale", -1000, -500, " HU"),
            ("prm_exhale_hu", "PRM threshold at exhale", -1000, -500, " HU"),
            ("defect_threshold", "defect threshold", 1, 99, "%"),
        ):
            value = getattr(self, option)
            if not hasattr(value, "__float__") or not least <= value <= most:
                raise InputError(f"The {what} must be from {least} to {most}{unit}, not {value!r}.", option=option)
            object.__setattr__(self, option, float(value))
        if self.prm_filter_voxels not in FILTER_WIDTHS:
            raise InputError(
                f"The PRM's median filter is 1, 3, 5 or 7 voxels wide, not {self.prm_filter_voxels!r}.",
                option="prm_filter_voxels",
            )
        object.__setattr__(self, "prm_filter_voxels", int(self.prm_filter_voxels))

    @property
    def prm_description(self) -> str:
        width = self.prm_filter_voxels
        smoothing = f"after a {width}×{width}×{width} median filter" if width > 1 else "without a noise filter"
        limits = f"{self.prm_inhale_hu:g} HU at inhale and {self.prm_exhale_hu:g} HU at exhale".replace("-", "−")
        return f"PRM thresholds: {limits}, {smoothing}."
