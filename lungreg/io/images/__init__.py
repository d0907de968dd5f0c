"""Image files (NRRD, NIfTI, MetaImage) as volumes, and the way to and from SimpleITK."""

from __future__ import annotations

import math
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from lungreg.errors import InputError, OutputError
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.volume import Volume
from lungreg.io.files import describe, existing_file, itk_name
from lungreg.io.images.limits import check_frames, check_grid
from lungreg.io.images.nifti import Nifti, is_nifti
from lungreg.io.output import output_file

IMAGE_SUFFIXES = (".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd")
_HEADERS = threading.Lock()  # the NRRD library keeps its error state in globals


@dataclass(frozen=True)
class ImageHeader:
    """What a file says of itself. It holds `frames` volumes along a fourth axis, or `components` values a voxel."""

    path: Path
    what: str
    """How a message about the file starts."""
    grid: Grid
    frames: int
    components: int
    is_8_bit: bool
    notes: dict[str, str]
    read: Callable[[], Array]


def is_image_file(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_SUFFIXES)


def itk_cause(error: Exception) -> str:
    """The last line of an ITK error, which holds the cause, without addresses and function names."""
    line = str(error).strip().splitlines()[-1]
    return re.sub(r"^.*(ERROR: (\w+ ?\(\w+\): )?|\[nrrd\] \w+: )", "", line).strip().rstrip(".")


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn a failure of ITK to read a file into an `InputError`."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError) or re.search("allocate memory|bad_alloc", str(error)):
            raise InputError(f"{what} does not fit into the memory that is free.") from error
        if "Unable to determine ImageIO" in str(error):
            raise InputError(f"{what} is damaged, or is not a NRRD, NIfTI, MetaImage or DICOM image.") from error
        raise InputError(f"{what} is truncated or damaged: {itk_cause(error)}.") from error


def read_header(path: str | os.PathLike[str], name: str = "the image") -> ImageHeader:
    """Read and check a file's header, but none of its voxels."""
    file = existing_file(path, name)
    what = describe(name, file)
    if is_nifti(file):
        nifti = Nifti.open(file, what)
        check_grid(grid := nifti.grid, what)
        header = ImageHeader(
            file, what, grid, nifti.sizes[3], nifti.sizes[4], nifti.dtype.itemsize == 1, {}, nifti.voxels
        )
    else:
        header = _itk_header(file, what)
    check_frames(header.grid, header.frames * header.components, what)
    return header


def _itk_header(file: Path, what: str) -> ImageHeader:
    if file.name.lower().endswith((".img", ".img.gz", ".hdr", ".raw")):
        raise InputError(
            f"{what} is raw or Analyze data, which does not say how the patient lies. Give a .mhd or .nhdr header "
            "for it, or save it as NRRD."
        )
    meta_fields = _metaimage_fields(file, what) if file.suffix.lower() in (".mha", ".mhd") else None
    reader = sitk.ImageFileReader()
    with _HEADERS, reading(what), itk_name(file) as name:
        reader.SetFileName(name)
        reader.ReadImageInformation()
    grid = grid_of(reader, what)
    frames, components = math.prod(reader.GetSize()[3:]), reader.GetNumberOfComponents()
    value_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()

    def read() -> Array:
        if meta_fields:
            _check_metaimage_data(file, meta_fields, math.prod(reader.GetSize()) * components * value_bytes, what)
        with itk_name(file) as name:
            reader.SetFileName(name)
            return _adopted(reader.Execute()).reshape(frames, *grid.shape, components)

    notes = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    return ImageHeader(file, what, grid, frames, components, value_bytes == 1, notes, read)


def _metaimage_fields(file: Path, what: str) -> dict[bytes, bytes]:
    """MetaIO prints its complaints about a damaged header on the terminal, and a wrong NDims can crash it."""
    with file.open("rb") as stream:
        text = stream.read(1 << 18)
    fields = {key: value.strip() for key, value in reversed(re.findall(rb"(?m)^\s*(\w+)[ \t]*[=:](.*)$", text))}
    axes = len(fields.get(b"DimSize", b"").split())
    if (
        not 1 < axes < 6
        or fields.get(b"NDims") != b"%d" % axes
        or not {b"ElementType", b"ElementDataFile"} <= set(fields)
    ):
        raise InputError(f"{what} is truncated or damaged, or is not a MetaImage.")
    return fields


def _check_metaimage_data(file: Path, fields: dict[bytes, bytes], needed_bytes: int, what: str) -> None:
    """MetaIO gives ITK an unrelated cause for missing voxels."""
    name = os.fsdecode(fields[b"ElementDataFile"])
    if name.startswith("LIST") or "%" in name or fields.get(b"BinaryData") == b"False":
        return
    data = file if name.upper() == "LOCAL" else file.parent / name
    if fields.get(b"CompressedData") == b"True":
        needed_bytes = int(size) if (size := fields.get(b"CompressedDataSize", b"")).isdigit() else 0
    if not data.is_file():
        raise InputError(f"{what} is only a header: its voxels should be in {data}, which does not exist.")
    if data.stat().st_size < needed_bytes:
        raise InputError(f"{what} is truncated: it holds fewer voxels than its header says.")


def read_voxels(header: ImageHeader) -> Array:
    """The file's values as `[frame, k, j, i, component]`."""
    with reading(header.what):
        return header.read()


def read_volume(path: str | os.PathLike[str], name: str = "the image") -> Volume:
    """Read a 3D scalar image as it is stored. Scans and label maps enter through `lungreg.io.scans` instead."""
    return volume_of(read_header(path, name))


def volume_of(header: ImageHeader) -> Volume:
    _check_scalar(header.frames, header.components, header.what)
    return Volume(read_voxels(header).reshape(header.grid.shape), header.grid)


def write_volume(volume: Volume, path: str | os.PathLike[str]) -> None:
    """Write a volume in the format that the suffix names. Only label maps (8-bit) and `.nii.gz` are compressed."""
    write_image(to_sitk(volume), path)


def write_image(image: sitk.Image, path: str | os.PathLike[str]) -> None:
    name = Path(path).name
    if not name.endswith(IMAGE_SUFFIXES):
        raise OutputError(f"Cannot write {path}: the name must end in one of {', '.join(IMAGE_SUFFIXES)}.")
    axes = np.reshape(image.GetDirection(), (image.GetDimension(), -1))
    if is_nifti(Path(path)) and np.abs(axes.T @ axes - np.eye(len(axes))).max() > 1e-3:
        raise OutputError(f"Cannot write {path}: ITK would drop the shear of its tilted slices. Use .nrrd or .mha.")
    with output_file(path) as file, itk_name(file) as name:
        try:
            sitk.WriteImage(image, name, image.GetSizeOfPixelComponent() == 1, 1)
        except RuntimeError as error:
            _check_room_left(file)
            raise OSError(itk_cause(error)) from error
        _check_room_left(file)


def _check_room_left(file: Path) -> None:
    """ITK misses a full disk for NIfTI, and for any file's last bytes. A file that can still grow was not cut short."""
    for part in file.parent.iterdir():
        size = part.stat().st_size
        with part.open("ab") as stream:
            stream.write(bytes(1 << 16))
        os.truncate(part, size)


def to_sitk(volume: Volume) -> sitk.Image:
    voxels = volume.voxels.view(np.uint8) if volume.voxels.dtype == bool else volume.voxels
    return placed(sitk.GetImageFromArray(voxels.astype(voxels.dtype.newbyteorder("="), copy=False)), volume.grid)


def from_sitk(image: sitk.Image, name: str = "the image") -> Volume:
    """A copy of a 3D scalar image."""
    grid = grid_of(image, describe(name))
    _check_scalar(math.prod(image.GetSize()[3:]), image.GetNumberOfComponentsPerPixel(), describe(name))
    return Volume(sitk.GetArrayFromImage(image).reshape(grid.shape), grid)


def placed(image: sitk.Image, grid: Grid) -> sitk.Image:
    """Give `image` the geometry of `grid`."""
    image.SetSpacing(grid.spacing_mm.tolist())
    image.SetOrigin(grid.origin_mm.tolist())
    image.SetDirection(grid.direction.ravel().tolist())
    return image


def grid_of(image: sitk.Image | sitk.ImageFileReader, what: str) -> Grid:
    """The checked grid of the first three axes."""
    axes = image.GetDimension()
    if axes < 3:
        raise InputError(f"{what} is a 2D image; a 3D one is needed.")
    spacing_mm = np.array(image.GetSpacing()[:3])
    direction = np.reshape(image.GetDirection(), (axes, axes))[:3, :3] * np.sign(spacing_mm)
    grid = Grid(image.GetSize()[2::-1], np.abs(spacing_mm), image.GetOrigin()[:3], direction)
    check_grid(grid, what)
    return grid


def _check_scalar(frames: int, components: int, what: str) -> None:
    if frames > 1:
        raise InputError(f"{what} is a 4D image of {frames} volumes; one is needed. `lungreg phases` takes them all.")
    if components > 1:
        raise InputError(
            f"{what} has {components} values in each voxel, as an RGB image, a vector field, a sequence or a layered "
            "segmentation has; one is needed."
        )


class _Buffer:
    """Lends an image's memory to NumPy for writing, and keeps the image alive as long as the array."""

    def __init__(self, image: sitk.Image) -> None:
        self.image = image
        interface: dict[str, Any] = sitk.GetArrayViewFromImage(image).__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


def _adopted(image: sitk.Image) -> Array:
    """The voxels of an image that nobody else holds, without a copy."""
    return np.asarray(_Buffer(image))
