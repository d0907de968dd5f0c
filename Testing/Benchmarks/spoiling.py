"""Faults that the checks must find, made on purpose."""

import numpy as np
from scipy import ndimage

from lungreg.geometry.field import Field, Motion
from lungreg.geometry.field_algebra import invert
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume

LOBE_RADIUS_MM = 45
SLAB_MM = 20
BLOB_MM = 12


def point_in_lung(lungs, height):
    """The middle of one lung at a share of its height: 0 is the base and 1 the apex."""
    points = lungs.grid.points_mm(lungs.voxels == lungs.voxels.max())
    low, high = np.percentile(points[:, 2], (2, 98))
    return points[np.abs(points[:, 2] - low - height * (high - low)) < 5].mean(axis=0)


def spoiled(motion, centre_mm, error_mm):
    """The motion with an error in a ball the size of a lobe. It is smooth, and both directions still agree."""
    grid = motion.forward.grid
    share = 1 / (1 + np.exp((np.linalg.norm(grid.points_mm() - centre_mm, axis=-1) - LOBE_RADIUS_MM) / 6))
    forward = Field(motion.forward.vectors_mm + share[..., None] * error_mm, grid)
    return Motion(forward, invert(forward, motion.backward.grid, motion.backward))


def scattered(motion, lungs, error_mm):
    """The motion with an error in blobs a few centimetres wide, which together are a quarter of the lungs."""
    grid = motion.forward.grid
    blobs = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=grid.shape), BLOB_MM / grid.spacing_mm[::-1])
    is_wrong = blobs > np.percentile(blobs[resample(lungs, grid, order="nearest", outside=0).voxels > 0], 75)
    forward = Field(np.float32(motion.forward.vectors_mm + is_wrong[..., None] * error_mm), grid)
    return Motion(forward, motion.backward)


def with_slab(scan, level_mm, shift_mm):
    """The scan with the slices around a level taken from `shift_mm` further up, as wrong sorting leaves it."""
    grid = scan.grid
    slices = np.abs(np.arange(grid.shape[0]) - grid.to_index(level_mm)[2]) * grid.spacing_mm[2] < SLAB_MM / 2
    voxels = scan.voxels.copy()
    voxels[slices] = resample(scan, grid.shifted((0, 0, shift_mm)), dtype=voxels.dtype).voxels[slices]
    return Volume(voxels, grid)
