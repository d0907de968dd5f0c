"""What the radiotherapy objects share: finding one, and the header of a new one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydicom import config
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import UID, ImplicitVRLittleEndian, generate_uid

from lungreg.errors import InputError
from lungreg.geometry.grid import Grid
from lungreg.geometry.references import References
from lungreg.geometry.scan import Scan
from lungreg.io.dicom.files import dicom_files, is_dicom, parsing, read_dataset
from lungreg.io.files import describe, existing_file
from lungreg.io.output import output_file
from lungreg.version import VERSION

Identity = Mapping[str, str]
"""Patient, study and frame of reference by DICOM keyword, as in `Scan.dicom`."""

RESEARCH_ONLY = "Research use only"
_PATIENT = ("PatientName", "PatientID", "PatientBirthDate", "PatientSex")
_STUDY = ("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName")
_IF_KNOWN = ("IssuerOfPatientID", "StudyDescription")


def modality_of(file: Path, name: str) -> str:
    with parsing(file, describe(name)):
        return str(read_dataset(file, stop_before_pixels=True, specific_tags=["Modality"]).get("Modality", ""))


def modalities_at(path: Path, name: str) -> dict[str, list[Path]]:
    """A file, or the DICOM files in a folder, by modality."""
    found: dict[str, list[Path]] = {}
    for file in dicom_files(path) if path.is_dir() else [path]:
        found.setdefault(modality_of(file, name), []).append(file)
    return found


@contextmanager
def opened(path: str | os.PathLike[str], name: str, *modalities: str) -> Iterator[tuple[Dataset, str]]:
    """The object in a file, or the only one of its modality in a folder, and how a message about it starts.

    In a folder the first of the modalities that is there counts. A failure to make sense of the object, inside the
    block too, becomes an `InputError`.
    """
    file, wanted = Path(path).expanduser(), " or ".join(modalities)
    if file.is_dir():
        held = modalities_at(file, name)
        kind = next((one for one in modalities if one in held), wanted)
        if len(found := held.get(kind, [])) != 1:
            choice = f" Give one of: {', '.join(str(one.relative_to(file)) for one in found)}." if found else ""
            raise InputError(f"{describe(name, file)} is a folder with {len(found) or 'no'} {kind} files.{choice}")
        file = found[0]
    what = describe(name, existing_file(file, name))
    if not is_dicom(file):
        raise InputError(f"{what} is neither an {wanted} file nor a NRRD, NIfTI or MetaImage file.")
    with parsing(file, describe(name)):
        dataset = read_dataset(file)
        if dataset.Modality not in modalities:
            raise InputError(f"{what} is a DICOM {dataset.Modality} object, not an {wanted}.")
        yield dataset, what


def items_in(dataset: Dataset, *keywords: str) -> list[Dataset]:
    """The items at the end of a path of nested sequences."""
    items = [dataset]
    for keyword in keywords:
        items = [child for parent in items for child in parent.get(keyword) or []]
    return items


def references_in(dataset: Dataset) -> References:
    """The scan that an RTSTRUCT or a SEG says it was drawn on. Writers fill in different places."""
    studies = "ReferencedFrameOfReferenceSequence", "RTReferencedStudySequence"
    series = items_in(dataset, *studies, "RTReferencedSeriesSequence")
    if dataset.Modality == "SEG":
        series = items_in(dataset, "ReferencedSeriesSequence")
    images = (
        items_in(dataset, "ROIContourSequence", "ContourSequence", "ContourImageSequence")
        or items_in(dataset, "PerFrameFunctionalGroupsSequence", "DerivationImageSequence", "SourceImageSequence")
        or [image for one in series for image in one.get("ContourImageSequence") or []]
        or [image for one in series for image in one.get("ReferencedInstanceSequence") or []]
    )
    return References(
        frozenset(str(uid) for one in series if (uid := one.get("SeriesInstanceUID"))), image_keys(images)
    )


def image_keys(references: list[Dataset]) -> frozenset[tuple[str, int | None]]:
    """Image references as `References.images` has them."""
    return frozenset(
        (str(uid), int(frame) or None)
        for image in references
        if (uid := image.get("ReferencedSOPInstanceUID"))
        for frame in np.ravel(image.get("ReferencedFrameNumber") or 0)
    )


def identity_on(scan: Scan, source: Dataset) -> Identity:
    """The identity of an object that was moved onto `scan`: the patient of `source`, in the scan's study and frame."""
    study = scan.dicom.get("StudyInstanceUID", source.get("StudyInstanceUID"))
    kept = _PATIENT + _STUDY + _IF_KNOWN if study == source.get("StudyInstanceUID") else (*_PATIENT, _IF_KNOWN[0])
    identity = {keyword: str(source[keyword].value or "") for keyword in kept if keyword in source}
    return {**identity, **scan.dicom, "StudyInstanceUID": study, "FrameOfReferenceUID": frame_of(scan, study)}


def frame_of(scan: Scan, study: str) -> str:
    """The scan's frame of reference. One that did not come from DICOM gets its own, the same at each call."""
    place = [str(study), str(scan.grid.shape), str(scan.grid.index_to_mm.round(2) + 0.0)]
    return scan.dicom.get("FrameOfReferenceUID") or generate_uid(entropy_srcs=place)


def set_attributes(dataset: Dataset, attributes: Mapping[str, Any]) -> None:
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)


def item(**attributes: Any) -> Dataset:
    dataset = Dataset()
    set_attributes(dataset, attributes)
    return dataset


def new_object(
    sop_class: UID, modality: str, description: str, identity: Identity, series_uid: str | None = None
) -> Dataset:
    """The first object of a new series in the study of `identity`. The series' UID is the root of its objects'."""
    series_uid = series_uid or generate_uid(None)
    date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=f"{series_uid}.1",
        InstanceCreationDate=date,
        InstanceCreationTime=time,
        InstanceNumber=1,
        Modality=modality,
        SeriesInstanceUID=series_uid,
        SeriesNumber=9000,
        SeriesDate=date,
        SeriesTime=time,
        SeriesDescription=description[:64],
        Manufacturer="LungRegistration",
        ManufacturerModelName="lungreg",
        SoftwareVersions=VERSION,
    )
    known = [keyword for keyword in _IF_KNOWN if identity.get(keyword)]
    with config.disable_value_validation():  # a planning system matches these letter for letter, valid or not
        for keyword in (*_PATIENT, *_STUDY, *known, "StudyInstanceUID", "FrameOfReferenceUID"):
            setattr(dataset, keyword, identity.get(keyword, ""))
    dataset.PositionReferenceIndicator = identity.get("PositionReferenceIndicator", "")
    return dataset


def image_references(scan: Scan, slices: Iterable[int] | None = None) -> list[Dataset]:
    """References to the images of these slices, or once to each image of the scan."""
    references = {}
    for k in range(len(scan.dicom_slices)) if slices is None else slices:
        image = scan.dicom_slices[k]
        with config.disable_value_validation():
            reference = item(
                ReferencedSOPClassUID=scan.dicom["SOPClassUID"], ReferencedSOPInstanceUID=image.sop_instance_uid
            )
        if image.frame and slices is not None:
            reference.ReferencedFrameNumber = image.frame
        references[image.sop_instance_uid] = reference
    return list(references.values())


def decimals(values: ArrayLike) -> list[str]:
    """Decimal strings, which may have 16 characters."""
    return [f"{value:z.9g}" for value in np.ravel(values)]


def plane(grid: Grid, k: int = 0) -> dict[str, list[str]]:
    return {
        "ImagePositionPatient": decimals(grid.to_mm((0, 0, k))),
        "ImageOrientationPatient": decimals(grid.direction.T[:2]),
    }


def pixel_format(grid: Grid, dtype: type) -> dict[str, Any]:
    bits = 8 * np.dtype(dtype).itemsize
    return {
        "Rows": grid.shape[1],
        "Columns": grid.shape[2],
        "PixelSpacing": decimals(grid.spacing_mm[1::-1]),
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": bits,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(np.dtype(dtype).kind == "i"),
    }


def stacked(grid: Grid) -> Grid:
    """`grid` as DICOM describes a stack: the third axis is the cross product of the first two, which are square."""
    row = grid.direction[:, 0]
    normal = np.cross(row, grid.direction[:, 1])
    normal /= np.linalg.norm(normal)
    return Grid.around(grid.corners_mm(), grid.spacing_mm, np.column_stack([row, np.cross(normal, row), normal]))


def write_object(dataset: Dataset, path: str | os.PathLike[str], texts: Iterable[str] = ()) -> None:
    """Write in implicit VR, which every system reads and which allows long contours.

    The character set is the plainest that holds the dataset's own texts and the `texts` in its sequences.
    """
    top = (str(element.value) for element in dataset if element.VR in ("PN", "LO", "SH"))
    highest = ord(max("".join([" ", *top, *texts])))
    if highest > 127:
        dataset.SpecificCharacterSet = "ISO_IR 100" if highest < 256 else "ISO_IR 192"
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    with output_file(path) as file:
        dataset.save_as(file, enforce_file_format=True)
