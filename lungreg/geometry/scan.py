"""A scan as every job receives it: validated, in HU, with what is known of its origin."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from lungreg.geometry.volume import Volume

AIR_HU = -1000


@dataclass(frozen=True)
class DicomSlice:
    """The DICOM image that a slice of a scan came from."""

    sop_instance_uid: str
    position_mm: tuple[float, ...]
    frame: int | None = None
    """Its frame number, from 1, if the image has several frames."""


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
    hu_doubt: str = ""
    """Why the values cannot be taken as densities, as a clause; empty if they can. Motion does not depend on it."""
    dicom: dict[str, str] = field(default_factory=dict, repr=False)
    """The DICOM identity by keyword (SeriesInstanceUID, FrameOfReferenceUID, ...); empty for other sources.

    It names the patient, so it belongs in DICOM exports and in no summary or report.
    """
    dicom_slices: tuple[DicomSlice, ...] = field(default=(), repr=False)
    """One for each `k`; empty for other sources."""

    @property
    def is_hu(self) -> bool:
        return self.stored_range is None
