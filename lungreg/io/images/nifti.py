"""Reading NIfTI-1 and NIfTI-2 files.

ITK's reader cannot be used for CT. It turns NaN into 0, which is water; it fills the missing part of a truncated file
with zeros; and it drops the shear of a tilted gantry. All three happen without an error.
"""

from __future__ import annotations

import gzip
import io
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Grid

# Each field's offset and struct format in NIfTI-1, then in NIfTI-2.
_FIELDS = {
    "dim": ((40, "8h"), (16, "8q")),
    "intent": ((68, "h"), (504, "i")),
    "datatype": ((70, "h"), (12, "h")),
    "pixdim": ((76, "8f"), (104, "8d")),
    "vox_offset": ((108, "f"), (168, "q")),
    "scl": ((112, "2f"), (176, "2d")),
    "units": ((123, "B"), (500, "i")),
    "form_codes": ((252, "2h"), (344, "2i")),
    "quatern": ((256, "6f"), (352, "6d")),
    "srow": ((280, "12f"), (400, "12d")),
    "magic": ((344, "3s"), (4, "3s")),
}
_HEADER_BYTES = (348, 540)
_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_RGB_TYPES = (128, 2304)
_UNIT_MM = {1: 1000.0, 3: 0.001}
_SCANNER_FORM = 1
_RAS_DISPLACEMENTS = 1006  # other vectors are stored as ITK has them, in LPS
_CHUNK_BYTES = 1 << 22
_BEST_COMPRESSION = 1032  # of deflate


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


@dataclass(frozen=True)
class Nifti:
    path: Path
    what: str
    fields: dict[str, Any]
    dtype: np.dtype

    @classmethod
    def open(cls, path: Path, what: str) -> Nifti:
        """Read the header."""
        with _stream(path, what) as stream:
            raw = stream.read(max(_HEADER_BYTES))
        fields: dict[str, Any]
        for order, version in (("<", 0), (">", 0), ("<", 1), (">", 1)):
            if len(raw) >= _HEADER_BYTES[version] and raw[:4] == struct.pack(f"{order}i", _HEADER_BYTES[version]):
                places = {name: both[version] for name, both in _FIELDS.items()}
                fields = {name: struct.unpack_from(order + form, raw, at) for name, (at, form) in places.items()}
                break
        else:
            raise InputError(f"{what} is truncated or damaged, or is not a NIfTI image.")
        if (
            fields["magic"][0][:2] != b"n+"
            or not 1 <= fields["dim"][0] <= 7
            or not 0 <= fields["vox_offset"][0] < 2**31
        ):
            raise InputError(f"{what} has a damaged header.")
        (datatype,) = fields["datatype"]
        if datatype not in _TYPES:
            found = "is an RGB image" if datatype in _RGB_TYPES else f"holds values of NIfTI's type {datatype}"
            raise InputError(f"{what} {found}; one real number in each voxel is needed.")
        if fields["dim"][0] < 3:
            raise InputError(f"{what} is a 2D image; a 3D one is needed.")
        fields["vox_offset"] = max(int(fields["vox_offset"][0]), _HEADER_BYTES[version] + 4)
        return cls(path, what, fields, np.dtype(order + _TYPES[datatype]))

    @property
    def sizes(self) -> list[int]:
        """Of the axes i, j, k, the frames and the components."""
        count, *sizes = self.fields["dim"]
        return [*sizes[:3], max(sizes[3], 1) if count > 3 else 1, math.prod(max(size, 1) for size in sizes[4:count])]

    @property
    def grid(self) -> Grid:
        """Of the two orientations, the one that ITK and Slicer show; but only the sform can hold a shear."""
        qform_code, sform_code = self.fields["form_codes"]
        sform = np.reshape(self.fields["srow"], (3, 4))
        with np.errstate(invalid="ignore", divide="ignore"):
            axes = sform[:, :3] / np.linalg.norm(sform[:, :3], axis=0)
            is_sheared = np.abs(axes.T @ axes - np.eye(3)).max() > 1e-3
            is_sound = np.isfinite(axes).all()
            if sform_code > 0 and (qform_code <= 0 or (is_sound and (sform_code == _SCANNER_FORM or is_sheared))):
                to_ras = sform
            elif qform_code > 0:
                to_ras = self._qform()
            else:
                to_ras = np.eye(3, 4) * np.abs(self.fields["pixdim"][1:4])[:, None] * [[-1], [-1], [1]]
            to_lps = to_ras * [[-1], [-1], [1]] * _UNIT_MM.get(self.fields["units"][0] & 7, 1.0)
            return Grid.from_matrix(self.sizes[2::-1], to_lps)

    def _qform(self) -> Array:
        b, c, d, *origin = self.fields["quatern"]
        rest = 1 - b * b - c * c - d * d
        a = math.sqrt(rest) if rest > 1e-7 else 0.0
        cross = np.array([[0, -d, c], [d, 0, -b], [-c, b, 0]])
        rotation = np.eye(3) + 2 * (a * cross + cross @ cross) / (a * a + b * b + c * c + d * d)
        handedness, *spacing = self.fields["pixdim"][:4]
        return np.column_stack([rotation * np.abs(spacing) * (1, 1, -1 if handedness < 0 else 1), origin])

    def voxels(self) -> Array:
        """The scaled values as `[frame, k, j, i, component]`."""
        shape = self.sizes[::-1]
        with _stream(self.path, self.what) as stream:
            room = self.path.stat().st_size * (_BEST_COMPRESSION if isinstance(stream, gzip.GzipFile) else 1)
            if math.prod(shape) * self.dtype.itemsize > room:
                raise EOFError
            voxels = np.empty(shape, self.dtype)
            memory = voxels.reshape(-1).view(np.uint8).data
            stream.seek(self.fields["vox_offset"])
            for start in range(0, len(memory), _CHUNK_BYTES):
                if stream.readinto(chunk := memory[start : start + _CHUNK_BYTES]) < len(chunk):
                    raise EOFError
            stream.read(1)  # at its end, gzip compares the checksum
        if not self.dtype.isnative:
            voxels = voxels.byteswap(inplace=True).view(self.dtype.newbyteorder())
        slope, intercept = np.nan_to_num(self.fields["scl"], posinf=0, neginf=0).tolist()
        if slope and (slope, intercept) != (1, 0):
            voxels = voxels.astype(np.float32, copy=False)
            voxels *= slope
            voxels += intercept
        if self.fields["intent"] == (_RAS_DISPLACEMENTS,) and len(voxels) == 3 and voxels.dtype.kind == "f":
            voxels[:2] *= -1
        return np.moveaxis(voxels, 0, -1)


@contextmanager
def _stream(path: Path, what: str) -> Iterator[io.BufferedIOBase]:
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except EOFError as error:
        raise InputError(f"{what} is truncated: it holds fewer voxels than its header says.") from error
    except (OSError, zlib.error) as error:
        raise InputError(f"{what} is damaged: {error}.") from error
