"""A field as a Deformable Spatial Registration object (DICOM PS3.3 C.20.3).

Its vectors lie over the registered (fixed) scan and point into the source (moving) scan, as a forward field does.
"""

from __future__ import annotations

import os
from collections import defaultdict

import numpy as np
from pydicom import config
from pydicom.dataset import Dataset
from pydicom.uid import DeformableSpatialRegistrationStorage

from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import field_on
from lungreg.geometry.scan import Scan
from lungreg.io.dicom.objects import (
    RESEARCH_ONLY,
    Identity,
    decimals,
    frame_of,
    image_references,
    item,
    new_object,
    plane,
    set_attributes,
    stacked,
    write_object,
)


def write_registration(
    forward: Field,
    fixed: Scan,
    moving: Scan,
    identity: Identity,
    path: str | os.PathLike[str],
    description: str,
    *,
    series_uid: str | None = None,
) -> None:
    """Write the object into the study of `identity`."""
    study = identity["StudyInstanceUID"]
    identity = {**identity, "FrameOfReferenceUID": frame_of(fixed, study), "PositionReferenceIndicator": ""}
    dataset = new_object(DeformableSpatialRegistrationStorage, "REG", description, identity, series_uid)
    with config.disable_value_validation():  # of the scans' own UIDs
        deformed, unmoved = _registration(moving, study), _registration(fixed, study)
        set_attributes(dataset, _instance_references((fixed, moving), study))
    deformed.DeformableRegistrationGridSequence = [_vector_grid(forward)]
    deformed.PreDeformationMatrixRegistrationSequence = [_identity_matrix()]
    deformed.PostDeformationMatrixRegistrationSequence = [_identity_matrix()]
    set_attributes(
        dataset,
        {
            "DeviceSerialNumber": "0",
            "BodyPartExamined": "CHEST",
            "ContentDate": dataset.SeriesDate,
            "ContentTime": dataset.SeriesTime,
            "ContentLabel": "LUNG_MOTION",
            "ContentDescription": f"{description}. {RESEARCH_ONLY}",
            "ContentCreatorName": "",
            "DeformableRegistrationSequence": [deformed, unmoved],  # the second names the images of the fixed scan
        },
    )
    write_object(dataset, path)


def _registration(scan: Scan, study: str) -> Dataset:
    method = item(CodeValue="125024", CodingSchemeDesignator="DCM", CodeMeaning="Image Content-based Alignment")
    entry = item(SourceFrameOfReferenceUID=frame_of(scan, study), RegistrationTypeCodeSequence=[method])
    if scan.dicom_slices:
        entry.ReferencedImageSequence = image_references(scan)
    return entry


def _identity_matrix() -> Dataset:
    return item(
        FrameOfReferenceTransformationMatrix=decimals(np.eye(4)), FrameOfReferenceTransformationMatrixType="RIGID"
    )


def _vector_grid(field: Field) -> Dataset:
    field = field_on(field, stacked(field.grid))
    return item(
        **plane(field.grid),
        GridDimensions=field.grid.size.tolist(),
        GridResolution=field.grid.spacing_mm.tolist(),
        VectorGridData=field.vectors_mm.astype("<f4").tobytes(),
    )


def _instance_references(scans: tuple[Scan, Scan], study: str) -> dict[str, list[Dataset]]:
    """The Common Instance Reference module, which lists the series of the own study apart from those of others."""
    series = defaultdict(list)
    for scan in scans:
        if scan.dicom_slices:
            series[scan.dicom.get("StudyInstanceUID", study)].append(
                item(
                    SeriesInstanceUID=scan.dicom["SeriesInstanceUID"], ReferencedInstanceSequence=image_references(scan)
                )
            )
    module = {
        "ReferencedSeriesSequence": series.pop(study, []),
        "StudiesContainingOtherReferencedInstancesSequence": [
            item(StudyInstanceUID=other, ReferencedSeriesSequence=entries) for other, entries in series.items()
        ],
    }
    return {keyword: entries for keyword, entries in module.items() if entries}
