"""Volumes that are neither scans nor label maps, such as a PET image or a dose: their values are left as they are."""

from __future__ import annotations

import os
from pathlib import Path

from lungreg.errors import InputError
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.series import Series, read_series, series_meant
from lungreg.io.files import describe
from lungreg.io.images import in_memory, read_volume
from lungreg.io.images.limits import check_grid
from lungreg.io.scans import Source, is_dicom_source


def load_volume(source: Source, name: str) -> Volume:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        source = series_meant(path, name) if is_dicom_source(path) else read_volume(path, name)
    if isinstance(source, Series):
        return read_series(source, name)
    volume = in_memory(source, name)
    if volume.voxels.dtype.kind not in "biuf":
        raise InputError(f"{describe(name)} holds values of type {volume.voxels.dtype}; real numbers are needed.")
    check_grid(volume.grid, describe(name))
    return volume
