"""RT structure sets (DICOM PS3.3 A.19), read as masks and written from masks."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial

import numpy as np
from pydicom import config
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset
from pydicom.uid import RTStructureSetStorage

from lungreg.errors import InputError
from lungreg.geometry.contours import Contours
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.outlines import traced
from lungreg.geometry.references import image_levels
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import Colour, Segment, unused_name
from lungreg.geometry.segmentation import Segmentation
from lungreg.io.dicom.objects import (
    RESEARCH_ONLY,
    Identity,
    image_references,
    item,
    new_object,
    references_in,
    set_attributes,
    write_object,
)

_CONTOUR_DATA = 0x30060050
_UNDEFINED_LENGTH = 0xFFFFFFFF
_TYPE = "RTROIInterpretedType"
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # Detached Study Management, by which structure sets refer to a study


def read_structures(dataset: Dataset, what: str) -> Segmentation:
    if any(_is_cut(element) for element in dataset.elements()):
        raise EOFError
    drawn = {int(roi.ReferencedROINumber): roi for roi in dataset.ROIContourSequence}
    observed = {int(roi.ReferencedROINumber): roi for roi in dataset.get("RTROIObservationsSequence", [])}
    segmentation = Segmentation(what, {}, {}, dataset, references_in(dataset))
    rings: dict[str, list[Array]] = {}
    contours = Contours(rings)
    for roi in dataset.StructureSetROISequence:
        number = int(roi.ROINumber)
        name = unused_name(str(roi.get("ROIName") or f"ROI {number}"), segmentation.readers)
        own = drawn.get(number, Dataset())
        parts = [(str(part.ContourGeometricType), _points(part)) for part in own.get("ContourSequence") or []]
        rings[name] = [points for kind, points in parts if kind.startswith("CLOSED") and len(points) > 2]
        if not rings[name]:
            segmentation.empty.add(name)
        segmentation.frames[name] = str(roi.get("ReferencedFrameOfReferenceUID", ""))
        segmentation.readers[name] = partial(
            _segment,
            contours,
            name,
            tuple(int(value) / 255 for value in own.get("ROIDisplayColor") or ()) or None,
            {_TYPE: str(observed.get(number, Dataset()).get(_TYPE) or "")},
            tuple((kind, points) for kind, points in parts if not kind.startswith("CLOSED") and len(points)),
        )
    return segmentation


def _is_cut(element: DataElement | RawDataElement) -> bool:
    """pydicom reads what there is of a sequence, so a truncated file would merely lack contours."""
    return isinstance(element, RawDataElement) and len(element.value or b"") < element.length < _UNDEFINED_LENGTH


def _points(contour: Dataset) -> Array:
    """Parsed from the bytes, as pydicom would take seconds to make an object of every number."""
    text = getattr(contour.get_item(_CONTOUR_DATA), "value", None)
    points = np.array(text.strip(b"\0 ").split(b"\\") if text else [], float).reshape(-1, 3)
    if len(points) < int(contour.get("NumberOfContourPoints") or 0) or not np.isfinite(points).all():
        raise ValueError("a contour lacks some of its points.")
    return points


def _segment(
    contours: Contours,
    name: str,
    colour: Colour | None,
    tags: dict[str, str],
    markers: tuple[tuple[str, Array], ...],
    grid: Grid,
    slices_mm: Array | None,
) -> Segment:
    mask = contours.filled(name, grid, slices_mm)
    if mask is None:
        return Segment(np.zeros(grid.shape, np.uint8), grid, colour, tags, markers)
    return Segment(mask.voxels, mask.grid, colour, tags, markers)


def write_structures(
    segments: Mapping[str, Segment],
    scan: Scan,
    identity: Identity,
    path: str | os.PathLike[str],
    label: str,
    *,
    series_uid: str | None = None,
) -> None:
    """Write segments that lie on the grid of `scan`, with references to its images if it came from DICOM."""
    if too_long := [name for name in segments if len(name) > 64 or "\\" in name]:
        raise InputError(f"DICOM cannot hold the name {too_long[0]!r}: it has a backslash or over 64 characters.")
    dataset = new_object(RTStructureSetStorage, "RTSTRUCT", label, identity, series_uid)
    rois, drawn, observed = [], [], []
    with config.disable_value_validation():  # of the scan's own UIDs
        for number, (name, segment) in enumerate(segments.items(), 1):
            rois.append(
                item(
                    ROINumber=number,
                    ROIName=name,
                    ReferencedFrameOfReferenceUID=dataset.FrameOfReferenceUID,
                    ROIGenerationAlgorithm="AUTOMATIC",
                )
            )
            drawn.append(_drawn(number, segment, scan))
            observed.append(item(ObservationNumber=number, ReferencedROINumber=number, ROIInterpreter=""))
            observed[-1].RTROIInterpretedType = segment.tags.get(_TYPE, "AVOIDANCE")
        dataset.ReferencedFrameOfReferenceSequence = [_referenced_frame(dataset, scan)]
    set_attributes(
        dataset,
        {
            "OperatorsName": "",
            "StructureSetLabel": label,
            "StructureSetDescription": RESEARCH_ONLY,
            "StructureSetDate": dataset.SeriesDate,
            "StructureSetTime": dataset.SeriesTime,
            "StructureSetROISequence": rois,
            "ROIContourSequence": drawn,
            "RTROIObservationsSequence": observed,
            "ApprovalStatus": "UNAPPROVED",
        },
    )
    write_object(dataset, path, segments)


def _referenced_frame(dataset: Dataset, scan: Scan) -> Dataset:
    frame = item(FrameOfReferenceUID=dataset.FrameOfReferenceUID)
    if scan.dicom_slices:
        series = item(SeriesInstanceUID=scan.dicom["SeriesInstanceUID"], ContourImageSequence=image_references(scan))
        study = item(ReferencedSOPClassUID=_STUDY_CLASS, ReferencedSOPInstanceUID=dataset.StudyInstanceUID)
        study.RTReferencedSeriesSequence = [series]
        frame.RTReferencedStudySequence = [study]
    return frame


def _drawn(number: int, segment: Segment, scan: Scan) -> Dataset:
    contours = [_contour(kind, points_mm) for kind, points_mm in segment.markers]
    nearest = np.floor(image_levels(scan) + 0.5) if scan.dicom_slices else np.empty(0)
    for k, points_mm in traced(segment):
        if not scan.dicom_slices:
            contours.append(_contour("CLOSED_PLANAR", points_mm))
        for n in np.flatnonzero(nearest == k).tolist():  # exactly on the image, which the even grid may have left
            shift_mm = scan.dicom_slices[n].position_mm - scan.grid.to_mm((0, 0, k))
            contours.append(_contour("CLOSED_PLANAR", points_mm + shift_mm))
            contours[-1].ContourImageSequence = image_references(scan, [n])
    roi = item(ReferencedROINumber=number)
    if segment.colour:
        roi.ROIDisplayColor = [round(255 * value) for value in segment.colour]
    if contours:
        roi.ContourSequence = contours
    return roi


def _contour(kind: str, points_mm: Array) -> Dataset:
    contour = item(ContourGeometricType=kind, NumberOfContourPoints=len(points_mm))
    text = "\\".join(map(repr, (points_mm.round(4) + 0.0).ravel().tolist()))
    contour[_CONTOUR_DATA] = DataElement(
        _CONTOUR_DATA, "OB", (text + " " * (len(text) % 2)).encode()
    )  # as in `_points`
    return contour
