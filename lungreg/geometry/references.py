"""A scan's DICOM images, and whether an object was made on them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry.grid import Array
from lungreg.geometry.scan import Scan


@dataclass(frozen=True)
class References:
    """The series and images that an object names. The phases of a 4DCT share a frame of reference, but not these."""

    series: frozenset[str] = frozenset()
    images: frozenset[tuple[str, int | None]] = frozenset()
    """Each by its UID, with a frame number if only that frame is meant."""

    def refer_to(self, scan: Scan) -> bool | None:
        """None if either side does not say. Images count before series, since one series may hold every phase."""
        if self.images and scan.dicom_slices:
            return any(
                (image.sop_instance_uid, frame) in self.images
                for image in scan.dicom_slices
                for frame in (image.frame, None if image.frame else 1, None)
            )
        own = scan.dicom.get("SeriesInstanceUID")
        return own in self.series if own and self.series else None


def image_levels(scan: Scan) -> Array:
    """The `k` of each of the scan's DICOM images: a fraction, if their gaps were uneven."""
    levels = scan.grid.to_index([image.position_mm for image in scan.dicom_slices])[:, 2]
    is_own = len(levels) == scan.grid.shape[0] and np.abs(levels - np.arange(len(levels))).max() < 0.25
    return np.arange(len(levels), dtype=float) if is_own else levels


def check_frame(frame_of_reference: str, scan: Scan, what: str) -> None:
    """Refuse a DICOM object whose coordinates are not the scan's. Other sources have no frame to compare."""
    own = scan.dicom.get("FrameOfReferenceUID")
    if frame_of_reference and own and frame_of_reference != own:
        raise InputError(f"{what} is in another frame of reference than {scan.name}: it was made on another scan.")
