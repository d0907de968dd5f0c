"""Masks as closed planar contours, and back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.segment import box_around
from lungreg.geometry.volume import Volume

_PLANAR_SLICES = 0.1  # how far a contour may leave a plane of the grid
_WIDEST_GAP_MM = 7.5  # contours further apart than any slices are separate things


def traced(mask: Volume) -> Iterator[tuple[int, Array]]:
    """The outlines of a mask, each as its slice `k` and rows of patient positions, halfway between voxel centres.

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
            corners = _corners(_with_keyholes(outline, holes)) + corner
            yield k, mask.grid.to_mm(np.column_stack([corners, np.full(len(corners), k)]))


def _with_keyholes(ring: Array, holes: list[Array]) -> Array:
    """Lead a channel from each hole's leftmost vertex along its row, to the first boundary, which is a vertex too."""
    for hole in sorted(holes, key=lambda hole: hole[:, 0].min()):
        hole = np.roll(hole, -hole[:, 0].argmin(), axis=0)
        to_the_left = (ring[:, 1] == hole[0, 1]) & (ring[:, 0] < hole[0, 0])
        door = np.where(to_the_left, ring[:, 0], -1).argmax()
        ring = np.concatenate([ring[: door + 1], hole, hole[:1], ring[door:]])
    return ring


def _corners(ring: Array) -> Array:
    heading = np.sign(np.diff(ring, axis=0, prepend=ring[-1:], append=ring[:1]))
    return ring[(heading[1:] != heading[:-1]).any(axis=1)]


def slice_gap_mm(contours: Sequence[Array]) -> float:
    """The distance between the slices that contours were drawn on; 0 if they do not show it."""
    if not contours:
        return 0.0
    gaps = np.diff(np.sort([contour[0] for contour in contours] @ _axes(contours)[:, 2]))
    gaps = gaps[(gaps > 0.1) & (gaps <= _WIDEST_GAP_MM)]
    return float(np.median(gaps)) if gaps.size else 0.0


def filled(contours: Sequence[Array], grid: Grid, thickness_mm: float = 0.0) -> Volume | None:
    """The voxels whose centres lie in an odd number of a slice's contours, or None if all lie beyond `grid`.

    The mask lies on a box of `grid`, or, if the contours cut across that grid's slices, on a grid of their own.
    Each plane of contours stands for a slab of `thickness_mm`, and at least for one slice.
    """
    if max(np.ptp(grid.to_index(contour)[:, 2]) for contour in contours) > _PLANAR_SLICES:
        fine_mm = grid.spacing_mm.min() / 2
        grid = Grid.around(grid.corners_mm(1), (fine_mm, fine_mm, fine_mm), _axes(contours))
    reach = max(thickness_mm * np.linalg.norm(grid.mm_to_index[2, :3]), 1) / 2
    box = box_around(np.concatenate(contours), grid, int(np.ceil(reach)))
    if box is None:
        return None
    grid = grid.cropped(box)
    rings = sorted((grid.to_index(contour) for contour in contours), key=lambda ring: ring[0, 2])
    levels = np.array([ring[0, 2] for ring in rings])
    voxels = np.zeros(grid.shape, np.uint8)
    for k in range(grid.shape[0]):
        nearest = levels[np.abs(levels - k - 1e-3).argmin()]
        if abs(nearest - k - 1e-3) <= reach:
            voxels[k] = _even_odd([rings[n] for n in np.flatnonzero(abs(levels - nearest) < 0.02)], *grid.shape[1:])
    return Volume(voxels, grid)


def _axes(contours: Sequence[Array]) -> Array:
    """Right-handed axes, as columns, of which the third is normal to the contours."""
    spread = sum(offsets.T @ offsets for offsets in (contour - contour.mean(axis=0) for contour in contours))
    axes = np.linalg.eigh(spread)[1][:, ::-1]
    return axes * (1, 1, np.sign(np.linalg.det(axes)))


def _even_odd(rings: list[Array], height: int, width: int) -> Array:
    """Each edge flips the pixels to its right, in every row that it crosses."""
    start, stop = np.concatenate(rings), np.concatenate([np.roll(ring, -1, axis=0) for ring in rings])
    rows = np.clip(np.ceil(np.sort([start[:, 1], stop[:, 1]], axis=0)), 0, height).astype(int)
    counts = rows[1] - rows[0]
    edge = np.repeat(np.arange(len(counts)), counts)
    row = np.arange(len(edge)) - (np.cumsum(counts) - counts - rows[0])[edge]
    run = (stop - start)[edge]
    column = np.ceil(start[edge, 0] + (row - start[edge, 1]) * run[:, 0] / run[:, 1]).clip(0, width).astype(int)
    flips = np.bincount(row * (width + 1) + column, minlength=height * (width + 1)).astype(np.uint8)
    return np.bitwise_xor.accumulate(flips.reshape(height, -1), axis=1)[:, :width] & 1
