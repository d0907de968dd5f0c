"""Figures by which a ventilation map can be judged without a true map."""

import numpy as np
from scipy import ndimage
from scipy.stats import spearmanr

from lungreg.geometry.resample import resample


def band_ratio(result):
    """The RMS slope of the map from head to foot over that within a slice, 6 mm inside the lungs."""
    box, spacing_mm = result.exhale_lungs.bounding_box(10), result.exhale_lungs.grid.spacing_mm[::-1]
    core = ndimage.distance_transform_edt(result.exhale_lungs.voxels[box] > 0, spacing_mm) > 6
    up, *within = (np.mean(slope[core] ** 2) for slope in np.gradient(result.ventilation.voxels[box], *spacing_mm))
    return float(np.sqrt(up / np.mean(within)))


def negative_share(result):
    return float(np.mean(result.ventilation.voxels[result.exhale_lungs.voxels > 0] < 0))


def rank_correlation(result, other, other_lungs):
    """Of a result's map with another map, where both have lung."""
    grid = result.ventilation.grid
    both = (result.exhale_lungs.voxels > 0) & (resample(other_lungs, grid, order="nearest").voxels > 0)
    return float(spearmanr(result.ventilation.voxels[both], resample(other, grid).voxels[both])[0])
