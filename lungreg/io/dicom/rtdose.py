"""Doses: RTDOSE with its scaling and frame offsets (DICOM PS3.3 C.8.8.3), or an image in Gy."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import RTDoseStorage

from lungreg.errors import InputError
from lungreg.geometry.dose import Dose
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import Scan
from lungreg.io.dicom.objects import (
    RESEARCH_ONLY,
    decimals,
    identity_on,
    new_object,
    opened,
    pixel_format,
    plane,
    set_attributes,
    stacked,
    write_object,
)
from lungreg.io.images import is_image_file
from lungreg.io.images.limits import check_grid
from lungreg.io.scans import Source
from lungreg.io.volumes import load_volume

_KEPT = (
    "DoseType",
    "DoseSummationType",
    "ReferencedRTPlanSequence",
    "ReferencedTreatmentRecordSequence",
    "TissueHeterogeneityCorrection",
)
_EVEN_MM = 0.02


def load_dose(source: Source, name: str = "the dose") -> Dose:
    """Read an RTDOSE file, the one in a folder, or an image, which is taken to be in Gy."""
    if isinstance(source, Dose):
        return source
    if not isinstance(source, str | os.PathLike) or is_image_file(Path(source)):
        volume = load_volume(source, name)
        return Dose(volume.voxels.astype(np.float32, copy=False), volume.grid)
    with opened(source, name, "RTDOSE") as (dataset, what):
        if "PixelData" not in dataset:
            raise InputError(f"{what} holds no dose grid. Export it from the planning system as a 3D dose.")
        if int(dataset.get("NumberOfFrames") or 1) < 2:
            raise InputError(f"{what} is a single plane. Export it from the planning system as a 3D dose.")
        if not dataset.get("DoseGridScaling"):
            raise InputError(f"{what} has no DoseGridScaling, so its values mean nothing.")
        grid, offsets_mm = _geometry(dataset, what)
        voxels = _on_even_planes(dataset.pixel_array, offsets_mm, grid) * np.float32(dataset.DoseGridScaling)
        del dataset.PixelData
        return Dose(voxels, grid, str(dataset.DoseUnits).upper(), str(dataset.get("FrameOfReferenceUID", "")), dataset)


def _geometry(dataset: Dataset, what: str) -> tuple[Grid, Array]:
    """An even grid over the frames, and each frame's distance from the first."""
    row, column = np.array(dataset.ImageOrientationPatient, float).reshape(2, 3)
    offsets_mm = np.array(dataset.GridFrameOffsetVector, float)
    offsets_mm -= offsets_mm[0]  # which is 0, or else they are patient z and it is that of the first frame
    steps_mm = np.diff(offsets_mm) * np.sign(offsets_mm[-1])
    if len(offsets_mm) != int(dataset.NumberOfFrames) or steps_mm.min() <= 0:
        raise InputError(f"{what} has a GridFrameOffsetVector that does not put its frames in order, one place each.")
    depth_mm = abs(offsets_mm[-1])
    gaps = len(steps_mm) if np.ptp(steps_mm) < _EVEN_MM else int(np.ceil(depth_mm / max(steps_mm.min() / 2, 0.5)))
    grid = Grid(
        (gaps + 1, dataset.Rows, dataset.Columns),
        (*np.array(dataset.PixelSpacing, float)[::-1], depth_mm / gaps),
        np.array(dataset.ImagePositionPatient, float),
        np.column_stack([row, column, np.cross(row, column) * np.sign(offsets_mm[-1])]),
    )
    check_grid(grid, what)
    return grid, np.abs(offsets_mm)


def _on_even_planes(stored: Array, offsets_mm: Array, grid: Grid) -> Array:
    frames = stored.astype(np.float32)
    if len(frames) == grid.shape[0] and np.ptp(np.diff(offsets_mm)) < _EVEN_MM:
        return frames
    place = np.interp(np.arange(grid.shape[0]) * grid.spacing_mm[2], offsets_mm, np.arange(len(frames)))
    below = np.minimum(place.astype(int), len(frames) - 2)
    return frames[below] + (frames[below + 1] - frames[below]) * (place - below).astype(np.float32)[:, None, None]


def write_dose(dose: Dose, scan: Scan, path: str | os.PathLike[str]) -> None:
    """Write a dose that came from an RTDOSE and now lies on `scan`. It keeps its units, type and plan."""
    grid = stacked(dose.grid)
    voxels = dose.voxels if grid.matches(dose.grid) else resample(dose, grid, outside=0).voxels
    dtype = np.int16 if voxels.min() < 0 else np.uint16
    (scaling,) = decimals(float(max(voxels.max(), -voxels.min()) or 1) / np.iinfo(dtype).max)
    stored = np.rint(voxels / float(scaling)).astype(dtype)
    dataset = new_object(RTDoseStorage, "RTDOSE", "Deformed dose", identity_on(scan, dose.header))
    set_attributes(dataset, {keyword: dose.header[keyword].value for keyword in _KEPT if keyword in dose.header})
    set_attributes(dataset, plane(grid) | pixel_format(grid, dtype))
    set_attributes(
        dataset,
        {
            "OperatorsName": "",
            "SliceThickness": "",
            "DoseUnits": dose.units,
            "DoseComment": f"Moved by deformable registration. {RESEARCH_ONLY}",
            "DoseGridScaling": scaling,
            "NumberOfFrames": grid.shape[0],
            "FrameIncrementPointer": 0x3004000C,
            "GridFrameOffsetVector": decimals(np.arange(grid.shape[0]) * grid.spacing_mm[2]),
            "PixelData": stored.tobytes(),
        },
    )
    write_object(dataset, path)
