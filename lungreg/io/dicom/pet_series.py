"""A map as a PET image series (DICOM PS3.3 A.21), the form in which planning systems take a functional image."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from pydicom.uid import PositronEmissionTomographyImageStorage, generate_uid

from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.objects import (
    RESEARCH_ONLY,
    decimals,
    image_references,
    new_object,
    pixel_format,
    plane,
    set_attributes,
    write_object,
)

_UNKNOWN = (
    "CorrectedImage",
    "CollimatorType",
    "AcquisitionDate",
    "AcquisitionTime",
    "ActualFrameDuration",
    "RadiopharmaceuticalInformationSequence",
    "PatientOrientationCodeSequence",
    "PatientGantryRelationshipCodeSequence",
)


def write_pet_series(map: Volume, ct: Scan, folder: Path, description: str, explanation: str) -> list[Path]:
    """One image on each image of `ct`, on whose grid the map lies. Values keep their sign and 15 bits."""
    grid = map.grid
    highest = float(max(map.voxels.max(), -map.voxels.min())) or 1.0
    (slope,) = decimals(highest / np.iinfo(np.int16).max)
    dataset = new_object(PositronEmissionTomographyImageStorage, "PT", description, ct.dicom)
    set_attributes(dataset, dict.fromkeys(_UNKNOWN) | pixel_format(grid, np.int16))
    set_attributes(
        dataset,
        {
            "ImageType": ["DERIVED", "PRIMARY"],  # the only second value that a PET image may have
            "DerivationDescription": explanation,
            "ImageComments": RESEARCH_ONLY,
            "ContentDate": dataset.SeriesDate,
            "ContentTime": dataset.SeriesTime,
            "BodyPartExamined": "CHEST",
            "SeriesType": ["STATIC", "IMAGE"],
            "Units": "NONE",
            "CountsSource": "EMISSION",
            "DecayCorrection": "NONE",
            "FrameReferenceTime": 0,
            "NumberOfSlices": grid.shape[0],
            "SliceThickness": decimals(1 / np.linalg.norm(grid.mm_to_index[2, :3])),
            "RescaleIntercept": 0,
            "RescaleSlope": slope,
            "WindowCenter": decimals(highest / 2),
            "WindowWidth": decimals(highest),
            "VOILUTFunction": "LINEAR_EXACT",  # which allows a width under 1
        },
    )
    files = [folder / f"{k + 1:04}.dcm" for k in range(grid.shape[0])]
    for k, file in enumerate(files):
        set_attributes(dataset, plane(grid, k))
        dataset.ImagePositionPatient = decimals(ct.dicom_slices[k].position_mm)
        dataset.SOPInstanceUID = generate_uid(None)
        dataset.InstanceNumber = dataset.ImageIndex = k + 1
        dataset.ReferencedImageSequence = image_references(ct, [k])
        dataset.PixelData = np.rint(map.voxels[k] / float(slope)).astype("<i2").tobytes()
        write_object(dataset, file)
    return files
