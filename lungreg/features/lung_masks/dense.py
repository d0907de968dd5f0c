"""Lung that is too dense for a threshold: fibrosis, ground glass and dependent atelectasis."""

from __future__ import annotations

import numpy as np

from lungreg.features.components import dilated, eroded, largest_components, looked_up, means_under
from lungreg.geometry.grid import Array, Box
from lungreg.geometry.volume import Volume

_DARKEST_HU, _DENSEST_HU = -450, -160
_BODY_HU = -300
_BELOW_FAT_HU, _BELOW_MUSCLE_HU = 40, 190
_LEAST_ML, _LEAST_FACE_PIXELS = 5, 20
_LEAST_BESIDE_LUNG, _MOST_BESIDE_SKIN = 0.06, 0.01  # of a part's voxels


def dense_lung_may_leave(box: Box, hu: Array, padding: Array) -> bool:
    """Whether a face of a box, where the scan goes on, cuts something that has the values of dense lung."""
    for axis, part in enumerate(box):
        for at in {part.start, part.stop - 1} - {0, hu.shape[axis] - 1}:
            face = (*box[:axis], slice(at, at + 1), *box[axis + 1 :])
            band = (hu[face] > _DARKEST_HU) & (hu[face] < _DENSEST_HU) & ~padding[face]
            if np.count_nonzero(eroded(band)) > _LEAST_FACE_PIXELS:
                return True
    return False


def dense_lung(hu: Volume, lungs: Array, barred: Array, room: Array) -> tuple[Array, float] | None:
    """The dense parts beside `lungs`, and the value up to which they reach. None if there are none.

    They are darker than fat, and thicker than the blur of a lung's edge, which has the same values. Fat that shading
    has darkened lies along the skin, and touches the lungs little.
    """
    band = (hu.voxels > _DARKEST_HU) & ~barred
    least = _LEAST_ML / hu.grid.voxel_ml
    if np.count_nonzero(eroded(band & (hu.voxels < _DENSEST_HU)) & ~lungs) < least:
        return None
    beside_lung = dilated(dilated(lungs))
    body_hu = hu.voxels[eroded(eroded(hu.voxels > _BODY_HU)) & ~dilated(dilated(beside_lung))][::7]
    if body_hu.size == 0:
        return None
    fat_hu, muscle_hu = np.percentile(body_hu, (10, 75)).tolist()
    top_hu = min(_DENSEST_HU, fat_hu - _BELOW_FAT_HU, muscle_hu - _BELOW_MUSCLE_HU)
    aerated = (hu.voxels < top_hu) & ~barred
    parts, sizes = largest_components(eroded(band & aerated))
    is_lung = means_under(parts, beside_lung, len(sizes)) > _LEAST_BESIDE_LUNG
    is_lung &= means_under(parts, dilated(dilated(dilated(room))), len(sizes)) < _MOST_BESIDE_SKIN
    thick = looked_up(is_lung, parts)
    if np.count_nonzero(thick & ~lungs) < least:
        return None
    return dilated(dilated(thick) & aerated) & aerated & ~lungs, top_hu
