"""A dose distribution, with what is needed to judge whether it may be used."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from lungreg.geometry.volume import Volume


@dataclass(frozen=True, eq=False)
class Dose(Volume):
    """Dose values with their scaling applied."""

    units: str = "GY"
    """As in DICOM: "GY" or "RELATIVE"."""
    frame_of_reference: str = ""
    header: Any = field(default=None, repr=False)
    """The RTDOSE dataset without its pixels, or None. It names the patient."""
