"""Lobes from one scan of a pair to the other, so that they divide its lungs as they did their own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lungreg.analysis.regions.lobes import LOBES, lobe_labels
from lungreg.geometry.field import Motion
from lungreg.geometry.grid import Array
from lungreg.geometry.masks import moved_mask
from lungreg.geometry.resample import resample
from lungreg.geometry.segment import Segment, pasted
from lungreg.geometry.volume import Volume

_NO_LOBE = len(LOBES) + 1
_RIM_MM = 10.0


def propagated_lobes(lobes: Mapping[str, Segment], own: Volume, lungs: Volume, motion: Motion) -> dict[str, Segment]:
    """Segments of the scan whose lung mask is `own`, on the grid of `lungs`, over which `motion.forward` lies.

    Two registered lung masks differ by a rim of a few percent. It goes to the nearest lobe: without it every lobe
    would seem smaller in the other scan, by a good part of a breath.
    """
    named = {name: moved_mask(lobe, own.grid) for name, lobe in lobes.items() if name in LOBES}
    moved = {name: moved_mask(lobe, lungs.grid, motion) for name, lobe in lobes.items() if name not in named}
    if named:
        labels, box = lobe_labels(named, own.grid), lungs.bounding_box()
        labels.voxels[(labels.voxels == 0) & (own.voxels != 0)] = _NO_LOBE
        part = lungs.cropped(box)
        warped = resample(labels, part.grid, motion.forward, order="nearest", outside=0).voxels
        filled = _grown(warped, part.voxels != 0, int(np.ceil(_RIM_MM / part.grid.spacing_mm.min())))
        for name, lobe in named.items():
            voxels = pasted((filled == LOBES.index(name) + 1).view(np.uint8), box, lungs.grid)
            moved[name] = replace(lobe, voxels=voxels, grid=lungs.grid)
    return {name: moved[name] for name in lobes}


def _grown(labels: Array, inside: Array, steps: int) -> Array:
    """The labels inside a mask, each spread to its unlabelled neighbours there."""
    padded = np.pad(labels * inside, 1)
    flat, empty = padded.ravel(), np.flatnonzero(np.pad(inside & (labels == 0), 1))
    offsets = np.outer((1, -1), padded.strides).reshape(-1, 1) // padded.itemsize
    for _ in range(steps):
        flat[empty] = flat[empty + offsets].max(axis=0)
        empty = empty[flat[empty] == 0]
    return padded[1:-1, 1:-1, 1:-1]
