"""Segments that a planner can use: without the islands and holes of a few pixels that a threshold leaves."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.geometry.segment import Segment, pasted
from lungreg.geometry.volume import Volume

LEAST_AREA_MM2 = 100.0
LEAST_PIXELS = 9
LEAST_VOLUME_ML = 1.0
_ADULT_ML = 2000.0  # in smaller lungs the limits shrink in proportion


def without_specks(segments: Mapping[str, Segment]) -> dict[str, Segment]:
    """Segments that share out the lungs, after each speck has joined the segment that it touches most.

    Specks are found in each axial slice and then in space. One that touches no other segment is a scrap of the lungs'
    own outline, and is in no segment.
    """
    grid = next(iter(segments.values())).grid
    whole = np.zeros(grid.shape, np.uint8)
    for value, segment in enumerate(segments.values(), 1):
        whole[segment.voxels != 0] = value
    box = Volume(whole, grid).bounding_box()
    labels = np.pad(whole[box], 1)
    share = min(np.count_nonzero(labels) * grid.voxel_ml / _ADULT_ML, 1)
    across = int(np.abs(grid.direction[2]).argmax())
    pixel_mm2 = np.delete(grid.spacing_mm, across).prod()
    for plane in np.moveaxis(labels, 2 - across, 0):
        _absorb(plane, max(LEAST_AREA_MM2 * share ** (2 / 3) / pixel_mm2, LEAST_PIXELS))
    _absorb(labels, LEAST_VOLUME_ML * share / grid.voxel_ml)
    return {
        name: replace(segment, voxels=pasted((labels[1:-1, 1:-1, 1:-1] == value).view(np.uint8), box, grid))
        for value, (name, segment) in enumerate(segments.items(), 1)
    }


def _absorb(labels: Array, least: float) -> None:
    """Relabel the pieces of fewer than `least` items, the smallest first. The array's border must be 0."""
    from scipy import ndimage

    while labels.any():
        pieces, count = np.zeros(labels.shape, np.int32), 0
        for value in range(1, int(labels.max()) + 1):
            own, more = ndimage.label(labels == value)
            np.add(own, count, out=pieces, where=own != 0)
            count += more
        sizes, boxes = np.bincount(pieces.ravel())[1:], ndimage.find_objects(pieces)
        small = [n for n in np.argsort(sizes, kind="stable") if sizes[n] < least]
        if not small:
            return
        grown = np.zeros(count + 1, bool)
        for n in small:
            if not grown[n + 1]:  # otherwise it may be large enough now, which the next round shows
                box = tuple(slice(part.start - 1, part.stop + 1) for part in boxes[n])
                piece = pieces[box] == n + 1
                rim = ndimage.binary_dilation(piece) & ~piece & (labels[box] != 0)
                value = int(np.bincount(labels[box][rim], minlength=1).argmax())
                labels[box][piece] = value
                grown[pieces[box][rim & (labels[box] == value)]] = True
