"""The slices that a DICOM image file holds: where each lies, and its values (PS3.3 C.7.6.2, C.7.6.16 and C.11.1)."""

from __future__ import annotations

import re
from collections.abc import MutableSequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

from lungreg.errors import InputError
from lungreg.geometry.grid import Array
from lungreg.geometry.scan import AIR_HU
from lungreg.io.dicom.files import parsing, read_dataset
from lungreg.io.files import itk_name
from lungreg.io.hounsfield import METAL_HU
from lungreg.io.images.limits import MAX_PHASES, MAX_SIDE_VOXELS

if TYPE_CHECKING:
    from pydicom import Dataset  # takes 0.2 s, so it is loaded only when there is DICOM to read

IDENTITY = (
    "PatientName", "PatientID", "PatientBirthDate", "PatientSex", "IssuerOfPatientID", "PatientPosition",
    "StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "StudyDescription", "AccessionNumber",
    "ReferringPhysicianName", "SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "SeriesDate", "SeriesTime",
    "FrameOfReferenceUID", "PositionReferenceIndicator", "SOPClassUID", "Modality", "Manufacturer",
    "ConvolutionKernel", "KVP", "SliceThickness", "ContrastBolusAgent", "ContrastBolusVolume",
)  # fmt: skip
PHASE_TAGS = (
    "NominalPercentageOfRespiratoryPhase", "TemporalPositionIndex", "TemporalPositionIdentifier", "SeriesDescription",
    "ImageComments", "ScanOptions", "TriggerTime", "ConvolutionKernel", "ImageType", "AcquisitionNumber",
)  # fmt: skip
"""Where scanners tell the volumes of one series apart."""
_IMAGE = (
    "SOPInstanceUID", "InstanceNumber", "Rows", "Columns", "SamplesPerPixel", "PhotometricInterpretation",
    "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "RescaleSlope", "RescaleIntercept",
    "PixelPaddingValue", "NumberOfFrames", "SpacingBetweenSlices", "SliceVector", "TimeSlotVector",
)  # fmt: skip
_GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
_DETECTORS, _AGENTS = "DetectorInformationSequence", "ContrastBolusAgentSequence"
_MACROS = (
    "PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence", "PixelValueTransformationSequence",
    "FrameContentSequence", "RespiratorySynchronizationSequence", "CTReconstructionSequence",
)  # fmt: skip
_NOT_SCANS = {"RTDOSE", "RTIMAGE", "RTSTRUCT", "RTPLAN", "RTRECORD", "SEG", "REG", "SR", "PR", "KO", "DOC"}
_RLE = "1.2.840.10008.1.2.5"
_CT_IMAGE = "1.2.840.10008.5.1.4.1.1.2"


@dataclass(frozen=True, eq=False)
class Slice:
    """One frame of a file, with its tags as text by keyword."""

    file: Path
    frame: int | None
    """From 1, if the file has several."""
    tags: dict[str, str]
    position_mm: tuple[float, ...]
    orientation: tuple[float, ...]
    """The direction along a row, then down a column."""
    pixel_mm: tuple[float, ...]
    """Along a row, then down a column: PixelSpacing has them the other way round."""
    shape: tuple[int, int]
    rescale: tuple[float, float]
    """Slope and intercept."""

    def __str__(self) -> str:
        return self.file.name + (f" frame {self.frame}" if self.frame else "")


class HeaderReader:
    """Reads headers. The files of a series repeat nearly all their values, so each is decoded once."""

    def __init__(self, what: str) -> None:
        from pydicom.tag import Tag

        self.what = what
        self._keywords = {int(Tag(keyword)): keyword for keyword in (*IDENTITY, *PHASE_TAGS, *_IMAGE)}
        self._wanted = [*self._keywords, *map(Tag, (*_GROUPS, _DETECTORS, _AGENTS))]
        self._decoded: dict[tuple[Any, ...], str] = {}

    def slices(self, file: Path) -> list[Slice]:
        """Empty for what is no slice of a scan: RT objects, reports, scouts and screen captures."""
        with parsing(file, self.what):
            header = read_dataset(file, stop_before_pixels=True, specific_tags=self._wanted)
            tags = self._tags(header)
            if tags.get("Modality") in _NOT_SCANS or "LOCALIZER" in tags.get("ImageType", ""):
                return []
            if agents := header.get(_AGENTS):
                tags.setdefault("ContrastBolusAgent", str(agents[0].get("CodeMeaning", "")))
            if frames := header.get(_GROUPS[1]):
                tags |= self._macros(header.get(_GROUPS[0], []))
                found = [(n, tags | self._macros([frame])) for n, frame in enumerate(frames, 1)]
                return [_slice(file, n, tags) for n, tags in found if "ImagePositionPatient" in tags]
            if tags.get("Modality") == "NM" or int(tags.get("NumberOfFrames", 1)) > 1:
                detectors = [self._tags(detector) for detector in header.get(_DETECTORS) or []]
                return self._stacked_frames(file, tags | (detectors[0] if detectors else {}))
            if "Rows" in tags and "ImagePositionPatient" not in tags:
                return []
            is_ct = tags.get("SOPClassUID", header.file_meta.get("MediaStorageSOPClassUID")) == _CT_IMAGE
            return [_slice(file, None, tags)] if is_ct or "Rows" in tags else []

    def _stacked_frames(self, file: Path, tags: dict[str, str]) -> list[Slice]:
        """A reconstructed SPECT places only its first frame. The rest follow at a signed spacing (C.8.4.15)."""
        kinds = tags.get("ImageType", "").split("\\")
        is_projections = not {"STATIC", "DYNAMIC", "GATED", "WHOLE BODY", "TOMO", "GATED TOMO"}.isdisjoint(kinds[2:3])
        if "ImagePositionPatient" not in tags or (tags.get("Modality") == "NM" and is_projections):
            return []
        first, count = _slice(file, None, tags), int(tags.get("NumberOfFrames", 1))
        if count == 1:
            return [first]
        if not (spacing_mm := float(tags.get("SpacingBetweenSlices", 0))):
            raise InputError(f"{self.what} has frames without SpacingBetweenSlices, so their places are unknown.")
        if count > MAX_PHASES * MAX_SIDE_VOXELS:
            raise ValueError("too many frames")
        step_mm = spacing_mm * np.cross(first.orientation[:3], first.orientation[3:])
        numbers = map(int, tags["SliceVector"].split("\\")) if "SliceVector" in tags else range(1, count + 1)
        gates = tags["TimeSlotVector"].split("\\") if "TimeSlotVector" in tags else [""] * count
        return [
            replace(
                first,
                frame=frame,
                tags=tags | {"TemporalPositionIndex": gate},
                position_mm=tuple((first.position_mm + (number - 1) * step_mm).tolist()),
            )
            for frame, number, gate in zip(range(1, count + 1), numbers, gates, strict=True)
        ]

    def _macros(self, groups: list[Dataset]) -> dict[str, str]:
        items = [item for group in groups for macro in _MACROS for item in group.get(macro) or []]
        return {keyword: value for item in items for keyword, value in self._tags(item).items()}

    def _tags(self, dataset: Dataset) -> dict[str, str]:
        tags = {}
        encoding = str(dataset.original_character_set), dataset.original_encoding
        for tag, element in list(dataset.items()):
            if keyword := self._keywords.get(int(tag)):
                key = keyword, encoding, element.VR, element.value if element.is_raw else _text(element.value)
                if key not in self._decoded:
                    self._decoded[key] = _text(dataset[tag].value)
                if text := self._decoded[key]:
                    tags[keyword] = _scan_phase(text) if keyword == "ScanOptions" else text
        return tags


def _scan_phase(options: str) -> str:
    """Siemens writes the phase as TP10PC, among options that differ from slice to slice."""
    found = re.search(r"TP(\d+)PC", options)
    return f"{int(found[1])}%" if found else ""


def _text(value: Any) -> str:
    parts = value if isinstance(value, MutableSequence) else [] if value is None else [value]
    return "\\".join(str(part).strip() for part in parts)


def _slice(file: Path, frame: int | None, tags: dict[str, str]) -> Slice:
    def numbers(keyword: str, count: int) -> tuple[float, ...]:
        values = tuple(map(float, tags[keyword].split("\\")))
        if len(values) != count or not np.isfinite(values).all():
            raise ValueError(f"{keyword} is not {count} numbers")
        return values

    return Slice(
        file,
        frame,
        tags,
        numbers("ImagePositionPatient", 3),
        numbers("ImageOrientationPatient", 6),
        numbers("PixelSpacing", 2)[::-1],
        (int(tags["Rows"]), int(tags["Columns"])),
        (float(tags.get("RescaleSlope", 1)), float(tags.get("RescaleIntercept", 0))),
    )


def read_values(slices: list[Slice], what: str) -> list[Array]:
    """The rescaled values of slices that share a file."""
    first = slices[0]
    with parsing(first.file, what):
        dataset = read_dataset(first.file)
        syntax = dataset.file_meta.TransferSyntaxUID
        if not syntax.is_compressed or (first.frame and syntax == _RLE):
            stored = dataset.pixel_array.reshape(-1, *first.shape)
            return [_rescaled(stored[(one.frame or 1) - 1], one) for one in slices]
        # Of a compressed file that ends early, pydicom drops the pixels, where GDCM might make some up.
        if not dataset.PixelData:
            raise EOFError
        return _decompressed(slices, syntax.name, what)


def _rescaled(stored: Array, one: Slice) -> Array:
    slope, intercept = one.rescale
    if slope == 1 and intercept.is_integer() and abs(intercept) < 2**24 and stored.dtype.itemsize <= 2:
        values = np.add(stored, int(intercept), dtype=np.int32)
    else:
        values = (stored * slope + intercept).astype(np.float32)
    return _unpadded(values, one)


def _unpadded(values: Array, one: Slice) -> Array:
    """Low padding is found by its value later. In between, the tag is a leftover that would turn tissue into air."""
    if one.tags.get("Modality") == "CT" and one.tags.get("PixelPaddingValue", "").isdigit():
        padding = int(one.tags["PixelPaddingValue"]) * one.rescale[0] + one.rescale[1]
        if padding > METAL_HU:
            values[values == padding] = AIR_HU
    return values


def _decompressed(slices: list[Slice], compression: str, what: str) -> list[Array]:
    """Through ITK's GDCM, which has the JPEG codecs that pydicom lacks, and applies one rescale to a whole file."""
    first = slices[0]
    if first.tags.get("PhotometricInterpretation") == "MONOCHROME1":
        raise InputError(f"{what} is compressed and inverted. Export it uncompressed.")
    if len({one.rescale for one in slices}) > 1:
        raise InputError(f"{what} is compressed, and rescaled frame by frame. Export it uncompressed.")
    try:
        with itk_name(first.file) as name:
            image = sitk.ReadImage(name, imageIO="GDCMImageIO")
    except RuntimeError as error:
        raise InputError(
            f"{what} has a file that is damaged or cannot be decoded ({compression}): {first.file}."
        ) from error
    values = sitk.GetArrayViewFromImage(image).reshape(-1, *first.shape)
    dtype = np.float32 if values.dtype.kind == "f" else np.int32
    return [_unpadded(values[(one.frame or 1) - 1].astype(dtype), one) for one in slices]
