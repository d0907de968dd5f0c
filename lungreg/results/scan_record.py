"""What a saved result records of each scan, and the scan that it gives back."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lungreg.errors import InputError
from lungreg.features.lung_masks import volume_ml
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.scan import AIR_HU, DicomSlice, Scan
from lungreg.geometry.volume import Volume
from lungreg.io.images import read_volume
from lungreg.io.scans import load_scan
from lungreg.results.format import Summary
from lungreg.results.inputs import checksum, places_of

_KEPT_TAGS = (
    "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPClassUID", "ConvolutionKernel",
    "SeriesNumber", "SeriesDate", "StudyDate",
)  # fmt: skip


@dataclass(frozen=True)
class ScanRecord:
    """A scan's entry in the summary."""

    size: list[int]
    spacing_mm: list[float]
    origin_mm: list[float]
    direction: list[float]
    stored_offset_hu: float
    stored_range: list[float] | None
    hu_doubt: str
    lung_volume_ml: float
    checksum: str = ""
    sampled_checksum: str = ""
    """In place of the checksum, in a result that was first saved in format 1."""

    @classmethod
    def of(cls, scan: Scan, lungs: Volume) -> ScanRecord:
        grid = scan.grid
        return cls(
            size=grid.size.tolist(),
            spacing_mm=grid.spacing_mm.tolist(),
            origin_mm=grid.origin_mm.tolist(),
            direction=grid.direction.ravel().tolist(),
            stored_offset_hu=scan.stored_offset_hu,
            stored_range=scan.stored_range and [float(end) for end in scan.stored_range],
            hu_doubt=scan.hu_doubt,
            lung_volume_ml=round(volume_ml(lungs), 1),
            checksum=checksum(scan.voxels),
        )

    @property
    def key(self) -> str:
        """By which this computer remembers where the scan came from."""
        return self.checksum or self.sampled_checksum

    def describes(self, voxels: Array) -> bool:
        if self.checksum:
            return checksum(voxels) == self.checksum
        return f"{zlib.crc32(np.ascontiguousarray(voxels[:, ::7]).data):08x}" == self.sampled_checksum


def blank_scan(name: str, record: ScanRecord, references: Summary, old_path: str | None) -> Scan:
    """All of a scan but its voxels, which are air."""
    grid = Grid(record.size[::-1], record.spacing_mm, record.origin_mm, record.direction)
    return Scan(
        np.broadcast_to(np.int16(AIR_HU), grid.shape),
        grid,
        name,
        next(iter(_places(record, old_path)), None),
        stored_offset_hu=record.stored_offset_hu,
        stored_range=(record.stored_range[0], record.stored_range[1]) if record.stored_range else None,
        hu_doubt=record.hu_doubt,
        dicom=references.get("tags", {}),
        dicom_slices=tuple(DicomSlice(uid, tuple(place), frame) for uid, place, frame in references.get("slices", ())),
    )


def restore_scan(
    copy: Path, name: str, record: ScanRecord, references: Summary, given: Iterable[Scan], old_path: str | None
) -> tuple[Scan, bool]:
    """The scan from those `given`, from its copy, or from where it was read; and whether any of them had it."""
    blank = blank_scan(name, record, references, old_path)
    for scan in given:
        if record.describes(scan.voxels):
            return replace(blank, voxels=scan.voxels, path=scan.path), True
    if copy.exists():
        return replace(blank, voxels=read_volume(copy, name).voxels), True
    for place in _places(record, old_path):
        try:
            voxels = load_scan(place, name, need_hu=False).voxels
        except InputError:
            continue
        if record.describes(voxels):
            return replace(blank, voxels=voxels, path=place), True
    return blank, False


def _places(record: ScanRecord, old_path: str | None) -> list[Path]:
    places = [Path(old_path)] if old_path and os.path.exists(old_path) else []  # noqa: PTH110
    return places + places_of(record.key)


def dicom_references(scan: Scan) -> Summary:
    """What an export needs to refer to a DICOM series. Nothing here names the patient."""
    return {
        "tags": {keyword: scan.dicom[keyword] for keyword in _KEPT_TAGS if keyword in scan.dicom},
        "slices": [(image.sop_instance_uid, image.position_mm, image.frame) for image in scan.dicom_slices],
    }
