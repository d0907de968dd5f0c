"""Lobes for any lung mask, cut by planes where the fissures usually lie."""

import numpy as np

from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume

TOTAL_SEGMENTATOR = tuple(
    f"lung_{lobe}_lobe_{side}"
    for lobe, side in (
        ("upper", "left"),
        ("lower", "left"),
        ("upper", "right"),
        ("middle", "right"),
        ("lower", "right"),
    )
)


def cut_into_lobes(lungs, slope=1.0, lower_share=0.47, middle_share=0.3):
    """Labels 1 to 5 as lungmask has them. `slope` is the oblique fissures' rise towards the back."""
    _, back, up = np.moveaxis(lungs.grid.points_mm(), -1, 0)
    labels, across = np.zeros(lungs.grid.shape, np.uint8), slope * back - up
    for side, upper, lower in ((2, 1, 2), (1, 3, 5)):
        lung = lungs.voxels == side
        labels[lung] = np.where(across[lung] > np.quantile(across[lung], 1 - lower_share), lower, upper)
    labels[(labels == 3) & (up < np.quantile(up[labels == 3], middle_share))] = 4
    return Volume(labels, lungs.grid)


def breathing_lobes(thorax):
    """The phantom's lobes at exhale and at inhale, whose fissures move with the tissue."""
    exhale = cut_into_lobes(thorax.exhale_lungs)
    return exhale, resample(exhale, thorax.grid, thorax.motion().backward, order="nearest", outside=0)


def relabelled(labels, values):
    return Volume(np.array([0, *values], np.uint8)[labels.voxels], labels.grid)


def as_segments(labels, names):
    return {name: Volume((labels.voxels == n).view(np.uint8), labels.grid) for n, name in enumerate(names, 1) if name}
