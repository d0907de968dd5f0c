"""A map as a PET image series (DICOM PS3.3 A.21), the form in which planning systems take a functional image."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import PositronEmissionTomographyImageStorage

from lungreg.geometry.references import image_levels
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.objects import (
    RESEARCH_ONLY,
    decimals,
    image_references,
    item,
    new_object,
    pixel_format,
    plane,
    set_attributes,
    write_object,
)
from lungreg.io.dicom.spacing import interpolated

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
# The two halves of a Patient Position such as HFS, as codes of PS3.16 CID 21 and CID 20.
_ENTRIES = {
    "HF": ("102540008", "SCT", "headfirst"),
    "FF": ("102541007", "SCT", "feet-first"),
    "LF": ("126830", "DCM", "left first"),
    "RF": ("126831", "DCM", "right first"),
    "PF": ("126832", "DCM", "posterior first"),
    "AF": ("126833", "DCM", "anterior first"),
}
_POSTURES = {
    "S": ("40199007", "SCT", "supine"),
    "P": ("1240000", "SCT", "prone"),
    "DR": ("102535000", "SCT", "right lateral decubitus"),
    "DL": ("102536004", "SCT", "left lateral decubitus"),
}
_RECUMBENT = ("102538003", "SCT", "recumbent")


def write_pet_series(
    map: Volume,
    ct: Scan,
    folder: Path,
    description: str,
    explanation: str,
    *,
    is_amount: bool = False,
    series_uid: str | None = None,
) -> list[Path]:
    """One image on each image of `ct`, on whose grid the map lies. Values keep their sign and 15 bits.

    With `is_amount`, an image that is thicker than the grid's slices holds that much more.
    """
    grid, levels = map.grid, image_levels(ct)
    thicknesses = np.gradient(levels)
    planes = interpolated(map.voxels.astype(np.float32, copy=False), np.arange(grid.shape[0]), levels)
    if is_amount:
        planes *= thicknesses[:, None, None]
    highest = float(max(planes.max(), -planes.min())) or 1.0
    (slope,) = decimals(highest / np.iinfo(np.int16).max)
    dataset = new_object(PositronEmissionTomographyImageStorage, "PT", description, ct.dicom, series_uid)
    set_attributes(dataset, dict.fromkeys(_UNKNOWN) | pixel_format(grid, np.int16))
    set_attributes(dataset, _patient_orientation(ct.dicom.get("PatientPosition", "")))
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
            "NumberOfSlices": len(planes),
            "RescaleIntercept": 0,
            "RescaleSlope": slope,
            "WindowCenter": decimals(highest / 2),
            "WindowWidth": decimals(highest),
            "VOILUTFunction": "LINEAR_EXACT",  # which allows a width under 1
        },
    )
    files = [folder / f"{k + 1:04}.dcm" for k in range(len(planes))]
    for k, file in enumerate(files):
        set_attributes(dataset, plane(grid, k))
        dataset.ImagePositionPatient = decimals(ct.dicom_slices[k].position_mm)
        dataset.SliceThickness = decimals(thicknesses[k] / np.linalg.norm(grid.mm_to_index[2, :3]))
        dataset.SOPInstanceUID = f"{dataset.SeriesInstanceUID}.{k + 1}"
        dataset.InstanceNumber = dataset.ImageIndex = k + 1
        dataset.ReferencedImageSequence = image_references(ct, [k])
        dataset.PixelData = np.rint(planes[k] / float(slope)).astype("<i2").tobytes()
        write_object(dataset, file)
    return files


def _patient_orientation(position: str) -> dict[str, list[Dataset]]:
    """A PET image says in codes what a CT says in Patient Position, and must not have both (C.7.3.1, C.8.4.6)."""
    if position[:2] not in _ENTRIES or position[2:] not in _POSTURES:
        return {}
    lying, posture, entry = (
        item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)
        for value, scheme, meaning in (_RECUMBENT, _POSTURES[position[2:]], _ENTRIES[position[:2]])
    )
    lying.PatientOrientationModifierCodeSequence = [posture]
    return {"PatientOrientationCodeSequence": [lying], "PatientGantryRelationshipCodeSequence": [entry]}
