"""What a saved result records of each scan, and the scan that it gives back."""

from __future__ import annotations

import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lungreg.errors import InputError
from lungreg.features.lung_masks import volume_ml
from lungreg.geometry.grid import Grid
from lungreg.geometry.scan import AIR_HU, DicomSlice, Scan
from lungreg.geometry.volume import Volume
from lungreg.io.images import read_volume
from lungreg.io.scans import load_scan

_KEPT_TAGS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPClassUID", "ConvolutionKernel")


def restore_scan(copy: Path, name: str, about: dict[str, Any], references: dict[str, Any]) -> tuple[Scan, bool]:
    """The scan from its copy, or else from where it was read; and whether either was there."""
    grid = Grid(about["size"][::-1], about["spacing_mm"], about["origin_mm"], about["direction"])
    blank = Scan(
        np.broadcast_to(np.int16(AIR_HU), grid.shape),
        grid,
        name,
        Path(about["path"]) if about["path"] else None,
        stored_offset_hu=about["stored_offset_hu"],
        stored_range=about["stored_range"] and tuple(about["stored_range"]),
        hu_doubt=about["hu_doubt"],
        dicom=references.get("tags", {}),
        dicom_slices=tuple(DicomSlice(uid, tuple(place), frame) for uid, place, frame in references.get("slices", ())),
    )
    if copy.exists():
        return replace(blank, voxels=read_volume(copy, name).voxels), True
    if blank.path and blank.path.exists():
        try:
            voxels = load_scan(blank.path, name, need_hu=False).voxels
        except InputError:
            return blank, False
        if _checksum(voxels) == about["checksum"]:
            return replace(blank, voxels=voxels), True
    return blank, False


def describe_scan(scan: Scan, lungs: Volume) -> dict[str, Any]:
    """A scan's entry in the summary."""
    return {
        "path": str(scan.path.absolute()) if scan.path else None,
        "size": scan.grid.size.tolist(),
        "spacing_mm": scan.grid.spacing_mm.tolist(),
        "origin_mm": scan.grid.origin_mm.tolist(),
        "direction": scan.grid.direction.ravel().tolist(),
        "stored_offset_hu": scan.stored_offset_hu,
        "stored_range": scan.stored_range and [float(end) for end in scan.stored_range],
        "hu_doubt": scan.hu_doubt,
        "lung_volume_ml": round(volume_ml(lungs), 1),
        "checksum": _checksum(scan.voxels),
    }


def _checksum(voxels: np.ndarray) -> str:
    return f"{zlib.crc32(np.ascontiguousarray(voxels[:, ::7]).data):08x}"


def dicom_references(scan: Scan) -> dict[str, Any]:
    """What an export needs to refer to a DICOM series. Nothing here names the patient."""
    return {
        "tags": {keyword: scan.dicom[keyword] for keyword in _KEPT_TAGS if keyword in scan.dicom},
        "slices": [(image.sop_instance_uid, image.position_mm, image.frame) for image in scan.dicom_slices],
    }
