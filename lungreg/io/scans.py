"""The one entry for scans and label maps, whether they come as files, DICOM or arrays."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.files import is_dicom
from lungreg.io.dicom.series import Series, read_series, series_meant
from lungreg.io.files import describe
from lungreg.io.hounsfield import calibrate, sample_of, stretched, to_hu
from lungreg.io.images import in_memory, is_image_file, read_header, read_volume, volume_of, whole_labels
from lungreg.io.images.limits import check_grid, check_scan_grid

type Source = "str | os.PathLike[str] | Volume | sitk.Image | Series"

_MAX_LABELS = 255


def load_scan(source: Source, name: str = "the scan", *, need_hu: bool = True) -> Scan:
    """Read and check a scan, and settle its HU and padding. The caller's array is never changed.

    Parameters
    ----------
    source
        An image file, a DICOM folder, one file of a DICOM series, a `Volume` or a SimpleITK image. A `Scan` has
        been here before and passes through.
    name
        What messages call it, such as "the fixed scan".
    need_hu
        Whether to refuse values that are not CT numbers. Otherwise they are stretched to CT's range.
    """
    scan = source if isinstance(source, Scan) else _read_scan(source, name)
    if need_hu and not scan.is_hu:
        raise InputError(
            f"{describe(name, scan.path)} is not a CT in HU: {scan.hu_doubt}. Without HU only motion can be found, "
            "and only with a lung mask for each scan."
        )
    return scan if scan.name == name else replace(scan, name=name)


def require_true_hu(*scans: Scan) -> None:
    """Refuse scans whose values cannot be read as densities, as ventilation reads them."""
    for scan in scans:
        if scan.hu_doubt:
            fault = "is not in true HU" if scan.is_hu else "is not a CT in HU"
            raise InputError(
                f"{describe(scan.name, scan.path)} {fault}: {scan.hu_doubt}. Ventilation needs true densities."
            )


def offset_notes(*scans: Scan) -> list[str]:
    """A sentence for the user on each scan whose values had an offset removed."""
    shifted = [scan for scan in scans if scan.stored_offset_hu]
    return [f"The values of {scan.name} were stored as {scan.stored_as}." for scan in shifted]


def settled(volume: Volume, name: str, path: Path | None, *, may_reuse: bool, **identity: Any) -> Scan:
    """The scan that stored values stand for. With `may_reuse` they may be changed in place."""
    what = describe(name, path)
    check_scan_grid(volume.grid, what)
    voxels = _numbers(volume.voxels, what)
    sample = sample_of(voxels)
    if voxels.dtype == np.uint16 and not np.any((sample >= 20_000) & (sample < 32_768)):
        voxels, sample = voxels.view(np.int16), sample.view(np.int16)  # negative values saved as unsigned
    sample = sample.astype(float)
    if sample.size == 0 or sample.min() == sample.max():
        raise InputError(f"{what} is a constant image: its voxels are all {sample[0] if sample.size else np.nan:g}.")
    modality = identity.get("dicom", {}).get("Modality") or "CT"
    calibration = (
        calibrate(sample, volume.grid) if modality == "CT" else stretched(sample, f"its modality is {modality}")
    )
    half_range, grid = 1000 / calibration.scale, volume.grid
    return Scan(
        to_hu(voxels, calibration, may_reuse=may_reuse),
        # Each reader leaves its own noise in the last digits, which would break ties in its own way.
        Grid(grid.shape, grid.spacing_mm.round(9), grid.origin_mm.round(9), grid.direction.round(10)),
        name,
        path,
        stored_offset_hu=float(calibration.offset) if calibration.is_hu else 0.0,
        stored_range=None if calibration.is_hu else (calibration.offset - half_range, calibration.offset + half_range),
        hu_doubt=calibration.doubt,
        **identity,
    )


def load_labels(source: Source, name: str = "the mask", grid: Grid | None = None) -> Volume:
    """Read a mask or label map, with 0 as background. With `grid`, each of its voxels takes the nearest label.

    Label values are kept, as uint8 if they fit. A map of probabilities is cut at one half.
    """
    path = None
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        source = read_volume(path, name)
    volume = in_memory(source, name)
    what = describe(name, path)
    check_grid(volume.grid, what)
    labels = Volume(_as_labels(_numbers(volume.voxels, what), what), volume.grid)
    if not labels.voxels.any():
        raise InputError(f"{what} is empty: all its voxels are 0.")
    if grid is None or grid.matches(labels.grid):
        return labels if grid is None else Volume(labels.voxels, grid)
    from lungreg.geometry.resample import resample  # loads numba, which reading alone does not need

    labels = resample(labels, grid, order="nearest", outside=0)
    if not labels.voxels.any():
        raise InputError(f"{what} is empty where its scan lies. Does it belong to another scan, or lack its position?")
    return labels


def is_dicom_source(path: Path) -> bool:
    return path.is_dir() or (not is_image_file(path) and is_dicom(path))


def _read_scan(source: Source, name: str) -> Scan:
    if isinstance(source, Series):
        volume = read_series(source, name)
        return settled(volume, name, source.path, may_reuse=True, dicom=source.identity, dicom_slices=source.sources)
    if not isinstance(source, str | os.PathLike):
        return settled(in_memory(source, name), name, None, may_reuse=isinstance(source, sitk.Image))
    path = Path(source).expanduser()
    if is_dicom_source(path):
        return _read_scan(series_meant(path, name), name)
    header = read_header(path, name)
    check_scan_grid(header.grid, header.what)
    return settled(volume_of(header), name, path, may_reuse=True)


def _numbers(voxels: Array, what: str) -> Array:
    if voxels.dtype.kind not in "biuf":
        raise InputError(f"{what} holds values of type {voxels.dtype}; real numbers are needed.")
    return voxels.astype(voxels.dtype.newbyteorder("="), copy=False)


def _as_labels(voxels: Array, what: str) -> Array:
    if voxels.dtype.kind == "f":
        voxels = whole_labels(np.nan_to_num(voxels, nan=0, posinf=0, neginf=0))
        whole = np.rint(voxels)
        if voxels.max() > 1.001 and np.abs(voxels - whole).max() > 1e-3:
            raise InputError(f"{what} holds fractions, so it is no label map. Was it resampled with interpolation?")
        voxels = whole
    low, high = int(voxels.min()), int(voxels.max())
    if high - low > _MAX_LABELS and len(np.unique(sample_of(voxels))) > _MAX_LABELS:
        raise InputError(f"{what} holds more than {_MAX_LABELS} different values, so it is an image and no label map.")
    if low < 0 and voxels.all():  # cut from a CT, whose background it kept
        return _as_labels(np.where(voxels == low, 0, voxels), what)
    if max(-low, high) > np.iinfo(np.int32).max:
        return np.ascontiguousarray(voxels, np.int64)
    return np.ascontiguousarray(voxels, np.uint8 if low >= 0 and high <= 255 else np.int32)
