"""Masks as closed planar contours."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.geometry.volume import Volume


def traced(mask: Volume) -> Iterator[tuple[int, Array]]:
    """The outlines of a mask, each as its slice `k` and rows of patient positions, a point on each pixel edge.

    A hole is joined to its outline by a channel of no width (DICOM PS3.3 C.8.8.6.3, the keyhole technique). It then
    stays a hole both in systems that unite the contours of a slice and in those that take their exclusive or.
    """
    from contourpy import contour_generator

    if not mask.voxels.any():
        return
    box = mask.bounding_box()
    corner = np.array([box[2].start, box[1].start]) - 1
    for k in range(box[0].start, box[0].stop):
        plane = np.pad(mask.voxels[k][box[1:]] != 0, 1)
        for points, starts in zip(*contour_generator(z=plane, fill_type="OuterOffset").filled(0.5, 2), strict=True):
            outline, *holes = (ring[:-1] for ring in np.split(points, starts[1:-1]))
            ring = _with_keyholes(outline, holes) + corner
            yield k, mask.grid.to_mm(np.column_stack([ring, np.full(len(ring), k)]))


def _with_keyholes(ring: Array, holes: list[Array]) -> Array:
    """Lead a channel from each hole's leftmost vertex along its row, to the first boundary, which is a vertex too."""
    for hole in sorted(holes, key=lambda hole: hole[:, 0].min()):
        hole = np.roll(hole, -hole[:, 0].argmin(), axis=0)
        to_the_left = (ring[:, 1] == hole[0, 1]) & (ring[:, 0] < hole[0, 0])
        door = np.where(to_the_left, ring[:, 0], -1).argmax()
        ring = np.concatenate([ring[: door + 1], hole, hole[:1], ring[door:]])
    return ring
