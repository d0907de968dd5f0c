"""A scan as every job receives it: validated, in HU, with what is known of its origin."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from lungreg.geometry.volume import Volume

AIR_HU = -1000


@dataclass(frozen=True, eq=False)
class Scan(Volume):
    """A volume from `lungreg.io.scans.load_scan`: contiguous int16 voxels in HU, with padding set to air."""

    name: str = "scan"
    """What messages call it, such as "the fixed scan"."""
    path: Path | None = None
    stored_offset_hu: float = 0.0
    """What had been added to HU in the stored values, such as 1024."""
    stored_range: tuple[float, float] | None = None
    """Set if the values were not HU: the stored values that became -1000 and 1000."""
    dicom: dict[str, str] = field(default_factory=dict, repr=False)
    """The DICOM identity by keyword (SeriesInstanceUID, FrameOfReferenceUID, ...); empty for other sources."""

    @property
    def is_hu(self) -> bool:
        return self.stored_range is None
