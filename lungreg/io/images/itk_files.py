"""Reading NRRD and MetaImage files, through ITK."""

from __future__ import annotations

import math
import os
import re
import threading
from pathlib import Path

import SimpleITK as sitk

from lungreg.errors import InputError
from lungreg.geometry.grid import Array
from lungreg.io.files import itk_name
from lungreg.io.images.header import ImageHeader
from lungreg.io.images.simple_itk import adopted, grid_of, reading

_HEADERS = threading.Lock()  # the NRRD library keeps its error state in globals


def itk_header(file: Path, what: str) -> ImageHeader:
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
            return adopted(reader.Execute()).reshape(frames, *grid.shape, components)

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
