"""Displacement fields in voxels, `[i, j, k, 3]`, in the files that Learn2Reg's evaluation reads."""

from __future__ import annotations

import os
import zipfile
import zlib
from pathlib import Path

import numpy as np

from lungreg.errors import InputError, OutputError
from lungreg.geometry.grid import Array
from lungreg.geometry.volume import Volume
from lungreg.io.exchange import nifti_image
from lungreg.io.files import describe, existing_file
from lungreg.io.images import read_header, read_voxels
from lungreg.io.output import output_file

SUFFIXES = (".nii.gz", ".nii", ".npz", ".npy")


def write_voxel_field(steps: Array, scan: Volume, path: str | os.PathLike[str]) -> None:
    if not str(path).endswith(SUFFIXES):
        raise OutputError(f"Cannot write {path}: for a field in voxels the name must end in {', '.join(SUFFIXES)}.")
    with output_file(path) as file:
        if file.suffix == ".npz":
            np.savez(file, steps)
        elif file.suffix == ".npy":
            np.save(file, steps)
        else:
            nifti_image(steps, scan).to_filename(file)


def read_voxel_field(path: str | os.PathLike[str], name: str) -> Array:
    file = existing_file(path, name)
    what = describe(name, Path(path))
    if file.suffix not in (".npz", ".npy"):
        header = read_header(file, name)
        if (header.frames, header.components) != (3, 1):
            raise InputError(f"{what} is not a field in voxels, which is a 4D image of three volumes.")
        return read_voxels(header)[..., 0].T
    try:
        if file.suffix == ".npy":
            return np.load(file)
        with np.load(file) as archive:
            (steps,) = archive.values()
            return steps
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{what} is damaged, or does not hold exactly one array of numbers.") from error
