"""The lungs' fine structure as specks of tissue. Each keeps its mass as it moves, so breathing conserves mass."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from lungreg.geometry.grid import Array, Grid
from lungreg.phantom.anatomy import APEX_MM, Anatomy

_TIPS_PER_TREE = 200
_TIP_RADIUS_MM = 0.85
_TEXTURE_SPECKS = 30_000
_TEXTURE_MM3 = 2.5
_GOLDEN_ANGLE = 2.39996


@dataclass(frozen=True, eq=False)
class Vessels:
    """Two branching trees in each lung, and the parenchyma's texture."""

    starts_mm: Array
    stops_mm: Array
    radii_mm: Array
    texture_mm: Array
    texture_mm3: Array

    @classmethod
    def grown(cls, anatomy: Anatomy, random: np.random.Generator) -> Vessels:
        corner = np.array([anatomy.half_width_mm, anatomy.half_depth_mm, APEX_MM])
        points = random.uniform(-corner, corner, (4 * _TEXTURE_SPECKS, 3)).astype(np.float32)
        points = points[anatomy.lungs(points.T) > 0][:_TEXTURE_SPECKS]
        branches: list[tuple[Array, Array, float]] = []
        for side, offset_mm in itertools.product((-1, 1), ((0, -8, 8), (0, 4, -16))):
            tips = random.choice(points[side * points[:, 0] > 0], _TIPS_PER_TREE, replace=False)
            _branch(anatomy.hilum_mm(side) * (0.5, 1, 1) + offset_mm, tips, random, branches)
        starts, stops, radii = (np.array(column, np.float32) for column in zip(*branches, strict=True))
        return cls(starts, stops, radii, points, random.exponential(_TEXTURE_MM3, len(points)))

    def specks(self, apart_mm: float) -> tuple[Array, Array]:
        """Positions `[n, 3]` and volumes in mm³. A branch is a bundle of threads, about `apart_mm` apart."""
        axes = self.stops_mm - self.starts_mm
        lengths = np.linalg.norm(axes, axis=1)
        beads = np.ceil(lengths / apart_mm).astype(int)
        threads = np.ceil(np.pi * (self.radii_mm / apart_mm) ** 2).astype(int)
        counts = beads * threads
        branch = np.repeat(np.arange(len(counts)), counts)
        thread, bead = np.divmod(np.arange(counts.sum()) - (np.cumsum(counts) - counts)[branch], beads[branch])
        first = np.cross(axes, (0.36, 0.48, 0.8))
        first /= np.linalg.norm(first, axis=1, keepdims=True)
        second = np.cross(axes / lengths[:, None], first)
        turn = self.radii_mm[branch] * np.sqrt(thread / threads[branch]) * np.exp(1j * _GOLDEN_ANGLE * thread)
        points = self.starts_mm[branch] + axes[branch] * ((bead + 0.5) / beads[branch])[:, None]
        points += first[branch] * turn.real[:, None] + second[branch] * turn.imag[:, None]
        volumes = (np.pi * self.radii_mm**2 * lengths / counts)[branch]
        return np.vstack([points, self.texture_mm]).astype(np.float32), np.concatenate([volumes, self.texture_mm3])


def _branch(start: Array, tips: Array, random: np.random.Generator, branches: list[tuple[Array, Array, float]]) -> None:
    """Grow part of the way toward the tips' centre, halve them, and go on toward each half."""
    centre = tips.mean(axis=0)
    stop = centre if len(tips) == 1 else start + 0.42 * (centre - start)
    branches.append((start, stop, _TIP_RADIUS_MM * len(tips) ** 0.34))
    if len(tips) > 1:
        along = (tips - centre) @ (random.normal(size=3) * (np.ptp(tips, axis=0) + 1e-3) ** 2)
        for half in np.array_split(tips[np.argsort(along)], 2):
            _branch(stop, half, random, branches)


def deposit(points_mm: Array, volumes_mm3: Array, grid: Grid) -> Array:
    """The share of each voxel that the specks fill, each spread linearly over its eight neighbours."""
    index = grid.to_index(points_mm)
    inside = np.all((index >= 0) & (index < grid.size - 1), axis=1)
    share, low = np.modf(index[inside])
    strides = np.cumprod([1, *grid.size[:2]])
    first = low.astype(int) @ strides
    corners = np.array(list(itertools.product((0, 1), repeat=3)))
    weights = [volumes_mm3[inside] * np.abs(1 - corner - share).prod(axis=1) for corner in corners]
    total = np.bincount((first + (corners @ strides)[:, None]).ravel(), np.ravel(weights), np.prod(grid.shape))
    return (total / (1000 * grid.voxel_ml)).astype(np.float32).reshape(grid.shape)
