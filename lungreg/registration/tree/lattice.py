"""The control points of one level, and the cubes of voxels that they stand for (section II-E)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array, Grid, neighbours
from lungreg.geometry.separable import Taps, filtered
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume
from lungreg.registration.tree.spanning_tree import lattice_edges
from lungreg.registration.view import View


@dataclass(frozen=True, eq=False)
class Lattice:
    """A grid of control points over an image that is cut into cubes, one for each."""

    grid: Grid
    nodes: Array
    """The control points that take part, as a mask."""
    image: Volume
    cube: int
    """The voxels along a cube's side."""
    descriptors: Volume | None = None

    @classmethod
    def over(cls, view: View, spacing_mm: Array, cube: int) -> Lattice:
        grid = view.grid(spacing_mm)
        voxel_mm = spacing_mm / cube
        voxels = Grid(np.multiply(grid.shape, cube), voxel_mm, grid.origin_mm - (cube - 1) / 2 * voxel_mm)
        nodes = view.inside(grid, spacing_mm[0] / 2)
        return cls(grid, nodes if nodes.any() else ~nodes, view.image(voxels), cube)

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.nodes))

    def edges(self) -> tuple[Array, Array]:
        """The pairs of neighbouring nodes, and the mean absolute difference between their cubes."""
        pairs, starts = lattice_edges(self.nodes)
        voxels, weights = self.image.voxels, []
        for axis in range(3):
            first, second = neighbours(axis, self.cube)
            difference = np.abs(voxels[first] - voxels[second])
            means = [Taps(np.arange(n) * self.cube, np.full((self.cube, n), 1 / self.cube)) for n in self.grid.shape]
            weights.append(filtered(difference, *means)[starts[axis]])
        return pairs, np.concatenate(weights)

    def spread(self, values: Array) -> Array:
        """Values `[node, channel]` on the whole grid: points that take no part follow the nodes near them."""
        known = self.nodes.copy()
        out = np.zeros((values.shape[1], *self.grid.shape), np.float32)
        out[:, known] = values.T
        sigma = 0.7
        while not known.all():
            weight = gaussian(known, sigma)
            reached = ~known & (weight > 1e-3)
            for channel in out:
                channel[reached] = gaussian(channel, sigma)[reached] / weight[reached]
            known |= reached
            sigma *= 2
        return np.moveaxis(out, 0, -1)


def b_spline(coefficients: Field, order: int) -> Field:
    """The B-spline of this order, as a linear field on a grid twice as fine."""
    grid = coefficients.grid
    taps = []
    for count in grid.shape:
        first = np.arange(2 * count - 1) // 2 - 1
        distance = np.arange(2 * count - 1) / 2 - (first + np.arange(4)[:, None])
        taps.append(Taps(first, _basis(np.abs(distance), order)))
    vectors_mm = np.stack([filtered(coefficients.vectors_mm[..., axis], *taps) for axis in range(3)], axis=-1)
    return Field(vectors_mm, Grid(vectors_mm.shape[:3], grid.spacing_mm / 2, grid.origin_mm, grid.direction))


def _basis(distance: Array, order: int) -> Array:
    def ramp(end: float) -> Array:
        return np.maximum(end - distance, 0) ** order

    return ramp(1) if order == 1 else (ramp(1.5) - 3 * ramp(0.5)) / 2 if order == 2 else (ramp(2) - 4 * ramp(1)) / 6
