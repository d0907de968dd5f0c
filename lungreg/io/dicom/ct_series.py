"""A computed CT, such as the mid-position CT, as a CT image series (DICOM PS3.3 A.3)."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from pydicom.uid import CTImageStorage

from lungreg.geometry.scan import DicomSlice, Scan
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.objects import (
    RESEARCH_ONLY,
    Identity,
    decimals,
    new_object,
    pixel_format,
    plane,
    set_attributes,
    write_object,
)

_LUNG_WINDOW_HU = -500, 1500


def write_ct_series(
    hu: Volume, identity: Identity, folder: Path, description: str, explanation: str, series_uid: str | None = None
) -> Scan:
    """Returns the scan as it now stands in DICOM, for the objects that refer to it."""
    grid, slices = hu.grid, []
    dataset = new_object(CTImageStorage, "CT", description, identity, series_uid)
    set_attributes(
        dataset,
        pixel_format(grid, np.int16)
        | {
            "ImageType": ["DERIVED", "SECONDARY", "AXIAL"],
            "DerivationDescription": explanation,
            "ImageComments": RESEARCH_ONLY,
            "ContentDate": dataset.SeriesDate,
            "ContentTime": dataset.SeriesTime,
            "BodyPartExamined": "CHEST",
            "PatientPosition": identity.get("PatientPosition", ""),
            "KVP": identity.get("KVP") or None,
            "AcquisitionNumber": None,
            "SliceThickness": decimals(1 / np.linalg.norm(grid.mm_to_index[2, :3])),
            "RescaleIntercept": 0,
            "RescaleSlope": 1,
            "RescaleType": "HU",
            "WindowCenter": _LUNG_WINDOW_HU[0],
            "WindowWidth": _LUNG_WINDOW_HU[1],
        },
    )
    for k, pixels in enumerate(hu.voxels):
        set_attributes(dataset, plane(grid, k))
        dataset.InstanceNumber, dataset.SOPInstanceUID = k + 1, f"{dataset.SeriesInstanceUID}.{k + 1}"
        dataset.PixelData = pixels.astype("<i2").tobytes()
        write_object(dataset, folder / f"{k + 1:04}.dcm")
        slices.append(DicomSlice(dataset.SOPInstanceUID, tuple(grid.to_mm((0, 0, k)).tolist())))
    tags = {"SeriesInstanceUID": dataset.SeriesInstanceUID, "SOPClassUID": CTImageStorage}
    return Scan(hu.voxels, grid, dicom={**identity, **tags}, dicom_slices=tuple(slices))
