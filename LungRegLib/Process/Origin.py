"""In the worker: a node's voxels joined with what its DICOM files say, as far as that still holds."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from lungreg.errors import InputError
from lungreg.geometry.dose import Dose
from lungreg.geometry.scan import Scan
from lungreg.io.dicom.files import is_dicom, parsing, read_dataset
from lungreg.io.scans import load_scan
from LungRegLib.Process.Handover import Shown

_FRAME = "FrameOfReferenceUID"
_SAME_PLACE_MM = 0.2


def scanOf(shown: Shown, name: str, *, needHu: bool = True) -> Scan:
    return replace(load_scan(shown, name, need_hu=needHu), dicom=identityOf(shown))


def doseOf(shown: Shown, units: str) -> Dose:
    return Dose(shown.voxels, shown.grid, units, identityOf(shown).get(_FRAME, ""))


def seriesOf(shown: Shown, name: str) -> Scan | None:
    """The series itself, for an export that refers to its images; None unless the node still lies where it does."""
    if _FRAME not in identityOf(shown):
        return None
    scan = load_scan(Path(shown.dicomFile or ""), name)
    return scan if _hasSlicesAt(shown, [image.position_mm for image in scan.dicom_slices]) else None


def planningSeries(shown: Shown) -> Scan:
    if scan := seriesOf(shown, "the planning CT"):
        return scan
    raise InputError(
        f'The planning CT, "{shown.name}", must be a DICOM series as it was loaded, neither moved nor cropped, since '
        "what is exported refers to its images."
    )


def identityOf(shown: Shown) -> dict[str, str]:
    """A node that was moved has left its frame of reference: then no slice of it starts where its file says."""
    file = Path(shown.dicomFile) if shown.dicomFile else None
    if file is None or not is_dicom(file):
        return {}
    from lungreg.io.dicom.slices import IDENTITY

    with parsing(file, f'The file of "{shown.name}"'):
        header = read_dataset(file, stop_before_pixels=True)
        identity = {keyword: str(header.get(keyword)) for keyword in IDENTITY if header.get(keyword)}
        position = header.get("ImagePositionPatient")
    if position and not _hasSlicesAt(shown, [position]):
        identity.pop(_FRAME, None)
    return identity


def _hasSlicesAt(shown: Shown, positions: ArrayLike) -> bool:
    starts = shown.sliceStarts
    if starts is None:
        starts = shown.grid.to_mm([(0, 0, k) for k in range(shown.grid.shape[0])])
    apart = np.linalg.norm(np.array(positions, float).reshape(-1, 1, 3) - starts, axis=-1).min(axis=1)
    return bool(apart.size and apart.max() < _SAME_PLACE_MM)
