"""RTDOSE with its scaling and frame offsets (DICOM PS3.3 C.8.8.3), in one file or in many."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import RTDoseStorage

from lungreg.errors import InputError
from lungreg.geometry.dose import Dose
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import Scan
from lungreg.io.dicom.beams import beam_key, summed
from lungreg.io.dicom.files import dicom_files
from lungreg.io.dicom.objects import (
    RESEARCH_ONLY,
    decimals,
    identity_on,
    modalities_at,
    modality_of,
    new_object,
    opened,
    pixel_format,
    plane,
    set_attributes,
    stacked,
    write_object,
)
from lungreg.io.dicom.series import grouped
from lungreg.io.dicom.spacing import ROUNDING_MM, interpolated, missing_after
from lungreg.io.files import describe
from lungreg.io.images.limits import check_grid

_KEPT = (
    "DoseType",
    "DoseSummationType",
    "ReferencedRTPlanSequence",
    "ReferencedTreatmentRecordSequence",
    "TissueHeterogeneityCorrection",
)
_EVEN_MM = 0.02


@dataclass(frozen=True, eq=False)
class _Frames:
    """One RTDOSE file."""

    file: Path
    header: Dataset
    values: Array
    axes: Array
    """Along a row, down a column, and their cross product."""
    positions_mm: Array
    """Of each frame's first pixel."""


def read_doses(paths: Sequence[Path], name: str) -> Dose:
    """The one dose that RTDOSE files or folders stand for: planes are stacked, and beams are summed."""
    what = describe(name, paths[0] if len(paths) == 1 else None)
    is_folder = len(paths) == 1 and paths[0].is_dir()
    held = [modalities_at(path, name) if path.is_dir() else {"RTDOSE": [path]} for path in paths]
    files = [file for one in held for file in one.get("RTDOSE", [])]
    if not files:
        raise InputError(f"{what} is a folder with no RTDOSE files.")
    parts = [part for file in files if (part := _read(file, name, may_lack_grid=is_folder and len(files) > 1))]
    if not parts:
        raise InputError(f"{what} holds no dose grid. Export it from the planning system as a 3D dose.")
    if not is_folder and len(parts) == 1 and len(parts[0].values) == 1:
        parts = _with_other_planes(parts[0], name)
    stacks = _stacks(parts)
    names = [str(stack[0].file.relative_to(paths[0]) if is_folder else stack[0].file) for stack in stacks]
    if len(set(names)) < len(names):
        raise InputError(f"{what} was given twice: {max(names, key=names.count)}.")
    doses_by_name = {label: _dose(stack, what) for label, stack in zip(names, stacks, strict=True)}
    plans = []
    for file in held[0].get("RTPLAN", []) if is_folder and len(stacks) > 1 else ():
        with opened(file, name, "RTPLAN") as (plan, _):
            plans.append(plan)
    return summed(doses_by_name, what, plans, may_choose=is_folder)


def _read(file: Path, name: str, *, may_lack_grid: bool) -> _Frames | None:
    """An RTDOSE may hold only histograms."""
    with opened(file, name, "RTDOSE") as (dataset, what):
        if "PixelData" not in dataset:
            if may_lack_grid and "Rows" not in dataset:
                return None
            raise InputError(f"{what} holds no dose grid. Export it from the planning system as a 3D dose.")
        if not dataset.get("DoseGridScaling"):
            raise InputError(f"{what} has no DoseGridScaling, so its values mean nothing.")
        count = int(dataset.get("NumberOfFrames") or 1)
        offsets_mm = np.array(dataset.GridFrameOffsetVector if count > 1 else [0], float)
        offsets_mm -= offsets_mm[0]  # which is 0, or else they are patient z and it is that of the first frame
        if len(offsets_mm) != count or np.any(np.diff(offsets_mm) * np.sign(offsets_mm[-1]) <= 0):
            raise InputError(
                f"{what} has a GridFrameOffsetVector that does not put its frames in order, one place each."
            )
        row, column = np.array(dataset.ImageOrientationPatient, float).reshape(2, 3)
        axes = np.column_stack([row, column, np.cross(row, column)])
        axes /= np.linalg.norm(axes, axis=0)
        positions_mm = np.array(dataset.ImagePositionPatient, float) + np.outer(offsets_mm, axes[:, 2])
        shape = count, dataset.Rows, dataset.Columns
        check_grid(Grid(shape, (*np.array(dataset.PixelSpacing, float)[::-1], 0.01), positions_mm[0], axes), what)
        values = dataset.pixel_array.reshape(-1, *shape[1:])[:count].astype(np.float32)
        values *= np.float32(dataset.DoseGridScaling)
        del dataset.PixelData
        dataset.DoseUnits = str(dataset.DoseUnits).upper()
        return _Frames(file, dataset, values, axes, positions_mm)


def _with_other_planes(plane: _Frames, name: str) -> list[_Frames]:
    """One plane stands for those of the same dose in its folder, as one slice does for its series."""
    files = [file for file in dicom_files(plane.file.parent, recursive=False) if modality_of(file, name) == "RTDOSE"]
    parts = [part for file in files if (part := _read(file, name, may_lack_grid=True))]
    return next((stack for stack in _stacks(parts) if any(part.file == plane.file for part in stack)), [plane])


def _stacks(parts: list[_Frames]) -> list[list[_Frames]]:
    """The files of each dose. Planes go by their series only where two lie in one place."""

    def kind(part: _Frames) -> tuple[object, ...]:
        tags = "FrameOfReferenceUID", "DoseUnits", "DoseType", "PixelSpacing", "Rows", "Columns"
        return beam_key(part.header), part.axes.round(3).tobytes(), *(str(part.header.get(tag)) for tag in tags)

    stacks = [[part] for part in parts if len(part.values) > 1]
    for planes in grouped((part for part in parts if len(part.values) == 1), kind):
        is_one = len({part.positions_mm.round(2).tobytes() for part in planes}) == len(planes)
        stacks += [planes] if is_one else grouped(planes, lambda part: part.header.get("SeriesInstanceUID"))
    return stacks


def _dose(stack: list[_Frames], what: str) -> Dose:
    header, axes = stack[0].header, stack[0].axes
    if len(stack) > 1:
        stack = sorted(stack, key=lambda part: float(part.positions_mm[0] @ axes[:, 2]))
    values = np.concatenate([part.values for part in stack])
    if len(values) < 2:
        raise InputError(f"{what} is a single plane. Export it from the planning system as a 3D dose.")
    positions_mm = np.concatenate([part.positions_mm for part in stack])
    offsets_mm = (positions_mm - positions_mm[0]) @ axes
    sense = np.sign(offsets_mm[-1, 2])
    heights_mm = offsets_mm[:, 2] * sense
    steps_mm = np.diff(heights_mm)
    if len(stack) > 1:
        if steps_mm.min() < _EVEN_MM or np.abs(offsets_mm[:, :2]).max() > ROUNDING_MM:
            raise InputError(f"{what} has planes that are doubled or out of line. Are they those of several doses?")
        if (missing := missing_after(heights_mm, [str(part.header.get("InstanceNumber")) for part in stack])).size:
            below, above = (part.file.name for part in stack[missing[0] :][:2])
            raise InputError(f"{what} has a missing plane, between {below} and {above}. Export the whole dose again.")
    is_even = np.ptp(steps_mm) < _EVEN_MM
    gaps = len(steps_mm) if is_even else int(np.ceil(heights_mm[-1] / max(steps_mm.min() / 2, 0.5)))
    spacing_mm = (*np.array(header.PixelSpacing, float)[::-1], heights_mm[-1] / gaps)
    grid = Grid((gaps + 1, *values.shape[1:]), spacing_mm, positions_mm[0], axes * (1, 1, sense))
    check_grid(grid, what)
    if not is_even:
        values = interpolated(values, heights_mm, np.linspace(0, heights_mm[-1], gaps + 1))
    return Dose(values, grid, header.DoseUnits, str(header.get("FrameOfReferenceUID", "")), header)


def write_dose(
    dose: Dose,
    scan: Scan,
    path: str | os.PathLike[str],
    *,
    description: str = "Deformed dose",
    series_uid: str | None = None,
) -> None:
    """Write a dose that came from an RTDOSE and now lies on `scan`. It keeps its units, type and plan."""
    grid = stacked(dose.grid)
    voxels = dose.voxels if grid.matches(dose.grid) else resample(dose, grid, outside=0).voxels
    dtype = np.int16 if voxels.min() < 0 else np.uint16
    (scaling,) = decimals(float(max(voxels.max(), -voxels.min()) or 1) / np.iinfo(dtype).max)
    stored = np.rint(voxels / float(scaling)).astype(dtype)
    dataset = new_object(RTDoseStorage, "RTDOSE", description, identity_on(scan, dose.header), series_uid)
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
