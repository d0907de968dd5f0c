"""The guided filter (He, Sun and Tang, IEEE PAMI 35:1397, 2013), which makes the field of the supervoxels dense."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.geometry.smoothing import box_mean


def guided_filter(vectors: Array, guide: Array, radius_voxels: int, smoothness: float) -> Array:
    """Smooth `vectors[k, j, i, :]` except across the edges of `guide`.

    In each window the vectors are fitted by a linear function of the guide, and each voxel takes the mean of the fits
    that cover it. An edge is kept if the guide's variance around it is well above `smoothness`.
    """
    guide = guide.astype(np.float32, copy=False)
    guide_mean = box_mean(guide, radius_voxels)
    variance = np.maximum(box_mean(guide * guide, radius_voxels) - guide_mean * guide_mean, 0) + np.float32(smoothness)
    filtered = np.empty(vectors.shape, np.float32)
    for axis in range(vectors.shape[-1]):
        values = np.ascontiguousarray(vectors[..., axis], np.float32)
        mean = box_mean(values, radius_voxels)
        slope = (box_mean(values * guide, radius_voxels) - mean * guide_mean) / variance
        offset = mean - slope * guide_mean
        filtered[..., axis] = box_mean(slope, radius_voxels) * guide + box_mean(offset, radius_voxels)
    return filtered
