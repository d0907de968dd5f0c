"""Labels that were stored with a slope, and came back as 2.00003 or 1.004."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Array

_MOST_VALUES = 256
_EXACT = 0.01


def whole_labels(voxels: Array) -> Array:
    """The whole numbers that a label map held before it was stretched over a type's range. Other values stay.

    The stretch keeps the lowest and the highest label, moves the others by at most half a step of 8 bits, and leaves
    one value for each label. No image or interpolated label map does all three.
    """
    if voxels.dtype.kind != "f" or voxels.size == 0:
        return voxels
    flat = voxels.ravel("K")
    if len(np.unique(flat[:: flat.size // 50_000 | 1])) > _MOST_VALUES:
        return voxels
    values = np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))
    if not 0 < len(values := values[np.isfinite(values)]) <= _MOST_VALUES:
        return voxels
    labels = np.rint(values)
    errors, half_step = np.abs(values - labels), (max(labels[-1], 0) - min(labels[0], 0)) / 510
    was_stretched = (
        0 < errors.max() <= _EXACT + half_step and errors[[0, -1]].max() <= _EXACT and bool(np.diff(labels).all())
    )
    return np.rint(voxels) + 0 if was_stretched else voxels  # adding 0 makes −0 into 0
