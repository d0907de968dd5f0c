"""Closed planar contours as masks: filled in their own planes, and then resampled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.segment import box_around
from lungreg.geometry.slabs import Sections, inferred_slabs, levels, slabs_on
from lungreg.geometry.volume import Volume

_SAME_PLANE_MM = 0.3  # coordinates may have a single decimal
_SAME_DIRECTION = 0.2  # the sine of the angle by which a contour may leave the planes of the others
_ON_SLICE = 0.05  # of a slice
_SAMPLES_ACROSS = 300
_WIDE_PIXELS = 100  # counting centres then gives the volume to a percent


class Contours:
    """All the structures of a file, each as closed rings of patient positions. They show each other's slices."""

    def __init__(self, structures: Mapping[str, Sequence[Array]]) -> None:
        self.structures = structures

    def filled(self, name: str, grid: Grid, slices_mm: Array | None = None) -> Volume | None:
        """A structure on a box of `grid`, or None if it lies beyond. A ring inside another is a hole.

        `slices_mm` holds a point of each of the CT slices that it was drawn on, if they are known. They are parallel
        to those of `grid`.
        """
        masks = [
            mask for stack in self._stacks if name in stack.rings and (mask := stack.filled(name, grid, slices_mm))
        ]
        if len(masks) < 2:
            return masks[0] if masks else None
        return Volume(np.max([resample(one, grid, order="nearest", outside=0).voxels for one in masks], axis=0), grid)

    @cached_property
    def _stacks(self) -> list[_Stack]:
        """The rings by the direction of their planes. Nearly every file has just one."""
        left = [(name, ring) for name, rings in self.structures.items() for ring in rings]
        stacks = []
        while left:
            points_mm = np.concatenate([ring for _, ring in left])
            counts = np.array([len(ring) for _, ring in left])
            starts = np.cumsum(counts) - counts
            offsets = points_mm - np.repeat(np.add.reduceat(points_mm, starts) / counts[:, None], counts, axis=0)
            spreads = np.stack([np.add.reduceat(offsets * offsets[:, [axis]], starts) for axis in range(3)], axis=1)
            widths, axes = np.linalg.eigh(spreads / counts[:, None, None])
            seed = widths[:, 1].argmax()
            across = np.einsum("i,nij,j->n", axes[seed, :, 0], spreads, axes[seed, :, 0]) / counts
            belongs = np.sqrt(np.abs(across)) <= 0.05 + _SAME_DIRECTION * np.sqrt(np.abs(widths[:, 2]))
            belongs[seed] = True
            rings: dict[str, list[Array]] = {}
            for n in np.flatnonzero(belongs):
                rings.setdefault(left[n][0], []).append(left[n][1])
            stacks.append(_Stack(rings, np.linalg.eigh(spreads[belongs].sum(axis=0))[1][:, 0], {}))
            left = [entry for entry, is_taken in zip(left, belongs, strict=True) if not is_taken]
        return stacks


@dataclass(frozen=True, eq=False)
class _Stack:
    """The rings that share a normal, by structure."""

    rings: dict[str, list[Array]]
    normal: Array
    inferred: dict[tuple[float, float], dict[str, Array]]

    def filled(self, name: str, grid: Grid, slices_mm: Array | None) -> Volume | None:
        step_mm = float(np.linalg.norm(self.normal @ grid.index_to_mm[:3, :3]))
        tolerance_mm = min(_SAME_PLANE_MM, 0.4 * step_mm)
        planes = self._planes(name, tolerance_mm)
        slabs = None
        if slices_mm is not None:
            normal = grid.mm_to_index[2, :3] / np.linalg.norm(grid.mm_to_index[2, :3])
            if max(np.ptp(np.concatenate(plane) @ normal) for plane in planes) < 2 * tolerance_mm:
                heights_mm = np.array([np.concatenate(plane).mean(axis=0) for plane in planes]) @ normal
                slabs = slabs_on(heights_mm, slices_mm @ normal, tolerance_mm)
        if slabs is None:
            normal, slabs = self.normal, self._slabs(tolerance_mm, step_mm)[name]
        return _filled(planes, slabs, normal, grid)

    def _planes(self, name: str, tolerance_mm: float) -> list[list[Array]]:
        rings = self.rings[name]
        numbers = levels(np.array([ring.mean(axis=0) for ring in rings]) @ self.normal, tolerance_mm)
        return [[rings[n] for n in np.flatnonzero(numbers == plane)] for plane in range(numbers.max() + 1)]

    def _slabs(self, tolerance_mm: float, fallback_mm: float) -> dict[str, Array]:
        if (key := (tolerance_mm, fallback_mm)) not in self.inferred:
            axes = _axes(self.normal, np.eye(3))
            sections = [_sections(self._planes(name, tolerance_mm), axes) for name in self.rings]
            self.inferred[key] = dict(zip(self.rings, inferred_slabs(sections, *key), strict=True))
        return self.inferred[key]


def _axes(normal: Array, like: Array) -> Array:
    """Square axes, as columns: the third is `normal`, and the first is as near as can be to one of `like`."""
    first = like[:, np.flatnonzero(np.arange(3) != np.abs(normal @ like).argmax())[0]]
    first = first - (first @ normal) * normal
    first /= np.linalg.norm(first)
    return np.column_stack([first, np.cross(normal, first), normal])


def _sections(planes: list[list[Array]], axes: Array) -> Sections:
    def area(ring: Array) -> float:
        x, y = (ring - ring[0]).T[:2]
        return abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2

    turned = [[ring @ axes for ring in plane] for plane in planes]
    points = [np.concatenate(plane) for plane in turned]
    return Sections(
        np.array([plane[:, 2].mean() for plane in points]),
        np.array([sum(map(area, plane)) for plane in turned]),
        np.array([(plane[:, :2].min(axis=0), plane[:, :2].max(axis=0)) for plane in points]),
    )


def _filled(planes: list[list[Array]], slabs: Array, normal: Array, grid: Grid) -> Volume | None:
    """`slabs` holds the heights along `normal` between which each plane's rings are the structure's section."""
    faces = [  # each plane's points, at the bottom and at the top of its slab
        points + (slab[:, None] - points @ normal)[..., None] * normal
        for points, slab in zip(map(np.concatenate, planes), slabs, strict=True)
    ]
    box = box_around(np.concatenate(faces, axis=1), grid)
    if box is None:
        return None
    grid = grid.cropped(box)
    centres = _by_centres(planes, slabs, faces, grid)
    if centres is not None and (min(grid.shape[1:]) > _WIDE_PIXELS or _follow_pixels(planes, grid)):
        return Volume(centres, grid)
    shares = _coverage(planes, slabs, normal, grid)
    if centres is not None and abs(np.count_nonzero(centres) - shares.sum()) <= 0.01 * shares.sum():
        return Volume(centres, grid)
    return Volume(_most_covered(shares), grid)


def _by_centres(planes: list[list[Array]], slabs: Array, faces: list[Array], grid: Grid) -> Array | None:
    """The voxels whose centres are inside, as planning systems have it; or None if the slabs are not whole slices."""
    edges = [grid.to_index(face)[..., 2] + 0.5 for face in faces]
    spans = np.rint([edge[:, 0] for edge in edges])
    strays = [np.abs(edge - span[:, None]).max() for edge, span in zip(edges, spans, strict=True)]
    true_k, whole_k = np.diff(slabs).sum() * np.linalg.norm(grid.mm_to_index[2, :3]), np.abs(np.diff(spans)).sum()
    if np.max(strays, where=slabs[:, 1] > slabs[:, 0], initial=0) > _ON_SLICE or abs(whole_k - true_k) > 0.005 * true_k:
        return None
    voxels = np.zeros(grid.shape, np.uint8)
    for plane, (low, high) in zip(planes, np.sort(spans).clip(0).astype(int), strict=True):
        voxels[low:high] |= _even_odd([grid.to_index(ring) for ring in plane], *grid.shape[1:])
    return voxels


def _follow_pixels(planes: list[list[Array]], grid: Grid) -> bool:
    """Whether the contours were traced around a mask of this grid, which they should then give back."""
    halves = 2 * grid.to_index(np.concatenate([ring for plane in planes for ring in plane]))[:, :2]
    return bool(np.abs(halves - np.rint(halves)).max() < 0.2)


def _coverage(planes: list[list[Array]], slabs: Array, normal: Array, grid: Grid) -> Array:
    """The share of each voxel that the structure fills."""
    axes = _axes(normal, grid.direction)
    spacing_mm = np.linalg.norm(axes.T @ grid.index_to_mm[:3, :3], axis=1)
    # Where the planes are parallel to the grid's, this lattice is the grid's own, and nothing is blurred.
    own = Grid((1, 1, 1), spacing_mm, grid.origin_mm, axes).continued(grid.corners_mm())
    shares = np.zeros(own.shape, np.float32)
    levels_k = np.arange(own.shape[0])
    for plane, (low, high) in zip(planes, (slabs - own.origin_mm @ normal) / spacing_mm[2], strict=True):
        weights = np.minimum(high, levels_k + 0.5) - np.maximum(low, levels_k - 0.5)
        if (reached := np.flatnonzero(weights > 0)).size:
            for area, section in _pixel_shares([own.to_index(ring)[:, :2] for ring in plane], own.size[:2]):
                shares[reached, *area] += weights[reached, None, None] * section
    return resample(Volume(shares, own), grid, outside=0).voxels


def _pixel_shares(rings: list[Array], size: Array) -> Iterator[tuple[tuple[slice, slice], Array]]:
    """The rows and columns that a plane's rings reach, if any, and the share of each pixel inside them."""
    points = np.concatenate(rings)
    low, high = np.clip([np.floor(points.min(axis=0)), np.ceil(points.max(axis=0)) + 1], 0, size).astype(int)
    width, height = (high - low).tolist()
    if width and height:
        fine = int(np.clip(np.ceil(_SAMPLES_ACROSS / max(width, height)), 2, 16))
        inside = _even_odd([(ring - low + 0.5) * fine - 0.5 for ring in rings], height * fine, width * fine)
        counts = inside.reshape(height, fine, -1).sum(axis=1, dtype=np.float32).reshape(height, width, fine).sum(axis=2)
        yield np.s_[low[1] : high[1], low[0] : high[0]], counts / fine**2


def _most_covered(shares: Array) -> Array:
    """As many voxels as make up the volume. A cut at one half would gain or lose a slice at each flat end."""
    voxels = (shares > 0.999).view(np.uint8)
    partial = np.flatnonzero((shares > 0.001) & (shares <= 0.999))
    if partial.size:
        values = shares.ravel()[partial]
        index = np.array(np.unravel_index(partial, shares.shape)[1:])
        from_axis = np.hypot(*(index - index.mean(axis=1, keepdims=True)))  # among equals, so that they lie together
        order = np.lexsort([from_axis, -values.round(2)])
        voxels.ravel()[partial[order[: max(round(float(values.sum(dtype=float))), not voxels.any())]]] = 1
    return voxels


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
