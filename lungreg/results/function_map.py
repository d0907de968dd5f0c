"""A map of lung function on a CT, whether it is ours, another tool's or measured."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from lungreg.analysis.checks.verdict import Check
from lungreg.geometry.grid import Array
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.results.ventilation import Ventilation


@dataclass(frozen=True, eq=False)
class FunctionMap:
    """All volumes lie on the grid of `scan`."""

    values: Volume
    """0 outside `lungs`."""
    scan: Scan
    lungs: Volume
    unknown: Volume | None
    """The lung in which the values are only filled in from nearby. None if there is no such lung."""
    label: str
    quantity: str
    is_amount: bool = False
    blur_mm: float = 0.0
    """The standard deviation of the Gaussian that stands for its resolution."""
    image: Volume | None = None
    """Any map but ours, as it was given on its own scan. It is read anew for every other scan."""
    dicom: dict[str, str] = field(default_factory=dict, repr=False)
    """The identity of a map that was read from DICOM. It names the patient."""
    checks: list[Check] = field(default_factory=list)
    """Those of how it came to lie on `scan`."""

    @classmethod
    def of(cls, result: Ventilation) -> FunctionMap:
        lungs, kind = result.exhale_lungs, result.kind
        unknown = None
        if result.reliability is not None:
            unknown = mask_or_none((result.reliability.voxels == 0) & (lungs.voxels != 0), lungs)
        label, blur_mm = f"CT ventilation ({kind.label})", result.map_settings.smoothing_mm
        return cls(result.ventilation, result.exhale, lungs, unknown, label, kind.quantity, kind.is_amount, blur_mm)

    @property
    def is_ours(self) -> bool:
        return self.image is None

    @property
    def known(self) -> Volume:
        """The lung in which the values were measured."""
        inside = self.lungs.voxels != 0
        return Volume((inside & (self.unknown.voxels == 0) if self.unknown else inside).view(np.uint8), self.lungs.grid)


def mask_or_none(inside: Array, like: Volume) -> Volume | None:
    return Volume(inside.view(np.uint8), like.grid) if inside.any() else None
