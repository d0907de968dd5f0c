"""Where a scan has data. Beyond the field of view lies padding, which has the value of air and is not air.

A field of view is convex, so its padding is what runs in from the ends of a row. Nothing but the voxels is read, which
lets a saved or handed-over scan find it again.
"""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Array

AIR_HU = -1000

_LINES = 32  # along each side of a face, for the survey
_ABRUPT_HU = -500
_LEAST_ABRUPT = 0.02  # of the lines into one face
_TISSUE_HU = -200
_MOST_FILLED = 0.6
_MOST_TISSUE = 0.35  # of the voxels that are not blank
_EVEN_SECTIONS = 0.9


def field_of_view(hu: Array) -> Array | None:
    """Which voxels hold data, or None if no padding cuts the subject.

    Room air that is clipped at -1000 HU is told from padding by the skin, which rises from it gradually. In a scan
    whose padding does cut the subject, such air may count as padding too.
    """
    if not _is_cut(hu) or is_lung_only(hu):
        return None
    has_data = np.empty(hu.shape, bool)
    columns = np.arange(hu.shape[2], dtype=np.int16)
    for plane, out in zip(hu, has_data, strict=True):
        filled = plane > AIR_HU
        first = np.where(filled.any(axis=1), filled.argmax(axis=1), len(columns)).astype(np.int16)
        last = (len(columns) - 1 - filled[:, ::-1].argmax(axis=1)).astype(np.int16)
        np.logical_and(columns >= first[:, None], columns <= last[:, None], out=out)
    return has_data


def is_lung_only(hu: Array) -> bool:
    """Whether everything but the lungs was set to air. That hides no lung, so it is no padding."""
    sample = hu[tuple(slice(None, None, count // _LINES + 1) for count in hu.shape)]
    filled = sample > AIR_HU
    if not 0 < filled.mean() < _MOST_FILLED or np.count_nonzero(sample > _TISSUE_HU) > _MOST_TISSUE * filled.sum():
        return False
    # A small field of view may hold little but lung too. It is a cylinder, though.
    sections = filled.sum(axis=(1, 2)), filled.sum(axis=(0, 2)), filled.sum(axis=(0, 1))
    return all(areas[areas > 0].mean() < _EVEN_SECTIONS * areas.max() for areas in sections)


def _is_cut(hu: Array) -> bool:
    """Whether, on the way in from some face, blank voxels give way to tissue at once."""
    for axis in range(3):
        steps = [
            slice(None) if n == axis else slice(None, None, count // _LINES + 1) for n, count in enumerate(hu.shape)
        ]
        lines = np.moveaxis(hu[tuple(steps)], axis, -1).reshape(-1, hu.shape[axis])
        for inwards in (lines, lines[:, ::-1]):
            first = (inwards > AIR_HU).argmax(axis=1)
            if np.mean((first > 0) & (inwards[np.arange(len(lines)), first] > _ABRUPT_HU)) > _LEAST_ABRUPT:
                return True
    return False
