"""Whether a DICOM object was made on a scan."""

from __future__ import annotations

from dataclasses import dataclass

from lungreg.errors import InputError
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


def check_frame(frame_of_reference: str, scan: Scan, what: str) -> None:
    """Refuse a DICOM object whose coordinates are not the scan's. Other sources have no frame to compare."""
    own = scan.dicom.get("FrameOfReferenceUID")
    if frame_of_reference and own and frame_of_reference != own:
        raise InputError(f"{what} is in another frame of reference than {scan.name}: it was made on another scan.")
