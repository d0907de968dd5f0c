"""A finished result as the input of a further job, and whether other inputs belong to its scans."""

from __future__ import annotations

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.results.registration import Registration
from lungreg.results.ventilation import Ventilation


def as_ventilation(result: Registration) -> Ventilation:
    if not isinstance(result, Ventilation):
        raise InputError("Lobes, functional lung and dose figures need a map: a result of `lungreg ventilation`.")
    result.require_scans()
    return result


def check_frame(frame_of_reference: str, scan: Scan, what: str) -> None:
    """Refuse a DICOM object whose coordinates are not the scan's. Other sources have no frame to compare."""
    own = scan.dicom.get("FrameOfReferenceUID")
    if frame_of_reference and own and frame_of_reference != own:
        raise InputError(f"{what} is in another frame of reference than {scan.name}: it was made on another scan.")


def is_same(first: object, second: Volume) -> bool:
    return isinstance(first, Volume) and first.grid.matches(second.grid) and np.array_equal(first.voxels, second.voxels)
