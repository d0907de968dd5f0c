"""Where the lungs lie among the scanner's slices, and how far the breath takes them across those."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lungreg.analysis.ventilation.pair import Matched
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import field_on, move_points
from lungreg.geometry.grid import Array, Grid

_POINTS = 2000
_LEAST_TURN_DEGREES = 6.0  # a breath by itself turns the lungs by less
_MOST_APEX_MM = 8.0  # and moves their top by less
_APEX_PERCENT = 95


@dataclass(frozen=True, eq=False)
class Slip:
    """Slices that are doubled or missing in one scan, so that all anatomy above them lies at a false height."""

    in_inhale: bool
    height_mm: float
    rise_mm: float


@dataclass(frozen=True, eq=False)
class Slices:
    """Heights are measured across the slices, towards the head. All points are exhale points."""

    forward: Field
    exhale_normal: Array
    inhale_normal: Array
    still_mm: float = 0.0
    """How much higher in the inhale scan a point lies that does not breathe."""
    slips: tuple[Slip, ...] = ()

    @classmethod
    def of(cls, pair: Matched, slips: Sequence[Slip] = ()) -> Slices:
        """A shift or a turn of the whole patient between the scans is told from the breath, and left out."""
        normal = slice_normal(pair.inhale_grid)
        voxels = np.flatnonzero(pair.parenchyma)
        index = np.unravel_index(voxels[:: len(voxels) // _POINTS + 1], pair.grid.shape)
        points = pair.grid.to_mm(np.stack(index[::-1], axis=-1))
        moved = move_points(pair.forward, points)
        left, _, right = np.linalg.svd(np.linalg.lstsq(points - points.mean(axis=0), moved - moved.mean(axis=0))[0])
        turned = left @ right @ normal
        is_turned = turned @ normal < np.cos(np.radians(_LEAST_TURN_DEGREES))
        slices = cls(pair.forward, turned if is_turned else normal, normal, slips=tuple(slips))
        heights = points @ slices.exhale_normal
        apex = heights >= np.percentile(heights, _APEX_PERCENT)
        apex_mm = float(np.median(slices.travel_mm(heights, moved @ normal)[apex]))
        is_shifted = is_turned or slips or abs(apex_mm) > _MOST_APEX_MM * pair.size
        return replace(slices, still_mm=apex_mm) if is_shifted else slices

    def heights_mm(self, grid: Grid) -> tuple[Array, Array]:
        """Of each point of the grid, in the exhale and in the inhale scan."""
        shift_mm = field_on(self.forward, grid).vectors_mm @ self.inhale_normal.astype(np.float32)
        return heights_along(self.exhale_normal, grid), heights_along(self.inhale_normal, grid) + shift_mm

    def travel_mm(self, exhale_mm: Array, inhale_mm: Array) -> Array:
        """How far the breath lifts the points that have these heights. At the bases it is negative."""
        travel_mm = inhale_mm - exhale_mm - self.still_mm
        for slip in self.slips:
            above = (inhale_mm if slip.in_inhale else exhale_mm) > slip.height_mm
            travel_mm -= above * (slip.rise_mm if slip.in_inhale else -slip.rise_mm)
        return travel_mm

    @property
    def axes(self) -> Array:
        """A direction matrix whose third axis crosses the exhale slices."""
        across = np.cross((0, 1, 0), self.exhale_normal)
        across = across / np.linalg.norm(across)
        return np.column_stack([across, np.cross(self.exhale_normal, across), self.exhale_normal])


def slice_normal(grid: Grid) -> Array:
    """The unit normal, pointing to the head, of those planes of the grid that are most nearly axial."""
    normals = grid.mm_to_index[:3, :3]
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    normal = normals[np.abs(normals[:, 2]).argmax()]
    return normal * np.sign(normal[2])


def heights_along(direction: Array, grid: Grid) -> Array:
    """`direction @ point` for every point of the grid, as float32."""
    i, j, k, origin = (direction @ grid.index_to_mm[:3]).tolist()
    along_k, along_j, along_i = np.indices(grid.shape, np.float32, sparse=True)
    return (k * along_k + origin) + j * along_j + i * along_i
