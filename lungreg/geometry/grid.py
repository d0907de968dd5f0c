"""A lattice of points in patient space. docs/conventions.md fixes the axis order and the frame."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Box = tuple[slice, ...]
"""Index ranges in array order (k, j, i)."""


def neighbours(axis: int, distance: int = 1) -> tuple[Box, Box]:
    """Two boxes of an array, whose items pair up `distance` apart along an array axis."""
    before = (slice(None),) * axis
    return (*before, slice(-distance)), (*before, slice(distance, None))


@dataclass(frozen=True, eq=False)
class Grid:
    """Where the voxels of an array `[k, j, i]` lie, in LPS millimetres.

    `shape` is in array order. `spacing_mm` and the columns of `direction` are in the order (i, j, k), as in ITK.
    """

    shape: tuple[int, ...]
    spacing_mm: Array
    origin_mm: Array
    direction: Array

    def __init__(
        self,
        shape: ArrayLike,
        spacing_mm: ArrayLike = 1.0,
        origin_mm: ArrayLike = 0.0,
        direction: ArrayLike | None = None,
    ) -> None:
        for name, value in (
            ("shape", tuple(int(n) for n in np.asarray(shape))),
            ("spacing_mm", np.full(3, spacing_mm, float)),
            ("origin_mm", np.full(3, origin_mm, float)),
            ("direction", np.eye(3) if direction is None else np.array(direction, float).reshape(3, 3)),
        ):
            object.__setattr__(self, name, value)

    @classmethod
    def from_matrix(cls, shape: ArrayLike, index_to_mm: ArrayLike) -> Grid:
        matrix = np.asarray(index_to_mm, float)
        spacing_mm = np.linalg.norm(matrix[:3, :3], axis=0)
        return cls(shape, spacing_mm, matrix[:3, 3], matrix[:3, :3] / spacing_mm)

    @classmethod
    def around(cls, points_mm: Array, spacing_mm: ArrayLike, direction: ArrayLike | None = None) -> Grid:
        """The smallest grid of this spacing and direction that encloses the points, centred on them."""
        unit = cls((1, 1, 1), spacing_mm, 0.0, direction)
        index = unit.to_index(points_mm).reshape(-1, 3)
        low, high = index.min(axis=0), index.max(axis=0)
        cells = np.maximum(np.ceil(high - low - 1e-3), 1)
        return cls(cells[::-1] + 1, spacing_mm, unit.to_mm((low + high - cells) / 2), direction)

    @cached_property
    def index_to_mm(self) -> Array:
        """The 4×4 matrix from (i, j, k) to LPS."""
        matrix = np.eye(4)
        matrix[:3, :3] = self.direction * self.spacing_mm
        matrix[:3, 3] = self.origin_mm
        return matrix

    @cached_property
    def mm_to_index(self) -> Array:
        return np.linalg.inv(self.index_to_mm)

    @property
    def size(self) -> Array:
        """The voxel counts in the order (i, j, k)."""
        return np.array(self.shape[::-1])

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.index_to_mm))) / 1000

    def to_mm(self, index: ArrayLike) -> Array:
        """Patient positions of indices `[..., (i, j, k)]`."""
        return np.asarray(index, float) @ self.index_to_mm[:3, :3].T + self.origin_mm

    def to_index(self, points_mm: ArrayLike) -> Array:
        """Fractional indices `[..., (i, j, k)]` of patient positions."""
        return (np.asarray(points_mm, float) - self.origin_mm) @ self.mm_to_index[:3, :3].T

    def points_mm(self, where: Array | None = None) -> Array:
        """Every voxel's position, `[k, j, i, 3]`; or, as rows, those where a mask is set."""
        index = np.moveaxis(np.indices(self.shape), 0, -1) if where is None else np.argwhere(where)
        return self.to_mm(index[..., ::-1])

    def corners_mm(self, margin_voxels: float = 0.0) -> Array:
        """The eight outermost voxel centres; with a margin of 0.5, the corners of the space that the voxels fill."""
        return self.to_mm(list(itertools.product(*((-margin_voxels, n - 1 + margin_voxels) for n in self.size))))

    def contains(self, points_mm: ArrayLike) -> Array:
        """Whether each point lies in a voxel."""
        index = self.to_index(points_mm)
        return np.all((index >= -0.5) & (index <= self.size - 0.5), axis=-1)

    def matches(self, other: Grid) -> bool:
        """Whether both grids have the same voxels, to a thousandth of a millimetre."""
        return self.shape == other.shape and bool(np.abs(self.corners_mm(0.5) - other.corners_mm(0.5)).max() < 1e-3)

    def cropped(self, box: Box) -> Grid:
        """The grid of `array[box]`."""
        ranges = [range(n)[part] for n, part in zip(self.shape, box, strict=True)]
        start, step = np.array([(part.start, part.step) for part in ranges[::-1]]).T
        return Grid(
            [len(part) for part in ranges],
            self.spacing_mm * abs(step),
            self.to_mm(start),
            self.direction * np.sign(step),
        )

    def upright(self) -> Grid:
        """The same points, with the axes in the order and sense that is nearest to L, P and S."""
        order = list(max(itertools.permutations(range(3)), key=lambda axes: np.abs(self.direction[:, axes]).trace()))
        direction = self.direction[:, order] * np.where(self.direction[:, order].diagonal() < 0, -1, 1)
        return Grid.around(self.corners_mm(), self.spacing_mm[order], direction)

    def respaced(self, spacing_mm: ArrayLike) -> Grid:
        """A grid with the same axes and another spacing that encloses this one's voxel centres."""
        return Grid.around(self.corners_mm(), spacing_mm, self.direction)

    def continued(self, points_mm: Array) -> Grid:
        """The smallest part of this lattice, continued without end, that encloses the points."""
        index = self.to_index(points_mm).reshape(-1, 3)
        first, last = np.floor(index.min(axis=0) + 1e-3), np.ceil(index.max(axis=0) - 1e-3)
        return Grid(np.maximum(last - first + 1, 2)[::-1], self.spacing_mm, self.to_mm(first), self.direction)

    def shifted(self, offset_mm: ArrayLike) -> Grid:
        return replace(self, origin_mm=self.origin_mm + offset_mm)

    def scaled(self, factor: float) -> Grid:
        """The same voxels in a patient space that is enlarged about its origin."""
        return (
            self if factor == 1 else Grid(self.shape, self.spacing_mm * factor, self.origin_mm * factor, self.direction)
        )

    def transformed(self, matrix: Array) -> Grid:
        """The same voxels after a 4×4 map of patient space."""
        return Grid.from_matrix(self.shape, matrix @ self.index_to_mm)
