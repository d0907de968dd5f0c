"""NIfTI files and nibabel's images.

ITK's reader cannot be used for CT. It turns NaN into 0, which is water; it fills the missing part of a truncated file
with zeros; and it drops the shear of a tilted gantry. All three happen without an error.
"""

from __future__ import annotations

import gzip
import io
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from nibabel import AnalyzeImage, Nifti1Header, Nifti1Pair, Nifti2Header
from nibabel.arrayproxy import ArrayProxy
from nibabel.spatialimages import HeaderDataError, SpatialImage

from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.volume import Volume
from lungreg.io.images.header import ImageHeader, check_scalar
from lungreg.io.images.labels import whole_labels
from lungreg.io.images.limits import check_grid

_RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])
_UNIT_MM = {1: 1000.0, 3: 0.001}  # metres and microns, in the low bits of xyzt_units
_SCANNER_FORM = 1
_RAS_DISPLACEMENTS = 1006  # other vectors are stored as ITK has them, in LPS
_BEST_COMPRESSION = 1032  # of deflate


def nifti_header(file: Path, what: str) -> ImageHeader:
    with _stream(file, what) as stream:
        block = stream.read(Nifti2Header.sizeof_hdr)
        version = next((kind for kind in (Nifti1Header, Nifti2Header) if kind.may_contain_header(block)), None)
        if version is None:
            raise InputError(f"{what} is truncated or damaged, or is not a NIfTI image.")
        header = version(block[: version.sizeof_hdr], check=False)  # its repairs would make up a missing spacing
        if header["magic"] != header.single_magic or not 1 <= header["dim"][0] <= 7:
            raise InputError(f"{what} has a damaged header.")
        sizes, dtype = _sizes(header.get_data_shape(), what), header.get_data_dtype()
        _check_type(dtype, what)
        grid = _grid(sizes, _orientation(header), header, what)
    return ImageHeader(file, what, grid, *sizes[3:], dtype.itemsize == 1, {}, partial(_voxels, file, header, what))


def from_nibabel(image: SpatialImage, what: str) -> Volume:
    """A copy of a 3D scalar image. One that was loaded from a NIfTI file lies where that file does."""
    if image.affine is None or (isinstance(image, AnalyzeImage) and not isinstance(image, Nifti1Pair)):
        raise InputError(f"{what} does not say how the patient lies: it has no affine, or is Analyze data.")
    sizes = _sizes(image.shape, what)
    check_scalar(*sizes[3:], what)
    header = image.header if isinstance(image, Nifti1Pair) else Nifti1Header()
    with _reported(what):
        is_as_stored = isinstance(image, Nifti1Pair) and np.allclose(image.affine, header.get_best_affine())
        grid = _grid(sizes, _orientation(header) if is_as_stored else image.affine, header, what)
        voxels = np.asarray(image.dataobj)
    _check_type(voxels.dtype, what)
    voxels = np.array(voxels.reshape(sizes[:3]).T, voxels.dtype.newbyteorder("="), order="C")
    return Volume(whole_labels(voxels), grid)


def _sizes(shape: tuple[int, ...], what: str) -> tuple[int, int, int, int, int]:
    """Of the axes i, j, k, the frames and the components."""
    if len(shape) < 3:
        raise InputError(f"{what} is a 2D image; a 3D one is needed.")
    i, j, k, frames, *components = *shape, 1
    return i, j, k, max(frames, 1), math.prod(max(size, 1) for size in components)


def _check_type(dtype: np.dtype, what: str) -> None:
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        found = "is an RGB image" if dtype.names else f"holds values of type {dtype}"
        raise InputError(f"{what} {found}; one real number in each voxel is needed.")


def _grid(sizes: tuple[int, ...], to_ras: Array, header: Nifti1Header, what: str) -> Grid:
    with np.errstate(invalid="ignore", divide="ignore"):
        grid = Grid.from_matrix(sizes[2::-1], _RAS_TO_LPS @ to_ras * _UNIT_MM.get(int(header["xyzt_units"]) & 7, 1))
    check_grid(grid, what)
    return grid


def _orientation(header: Nifti1Header) -> Array:
    """Of the two, the one that ITK and Slicer show, where nibabel prefers the sform; but only that holds a shear."""
    sform, sform_code, has_qform = header.get_sform(), header["sform_code"], header["qform_code"] > 0
    with np.errstate(invalid="ignore", divide="ignore"):
        axes = sform[:3, :3] / np.linalg.norm(sform[:3, :3], axis=0)
        is_sheared = np.abs(axes.T @ axes - np.eye(3)).max() > 1e-3
    if sform_code > 0 and (not has_qform or (np.isfinite(axes).all() and (sform_code == _SCANNER_FORM or is_sheared))):
        return sform
    spacing = np.abs(header["pixdim"][1:4])
    if not has_qform:
        return _RAS_TO_LPS @ np.diag([*spacing, 1])
    # nibabel refuses what the standard tells a reader to take: a handedness of 0, a quaternion rounded past length 1.
    header, parts = header.copy(), ("quatern_b", "quatern_c", "quatern_d")
    header["pixdim"][:4] = -1 if header["pixdim"][0] < 0 else 1, *spacing
    length = max(math.hypot(*(float(header[part]) for part in parts)), 1)
    for part in parts:
        header[part] = float(header[part]) / length
    return header.get_qform()


def _voxels(file: Path, header: Nifti1Header, what: str) -> Array:
    """The scaled values as `[frame, k, j, i, component]`."""
    sizes, dtype = _sizes(header.get_data_shape(), what), header.get_data_dtype()
    with _stream(file, what) as stream:
        offset = max(header.get_data_offset(), header.single_vox_offset)
        room = file.stat().st_size * (_BEST_COMPRESSION if isinstance(stream, gzip.GzipFile) else 1)
        if offset + math.prod(sizes) * dtype.itemsize > room:  # nibabel would first take the memory
            raise EOFError
        voxels = ArrayProxy(stream, (sizes, dtype, offset), mmap=False).get_unscaled().T
        stream.read(1)  # at its end, gzip compares the checksum
    if not dtype.isnative:
        voxels = voxels.byteswap(inplace=True).view(dtype.newbyteorder())
    slope, intercept = np.nan_to_num([header["scl_slope"], header["scl_inter"]], posinf=0, neginf=0).tolist()
    if slope and (slope, intercept) != (1, 0):
        voxels = voxels.astype(np.float32, copy=False)  # nibabel would scale in float64, at twice the memory
        voxels *= slope
        voxels += intercept
        voxels = whole_labels(voxels)
    if header["intent_code"] == _RAS_DISPLACEMENTS and len(voxels) == 3 and voxels.dtype.kind == "f":
        voxels[:2] *= -1
    return np.moveaxis(voxels, 0, -1)


@contextmanager
def _stream(file: Path, what: str) -> Iterator[io.BufferedIOBase]:
    """As for ITK, the content says whether a file is compressed. nibabel goes by its name."""
    with _reported(what), file.open("rb") as stream:
        yield gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream


@contextmanager
def _reported(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except EOFError as error:
        raise InputError(f"{what} is truncated: it holds fewer voxels than its header says.") from error
    except (OSError, zlib.error) as error:
        raise InputError(f"{what} is truncated or damaged: {str(error).splitlines()[0].strip()}.") from error
    except (HeaderDataError, KeyError, ValueError, OverflowError) as error:
        raise InputError(f"{what} has a damaged header.") from error
