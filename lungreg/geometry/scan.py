"""A scan as every job receives it: validated, in HU, with what is known of its origin."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from lungreg.geometry.coverage import AIR_HU as AIR_HU
from lungreg.geometry.coverage import field_of_view
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.volume import Volume

_WHOLE = 0.99  # of an interpolated value must come from voxels with data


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
    """The images that it was read from, in the order of `k`; empty for other sources.

    Unevenly spaced ones were resampled, so they need not be one for each `k`.
    """

    @property
    def is_hu(self) -> bool:
        return self.stored_range is None

    @property
    def stored_as(self) -> str:
        """Words for the offset, such as "HU + 1024"."""
        return f"HU {'-' if self.stored_offset_hu < 0 else '+'} {abs(self.stored_offset_hu):g}"

    @cached_property
    def coverage(self) -> Volume | None:
        """1 where the scan has data and 0 in its padding, as uint8. None if no padding cuts the subject."""
        has_data = field_of_view(self.voxels) if self.is_hu else None
        return None if has_data is None else Volume(has_data.view(np.uint8), self.grid)

    def has_data(self, grid: Grid, field: Field | None = None) -> Array:
        """For each point `x` of `grid`, whether the scan can be read at `x + u(x)`: in its box and clear of padding."""
        from lungreg.geometry.resample import resample  # loads numba, which reading a scan does not need

        return resample(self._coverage_or_box, grid, field, outside=0).voxels > _WHOLE

    def has_data_at(self, points_mm: Array) -> Array:
        """`has_data` for points `[..., 3]`."""
        from lungreg.geometry.resample import sample

        return sample(self._coverage_or_box, points_mm, outside=0) > _WHOLE

    @property
    def _coverage_or_box(self) -> Volume:
        if self.coverage:
            return self.coverage
        halves = Grid((2, 2, 2), self.grid.spacing_mm * self.grid.size / 2, 0.0, self.grid.direction)
        return Volume(np.ones(halves.shape, np.uint8), halves.shifted(self.grid.to_mm(self.grid.size / 4 - 0.5)))


def as_scan(volume: Volume) -> Scan:
    """A volume in HU as a scan, so that it can say where it has data."""
    return volume if isinstance(volume, Scan) else Scan(volume.voxels, volume.grid)
